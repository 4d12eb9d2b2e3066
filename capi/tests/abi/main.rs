//! The exported functions, called as C would call them.

mod allocations;
mod contexts;
mod handles;
mod layers;
mod mirror;
mod operators;
mod overlap;
mod refusals;
mod settings;
mod support;
mod tensors;
