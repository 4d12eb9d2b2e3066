//! Three models on the safe API of `onednn`. Each is one file, made to be copied.

pub mod bench;
pub mod checkpoint;
pub mod fashion;
mod hub;
pub mod inception;
pub mod minilm;
pub mod photo;
pub mod profile;
pub mod resnet;
pub mod sentences;
pub mod training;
