//! The descriptor of each primitive.

use std::ffi::c_int;

use anyhow::Result;
use onednn_catalog::name::X;
use onednn_catalog::{Contents, Slide};
use onednn_sys::*;

use super::binding::{RESIDUAL, Request};
use super::handle::{Handle, PrimitiveDesc, check};
use super::scales::Constant;
use super::tensor::signed;
use crate::case::Case;
use crate::choices::{self, ELU_ALPHA, EPSILON, LEAKY_SLOPE, Op, Pass, SELU_ALPHA, Type};
use crate::contender::skip;
use crate::layer::Layer;

/// Calls a constructor, all of which take the new descriptor's place and the engine before their
/// own arguments, and the attributes after them.
macro_rules! create {
    ($function:ident($request:ident, $($argument:expr),* $(,)?)) => {{
        let attributes = attributes($request)?;
        Handle::new(dnnl_primitive_desc_destroy, |out| {
            $function(out, $request.engine.get(), $($argument,)* attributes.get())
        })
    }};
}

/// The post-op that ends a primitive, with its parameter alpha.
fn last_step(case: &Case) -> Result<Option<(dnnl_alg_kind_t, f32)>> {
    // A pooling takes no scales, so bytes become floats by a post-op.
    if case.op.layer() == Some(Layer::Pooling) && !case.y_element().is_byte() {
        let linear = dnnl_alg_kind_t::dnnl_eltwise_linear;
        return Ok(case.steps_of(X, Contents::Data).map(|steps| (linear, steps.scale as f32)));
    }
    match case.fused.activation {
        Some(Op::Selu) => skip("no fused selu"),
        activation => activation.map(|op| algorithm(op, false)).transpose(),
    }
}

/// The case's scales and zero points, and as post-ops its accumulation, residual and activation.
fn attributes(request: &Request) -> Result<Handle<dnnl_primitive_attr>> {
    let activation = last_step(request.case)?;
    let (add, residual) = (dnnl_alg_kind_t::dnnl_binary_add, request.get(RESIDUAL));
    // SAFETY: each handle is used only once its creation has passed `check`, and the residual's
    // descriptor only if it is not null.
    unsafe {
        let post_ops = Handle::new(dnnl_post_ops_destroy, |out| dnnl_rs_post_ops_create(out))?;
        if request.case.request == choices::Request::Accumulate {
            let own_type = dnnl_data_type_t::dnnl_data_type_undef;
            check(dnnl_rs_post_ops_append_sum(post_ops.get(), 1.0, 0, own_type))?;
        }
        if !residual.is_null() {
            check(dnnl_rs_post_ops_append_binary(post_ops.get(), add, residual))?;
        }
        if let Some((kind, alpha)) = activation {
            check(dnnl_rs_post_ops_append_eltwise(post_ops.get(), kind, alpha, 0.0))?;
        }
        let attributes =
            Handle::new(dnnl_primitive_attr_destroy, |out| dnnl_rs_primitive_attr_create(out))?;
        check(dnnl_rs_primitive_attr_set_post_ops(attributes.get(), post_ops.get()))?;
        if request.case.weights.are_compressed() {
            // Only with this does oneDNN widen integer weights to the type of x.
            let mode = match request.case.element {
                Type::Bf16 => dnnl_fpmath_mode_t::dnnl_fpmath_mode_bf16,
                Type::F16 => dnnl_fpmath_mode_t::dnnl_fpmath_mode_f16,
                _ => dnnl_fpmath_mode_t::dnnl_fpmath_mode_strict,
            };
            check(dnnl_primitive_attr_set_fpmath_mode_v2(attributes.get(), mode, 1))?;
        }
        for &Constant { of, is_zero_point, mask, .. } in &request.constants {
            check(match is_zero_point {
                true => dnnl_rs_primitive_attr_set_zero_points_mask(attributes.get(), of, mask),
                false => dnnl_rs_primitive_attr_set_scales_mask(attributes.get(), of, mask),
            })?;
        }
        Ok(attributes)
    }
}

