//! Checks the tensors of an attention. Its plans serve any layout, so this runs in each call and allocates nothing.

use super::{BIAS_SLOT, HELD, LENGTHS_SLOT, MASK_SLOT, SIGNATURES};
use crate::kernel::layers::attention::TileShape;
use crate::ops::layers::expect_layer_float;
use crate::ops::lengths::check_lengths_up_to;
use crate::ops::named::NamedSpec;
use crate::ops::{Call, Pass, Signature};
use crate::{Error, Result, TensorRef};

/// Each thread holds a few blocks of keys, and this bounds their memory.
const MAX_DEPTH: usize = 1 << 14;

pub(super) fn lacks_bias() -> Error {
    Error::invalid("attention", "a bias to take the gradient of", "none")
}

/// Checks q, k and v against each other, and returns the dims of y.
pub(super) fn output_dims(inputs: &[TensorRef<'_>]) -> Result<[usize; 4]> {
    let dims_of = |index: usize, name: &str, expected: &str| {
        let dims = inputs[index].dims();
        <[usize; 4]>::try_from(dims)
            .map_err(|_| Error::invalid(name, expected, format_args!("{dims:?}")))
    };
    let q @ [batch, heads, queries, depth] = dims_of(0, "q", "the dims [N, H, Lq, D]")?;
    let k @ [_, key_heads, keys, _] = dims_of(1, "k", "the dims [N, Hkv, Lk, D]")?;
    let v @ [.., value_depth] = dims_of(2, "v", "the dims [N, Hkv, Lk, Dv]")?;
    if k != [batch, key_heads, keys, depth] {
        return Err(Error::shape(
            format_args!("k (for q of dims {q:?})"),
            &[batch, key_heads, keys, depth],
            &k,
        ));
    }
    if !heads.is_multiple_of(key_heads) {
        let expected =
            format_args!("a number of heads that divides the {heads} of q, whose dims are {q:?}");
        return Err(Error::invalid("k", expected, format_args!("{key_heads}, in the dims {k:?}")));
    }
    if v[..3] != k[..3] {
        return Err(Error::shape(
            format_args!("v (for k of dims {k:?})"),
            &[batch, key_heads, keys, value_depth],
            &v,
        ));
    }
    if depth.max(value_depth) > MAX_DEPTH {
        let what = format_args!("an attention whose heads have over {MAX_DEPTH} elements");
        return Err(Error::unsupported(what, "compose it from `Matmul` and `Softmax`"));
    }
    Ok([batch, heads, queries, value_depth])
}

pub(in crate::ops) fn check_tensors(shape: TileShape, call: &Call<'_>) -> Result<()> {
    let signature = Signature::find(SIGNATURES, call.pass)?;
    signature.inputs.check_count("inputs", call.inputs.len().saturating_sub(call.held.count()))?;
    signature.outputs.check_count("outputs", call.outputs.len())?;
    let input =
        |index: usize| NamedSpec::of_input(signature.inputs.name(index), &call.inputs[index]);
    let output =
        |index: usize| NamedSpec::of_output(signature.outputs.name(index), &call.outputs[index]);
    let held = |slot: usize| {
        call.held_tensor(slot).map(|tensor| NamedSpec::of_input(HELD[slot].into(), tensor))
    };
    let floats = (0..call.held_position(0)).map(input).chain((0..call.outputs.len()).map(output));
    floats.chain(held(BIAS_SLOT)).try_for_each(|tensor| expect_layer_float(&tensor))?;

    let y @ [batch, heads, queries, value_depth] = output_dims(call.inputs)?;
    let scores = [batch, heads, queries, call.inputs[1].dims()[2]];
    let (found, planned) =
        ([call.inputs[0].dims()[3], value_depth], [shape.depth, shape.value_depth]);
    if found != planned {
        return Err(Error::shape("D and Dv of the plan", &planned, &found));
    }
    held(BIAS_SLOT).map_or(Ok(()), |bias| bias.expect_broadcast_to(&scores))?;
    if let Some(mask) = held(MASK_SLOT) {
        mask.expect_mask()?;
        mask.expect_broadcast_to(&scores)?;
    }
    if let Some(lengths) = held(LENGTHS_SLOT) {
        lengths.expect_index()?;
        lengths.expect_broadcast_to(&[batch])?;
    }
    match call.pass {
        Pass::Forward => return output(0).expect_dims(&y),
        Pass::Backward => {
            (0..3).try_for_each(|index| output(index).expect_dims(input(index).dims()))?
        }
        _ => output(0).expect_dims(held(BIAS_SLOT).ok_or_else(lacks_bias)?.dims())?,
    }
    input(3).expect_dims(&y)
}

pub(in crate::ops) fn check_lengths(call: &Call<'_>) -> Result<()> {
    let keys = call.inputs[1].dims()[2];
    call.held_tensor(LENGTHS_SLOT).map_or(Ok(()), |lengths| check_lengths_up_to(lengths, keys))
}
