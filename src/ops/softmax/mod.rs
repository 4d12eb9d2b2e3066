//! Softmax and log_softmax.

mod steps;

use std::hint::black_box;
use std::slice;

use super::Names::These;
use super::named::{Sides, float_nest};
use super::{Call, Operator, Pass, Signature, context_and_plan};
use crate::kernel::softmax::{Function, Kept};
use crate::plan::{Builder, Objection, Place, Rules, Runner, Scalars};
use crate::runtime::float_mode;
use crate::tensor::resolve_axis;
use crate::{Context, DataType, Error, Format, Output, Result, Tensor, TensorMut, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])).replacing(0),
    Signature::new(Pass::BackwardFromOutput, These(&["y", "dy"]), These(&["dx"])).replacing(1),
];

/// Among a call's scalars: T as an f64, and 1/T as an f32.
const TEMPERATURE: usize = 0;
const SCALE: usize = 1;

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
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Softmax<'a> {
    axis: isize,
    is_log: bool,
    temperature: f64,
    masking: Option<(Masking, &'a TensorRef<'a>)>,
    context: Option<&'a Context>,
}

impl<'a> Softmax<'a> {
    /// Softmax along an axis. A negative axis counts from the end.
    pub const fn new(axis: isize) -> Self {
        Self { axis, is_log: false, temperature: 1.0, masking: None, context: None }
    }

    /// log_softmax along an axis.
    pub const fn log(axis: isize) -> Self {
        Self { is_log: true, ..Self::new(axis) }
    }

    /// Sets T, which must be finite and above 0. A new temperature needs no new plan.
    pub const fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Keeps only the places where a tensor of bools is true. Each of its dims is that of x, or 1.
    ///
    /// The other places are ignored, even if NaN. They give 0 (-inf for log) and get no gradient.
    /// This replaces any [`lengths`](Self::lengths).
    pub const fn mask(self, mask: &'a TensorRef<'a>) -> Self {
        Self { masking: Some((Masking::Mask, mask)), ..self }
    }

    /// Keeps only the first places of each lane, as a [`mask`](Self::mask) would, which this replaces.
    ///
    /// The lengths are i32, from 0 to the length of the axis. Their dims are those of x without
    /// the axis, and any may be 1.
    pub const fn lengths(self, lengths: &'a TensorRef<'a>) -> Self {
        Self { masking: Some((Masking::Lengths, lengths)), ..self }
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
        let operator = Operator::Softmax(SoftmaxKey {
            axis: self.axis,
            is_log: self.is_log,
            temperature: Temperature::classify(self.temperature)?,
            masking: self.masking.map(|(masking, _)| masking),
        });
        let mut with_masking;
        let inputs = match self.masking {
            Some(_) if inputs.len() > 2 => {
                return Err(Error::invalid(
                    "inputs",
                    "x, or y and dy, without the mask",
                    format_args!("{} tensors", inputs.len()),
                ));
            }
            Some((_, masking)) => {
                with_masking = [*masking; 3];
                with_masking[..inputs.len()].copy_from_slice(inputs);
                &with_masking[..=inputs.len()]
            }
            None => inputs,
        };
        let scale = if self.temperature == 1.0 { 1.0 } else { reciprocal(self.temperature) };
        let scalars = Scalars::default()
            .with(TEMPERATURE, self.temperature.to_bits())
            .with(SCALE, scale.to_bits());
        work(&Call { scalars, ..Call::new(operator, pass, inputs, outputs) })
    }
}

