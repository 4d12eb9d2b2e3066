//! The features `ndarray` and `tracing`.

mod arrays;
mod events;
