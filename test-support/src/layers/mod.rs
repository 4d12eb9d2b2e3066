//! Random layers, run as primitives and by the one-call API.

pub mod call;
pub mod poison;
pub mod primitive;
