//! Softmax and log_softmax.

mod checks;
mod limits;
mod steps;

use std::hint::black_box;
use std::ops::RangeInclusive;

pub(super) use checks::{check_values, lower};

use super::Names::These;
use super::arguments::one;
use super::{Call, Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::by_key::compared_by_key;
use crate::plan::Scalars;
use crate::runtime::float_mode;
use crate::tensor::Held;
use crate::{Context, Error, Input, InputMut, Output, Result, Setting, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])).replacing(0).holding(HELD),
    Signature::new(Pass::BackwardFromOutput, These(&["y", "dy"]), These(&["dx"]))
        .replacing(1)
        .holding(HELD),
];

const HELD: &[&str] = &["bias", "mask", "lengths", "temperatures"];
const LENGTHS_SLOT: usize = 2;
const TEMPERATURES_SLOT: usize = 3;

/// The indices among a call's scalars of T as an f64, of 1/T as an f32, and of the causal offset as a u64.
const TEMPERATURE: usize = 0;
const SCALE: usize = 1;
const OFFSET: usize = 2;

/// Outside this range, a temperature's reciprocal is too near the ends of f32's range to compute with.
const ORDINARY_TEMPERATURES: RangeInclusive<f64> = 1e-30..=1e30;

/// Softmax or log_softmax along one axis: y = exp((x − max)/T) / Σ, or its logarithm.
///
/// Each tensor may be f32, f64, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::{Softmax, TensorMut, TensorRef};
///
/// let x = TensorRef::new(&[0.0_f32, 0.0, 9.0, 5.0, 5.0, 5.0], &[2, 3])?;
/// let keep = TensorRef::new(&[true, true, false], &[1, 3])?;
/// let mut y = [0.0_f32; 6];
/// Softmax::new(-1).mask(&keep).forward(&x, &mut TensorMut::new(&mut y, &[2, 3])?)?;
/// assert_eq!(y, [0.5, 0.5, 0.0, 0.5, 0.5, 0.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// All settings combine. A place is kept only if the mask, the lengths and [`causal`](Self::causal) all keep it.
///
/// ```
/// use onednn::{Softmax, TensorRef};
///
/// let scores = TensorRef::new(&[0.0_f32; 9], &[3, 3])?;
/// let weights = Softmax::new(-1).causal(0).lengths(&[2]).apply(&scores)?;
/// assert_eq!(weights.to_string(), "[[1, 0, 0],\n [0.5, 0.5, 0],\n [0.5, 0.5, 0]]");
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Softmax<'a> {
    axis: isize,
    is_log: bool,
    temperature: f64,
    temperatures: Held<'a>,
    bias: Held<'a>,
    mask: Held<'a>,
    lengths: Held<'a>,
    causal_offset: Option<usize>,
    context: Option<&'a Context>,
}

impl<'a> Softmax<'a> {
    /// Softmax along an axis. A negative axis counts from the end.
    #[inline]
    pub const fn new(axis: isize) -> Self {
        Self {
            axis,
            is_log: false,
            temperature: 1.0,
            temperatures: Held::Unset,
            bias: Held::Unset,
            mask: Held::Unset,
            lengths: Held::Unset,
            causal_offset: None,
            context: None,
        }
    }

    /// log_softmax along an axis.
    #[inline]
    pub const fn log(axis: isize) -> Self {
        Self { is_log: true, ..Self::new(axis) }
    }

    /// Sets T, which must be finite and above 0. A new temperature needs no new plan.
    #[inline]
    pub const fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Multiplies T by a float for each lane. Their dims are those of x without the axis, and any may be 1.
    ///
    /// Each of them, and its product with T, must lie from 1e-30 to 1e30.
    #[inline]
    pub fn temperatures(mut self, temperatures: impl Setting<'a>) -> Self {
        self.temperatures = Held::new(temperatures);
        self
    }

    /// Takes the softmax of x/T + bias. Each dim of the bias is that of x, or 1.
    ///
    /// A bias of -inf gives a probability of 0, but unlike a mask it hides no NaN, and a lane of
    /// nothing else is NaN. The sum is rounded before the maximum is subtracted, so x/T must not overflow.
    ///
    /// The backward pass does not read the bias. The gradient of the bias is dx·T, summed over the axes that it
    /// repeats along.
    #[inline]
    pub fn bias(mut self, bias: impl Setting<'a>) -> Self {
        self.bias = Held::new(bias);
        self
    }

    /// Keeps only the places where a tensor of bool or u8 is true, or not 0. Each of its dims is that of x, or 1.
    ///
    /// The other places are ignored, even if NaN. They give 0 (-inf for log) and get no gradient.
    #[inline]
    pub fn mask(mut self, mask: impl Setting<'a>) -> Self {
        self.mask = Held::new(mask);
        self
    }

