//! What the tests and fuzzers of this workspace share.
#![allow(missing_docs, reason = "only tests call these items, whose names mostly say enough")]

pub mod allocations;
#[cfg(feature = "safe-api")]
pub mod contexts;
#[cfg(feature = "safe-api")]
pub mod cpu;
#[cfg(feature = "safe-api")]
pub mod guarded;
#[cfg(feature = "layers")]
pub mod layers;
pub mod notice;
#[cfg(feature = "safe-api")]
pub mod operators;
pub mod pages;
#[cfg(feature = "safe-api")]
pub mod primitive;
pub mod process;
#[cfg(feature = "safe-api")]
pub mod seeds;
#[cfg(feature = "safe-api")]
pub mod tensors;
