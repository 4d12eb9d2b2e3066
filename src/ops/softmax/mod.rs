//! Softmax and log_softmax.

mod checks;
mod limits;
mod steps;

use std::hint::black_box;
use std::ops::RangeInclusive;
use std::slice;

pub(super) use checks::{check_values, lower};

use super::Names::These;
use super::{Call, Operator, Pass, Signature, apply_to_inputs, context_and_plan};
use crate::by_key::compared_by_key;
use crate::plan::{Few, Scalars};
use crate::runtime::float_mode;
use crate::{Context, Error, Output, Result, Tensor, TensorMut, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])).replacing(0),
    Signature::new(Pass::BackwardFromOutput, These(&["y", "dy"]), These(&["dx"])).replacing(1),
];

/// Among a call's scalars: T as an f64, 1/T as an f32, and the causal offset as a u64.
const TEMPERATURE: usize = 0;
const SCALE: usize = 1;
const OFFSET: usize = 2;

/// Beyond these, a temperature's reciprocal is too near the ends of f32's range to compute with.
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
/// let unpadded = TensorRef::new(&[2], &[1])?;
/// let weights = Softmax::new(-1).causal(0).lengths(&unpadded).apply(&scores)?;
/// assert_eq!(weights.to_string(), "[[1, 0, 0],\n [0.5, 0.5, 0],\n [0.5, 0.5, 0]]");
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Softmax<'a> {
    axis: isize,
    is_log: bool,
    temperature: f64,
    temperatures: Option<&'a TensorRef<'a>>,
    bias: Option<&'a TensorRef<'a>>,
    mask: Option<&'a TensorRef<'a>>,
    lengths: Option<&'a TensorRef<'a>>,
    causal_offset: Option<usize>,
    context: Option<&'a Context>,
}

impl<'a> Softmax<'a> {
    /// Softmax along an axis. A negative axis counts from the end.
    pub const fn new(axis: isize) -> Self {
        Self {
            axis,
            is_log: false,
            temperature: 1.0,
            temperatures: None,
            bias: None,
            mask: None,
            lengths: None,
            causal_offset: None,
            context: None,
        }
    }

    /// log_softmax along an axis.
    pub const fn log(axis: isize) -> Self {
        Self { is_log: true, ..Self::new(axis) }
    }

    /// Sets T, which must be finite and above 0. A new temperature needs no new plan.
    pub const fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Multiplies T by a float for each lane. Their dims are those of x without the axis, and any may be 1.
    ///
    /// Each, and its product with T, must lie from 1e-30 to 1e30.
    pub const fn temperatures(self, temperatures: &'a TensorRef<'a>) -> Self {
        Self { temperatures: Some(temperatures), ..self }
    }

