//! From an operator's tensors to a program of primitives and kernels.
//!
//! An operator describes its tensors as a `Nest`, asks the `rules` who should run it, and gives the
//! `Builder` the steps for one tile. Layouts, element types, write requests, scratch and threads
//! are settled here, once for all operators.

mod builder;
mod copy;
mod elementwise;
mod library;
mod nest;
mod place;
mod program;
mod rules;
mod stage;
mod tiles;

pub(crate) use builder::{Builder, TILE, build};
pub(crate) use library::{dense_desc, not_on_library};
pub(crate) use nest::Nest;
pub(crate) use place::{Home, Place};
pub(crate) use program::Program;
pub(crate) use rules::{Objection, Rules, Runner};
pub(crate) use stage::{Outputs, Stage};

/// A list that is usually short, and then allocates nothing. Decoding plans on every call, and
/// allocations would be most of that time.
pub(crate) type Few<T, const N: usize = 4> = smallvec::SmallVec<[T; N]>;
