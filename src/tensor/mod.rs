pub(crate) mod buffer;
mod element;

pub use element::{DataType, Element};

/// The highest rank of a tensor.
pub const MAX_RANK: usize = 12;
