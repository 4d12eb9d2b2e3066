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
            Some(weights) => (0..labels.classes).map(lookup(weights)).sum(),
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
            Some(weights) => {
                let counted =
                    tensor.elements::<T>()?.map(T::into).filter(|&label| label != ignored);
                counted.map(|label| label as usize).map(lookup(weights)).sum()
            }
        })
    }
}

/// Gives the weight of a class, from a vector of any float type and layout.
fn lookup(weights: &TensorRef<'_>) -> impl Fn(usize) -> f64 {
    fn read<T: Element + Into<f64>>(weights: &TensorRef<'_>, class: usize) -> f64 {
        weights.element::<T>(&[class]).map_or(f64::NAN, T::into)
    }
    // A refusal would allocate its message, so the slice is asked for only where there is one.
    let is_plain =
        weights.data_type() == DataType::F32 && weights.layout().format() == Some(Format::Plain);
    let plain = is_plain.then(|| weights.as_slice::<f32>().ok()).flatten();
    move |class| match (plain, weights.data_type()) {
        (Some(plain), _) => plain[class].into(),
        (_, DataType::F32) => read::<f32>(weights, class),
        (_, DataType::Bf16) => read::<bf16>(weights, class),
        (_, DataType::F16) => read::<f16>(weights, class),
        _ => read::<f64>(weights, class),
    }
}
