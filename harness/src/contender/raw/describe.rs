//! A case in oneDNN's terms: memory and primitive descriptors.

use std::ffi::c_int;
use std::ptr::null;

use anyhow::{Result, ensure};
use onednn::DataType;
use onednn_sys::*;

use super::handle::Handle;
use crate::case::Case;
use crate::choices::{ELU_ALPHA, LEAKY_SLOPE, Op, Pass, SELU_ALPHA};
use crate::contender::skip;
use crate::machine::text;
use crate::memory::Slot;

pub type Engine = Handle<dnnl_engine>;
pub type MemoryDesc = Handle<dnnl_memory_desc>;
pub type PrimitiveDesc = Handle<dnnl_primitive_desc>;

fn signed(values: &[usize]) -> Vec<dnnl_dim_t> {
    values.iter().map(|&value| value as dnnl_dim_t).collect()
}

fn data_type(slot: &Slot) -> Result<dnnl_data_type_t> {
    Ok(match slot.data_type {
        DataType::F32 => dnnl_data_type_t::dnnl_f32,
        DataType::F64 => dnnl_data_type_t::dnnl_f64,
        DataType::Bf16 => dnnl_data_type_t::dnnl_bf16,
        DataType::F16 => dnnl_data_type_t::dnnl_f16,
        other => return skip(format!("no {other} tensors")),
    })
}

/// The dims and the type of a slot, in a named format.
pub fn tagged(slot: &Slot, tag: dnnl_format_tag_t) -> Result<MemoryDesc> {
    let (dims, data_type) = (signed(slot.layout.dims()), data_type(slot)?);
    let rank = dims.len() as c_int;
    // SAFETY: `rank` counts the dims.
    unsafe {
        Handle::new(dnnl_memory_desc_destroy, |out| {
            dnnl_rs_memory_desc_create_with_tag(out, rank, dims.as_ptr(), data_type, tag)
        })
    }
}

/// A descriptor that reaches no further than the slot.
pub fn memory(slot: &Slot) -> Result<MemoryDesc> {
    let (dims, strides) = (signed(slot.layout.dims()), signed(slot.layout.strides()));
    let (rank, data_type) = (dims.len() as c_int, data_type(slot)?);
    if slot.layout.span() != slot.layout.len() {
        return skip("oneDNN's primitives are not safe on every padded tensor");
    }
    let desc = match slot.layout.blocks().first() {
        Some(block) => tagged(slot, blocked_tag(dims.len(), block.size())?),
        // SAFETY: a layout has as many strides as dims, which `rank` counts.
        None => unsafe {
            Handle::new(dnnl_memory_desc_destroy, |out| {
                let (dims, strides) = (dims.as_ptr(), strides.as_ptr());
                dnnl_rs_memory_desc_create_with_strides(out, rank, dims, data_type, strides)
            })
        },
    }?;
    // SAFETY: the handle is live.
    let size = unsafe { dnnl_memory_desc_get_size(desc.get()) };
    ensure!(size <= slot.size(), "oneDNN expects {size} bytes, not {}", slot.size());
    Ok(desc)
}

fn blocked_tag(rank: usize, block: usize) -> Result<dnnl_format_tag_t> {
    let name = format!("{}{block}b", &"aBcdefghijkl"[..rank]);
    let tags = dnnl_format_tag_t::dnnl_a.0..dnnl_format_tag_t::dnnl_format_tag_last.0;
    // SAFETY: the library answers every value with a string literal.
    let tag =
        tags.map(dnnl_format_tag_t).find(|&tag| unsafe { text(dnnl_fmt_tag2str(tag)) } == name);
    tag.map_or_else(|| skip(format!("no format {name}")), Ok)
}

/// The window of the joined tensor that holds the part with the given index.
pub fn window(case: &Case, joined: &MemoryDesc, index: usize) -> Result<MemoryDesc> {
    let parts = case.shapes.parts();
    let dims = signed(&parts[index]);
    let mut start = vec![0; dims.len()];
    start[case.axis] = parts[..index].iter().map(|part| part[case.axis] as dnnl_dim_t).sum();
    // SAFETY: `Case::new` checked that every part has the rank of the joined tensor.
    unsafe {
        Handle::new(dnnl_memory_desc_destroy, |out| {
            dnnl_memory_desc_create_submemory(out, joined.get(), dims.as_ptr(), start.as_ptr())
        })
    }
}

