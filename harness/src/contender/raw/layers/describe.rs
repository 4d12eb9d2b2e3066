//! A layer's primitive descriptors.

use std::ptr::null;

use anyhow::Result;
use onednn_sys::*;

use super::binding::{Descs, RESIDUAL};
use crate::case::Case;
use crate::choices::{Op, Pass};
use crate::contender::raw::describe::{Engine, MemoryDesc, PrimitiveDesc, algorithm, purpose};
use crate::contender::raw::handle::{Handle, check};
use crate::contender::skip;
use crate::layer::{EPSILON, WindowAxis};

/// Calls a function whose arguments start with the new descriptor's place and the engine.
macro_rules! create {
    ($function:ident($engine:expr $(, $argument:expr)* $(,)?)) => {
        Handle::new(dnnl_primitive_desc_destroy, |out| $function(out, $engine.get() $(, $argument)*))
    };
}

/// Kernel, strides, dilation and padding, each with a number for every spatial axis of x.
fn window(case: &Case) -> [Vec<dnnl_dim_t>; 4] {
    // oneDNN counts the gaps between the taps.
    let sizes: [fn(&WindowAxis) -> usize; 4] =
        [|axis| axis.kernel, |axis| axis.stride, |axis| axis.dilation - 1, |axis| axis.padding];
    sizes.map(|size| case.window_axes().iter().map(|axis| size(axis) as dnnl_dim_t).collect())
}

/// The residual and the activation as post-ops.
fn attributes(case: &Case, descs: &Descs) -> Result<Handle<dnnl_primitive_attr>> {
    let activation = case.fused.activation.map(|op| algorithm(op, false)).transpose()?;
    let (add, residual) = (dnnl_alg_kind_t::dnnl_binary_add, descs.get(RESIDUAL));
    // SAFETY: each handle is used only once its creation has passed `check`, and the residual's
    // descriptor only if it is not null.
    unsafe {
        let post_ops = Handle::new(dnnl_post_ops_destroy, |out| dnnl_rs_post_ops_create(out))?;
        if !residual.is_null() {
            check(dnnl_rs_post_ops_append_binary(post_ops.get(), add, residual))?;
        }
        if let Some((kind, alpha)) = activation {
            check(dnnl_rs_post_ops_append_eltwise(post_ops.get(), kind, alpha, 0.0))?;
        }
        let attributes =
            Handle::new(dnnl_primitive_attr_destroy, |out| dnnl_rs_primitive_attr_create(out))?;
        check(dnnl_rs_primitive_attr_set_post_ops(attributes.get(), post_ops.get()))?;
        Ok(attributes)
    }
}

pub fn matmul(engine: &Engine, case: &Case, descs: &Descs) -> Result<PrimitiveDesc> {
    let [a, b, bias, c] =
        [DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST].map(|name| descs.get(name));
    let attributes = attributes(case, descs)?;
    // SAFETY: the handles are live, and a bias is optional.
    unsafe {
        create!(dnnl_rs_matmul_primitive_desc_create(engine, a, b, bias, c, attributes.get()))
    }
}

pub fn convolution(engine: &Engine, case: &Case, descs: &Descs) -> Result<PrimitiveDesc> {
    let x = descs.either(DNNL_ARG_SRC, DNNL_ARG_DIFF_SRC);
    let w = descs.either(DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_WEIGHTS);
    let bias = descs.either(DNNL_ARG_BIAS, DNNL_ARG_DIFF_BIAS);
    let y = descs.either(DNNL_ARG_DST, DNNL_ARG_DIFF_DST);
    let (window, attributes) = (window(case), attributes(case, descs)?);
    let [_, strides, gaps, padding] = window.each_ref().map(|sizes| sizes.as_ptr());
    let direct = dnnl_alg_kind_t::dnnl_convolution_direct;
    // SAFETY: the handles are live, a bias is optional, and `window` covers the spatial axes of x,
    // whose rank `Case::validate` checked to be that of the weights.
    let forward = unsafe {
        create!(dnnl_rs_convolution_forward_primitive_desc_create(
            engine,
            purpose(case.pass),
            direct,
            x,
            w,
            bias,
            y,
            strides,
            gaps,
            padding,
            padding,
            attributes.get(),
        ))
    }?;
    let hint = forward.get();
    match case.pass {
        // SAFETY: as above, and the hint is the same operation's forward pass.
        Pass::BackwardData => unsafe {
            create!(dnnl_rs_convolution_backward_data_primitive_desc_create(
                engine,
                direct,
                x,
                w,
                y,
                strides,
                gaps,
                padding,
                padding,
                hint,
                null(),
            ))
        },
        // SAFETY: as above.
        Pass::BackwardWeights => unsafe {
            create!(dnnl_rs_convolution_backward_weights_primitive_desc_create(
                engine,
                direct,
                x,
                w,
                bias,
                y,
                strides,
                gaps,
                padding,
                padding,
                hint,
                null(),
            ))
        },
        _ => Ok(forward),
    }
}