/// What the forward primitive is made for.
fn purpose(case: &Case) -> dnnl_prop_kind_t {
    match case.pass {
        Pass::Forward => dnnl_prop_kind_t::dnnl_forward_inference,
        _ => dnnl_prop_kind_t::dnnl_forward_training,
    }
}

pub fn softmax(request: &Request) -> Result<PrimitiveDesc> {
    let (case, y) = (request.case, request.get(DNNL_ARG_DST));
    let x = request.either(DNNL_ARG_SRC, DNNL_ARG_DIFF_SRC);
    let ((kind, _), purpose, axis) =
        (algorithm(case.op, false)?, purpose(case), case.axis as c_int);
    // SAFETY: the descriptors are live, and `Case::new` checked the axis.
    let forward = unsafe {
        create!(dnnl_rs_softmax_forward_primitive_desc_create(request, purpose, kind, x, y, axis))
    }?;
    if case.pass == Pass::Forward {
        return Ok(forward);
    }
    let hint = forward.get();
    // SAFETY: as above, and the hint is the same operation's forward pass.
    unsafe {
        create!(dnnl_rs_softmax_backward_primitive_desc_create(request, kind, x, y, y, axis, hint))
    }
}

pub fn activation(request: &Request) -> Result<PrimitiveDesc> {
    let (case, x) = (request.case, request.either(DNNL_ARG_SRC, DNNL_ARG_DST));
    let (kind, alpha) = algorithm(case.op, case.pass == Pass::BackwardFromOutput)?;
    let forward = forward_eltwise(request, kind, alpha)?;
    if case.pass == Pass::Forward {
        return Ok(forward);
    }
    let hint = forward.get();
    // SAFETY: the descriptor is live, and the hint is the same operation's forward pass.
    unsafe {
        create!(dnnl_rs_eltwise_backward_primitive_desc_create(
            request, kind, x, x, x, alpha, 0.0, hint
        ))
    }
}

pub fn forward_eltwise(
    request: &Request,
    kind: dnnl_alg_kind_t,
    alpha: f32,
) -> Result<PrimitiveDesc> {
    let (purpose, x) = (purpose(request.case), request.either(DNNL_ARG_SRC, DNNL_ARG_DST));
    // SAFETY: the descriptor is live.
    unsafe {
        create!(dnnl_rs_eltwise_forward_primitive_desc_create(
            request, purpose, kind, x, x, alpha, 0.0
        ))
    }
}

pub fn prelu(request: &Request) -> Result<PrimitiveDesc> {
    let [x, w] = [DNNL_ARG_SRC, DNNL_ARG_WEIGHTS].map(|name| request.get(name));
    let purpose = purpose(request.case);
    // SAFETY: the descriptors are live.
    let forward =
        unsafe { create!(dnnl_rs_prelu_forward_primitive_desc_create(request, purpose, x, w, x)) }?;
    if request.case.pass == Pass::Forward {
        return Ok(forward);
    }
    let hint = forward.get();
    // SAFETY: as above, and the hint is the same operation's forward pass.
    unsafe { create!(dnnl_rs_prelu_backward_primitive_desc_create(request, x, w, x, w, x, hint)) }
}

pub fn reorder(request: &Request) -> Result<PrimitiveDesc> {
    let [x, y] = [DNNL_ARG_SRC, DNNL_ARG_DST].map(|name| request.get(name));
    let (engine, attributes) = (request.engine.get(), attributes(request)?);
    // SAFETY: the handles are live.
    unsafe {
        Handle::new(dnnl_primitive_desc_destroy, |out| {
            dnnl_rs_reorder_primitive_desc_create(out, x, engine, y, engine, attributes.get())
        })
    }
}

