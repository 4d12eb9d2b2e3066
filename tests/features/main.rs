//! The features `ndarray` and `tracing`.

mod arguments;
mod arrays;
mod events;
