//! The exported functions, called as C would call them.

mod allocations;
mod contexts;
mod mirror;
mod operators;
mod overlap;
mod refusals;
mod support;
mod tensors;