    /// Keeps only the first places of each lane, as a mask would.
    ///
    /// The lengths are i32, u32 or i64, from 0 to the length of the axis. Their dims are those of x without
    /// the axis, and any may be 1.
    #[inline]
    pub fn lengths(mut self, lengths: impl Setting<'a>) -> Self {
        self.lengths = Held::new(lengths);
        self
    }

    /// Masks out the future: query i keeps the places up to i + `offset`. The queries lie along the
    /// axis before the softmax's own.
    ///
    /// The offset is the number of cached keys that come before the first query's own. A new offset reuses the
    /// cached plan, but a [`Plan`](crate::Plan) keeps the offset that it was made with.
    #[inline]
    pub const fn causal(self, offset: usize) -> Self {
        Self { causal_offset: Some(offset), ..self }
    }

    /// Computes y from x.
    pub fn forward<'o>(&self, x: impl Input, y: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, &one(&x)?, &mut [y.into()])
    }

    /// Replaces x by y.
    pub fn forward_in_place(&self, x: &mut (impl InputMut + ?Sized)) -> Result<()> {
        self.run(Pass::ForwardInPlace, &[], &mut [x.into()])
    }

    /// Returns y as a new tensor, in the type and format of x.
    pub fn apply(&self, x: impl Input) -> Result<Tensor> {
        apply(self, &one(&x)?)
    }

    /// Computes the gradient dx from the forward output y and its gradient dy.
    pub fn backward_from_output<'o>(
        &self,
        y: impl Input,
        dy: impl Input,
        dx: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::BackwardFromOutput, &[y.tensor()?, dy.tensor()?], &mut [dx.into()])
    }

    /// Replaces dy by dx.
    pub fn backward_from_output_in_place(
        &self,
        y: impl Input,
        dy: &mut (impl InputMut + ?Sized),
    ) -> Result<()> {
        self.run(Pass::BackwardFromOutputInPlace, &one(&y)?, &mut [dy.into()])
    }
}

impl Definition for Softmax<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Softmax(SoftmaxKey {
            axis: self.axis,
            is_log: self.is_log,
            temperature: Temperature::classify(self.temperature),
            is_causal: self.causal_offset.is_some(),
        })
    }

    #[inline]
    fn scalars(&self) -> Result<Scalars> {
        let scale = if self.temperature == 1.0 { 1.0 } else { reciprocal(self.temperature)? };
        Ok(Scalars::default()
            .with(TEMPERATURE, self.temperature.to_bits())
            .with(SCALE, scale.to_bits())
            .with(OFFSET, self.causal_offset.unwrap_or(0) as u64))
    }

    #[inline]
    fn held(&self, pass: Pass) -> impl AsRef<[&Held<'_>]> {
        let bias = if pass.is_backward() { &Held::Unset } else { &self.bias };
        [bias, &self.mask, &self.lengths, &self.temperatures]
    }
}

impl_operator!(Softmax);

/// Whether the call has tensors whose values [`check_values`] must read.
#[inline]
pub(super) fn restricts_values(call: &Call<'_>) -> bool {
    call.held.contains(LENGTHS_SLOT) || call.held.contains(TEMPERATURES_SLOT)
}

/// This stays out of line, or the division would run at a temperature of 1 too, and slow small calls.
#[cold]
#[inline(never)]
fn reciprocal(temperature: f64) -> Result<f32> {
    if !(temperature > 0.0 && temperature.is_finite()) {
        return Err(Error::invalid("temperature", "a finite number above 0", temperature));
    }
    Ok(float_mode::for_planning(|| black_box(black_box(temperature).recip() as f32)))
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SoftmaxKey {
    axis: isize,
    is_log: bool,
    temperature: Temperature,
    is_causal: bool,
}

impl SoftmaxKey {
    /// The fields share two words, because each word costs a small call a step of the hash.
    #[inline]
    fn key(self) -> (isize, u32) {
        let flags = [self.is_log.into(), self.is_causal.into(), self.temperature as u8, 0];
        (self.axis, u32::from_le_bytes(flags))
    }
}

compared_by_key!(SoftmaxKey);

/// As much of the temperature as a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Temperature {
    One,
    Ordinary,
    Extreme,
}

impl Temperature {
    #[inline]
    fn classify(temperature: f64) -> Self {
        match temperature {
            1.0 => Self::One,
            _ if ORDINARY_TEMPERATURES.contains(&temperature) => Self::Ordinary,
            _ => Self::Extreme,
        }
    }
}
