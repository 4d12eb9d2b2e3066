//! Three models on the safe API of `onednn`. They are made to be copied.

pub mod bench;
pub mod checkpoint;
pub mod classify;
pub mod embed;
pub mod fashion;
mod hub;
pub mod inception;
pub mod minilm;
pub mod profile;
pub mod progress;
pub mod resnet;
mod settings;
pub mod training;
pub mod weights;
