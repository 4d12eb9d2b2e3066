//! The kernels that the feature `layers` adds: norms, reductions and pooling.
//!
//! They are safe code, since `slab` checks each access. They take f32 whose last axis is contiguous,
//! and the plan copies any other tile.

pub(crate) mod channels;
mod folds;
pub(crate) mod normalise;
pub(crate) mod pooling;
pub(crate) mod reduce;
pub(crate) mod scatter;
mod slab;
pub(crate) mod spread;
pub(crate) mod totals;
mod work;

pub(crate) use folds::Folding;
pub(crate) use slab::SlabShape;
pub(crate) use work::{LayerKernel, TileWork};
