//! Builds a program from `Nest`s, which are cut into tiles. A `Stage` gives the steps of one tile.

mod builder;
mod copy;
mod elementwise;
mod nest;
mod stage;
mod terms;
mod tiles;

pub(crate) use builder::{Builder, TILE};
pub(crate) use copy::Outputs;
pub(crate) use nest::Nest;
pub(crate) use stage::Stage;
