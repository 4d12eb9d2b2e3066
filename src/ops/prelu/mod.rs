//! Leaky relu with a learned slope.

mod native;
mod onednn;

use super::Names::These;
use super::activation::MISHANDLES_SPECIAL_VALUES;
use super::arguments::one;
use super::named::{NamedTensor, NamedTensors, float_nest};
use super::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::{Builder, Place, Rules, Runner};
use crate::{Context, DataType, Input, InputMut, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x", "slope"]), These(&["y"])).replacing(0),
    Signature::new(Pass::Backward, These(&["x", "slope", "dy"]), These(&["dx", "d_slope"]))
        .replacing(2),
];

/// x if x > 0, else γ·x, where the slope γ is a tensor.
///
/// | the slope's dims | meaning |
/// | --- | --- |
/// | one element | shared by all of x |
/// | `[C]`, for x of rank 2 or more | one for each channel, along axis 1 |
/// | those of x, any of them 1 | one for each element, repeated along the 1s |
///
/// ```
/// use onednn::{Output, Prelu, TensorMut, TensorRef};
///
/// let x = TensorRef::new(&[-1.0_f32, -1.0, -2.0, 3.0], &[2, 2])?;
/// let slope = TensorRef::new(&[0.5_f32, 0.25], &[2])?;
/// assert_eq!(Prelu::new().apply(&x, &slope)?.as_slice::<f32>()?, [-0.5, -0.25, -1.0, 3.0]);
///
/// let dy = TensorRef::strided(&[1.0_f32], &[2, 2], &[0, 0])?;
/// let mut d_slope = [0.0_f32; 2];
/// Prelu::new().backward(&x, &slope, &dy, Output::skip(&[2, 2]), TensorMut::new(&mut d_slope, &[2])?)?;
/// assert_eq!(d_slope, [-3.0, -1.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Prelu<'a> {
    context: Option<&'a Context>,
}

impl<'a> Prelu<'a> {
    /// Prelu on the global context.
    pub const fn new() -> Self {
        Self { context: None }
    }

    /// Computes y from x.
    pub fn forward<'o>(
        &self,
        x: impl Input,
        slope: impl Input,
        y: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[x.tensor()?, slope.tensor()?], &mut [y.into()])
    }

    /// Replaces x by y.
    pub fn forward_in_place(
        &self,
        x: &mut (impl InputMut + ?Sized),
        slope: impl Input,
    ) -> Result<()> {
        self.run(Pass::ForwardInPlace, &one(&slope)?, &mut [x.into()])
    }

    /// Returns y as a new tensor, in the type and format of x.
    pub fn apply(&self, x: impl Input, slope: impl Input) -> Result<Tensor> {
        apply(self, &[x.tensor()?, slope.tensor()?])
    }

    /// Computes the gradients of x and of the slope, which is Σ dy·x over x ≤ 0. Either may be skipped.
    pub fn backward<'o>(
        &self,
        x: impl Input,
        slope: impl Input,
        dy: impl Input,
        dx: impl Into<Output<'o>>,
        d_slope: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(
            Pass::Backward,
            &[x.tensor()?, slope.tensor()?, dy.tensor()?],
            &mut [dx.into(), d_slope.into()],
        )
    }

    /// Replaces dy by dx, and computes the gradient of the slope.
    pub fn backward_in_place<'o>(
        &self,
        x: impl Input,
        slope: impl Input,
        dy: &mut (impl InputMut + ?Sized),
        d_slope: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(
            Pass::BackwardInPlace,
            &[x.tensor()?, slope.tensor()?],
            &mut [dy.into(), d_slope.into()],
        )
    }
}

impl Definition for Prelu<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Prelu
    }
}

impl_operator!(Prelu);

/// The checked tensors of a pass. The slope and its gradient have the rank of x.
struct PreluPlaces {
    dims: Vec<usize>,
    slope_dims: Vec<usize>,
    x: Place,
    slope: Place,
    dy: Option<Place>,
    /// y or dx, unless it is skipped.
    output: Option<Place>,
    d_slope: Option<Place>,
}

pub(super) fn lower(
    pass: Pass,
    NamedTensors { mut inputs, outputs, .. }: NamedTensors<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    let slope = inputs.remove(1);
    let nest = float_nest(&outputs[0], &inputs)?;
    let (slope_dims, slope_place) = align(&slope, &nest.dims)?;
    let mut d_slope = None;
    if let Some(gradient) = outputs.get(1) {
        gradient.expect_dims(slope.dims())?;
        d_slope = (!gradient.is_skipped).then_some(align(gradient, &nest.dims)?.1);
    }
    let tensors = PreluPlaces {
        dims: nest.dims.to_vec(),
        slope_dims,
        x: inputs[0].place.clone(),
        slope: slope_place,
        dy: inputs.get(1).map(|dy| dy.place.clone()),
        output: (!outputs[0].is_skipped).then(|| outputs[0].place.clone()),
        d_slope,
    };
    if nest.volume() == 0 || (tensors.output.is_none() && tensors.d_slope.is_none()) {
        // The slope's gradient, if it is wanted, is a sum of no terms.
        return tensors
            .d_slope
            .map_or(Ok(()), |d_slope| builder.zero(d_slope, &tensors.slope_dims));
    }

    let mut rules = Rules::of_light(&nest.places, Some(MISHANDLES_SPECIAL_VALUES));
    rules.needs_f64 |= [&tensors.slope]
        .into_iter()
        .chain(&tensors.d_slope)
        .any(|place| place.data_type == DataType::F64);
    match builder.choose(&nest, &rules)? {
        Runner::OneDnn => onednn::lower(builder, tensors, pass.is_in_place()),
        runner => native::lower(builder, &tensors, runner),
    }
}

/// The dims and the place of a slope, or of its gradient, in the rank of x.
fn align(slope: &NamedTensor, dims: &[usize]) -> Result<(Vec<usize>, Place)> {
    slope.expect_float()?;
    let mut aligned = vec![1; dims.len()];
    let mut place = slope.place.clone();
    if let Some(single) = slope.single(dims.len()) {
        place = single;
    } else if slope.dims().len() == 1 && dims.len() > 1 {
        slope.expect_dims(&dims[1..2])?;
        aligned[1] = dims[1];
        place = (0..dims.len()).filter(|&axis| axis != 1).fold(place, Place::with_new_axis);
    } else {
        (place, aligned) = (slope.broadcast_to(dims)?, slope.dims().to_vec());
    }
    Ok((aligned, place))
}
