//! Keeps weights, from one run to the next, in the layout that a primitive chose.

mod inputs;
mod relayout;
mod store;

pub(super) use inputs::{Packing, Wants, pack_ahead, with_packed};
pub(super) use relayout::Relayout;
pub(crate) use store::WeightStore;
