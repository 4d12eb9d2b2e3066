//! Applies a sparse map along each axis of an image. Resizing, padding, adaptive averages and their gradients are such maps.

mod gathers;
mod line_map;
mod lines;
mod map;
mod spans;
mod weigh;

pub(crate) use lines::{ResampledTypes, Resampling};
pub(crate) use map::AxisMap;
