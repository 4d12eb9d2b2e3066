//! A change of layout or element type.

use super::Names::These;
use super::arguments::one;
use super::named::NamedTensors;
use super::{Definition, Operator, OperatorKey, Pass, Signature, impl_operator};
use crate::plan::{Builder, Nest, Objection, Rules};
use crate::tensor::Spec;
use crate::{
    Context, DataType, Format, Input, IntoLayout, Layout, Output, Result, Tensor, TensorRef,
};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])),
    Signature::new(Pass::Backward, These(&["dy"]), These(&["dx"])),
];

/// Copies a tensor into another layout, another element type, or both. [`Tensor::to_type`] and
/// [`Tensor::to_format`] are short for it.
///
/// Floats round to the nearest, ties to even. Integers do too, saturate, and take NaN as 0;
/// `docs/operators.md` lists where [`Backend::OneDnn`](crate::Backend::OneDnn) departs from that.
///
/// ```
/// use onednn::{DataType, Format, Layout, Reorder, TensorRef, bf16};
///
/// let x = TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[1, 2, 2])?;
/// let y = Reorder::new().apply(&x, Layout::new(x.dims(), Format::ChannelsLast)?, DataType::Bf16)?;
/// assert_eq!(y.to_vec::<bf16>()?, [1.0, 2.0, 3.0, 4.0].map(bf16::from_f32));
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

    /// Copies x into y.
    pub fn forward<'o>(&self, x: impl Input, y: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, &one(&x)?, &mut [y.into()])
    }

    /// Returns a copy of x in the given layout and type.
    pub fn apply(
        &self,
        x: impl Input,
        layout: impl IntoLayout,
        data_type: DataType,
    ) -> Result<Tensor> {
        let spec = Spec { layout: layout.into_layout()?, data_type };
        Tensor::produce(&spec, |y| self.forward(x, y))
    }

    /// Copies the gradient dy back into dx.
    pub fn backward<'o>(&self, dy: impl Input, dx: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Backward, &one(&dy)?, &mut [dx.into()])
    }
}

impl Definition for Reorder<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Reorder
    }
}

impl_operator!(Reorder);

impl TensorRef<'_> {
    /// A copy in another type, and in this view's format. It rounds as [`Reorder`] does.
    pub fn to_type(&self, data_type: DataType) -> Result<Tensor> {
        Reorder::new().apply(self, self.layout().compact(self.dims())?, data_type)
    }

    /// A copy in another format.
    pub fn to_format(&self, format: Format) -> Result<Tensor> {
        Reorder::new().apply(self, Layout::new(self.dims(), format)?, self.data_type())
    }
}

impl Tensor {
    /// A copy in another type, and in this tensor's format. It rounds as [`Reorder`] does.
    pub fn to_type(&self, data_type: DataType) -> Result<Self> {
        self.view().to_type(data_type)
    }

    /// A copy in another format.
    pub fn to_format(&self, format: Format) -> Result<Self> {
        self.view().to_format(format)
    }
}

/// Copies the one input to every output that is not skipped.
pub(super) fn copy_to_each(
    NamedTensors { inputs, outputs, .. }: NamedTensors<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    inputs.iter().chain(&outputs).try_for_each(|tensor| tensor.expect_number())?;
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
