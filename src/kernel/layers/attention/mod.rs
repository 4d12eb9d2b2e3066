//! Attention, one tile of queries and one block of keys at a time, so that the scores are never held whole.
//!
//! A `window` says which scores of a tile are kept, and `softmax` turns them into weights. The `products` run on our
//! kernel, or on oneDNN's `primitives` of fixed sizes, so a new number of keys needs no new code. The `unmasked`
//! heads of an encoder take a shorter way.

mod backward;
mod bias;
mod forward;
mod gradient_tile;
mod item;
mod non_finite;
mod packed;
mod primitives;
mod problem;
mod products;
mod running;
mod softmax;
mod unmasked;
mod unpacked;
mod window;

pub(crate) use backward::{Backward, BackwardProducts};
pub(crate) use bias::BiasGradient;
pub(crate) use forward::Forward;
pub(crate) use gradient_tile::ScoreProducts;
pub(crate) use packed::ForwardProducts;
pub(crate) use primitives::Maker;
pub(crate) use problem::{Problem, TileShape};
pub(crate) use unmasked::{UnmaskedBackward, UnmaskedForward};

/// The keys in a block. A tile's scores for them stay near the first-level cache.
const BLOCK: usize = 256;

/// The elements from one row of scores to the next. It is no power of two, so that the rows spread over the cache.
const PITCH: usize = BLOCK + 32;

/// The columns in a panel of packed keys.
const PANEL: usize = 64;