pub fn binary(request: &Request) -> Result<PrimitiveDesc> {
    let (kind, _) = algorithm(request.case.op, false)?;
    let [a, b, y] = [DNNL_ARG_SRC_0, DNNL_ARG_SRC_1, DNNL_ARG_DST].map(|name| request.get(name));
    // SAFETY: the descriptors are live.
    unsafe { create!(dnnl_rs_binary_primitive_desc_create(request, kind, a, b, y)) }
}

pub fn concat(request: &Request) -> Result<PrimitiveDesc> {
    let (y, parts) = (request.get(DNNL_ARG_DST), request.parts());
    let (count, axis) = (parts.len() as c_int, request.case.axis as c_int);
    // SAFETY: the descriptors are live, `count` counts them, and `Case::new` checked the axis.
    unsafe {
        create!(dnnl_rs_concat_primitive_desc_create(request, y, count, axis, parts.as_ptr()))
    }
}

pub fn sum(request: &Request) -> Result<PrimitiveDesc> {
    let (y, terms) = (request.get(DNNL_ARG_DST), request.parts());
    let (count, scales) = (terms.len() as c_int, vec![1.0; terms.len()]);
    // SAFETY: the descriptors are live, and both arrays have `count` elements.
    unsafe {
        create!(dnnl_rs_sum_primitive_desc_create(
            request,
            y,
            count,
            scales.as_ptr(),
            terms.as_ptr()
        ))
    }
}

pub fn matmul(request: &Request) -> Result<PrimitiveDesc> {
    let [a, b, bias, c] =
        [DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST].map(|name| request.get(name));
    // SAFETY: the descriptors are live, and a bias is optional.
    unsafe { create!(dnnl_rs_matmul_primitive_desc_create(request, a, b, bias, c)) }
}

/// Kernel, strides, dilation and both paddings, each with a number for every spatial axis of x.
fn window(case: &Case) -> [Vec<dnnl_dim_t>; 5] {
    // oneDNN counts the gaps between the taps.
    let sizes: [fn(&Slide) -> usize; 5] = [
        |axis| axis.kernel,
        |axis| axis.stride,
        |axis| axis.dilation - 1,
        |axis| axis.before,
        |axis| axis.after,
    ];
    sizes.map(|size| signed(&case.window_sizes(size)))
}

pub fn convolution(request: &Request) -> Result<PrimitiveDesc> {
    let x = request.either(DNNL_ARG_SRC, DNNL_ARG_DIFF_SRC);
    let w = request.either(DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_WEIGHTS);
    let bias = request.either(DNNL_ARG_BIAS, DNNL_ARG_DIFF_BIAS);
    let y = request.either(DNNL_ARG_DST, DNNL_ARG_DIFF_DST);
    let (window, purpose) = (window(request.case), purpose(request.case));
    let [_, strides, gaps, before, after] = window.each_ref().map(|sizes| sizes.as_ptr());
    let direct = dnnl_alg_kind_t::dnnl_convolution_direct;
    // SAFETY: the descriptors are live, a bias is optional, and `window` covers the spatial axes of
    // x, whose rank `Case::validate` checked to be that of the weights.
    let forward = unsafe {
        create!(dnnl_rs_convolution_forward_primitive_desc_create(
            request, purpose, direct, x, w, bias, y, strides, gaps, before, after
        ))
    }?;
    let hint = forward.get();
    match request.case.pass {
        // SAFETY: as above, and the hint is the same operation's forward pass.
        Pass::BackwardData => unsafe {
            create!(dnnl_rs_convolution_backward_data_primitive_desc_create(
                request, direct, x, w, y, strides, gaps, before, after, hint
            ))
        },
        // SAFETY: as above.
        Pass::BackwardWeights => unsafe {
            create!(dnnl_rs_convolution_backward_weights_primitive_desc_create(
                request, direct, x, w, bias, y, strides, gaps, before, after, hint
            ))
        },
        _ => Ok(forward),
    }
}

