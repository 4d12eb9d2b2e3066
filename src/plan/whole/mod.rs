//! Builds a program from layers, whose tensors differ in their dims: reorder in where needed, one
//! primitive, reorder or add out. A `Job` describes one primitive, and `Whole` adds its steps.

mod attempt;
mod job;
mod run;
mod shaped;
mod steps;

pub(crate) use job::{Descs, Form, Job};
pub(crate) use run::{MAX_CHUNKS, check_chunks};
pub(crate) use shaped::Shaped;
pub(crate) use steps::Whole;
