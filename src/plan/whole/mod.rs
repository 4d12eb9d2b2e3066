//! Builds a program from layers, whose tensors differ in their dims. `Whole` adds the steps.
//!
//! A `Job` describes one primitive. `attempt` finds a `route` to it for each tensor, and `run` adds the steps.
//! Our own kernels run on one `Tile` after another.

mod attempt;
mod job;
mod packed;
mod route;
mod routine;
mod run;
mod shaped;
mod steps;
mod tile;
mod tiling;
mod undivided;

pub(crate) use job::{Descs, Form, Job};
pub(crate) use packed::is_modest;
pub(crate) use run::check_chunks;
pub(crate) use shaped::Shaped;
pub(crate) use steps::Whole;
pub(crate) use tile::Tile;
pub(crate) use tiling::Tiling;
