//! The safe binding, against an independent reference in `f64`.
#![cfg(unix)]

mod arguments;
mod descriptors;
mod faults;
mod handles;
mod operators;
mod random;
mod refusals;
mod support;
mod threads;
