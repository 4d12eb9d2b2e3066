//! The operators in which each output is a weighted sum of inputs, by a rule of its own along each axis.

pub(super) mod pad;
pub(super) mod resize;
mod steps;

pub(super) use steps::{Resampler, check_mapped, check_tables};

use crate::ops::Names::These;
use crate::ops::named::{NamedTensor, NamedTensors};
use crate::ops::{Pass, Signature};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])),
    Signature::new(Pass::Backward, These(&["dy"]), These(&["dx"])),
];

/// x and y, or their gradients.
fn x_and_y<'t>(pass: Pass, tensors: &'t NamedTensors<'t>) -> [&'t NamedTensor<'t>; 2] {
    let (input, output) = (&tensors.inputs[0], &tensors.outputs[0]);
    if pass.is_backward() { [output, input] } else { [input, output] }
}