    /// Takes the softmax of x/T + bias. Each dim of the bias is that of x, or 1.
    ///
    /// A bias of -inf gives a probability of 0, but unlike a mask it hides no NaN, and a lane of
    /// nothing else is NaN. The sum is rounded before the maximum is subtracted, so x/T must not overflow.
    ///
    /// The backward pass does not read it. Its own gradient is dx·T, summed over the axes that it repeats along.
    pub const fn bias(self, bias: &'a TensorRef<'a>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Keeps only the places where a tensor of bool or u8 is true, or not 0. Each of its dims is that of x, or 1.
    ///
    /// The other places are ignored, even if NaN. They give 0 (-inf for log) and get no gradient.
    pub const fn mask(self, mask: &'a TensorRef<'a>) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// Keeps only the first places of each lane, as a mask would.
    ///
    /// The lengths are i32 or i64, from 0 to the length of the axis. Their dims are those of x without
    /// the axis, and any may be 1.
    pub const fn lengths(self, lengths: &'a TensorRef<'a>) -> Self {
        Self { lengths: Some(lengths), ..self }
    }

    /// Masks out the future: query i keeps the places up to i + `offset`. The queries lie along the
    /// axis before the softmax's own.
    ///
    /// The offset is the number of cached keys that come before the first query's own. A new one reuses
    /// the cached plan, but a [`Plan`](crate::Plan) keeps the one that it was made with.
    pub const fn causal(self, offset: usize) -> Self {
        Self { causal_offset: Some(offset), ..self }
    }

    context_and_plan!();

    #[doc(hidden)]
    pub fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    /// Computes y from x.
    pub fn forward<'o>(&self, x: &TensorRef<'_>, y: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, slice::from_ref(x), &mut [y.into()])
    }

    /// Replaces x by y.
    pub fn forward_in_place(&self, x: &mut TensorMut<'_>) -> Result<()> {
        self.run(Pass::ForwardInPlace, &[], &mut [x.overwrite()])
    }

    /// Returns y as a new tensor, in the type and format of x.
    pub fn apply(&self, x: &TensorRef<'_>) -> Result<Tensor> {
        Tensor::produce_like(x, x.dims(), |y| self.forward(x, y))
    }

    apply_to_inputs!(x);

    /// Computes the gradient dx from the forward output y and its gradient dy.
    pub fn backward_from_output<'o>(
        &self,
        y: &TensorRef<'_>,
        dy: &TensorRef<'_>,
        dx: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::BackwardFromOutput, &[*y, *dy], &mut [dx.into()])
    }

    /// Replaces dy by dx.
    pub fn backward_from_output_in_place(
        &self,
        y: &TensorRef<'_>,
        dy: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.run(Pass::BackwardFromOutputInPlace, slice::from_ref(y), &mut [dy.overwrite()])
    }

    #[inline]
    fn call<R>(
        &self,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        outputs: &[Output<'_>],
        work: impl FnOnce(&Call<'_>) -> Result<R>,
    ) -> Result<R> {
        let bias = self.bias.filter(|_| !pass.is_backward());
        let operator = Operator::Softmax(SoftmaxKey {
            axis: self.axis,
            is_log: self.is_log,
            temperature: Temperature::classify(self.temperature)?,
            has_mask: self.mask.is_some(),
            has_lengths: self.lengths.is_some(),
            has_bias: bias.is_some(),
            has_temperatures: self.temperatures.is_some(),
            is_causal: self.causal_offset.is_some(),
        });
        let (held, mut all) = ([bias, self.mask, self.lengths, self.temperatures], Few::new());
        let inputs = match held {
            [None, None, None, None] => inputs,
            _ => with_held(&mut all, inputs, held)?,
        };
        let scale = if self.temperature == 1.0 { 1.0 } else { reciprocal(self.temperature) };
        let scalars = Scalars::default()
            .with(TEMPERATURE, self.temperature.to_bits())
            .with(SCALE, scale.to_bits())
            .with(OFFSET, self.causal_offset.unwrap_or(0) as u64);
        work(&Call { scalars, ..Call::new(operator, pass, inputs, outputs) })
    }
}

fn with_held<'l, 't>(
    all: &'l mut Few<TensorRef<'t>, 5>,
    inputs: &[TensorRef<'t>],
    held: [Option<&TensorRef<'t>>; 4],
) -> Result<&'l [TensorRef<'t>]> {
    if inputs.len() > 2 {
        let found = format!("{} tensors", inputs.len());
        return Err(Error::invalid("inputs", "x, or y and dy, without the mask", found));
    }
    all.extend_from_slice(inputs);
    held.into_iter().flatten().for_each(|tensor| all.push(*tensor));
    Ok(all)
}

/// Left inline, the division would run at a temperature of 1 too, which a small call feels.
#[cold]
#[inline(never)]
fn reciprocal(temperature: f64) -> f32 {
    float_mode::for_planning(|| black_box(black_box(temperature).recip() as f32))
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SoftmaxKey {
    axis: isize,
    is_log: bool,
    temperature: Temperature,
    has_mask: bool,
    has_lengths: bool,
    has_bias: bool,
    has_temperatures: bool,
    is_causal: bool,
}

impl SoftmaxKey {
    /// Two words, since a small call would feel a step of the hash for each field.
    #[inline]
    fn key(self) -> (isize, u64) {
        let Self { is_log, has_mask, has_lengths, has_bias, has_temperatures, is_causal, .. } =
            self;
        let [a, b, c, d, e, f] =
            [is_log, has_mask, has_lengths, has_bias, has_temperatures, is_causal].map(u8::from);
        (self.axis, u64::from_le_bytes([a, b, c, d, e, f, self.temperature as u8, 0]))
    }

    pub(super) fn held_inputs(self) -> [Option<&'static str>; 4] {
        [
            self.has_bias.then_some("bias"),
            self.has_mask.then_some("mask"),
            self.has_lengths.then_some("lengths"),
            self.has_temperatures.then_some("temperatures"),
        ]
    }

    #[inline]
    pub(super) fn restricts_values(self) -> bool {
        self.has_lengths || self.has_temperatures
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
    fn classify(temperature: f64) -> Result<Self> {
        match temperature {
            1.0 => Ok(Self::One),
            _ if ORDINARY_TEMPERATURES.contains(&temperature) => Ok(Self::Ordinary),
            _ if temperature > 0.0 && temperature.is_finite() => Ok(Self::Extreme),
            _ => Err(Error::invalid("temperature", "a finite number above 0", temperature)),
        }
    }
}
