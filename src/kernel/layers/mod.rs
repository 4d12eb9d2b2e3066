//! The kernels that the feature `layers` adds: norms, reductions, pooling, attention and what lies around it, and the
//! products that oneDNN is slow at.
//!
//! They work on rows and sheets, which check each access. A tile kernel takes f32 whose last axis is contiguous, and
//! the plan copies any other tile. A routine copies its own, from a `matrix` of any type and layout.

pub(crate) mod add_at;
pub(crate) mod attention;
pub(crate) mod block_product;
pub(crate) mod channels;
pub(crate) mod depthwise;
pub(crate) mod dropout;
pub(crate) mod elementary;
pub(crate) mod embedding;
pub(crate) mod few_rows;
mod folds;
pub(crate) mod groups;
pub(crate) mod int8;
pub(crate) mod integer;
pub(crate) mod matrices;
mod matrix;
pub(crate) mod normalise;
mod number;
mod piece;
pub(crate) mod pooling;
pub(crate) mod positions;
mod prefetcher;
pub(crate) mod reduce;
pub(crate) mod resample;
pub(crate) mod rotary;
mod row;
pub(crate) mod scatter;
pub(crate) mod select;
mod slab;
pub(crate) mod spread;
mod team;
pub(crate) mod tile_activation;
mod tile_product;
pub(crate) mod top_k;
pub(crate) mod totals;
mod transpose;
pub(crate) mod winograd;
mod work;

pub(crate) use folds::Folding;
pub(crate) use matrix::AnyTensor;
pub(crate) use slab::SlabShape;
pub(crate) use team::{Room, Workload};
pub(crate) use work::{LayerKernel, TileWork};