fn pooling_algorithm(op: Op) -> dnnl_alg_kind_t {
    match op {
        Op::MaxPool => dnnl_alg_kind_t::dnnl_pooling_max,
        _ => dnnl_alg_kind_t::dnnl_pooling_avg_include_padding,
    }
}

/// The forward pass or, given that as the hint, the backward one.
pub fn pooling(
    engine: &Engine,
    case: &Case,
    [x, y]: [&MemoryDesc; 2],
    hint: Option<&PrimitiveDesc>,
) -> Result<PrimitiveDesc> {
    let (window, kind, x, y) = (window(case), pooling_algorithm(case.op), x.get(), y.get());
    let [kernel, strides, gaps, padding] = window.each_ref().map(|sizes| sizes.as_ptr());
    let purpose = purpose(case.pass);
    // SAFETY: the handles are live, and `window` covers the spatial axes of x, whose rank
    // `Case::validate` checked.
    unsafe {
        match hint.map(Handle::get) {
            None => create!(dnnl_rs_pooling_forward_primitive_desc_create(
                engine,
                purpose,
                kind,
                x,
                y,
                strides,
                kernel,
                gaps,
                padding,
                padding,
                null(),
            )),
            Some(hint) => create!(dnnl_rs_pooling_backward_primitive_desc_create(
                engine,
                kind,
                x,
                y,
                strides,
                kernel,
                gaps,
                padding,
                padding,
                hint,
                null(),
            )),
        }
    }
}

/// x, y and their gradients all have one descriptor.
pub fn norm(engine: &Engine, case: &Case, descs: &Descs) -> Result<PrimitiveDesc> {
    use dnnl_normalization_flags_t as Flags;

    let further = match (case.op, case.pass) {
        (Op::RmsNorm, Pass::Backward) => return skip("its gradient of rms_norm is wrong"),
        (Op::RmsNorm, _) => Flags::dnnl_rms_norm,
        (Op::BatchNorm, Pass::Forward) => Flags::dnnl_use_shift | Flags::dnnl_use_global_stats,
        _ => Flags::dnnl_use_shift,
    };
    let (flags, epsilon) = ((Flags::dnnl_use_scale | further).0, EPSILON as f32);
    let (x, statistics) = (descs.get(DNNL_ARG_SRC), descs.get(DNNL_ARG_VARIANCE));
    let (is_batch, purpose) = (case.op == Op::BatchNorm, purpose(case.pass));
    // SAFETY: the handles are live, and the statistics' descriptor and attributes are optional.
    let forward = unsafe {
        match is_batch {
            true => create!(dnnl_rs_batch_normalization_forward_primitive_desc_create(
                engine,
                purpose,
                x,
                x,
                epsilon,
                flags,
                null(),
            )),
            false => create!(dnnl_rs_layer_normalization_forward_primitive_desc_create(
                engine,
                purpose,
                x,
                x,
                statistics,
                epsilon,
                flags,
                null(),
            )),
        }
    }?;
    if case.pass != Pass::Backward {
        return Ok(forward);
    }
    let (backward, hint) = (dnnl_prop_kind_t::dnnl_backward, forward.get());
    // SAFETY: as above, and the hint is the same operation's forward pass.
    unsafe {
        match is_batch {
            true => create!(dnnl_rs_batch_normalization_backward_primitive_desc_create(
                engine,
                backward,
                x,
                x,
                x,
                epsilon,
                flags,
                hint,
                null(),
            )),
            false => create!(dnnl_rs_layer_normalization_backward_primitive_desc_create(
                engine,
                backward,
                x,
                x,
                x,
                statistics,
                epsilon,
                flags,
                hint,
                null(),
            )),
        }
    }
}

pub fn reduction(engine: &Engine, op: Op, descs: &Descs) -> Result<PrimitiveDesc> {
    let kind = match op {
        Op::ReduceMax => dnnl_alg_kind_t::dnnl_reduction_max,
        Op::ReduceMean => dnnl_alg_kind_t::dnnl_reduction_mean,
        _ => dnnl_alg_kind_t::dnnl_reduction_sum,
    };
    let (x, y) = (descs.get(DNNL_ARG_SRC), descs.get(DNNL_ARG_DST));
    // SAFETY: the handles are live, and attributes are optional.
    unsafe {
        create!(dnnl_rs_reduction_primitive_desc_create(engine, kind, x, y, 0.0, 0.0, null()))
    }
}
