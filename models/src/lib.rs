//! Four models on the safe API of `onednn`. They are made to be copied.

pub mod bench;
pub mod checkpoint;
pub mod classify;
pub mod embed;
pub mod fashion;
pub mod generate;
mod hub;
pub mod inception;
pub mod llama;
pub mod minilm;
pub mod precision;
pub mod profile;
pub mod progress;
pub mod resnet;
mod settings;
pub mod training;
pub mod weights;