/// The forward pass or, given that as the hint, the backward one.
pub fn pooling(request: &Request, hint: Option<&PrimitiveDesc>) -> Result<PrimitiveDesc> {
    let x = request.either(DNNL_ARG_SRC, DNNL_ARG_DIFF_SRC);
    let y = request.either(DNNL_ARG_DST, DNNL_ARG_DIFF_DST);
    let (window, purpose) = (window(request.case), purpose(request.case));
    let [kernel, strides, gaps, before, after] = window.each_ref().map(|sizes| sizes.as_ptr());
    let (kind, _) = algorithm(request.case.op, false)?;
    // SAFETY: the handles are live, and `window` covers the spatial axes of x, whose rank
    // `Case::validate` checked.
    unsafe {
        match hint.map(Handle::get) {
            None => create!(dnnl_rs_pooling_forward_primitive_desc_create(
                request, purpose, kind, x, y, strides, kernel, gaps, before, after
            )),
            Some(hint) => create!(dnnl_rs_pooling_backward_primitive_desc_create(
                request, kind, x, y, strides, kernel, gaps, before, after, hint
            )),
        }
    }
}

/// x, y and their gradients all have one descriptor.
pub fn norm(request: &Request) -> Result<PrimitiveDesc> {
    use dnnl_normalization_flags_t as Flags;

    let case = request.case;
    let further = match (case.op, case.pass) {
        (Op::RmsNorm, Pass::Backward) => return skip("its gradient of rms_norm is wrong"),
        (Op::RmsNorm, _) => Flags::dnnl_rms_norm,
        (Op::BatchNorm, Pass::Forward) => Flags::dnnl_use_shift | Flags::dnnl_use_global_stats,
        _ => Flags::dnnl_use_shift,
    };
    let (flags, epsilon) = ((Flags::dnnl_use_scale | further).0, EPSILON as f32);
    let (x, statistics) = (request.get(DNNL_ARG_SRC), request.get(DNNL_ARG_VARIANCE));
    let (is_batch, purpose) = (case.op == Op::BatchNorm, purpose(case));
    // SAFETY: the descriptors are live, and that of the statistics is optional.
    let forward = unsafe {
        match is_batch {
            true => create!(dnnl_rs_batch_normalization_forward_primitive_desc_create(
                request, purpose, x, x, epsilon, flags
            )),
            false => create!(dnnl_rs_layer_normalization_forward_primitive_desc_create(
                request, purpose, x, x, statistics, epsilon, flags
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
                request, backward, x, x, x, epsilon, flags, hint
            )),
            false => create!(dnnl_rs_layer_normalization_backward_primitive_desc_create(
                request, backward, x, x, x, statistics, epsilon, flags, hint
            )),
        }
    }
}

pub fn reduction(request: &Request, op: Op) -> Result<PrimitiveDesc> {
    let (kind, _) = algorithm(op, false)?;
    let [x, y] = [DNNL_ARG_SRC, DNNL_ARG_DST].map(|name| request.get(name));
    // SAFETY: the descriptors are live.
    unsafe { create!(dnnl_rs_reduction_primitive_desc_create(request, kind, x, y, 0.0, 0.0)) }
}

/// The algorithm and its parameter alpha. Selu's result is still to be scaled.
fn algorithm(op: Op, from_y: bool) -> Result<(dnnl_alg_kind_t, f32)> {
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
        Op::MaxPool => (Kind::dnnl_pooling_max, 0.0),
        Op::AveragePool | Op::GlobalAveragePool => (Kind::dnnl_pooling_avg_include_padding, 0.0),
        Op::AveragePoolExcludePadding => (Kind::dnnl_pooling_avg_exclude_padding, 0.0),
        Op::ReduceMin => (Kind::dnnl_reduction_min, 0.0),
        Op::ReduceSum => (Kind::dnnl_reduction_sum, 0.0),
        Op::ReduceMean => (Kind::dnnl_reduction_mean, 0.0),
        Op::ReduceMax => (Kind::dnnl_reduction_max, 0.0),
        _ => return skip(format!("no algorithm for {op}")),
    })
}
