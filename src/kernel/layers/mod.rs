//! The kernels that the feature `layers` adds: norms, reductions, pooling, and the products that
//! oneDNN is slow at.
//!
//! They are safe code, since `slab` checks each access. They take f32 whose last axis is contiguous,
//! and the plan copies any other tile.

pub(crate) mod channels;
pub(crate) mod depthwise;
mod folds;
pub(crate) mod matrices;
pub(crate) mod normalise;
pub(crate) mod panels;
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