pub fn reorder(engine: &Engine, from: &MemoryDesc, to: &MemoryDesc) -> Result<PrimitiveDesc> {
    let engine = engine.get();
    // SAFETY: the handles are live, and attributes are optional.
    unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| {
            dnnl_rs_reorder_primitive_desc_create(out, from.get(), engine, to.get(), engine, null())
        })
    }
}

pub fn concat<'a>(
    engine: &Engine,
    parts: impl Iterator<Item = &'a MemoryDesc>,
    joined: &MemoryDesc,
    axis: usize,
) -> Result<PrimitiveDesc> {
    let parts: Vec<_> = parts.map(|part| part.get().cast_const()).collect();
    let (count, axis) = (parts.len() as c_int, axis as c_int);
    // SAFETY: the handles are live, `count` counts them, and `Case::new` checked the axis.
    unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| {
            dnnl_rs_concat_primitive_desc_create(
                out,
                engine.get(),
                joined.get(),
                count,
                axis,
                parts.as_ptr(),
                null(),
            )
        })
    }
}

pub fn sum(engine: &Engine, terms: usize, data: &MemoryDesc) -> Result<PrimitiveDesc> {
    let (descs, scales) = (vec![data.get().cast_const(); terms], vec![1.0; terms]);
    // SAFETY: the handles are live, and both arrays were just made with `terms` elements.
    unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| {
            dnnl_rs_sum_primitive_desc_create(
                out,
                engine.get(),
                data.get(),
                terms as c_int,
                scales.as_ptr(),
                descs.as_ptr(),
                null(),
            )
        })
    }
}

/// The result is described as `a` is.
pub fn binary(engine: &Engine, op: Op, a: &MemoryDesc, b: &MemoryDesc) -> Result<PrimitiveDesc> {
    let ((kind, _), engine, a, b) = (algorithm(op, false)?, engine.get(), a.get(), b.get());
    // SAFETY: the handles are live, and attributes are optional.
    unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| {
            dnnl_rs_binary_primitive_desc_create(out, engine, kind, a, b, a, null())
        })
    }
}

/// A multiplication by `factor`.
pub fn scaling(engine: &Engine, data: &MemoryDesc, factor: f64) -> Result<PrimitiveDesc> {
    let (engine, data, linear) = (engine.get(), data.get(), dnnl_alg_kind_t::dnnl_eltwise_linear);
    let (purpose, factor) = (purpose(Pass::Forward), factor as f32);
    // SAFETY: the handles are live, and attributes are optional.
    unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| {
            dnnl_rs_eltwise_forward_primitive_desc_create(
                out,
                engine,
                purpose,
                linear,
                data,
                data,
                factor,
                0.0,
                null(),
            )
        })
    }
}

pub fn prelu(
    engine: &Engine,
    pass: Pass,
    data: &MemoryDesc,
    slopes: &MemoryDesc,
) -> Result<PrimitiveDesc> {
    let (engine, data, slopes, purpose) = (engine.get(), data.get(), slopes.get(), purpose(pass));
    // SAFETY: the handles are live, and attributes are optional.
    let forward = unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| {
            dnnl_rs_prelu_forward_primitive_desc_create(
                out,
                engine,
                purpose,
                data,
                slopes,
                data,
                null(),
            )
        })
    }?;
    if pass == Pass::Forward {
        return Ok(forward);
    }
    // SAFETY: as above, and the hint is the same operation's forward pass.
    unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| {
            dnnl_rs_prelu_backward_primitive_desc_create(
                out,
                engine,
                data,
                slopes,
                data,
                slopes,
                data,
                forward.get(),
                null(),
            )
        })
    }
}

/// What the forward primitive is made for.
pub fn purpose(pass: Pass) -> dnnl_prop_kind_t {
    match pass {
        Pass::Forward => dnnl_prop_kind_t::dnnl_forward_inference,
        _ => dnnl_prop_kind_t::dnnl_forward_training,
    }
}

