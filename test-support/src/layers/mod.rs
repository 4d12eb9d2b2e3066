//! Random layers and their f64 references, run as primitives and by the one-call API.

pub mod call;
mod generator;
pub mod poison;
pub mod primitive;
pub mod problem;
mod reference;
