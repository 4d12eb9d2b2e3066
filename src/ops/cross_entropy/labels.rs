//! Checks the labels of a call, and finds what each lane counts for.

use std::hint::black_box;

use super::{LossKey, LossReduction};
use crate::kernel::cross_entropy::{IGNORED_LABEL, SHARE, SMOOTHING, TOTAL_WEIGHT};
use crate::ops::Call;
use crate::plan::Scalars;
use crate::runtime::float_mode;
use crate::tensor::resolve_axis;
use crate::{DataType, Element, Error, Format, Result, TensorRef, bf16, f16};

/// Takes a call that fits a plan. Returns its scalars, with the share that each lane has in the loss and the sum of the weights.
pub(in crate::ops) fn count_labels(key: LossKey, call: &Call<'_>) -> Result<Scalars> {
    let (logits, labels) = match call.pass.is_in_place() {
        true => (call.outputs[0].spec(), &call.inputs[0]),
        false => (call.inputs[0].spec(), &call.inputs[1]),
    };
    let dims = logits.layout.dims();
    let labels = Labels {
        tensor: labels,
        classes: dims[resolve_axis(key.axis, dims.len())?],
        ignored: call.scalars.bits(IGNORED_LABEL).cast_signed(),
        weights: call.held_tensor(0),
        is_mean: key.reduction == LossReduction::Mean,
    };
    // `black_box` keeps the arithmetic inside the float mode, where it cannot trap.
    float_mode::for_planning(|| {
        let labels = black_box(&labels);
        let divisor = match labels.tensor.data_type() {
            DataType::I64 => labels.divisor::<i64>(),
            DataType::I32 => labels.divisor::<i32>(),
            DataType::U32 => labels.divisor::<u32>(),
            _ => labels.divisor::<u8>(),
        }?;
        let total: f64 = match labels.weights.filter(|_| call.scalars.bits(SMOOTHING) != 0) {
            Some(weights) => match plain::<f32>(weights) {
                Some(weights) => weights.iter().copied().map(f64::from).sum(),
                None => (0..labels.classes).map(|class| weight(weights, class)).sum(),
            },
            None => labels.classes as f64,
        };
        let scalars = call.scalars.with(SHARE, divisor.recip().to_bits());
        Ok(black_box(scalars.with(TOTAL_WEIGHT, total.to_bits())))
    })
}

struct Labels<'c> {
    tensor: &'c TensorRef<'c>,
    classes: usize,
    ignored: i64,
    weights: Option<&'c TensorRef<'c>>,
    is_mean: bool,
}

impl Labels<'_> {
    /// Checks the labels, and returns what the sum of the losses is divided by.
    fn divisor<T: Element + Into<i64>>(&self) -> Result<f64> {
        let Self { tensor, classes, ignored, .. } = *self;
        // As a u64, a negative label is too large.
        let is_wrong = |label: i64| label != ignored && label.cast_unsigned() >= classes as u64;
        if let Some(label) = tensor.find(|label: T| is_wrong(label.into()))? {
            let expected =
                format_args!("one of {classes} classes, counted from 0, or the ignored {ignored}");
            return Err(Error::invalid("label", expected, label.into()));
        }
        Ok(match self.weights {
            _ if !self.is_mean => 1.0,
            None => tensor.count(|label: T| label.into() != ignored)? as f64,
            Some(weights) => match (plain::<T>(tensor), plain::<f32>(weights)) {
                (Some(labels), Some(weights)) => {
                    self.total(labels.iter().copied(), |class| weights[class].into())
                }
                _ => {
                    let halves = (plain::<bf16>(weights), plain::<f16>(weights));
                    self.total(tensor.elements::<T>()?, |class| match halves {
                        (Some(weights), _) => weights[class].to_f32().into(),
                        (_, Some(weights)) => weights[class].to_f32().into(),
                        _ => weight(weights, class),
                    })
                }
            },
        })
    }

    /// The sum of the weights of the labels that are not ignored.
    fn total(&self, labels: impl Iterator<Item: Into<i64>>, weight: impl Fn(usize) -> f64) -> f64 {
        // Four sums take turns, so that no addition waits for the one before it.
        let mut sums = [0.0; 4];
        for label in labels {
            let label = label.into();
            if label != self.ignored {
                sums = [sums[1], sums[2], sums[3], sums[0] + weight(label as usize)];
            }
        }
        sums.iter().sum()
    }
}

/// The elements, if they are `T`s in row-major order. This asks first, since a refusal would allocate its message.
fn plain<'t, T: Element>(tensor: &TensorRef<'t>) -> Option<&'t [T]> {
    let is_plain =
        tensor.data_type() == T::DATA_TYPE && tensor.layout().format() == Some(Format::Plain);
    is_plain.then(|| tensor.as_slice().ok()).flatten()
}

/// The weight of a class, from a vector of any float type and layout.
fn weight(weights: &TensorRef<'_>, class: usize) -> f64 {
    let index = &[class];
    let weight = match weights.data_type() {
        DataType::F32 => weights.element::<f32>(index).map(f64::from),
        DataType::Bf16 => weights.element::<bf16>(index).map(f64::from),
        DataType::F16 => weights.element::<f16>(index).map(f64::from),
        _ => weights.element(index),
    };
    weight.expect("the plan has checked the type and the dims of the weights")
}
