//! Pooling on bytes.

use super::Int8Key;
use super::ending::{Batches, Ending, KernelTeam};
use super::operand::{ScaleTensors, checked_output, expect_type, rescale};
use super::scale::Scale;
use crate::kernel::layers::int8::{LaneFold, LaneWindows, ScaleSlot, Windows};
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::layers::pooling::PoolingKey;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::{Scalars, Shaped, Whole};
use crate::primitive::{PoolingAlgorithm, WindowAxis};
use crate::tensor::Spec;
use crate::{Context, DataType, Input, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] =
    &[Signature::new(Pass::Forward, These(&["x"]), These(&["y"]))];

/// A [`Pooling`](crate::Pooling) of u8 or i8. [`Pooling::quantized`](crate::Pooling::quantized) makes one.
///
/// It computes what the pooling would on the numbers that the bytes stand for, so an average's padding counts as the zero
/// point. A maximum whose y has the scale of x returns x's own bytes. A new scale or zero point needs no new plan.
///
/// ```
/// use onednn::{Pooling, Scale, TensorRef};
///
/// let (x, scale) = (TensorRef::new(&[10_u8, 14, 13, 11], &[1, 1, 4])?, Scale::new(0.5, 10_u8));
/// let y = Pooling::max(&[2]).quantized(scale).output(scale).apply(x)?;
/// assert_eq!(y.as_slice::<u8>()?, [14, 13]);
/// assert_eq!(Pooling::global_average().quantized(scale).apply(x)?.as_slice::<f32>()?, [1.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct QuantizedPooling<'a> {
    pooling: PoolingKey,
    x: Scale<'a>,
    y: Option<Scale<'a>>,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct QuantizedPoolingKey {
    pooling: PoolingKey,
    x: DataType,
    y: Option<DataType>,
}

impl<'a> QuantizedPooling<'a> {
    pub(in crate::ops::layers) fn new(
        pooling: PoolingKey,
        x: Scale<'a>,
        context: Option<&'a Context>,
    ) -> Self {
        Self { pooling, x, y: None, context }
    }

    /// Quantises y by this scale. Without one, y is f32, bf16 or f16.
    pub fn output(self, scale: Scale<'a>) -> Self {
        Self { y: Some(scale), ..self }
    }

    /// Computes y from x.
    pub fn forward<'o>(&self, x: impl Input, y: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, &one(&x)?, &mut [y.into()])
    }

    /// Returns y as a new tensor, in the format of x. It is f32 if it has no scale.
    pub fn apply(&self, x: impl Input) -> Result<Tensor> {
        apply(self, &one(&x)?)
    }
}

impl Definition for QuantizedPooling<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        let (x, y) = (self.x.data_type(), self.y.as_ref().map(Scale::data_type));
        Int8Key::Pooling(QuantizedPoolingKey { pooling: self.pooling, x, y }).into()
    }

    fn scalars(&self) -> Result<Scalars> {
        Scale::scalars(Some(&self.x), self.y.as_ref(), None, None)
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let data_type = self.y.as_ref().map_or(DataType::F32, Scale::data_type);
        Ok(Spec {
            data_type,
            ..inputs[0].spec().resized(&self.pooling.geometry(inputs[0].dims())?.dims)?
        })
    }
}

impl_operator!(QuantizedPooling);

pub(super) fn lower(
    key: QuantizedPoolingKey,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    expect_type(&tensors.inputs[0], Some(key.x))?;
    let geometry = key.pooling.geometry(tensors.inputs[0].dims())?;
    let rank = geometry.dims.len() + 1 - geometry.channel_axis;
    let x = tensors.inputs[0].shaped().with_rank(rank);
    let y = checked_output(&tensors.outputs[0], key.y, &geometry.dims)?.with_rank(rank);
    whole.needs_kernels("pooling bytes")?;
    if !y.is_wanted() {
        return Ok(());
    }
    let fold = match key.pooling.algorithm {
        PoolingAlgorithm::Max => LaneFold::Max,
        PoolingAlgorithm::AverageWithPadding => LaneFold::AverageWithPadding,
        PoolingAlgorithm::AverageWithoutPadding => LaneFold::AverageWithoutPadding,
    };
    let windows = Windows::new(&geometry.axes, x.dims[1]);
    if x.len() == 0
        || geometry.axes.is_empty()
        || windows.taps() > LaneFold::MAX_TAPS
        || geometry.axes.iter().any(WindowAxis::may_miss_input)
    {
        return through_floats(whole, key.pooling, geometry.axes, [&x, &y]);
    }
    let [x, y] = [x, y].map(|tensor| tensor.moved(1, rank - 1));
    let ending =
        Ending { y, residual: None, bias: None, activation: None, weights: ScaleTensors::none() };
    let x = whole.row_major_input(&x)?;
    ending.around(whole, |whole, finishing| {
        let threads =
            whole.threads_for(finishing.y.len().saturating_mul(windows.taps().div_ceil(4)));
        let kernel = LaneWindows { windows, fold, x_type: key.x, finish: finishing.finish };
        let team = KernelTeam { threads, scratch_size: kernel.scratch_size() };
        finishing.run(whole, kernel, team, Batches::Matrices(1), [&x, &Shaped::skipped(&[1])])
    })
}

/// Leaves the windows that are vast, that differ in length, or that may hold nothing, to the pooling of floats.
fn through_floats(
    whole: &mut Whole<'_, '_>,
    pooling: PoolingKey,
    axes: Vec<WindowAxis>,
    [x, y]: [&Shaped; 2],
) -> Result<()> {
    let (real_x, none) = (whole.scratch_like(x, &x.dims)?, &ScaleTensors::none());
    rescale(whole, (&real_x, none), (x, &ScaleTensors::of_slot(ScaleSlot::X)))?;
    let real_y = whole.scratch_like(x, &y.dims)?;
    whole.scoped(|whole| pooling.forward(whole, axes, real_x, real_y.clone()))?;
    rescale(whole, (y, &ScaleTensors::of_slot(ScaleSlot::Y)), (&real_y, none))
}
