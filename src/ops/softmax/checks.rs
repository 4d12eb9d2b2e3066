//! Checks a softmax's tensors and their values, and chooses who runs it.

use super::limits::Limiting;
use super::steps::SoftmaxSteps;
use super::{
    LENGTHS_SLOT, ORDINARY_TEMPERATURES, SoftmaxKey, TEMPERATURE, TEMPERATURES_SLOT, Temperature,
};
use crate::kernel::softmax::{Function, Kept};
use crate::ops::lengths::check_lengths_up_to;
use crate::ops::named::{NamedTensor, NamedTensors, float_nest};
use crate::ops::{Call, Pass};
use crate::plan::{Builder, Objection, Place, Rules, Runner};
use crate::runtime::float_mode;
use crate::tensor::resolve_axis;
use crate::{DataType, Element, Error, Result, TensorRef, bf16, f16};

/// The kernels hold a limit in an i32.
const MAX_LIMIT: usize = i32::MAX as usize;

pub(in crate::ops) fn lower(
    SoftmaxKey { axis, is_log, temperature, is_causal }: SoftmaxKey,
    pass: Pass,
    NamedTensors { inputs, held, outputs }: NamedTensors<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    let [has_bias, has_mask, has_lengths, has_temperatures] = held.each_ref().map(Option::is_some);
    let [bias, mask, lengths, temperatures] = &held;
    let mut nest = float_nest(&outputs[0], &inputs)?;
    let (dims, rank) = (inputs[0].dims(), inputs[0].dims().len());
    let lane = resolve_axis(axis, rank.max(1)).map_err(|_| Error::Axis { axis, rank })?;

    if let Some(bias) = bias {
        bias.expect_float()?;
        nest.places.push(bias.broadcast_to(dims)?);
    }
    if let Some(mask) = mask {
        mask.expect_mask()?;
        nest.places.push(mask.broadcast_to(dims)?);
    }
    // A scalar is one lane of one element.
    if rank == 0 {
        nest.places = nest.places.into_iter().map(|place| place.with_new_axis(0)).collect();
        nest.dims.push(1);
    }
    let of_lanes = |tensor: &NamedTensor| {
        let lanes = [&dims[..lane], dims.get(lane + 1..).unwrap_or_default()].concat();
        tensor.broadcast_to(&lanes).map(|place| place.with_new_axis(lane))
    };
    if let Some(temperatures) = temperatures {
        temperatures.expect_float()?;
        nest.places.push(of_lanes(temperatures)?);
    }
    if let Some(lengths) = lengths {
        lengths.expect_index()?;
        nest.places.push(of_lanes(lengths)?);
    }
    if is_causal {
        nest.places.push(Place::counter(rank, query_axis(dims, lane)?));
    }
    let limiting = Limiting { has_lengths, is_causal };
    if limiting.is_any() {
        nest.places.push(Place::counter(nest.dims.len(), lane));
    }
    if outputs[0].is_skipped || nest.volume() == 0 {
        return Ok(());
    }

    let mut nest = nest.along(lane);
    let extras = nest.places.split_off(1 + inputs.len());
    let mut rules = Rules::of_heavy(&nest.places, Some(objection(&held, is_causal)));
    rules.needs_f64 |=
        temperature == Temperature::Extreme || (has_bias && extras[0].data_type == DataType::F64);
    let runner = builder.choose(&nest, &rules)?;
    nest.places.extend(extras);
    let function = Function {
        is_log,
        is_backward: pass.is_backward(),
        has_temperature: temperature != Temperature::One,
        has_temperatures,
        has_bias,
        accumulates: outputs[0].place.accumulate,
    };
    let mut steps = SoftmaxSteps { function, has_mask, limiting, kept: Kept::Nowhere };
    if runner == Runner::Vector {
        steps.share_causal_mask(builder, &mut nest)?;
    }
    nest.boxes().into_iter().try_for_each(|piece| match runner {
        Runner::OneDnn => steps.on_onednn(builder, piece),
        Runner::Vector => steps.on_vectors(builder, piece),
        Runner::Exact => steps.in_f64(builder, piece),
    })
}

fn query_axis(dims: &[usize], lane: usize) -> Result<usize> {
    let Some(queries) = lane.checked_sub(1) else {
        let found = format_args!("axis 0 of {dims:?}");
        return Err(Error::invalid(
            "axis of a causal softmax",
            "one with the queries before it",
            found,
        ));
    };
    if dims[lane] > MAX_LIMIT {
        let what = format_args!("a causal softmax over more than {MAX_LIMIT} keys");
        return Err(Error::unsupported(what, "pass a mask"));
    }
    Ok(queries)
}

fn objection(held: &[Option<NamedTensor>; 4], is_causal: bool) -> Objection {
    let [bias, mask, lengths, temperatures] = held;
    let (what, reason) = if mask.is_some() || lengths.is_some() {
        ("a softmax with a mask or lengths", "oneDNN has no mask")
    } else if is_causal {
        ("a causal softmax", "oneDNN has no mask")
    } else if bias.is_some() {
        ("a softmax with a bias", "oneDNN's softmax has no bias")
    } else if temperatures.is_some() {
        ("a temperature for each lane", "oneDNN's softmax has no temperatures")
    } else {
        return Objection::Wrong("oneDNN's sums drift, and it mishandles NaN and infinity");
    };
    Objection::Lacks { what, reason }
}

/// Checks the lengths and the temperatures, for a call that fits a plan.
pub(in crate::ops) fn check_values(key: SoftmaxKey, call: &Call<'_>) -> Result<()> {
    if let Some(temperatures) = call.held_tensor(TEMPERATURES_SLOT) {
        let check = match temperatures.data_type() {
            DataType::F32 => check_temperatures::<f32>,
            DataType::Bf16 => check_temperatures::<bf16>,
            DataType::F16 => check_temperatures::<f16>,
            _ => check_temperatures::<f64>,
        };
        let shared = f64::from_bits(call.scalars.bits(TEMPERATURE));
        float_mode::for_planning(|| check(temperatures, shared))?;
    }
    let Some(lengths) = call.held_tensor(LENGTHS_SLOT) else {
        return Ok(());
    };
    let dims = call.outputs[0].spec().layout.dims();
    let longest = resolve_axis(key.axis, dims.len()).map_or(1, |lane| dims[lane]).min(MAX_LIMIT);
    check_lengths_up_to(lengths, longest)
}

/// This is never inlined, or its arithmetic could move out of the float mode that it is called in.
#[inline(never)]
fn check_temperatures<T: Element + Into<f64>>(
    temperatures: &TensorRef<'_>,
    shared: f64,
) -> Result<()> {
    // The temperatures are compared in f32, as the kernels take them.
    let [least, most] = [ORDINARY_TEMPERATURES.start(), ORDINARY_TEMPERATURES.end()];
    let range = least.max(least / shared) as f32..=most.min(most / shared) as f32;
    match temperatures.find(|own: T| !range.contains(&(own.into() as f32)))? {
        Some(wrong) => {
            let expected =
                format_args!("values from 1e-30 to 1e30, also when multiplied by {shared:?}");
            Err(Error::invalid("temperatures", expected, format_args!("{:?}", wrong.into())))
        }
        None => Ok(()),
    }
}