/// Left inline, the division would run at a temperature of 1 too, which a small call feels.
#[cold]
#[inline(never)]
fn reciprocal(temperature: f64) -> f32 {
    float_mode::for_planning(|| black_box(black_box(temperature).recip() as f32))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SoftmaxKey {
    axis: isize,
    is_log: bool,
    temperature: Temperature,
    masking: Option<Masking>,
}

impl SoftmaxKey {
    pub(super) fn masking_name(self) -> Option<&'static str> {
        self.masking.map(|masking| if masking == Masking::Mask { "mask" } else { "lengths" })
    }

    #[inline]
    pub(super) fn has_lengths(self) -> bool {
        self.masking == Some(Masking::Lengths)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Masking {
    Mask,
    Lengths,
}

/// As much of the temperature as a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Temperature {
    One,
    Ordinary,
    /// Its reciprocal is too near the ends of f32's range to compute with.
    Extreme,
}

impl Temperature {
    #[inline]
    fn classify(temperature: f64) -> Result<Self> {
        match temperature {
            1.0 => Ok(Self::One),
            1e-30..=1e30 => Ok(Self::Ordinary),
            _ if temperature > 0.0 && temperature.is_finite() => Ok(Self::Extreme),
            _ => Err(Error::invalid("temperature", "a finite number above 0", temperature)),
        }
    }
}

pub(super) fn lower(
    key: SoftmaxKey,
    pass: Pass,
    [inputs, outputs]: Sides<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    let SoftmaxKey { axis, is_log, temperature, masking } = key;
    let is_backward = pass.is_backward();
    let count = 1 + usize::from(is_backward);
    let mut nest = float_nest(&outputs[0], &inputs[..count])?;
    let (dims, rank) = (inputs[0].dims(), inputs[0].dims().len());
    let lane = resolve_axis(axis, rank.max(1)).map_err(|_| Error::Axis { axis, rank })?;

    // A scalar is one lane of one element.
    let with_lane = |place: Place| {
        if rank == 0 { place.with_new_axis(0) } else { place }
    };
    if rank == 0 {
        nest.places = nest.places.into_iter().map(with_lane).collect();
    }
    nest.dims.resize(rank.max(1), 1);
    let mut nest = nest.along(lane);

    let masking_places = match masking {
        None => Vec::new(),
        Some(Masking::Mask) => {
            inputs[count].expect_type(|found| found == DataType::Bool, DataType::Bool)?;
            vec![with_lane(inputs[count].broadcast_to(dims)?)]
        }
        Some(Masking::Lengths) => {
            inputs[count].expect_type(|found| found == DataType::I32, DataType::I32)?;
            let lanes = [&nest.dims[..lane], &nest.dims[lane + 1..]].concat();
            vec![
                inputs[count].broadcast_to(&lanes)?.with_new_axis(lane),
                Place::counter(nest.dims.len(), lane),
            ]
        }
    };
    if outputs[0].is_skipped || nest.volume() == 0 {
        return Ok(());
    }

    let has_temperature = temperature != Temperature::One;
    let objection = match masking {
        Some(_) => Objection::Lacks {
            what: "a softmax with a mask or lengths",
            reason: "oneDNN has no mask",
        },
        None => Objection::Wrong("oneDNN's sums drift, and it mishandles NaN and infinity"),
    };
    let mut rules = Rules::of_heavy(&nest.places, Some(objection));
    rules.needs_f64 |= temperature == Temperature::Extreme;
    let runner = builder.choose(&nest, &rules)?;
    nest.places.extend(masking_places);
    let function =
        Function { is_log, is_backward, has_temperature, accumulates: outputs[0].place.accumulate };
    let steps = steps::SoftmaxSteps { function, masking, kept: Kept::Nowhere };
    nest.boxes().into_iter().try_for_each(|piece| match runner {
        Runner::OneDnn => steps.on_onednn(builder, piece),
        Runner::Vector => steps.on_vectors(builder, piece),
        Runner::Exact => steps.in_f64(builder, piece),
    })
}

/// Checks the values of the lengths, for a call that fits a plan.
pub(super) fn check_lengths(key: SoftmaxKey, call: &Call<'_>) -> Result<()> {
    let lengths = &call.inputs[call.inputs.len() - 1];
    let dims = call.outputs[0].spec().layout.dims();
    let lane_len = resolve_axis(key.axis, dims.len()).map_or(1, |lane| dims[lane]);
    let (lengths, longest) = (lengths.without_repeats(), lane_len.min(i32::MAX as usize) as u32);
    // As a u32, a negative length is too long.
    let is_wrong = |length: i32| length as u32 > longest;
    // This runs before any thread starts. With no early exit, it is vectorised.
    if lengths.layout().format() == Some(Format::Plain)
        && !lengths.as_slice()?.iter().fold(false, |any, &length| any | is_wrong(length))
    {
        return Ok(());
    }
    match lengths.elements()?.find(|&length| is_wrong(length)) {
        Some(length) => {
            Err(Error::invalid("lengths", format_args!("values from 0 to {lane_len}"), length))
        }
        None => Ok(()),
    }
}
