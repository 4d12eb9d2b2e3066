//! Softmax, activations and concat, forward and backward, on oneDNN.
#![deny(unsafe_code)]

mod context;
mod error;
pub mod primitive;
mod tensor;

pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use tensor::{DataType, Element, MAX_RANK};
