//! Turns an operator's tensors into a program of primitives and kernels.
//!
//! An operator states its `rules`, and describes its work to a builder, which fills a `draft` of the `program`.
//! Layouts, element types, write requests, scratch and threads are settled here, for all operators alike.

mod backend;
mod draft;
#[cfg(feature = "layers")]
mod packing;
mod place;
mod program;
#[cfg(feature = "layers")]
mod routine;
mod rules;
mod tiled;
#[cfg(feature = "layers")]
mod whole;

pub use backend::Backend;
#[cfg(feature = "layers")]
pub(crate) use packing::WeightStore;
pub(crate) use place::{Base, Few, Needs, Place, Scalars};
pub(crate) use program::Program;
#[cfg(feature = "layers")]
pub(crate) use routine::{Performer, RoutineCall};
pub(crate) use rules::{Objection, Rules, Runner, not_on_onednn};
pub(crate) use tiled::{Builder, Nest, Outputs, Stage, TILE};
#[cfg(feature = "layers")]
pub(crate) use whole::{Descs, Form, Job, Shaped, Tile, Tiling, Whole, check_chunks, is_modest};