/// A softmax or an activation, all of whose tensors are described by `data`.
pub fn unary(engine: &Engine, case: &Case, data: &MemoryDesc) -> Result<PrimitiveDesc> {
    let (engine, data, axis) = (engine.get(), data.get(), case.axis as c_int);
    let (kind, alpha) = algorithm(case.op, case.starts_from_output())?;
    let is_softmax = case.op.is_softmax();
    let purpose = purpose(case.pass);
    // SAFETY: the handles are live, `Case::new` checked the axis, and attributes are optional.
    let forward = unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| match is_softmax {
            true => dnnl_rs_softmax_forward_primitive_desc_create(
                out,
                engine,
                purpose,
                kind,
                data,
                data,
                axis,
                null(),
            ),
            false => dnnl_rs_eltwise_forward_primitive_desc_create(
                out,
                engine,
                purpose,
                kind,
                data,
                data,
                alpha,
                0.0,
                null(),
            ),
        })
    }?;
    if case.pass == Pass::Forward {
        return Ok(forward);
    }
    let hint = forward.get();
    // SAFETY: as above, and the hint is the same operation's forward pass.
    unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| match is_softmax {
            true => dnnl_rs_softmax_backward_primitive_desc_create(
                out,
                engine,
                kind,
                data,
                data,
                data,
                axis,
                hint,
                null(),
            ),
            false => dnnl_rs_eltwise_backward_primitive_desc_create(
                out,
                engine,
                kind,
                data,
                data,
                data,
                alpha,
                0.0,
                hint,
                null(),
            ),
        })
    }
}

/// The algorithm and its parameter alpha. Selu's result is still to be scaled.
pub fn algorithm(op: Op, from_y: bool) -> Result<(dnnl_alg_kind_t, f32)> {
    use dnnl_alg_kind_t as Kind;
    Ok(match op {
        Op::Softmax => (Kind::dnnl_softmax_accurate, 0.0),
        Op::LogSoftmax => (Kind::dnnl_softmax_log, 0.0),
        Op::Relu if from_y => (Kind::dnnl_eltwise_relu_use_dst_for_bwd, 0.0),
        Op::Relu => (Kind::dnnl_eltwise_relu, 0.0),
        Op::LeakyRelu if from_y => (Kind::dnnl_eltwise_relu_use_dst_for_bwd, LEAKY_SLOPE as f32),
        Op::LeakyRelu => (Kind::dnnl_eltwise_relu, LEAKY_SLOPE as f32),
        Op::Elu if from_y => (Kind::dnnl_eltwise_elu_use_dst_for_bwd, ELU_ALPHA as f32),
        Op::Elu => (Kind::dnnl_eltwise_elu, ELU_ALPHA as f32),
        Op::Gelu => (Kind::dnnl_eltwise_gelu_erf, 0.0),
        Op::GeluTanh => (Kind::dnnl_eltwise_gelu_tanh, 0.0),
        Op::Sigmoid if from_y => (Kind::dnnl_eltwise_logistic_use_dst_for_bwd, 0.0),
        Op::Sigmoid => (Kind::dnnl_eltwise_logistic, 0.0),
        Op::LogSigmoid => (Kind::dnnl_eltwise_soft_relu, -1.0),
        Op::Tanh if from_y => (Kind::dnnl_eltwise_tanh_use_dst_for_bwd, 0.0),
        Op::Tanh => (Kind::dnnl_eltwise_tanh, 0.0),
        Op::Softplus => (Kind::dnnl_eltwise_soft_relu, 1.0),
        Op::Mish => (Kind::dnnl_eltwise_mish, 0.0),
        Op::Silu => (Kind::dnnl_eltwise_swish, 1.0),
        Op::Selu => (Kind::dnnl_eltwise_elu, SELU_ALPHA as f32),
        Op::Add => (Kind::dnnl_binary_add, 0.0),
        Op::Subtract => (Kind::dnnl_binary_sub, 0.0),
        Op::Multiply => (Kind::dnnl_binary_mul, 0.0),
        Op::Divide => (Kind::dnnl_binary_div, 0.0),
        Op::Min => (Kind::dnnl_binary_min, 0.0),
        Op::Max => (Kind::dnnl_binary_max, 0.0),
        _ => return skip(format!("no algorithm for {op}")),
    })
}
