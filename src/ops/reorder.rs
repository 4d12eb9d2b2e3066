//! A change of layout or element type.

use std::slice;

use super::Names::These;
use super::named::{NamedTensor, Sides};
use super::{Call, Operator, Pass, Signature, context_and_plan};
use crate::plan::{Builder, Nest, Objection, Rules};
use crate::{Context, DataType, Layout, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])),
    Signature::new(Pass::Backward, These(&["dy"]), These(&["dx"])),
];

/// Copies a tensor into another layout, another element type, or both.
///
/// Floats round to the nearest, ties to even. Integers do too, saturate, and take NaN as 0;
/// `docs/operators.md` lists where [`Backend::OneDnn`](crate::Backend::OneDnn) departs from that.
///
/// ```
/// use onednn::{DataType, Format, Layout, Reorder, TensorRef, bf16};
///
/// let x = TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[1, 2, 2])?;
/// let y = Reorder::new().apply(&x, Layout::new(x.dims(), Format::ChannelsLast)?, DataType::Bf16)?;
/// assert_eq!(y.view().to_vec::<bf16>()?, [1.0, 2.0, 3.0, 4.0].map(bf16::from_f32));
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Reorder<'a> {
    context: Option<&'a Context>,
}

impl<'a> Reorder<'a> {
    /// A reorder on the global context.
    pub const fn new() -> Self {
        Self { context: None }
    }

    context_and_plan!(Operator::Reorder);

    /// Copies x into y.
    pub fn forward<'o>(&self, x: &TensorRef<'_>, y: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, slice::from_ref(x), &mut [y.into()])
    }

    /// Returns a copy of x in the given layout and type.
    pub fn apply(&self, x: &TensorRef<'_>, layout: Layout, data_type: DataType) -> Result<Tensor> {
        Tensor::produce(layout, data_type, |y| self.forward(x, y))
    }

    /// Copies the gradient dy back into dx.
    pub fn backward<'o>(&self, dy: &TensorRef<'_>, dx: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Backward, slice::from_ref(dy), &mut [dx.into()])
    }
}

/// Copies the one input to every output that is not skipped.
pub(super) fn copy_to_each([inputs, outputs]: Sides<'_>, builder: &mut Builder<'_>) -> Result<()> {
    inputs.iter().chain(&outputs).try_for_each(NamedTensor::expect_number)?;
    let source = &inputs[0];
    outputs.iter().try_for_each(|output| output.expect_dims(source.dims()))?;
    let wanted = outputs.iter().filter(|output| !output.is_skipped);
    let places = [source].into_iter().chain(wanted).map(|argument| argument.place.clone());
    let nest = Nest::new(source.dims(), Vec::from_iter(places));
    if nest.volume() == 0 || nest.places.len() == 1 {
        return Ok(());
    }
    let objection = Objection::to_overhead(nest.volume(), nest.boxes_suit_onednn());
    builder.choose(&nest, &Rules::of_copy(objection))?;
    (1..nest.places.len()).try_for_each(|output| builder.copy(nest.select(&[output, 0])))
}
