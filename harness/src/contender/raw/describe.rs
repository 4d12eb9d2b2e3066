//! The descriptor of each primitive.

use std::ffi::c_int;
use std::iter::zip;
use std::ptr::null;

use anyhow::Result;
use onednn_catalog::name::X;
use onednn_catalog::{Contents, Slide};
use onednn_sys::*;

use super::algorithm::{Algorithm, algorithm, is_pooling};
use super::binding::{RESIDUAL, Request};
use super::handle::{Handle, PrimitiveDesc, check};
use super::scales::Constant;
use super::tensor::signed;
use crate::case::Case;
use crate::choices::{self, EPSILON, Op, Pass, Type};
use crate::contender::skip;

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

/// The post-op that ends a primitive.
fn last_step(case: &Case) -> Result<Option<Algorithm>> {
    // A pooling takes no scales, so bytes become floats by a post-op.
    if is_pooling(case.op) && !case.y_element().is_byte() {
        return Ok(case.steps_of(X, Contents::Data).map(|steps| Algorithm::scaling(steps.scale)));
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
        if let Some(Algorithm { kind, alpha, beta }) = activation {
            check(dnnl_rs_post_ops_append_eltwise(post_ops.get(), kind, alpha, beta))?;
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
    let (kind, purpose, axis) =
        (algorithm(case.op, false)?.kind, purpose(case), case.axis as c_int);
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
    let algorithm = algorithm(case.op, case.pass == Pass::BackwardFromOutput)?;
    let forward = forward_eltwise(request, algorithm)?;
    if case.pass == Pass::Forward {
        return Ok(forward);
    }
    let (Algorithm { kind, alpha, beta }, hint) = (algorithm, forward.get());
    // SAFETY: the descriptor is live, and the hint is the same operation's forward pass.
    unsafe {
        create!(dnnl_rs_eltwise_backward_primitive_desc_create(
            request, kind, x, x, x, alpha, beta, hint
        ))
    }
}

pub fn forward_eltwise(
    request: &Request,
    Algorithm { kind, alpha, beta }: Algorithm,
) -> Result<PrimitiveDesc> {
    let (purpose, x) = (purpose(request.case), request.either(DNNL_ARG_SRC, DNNL_ARG_DST));
    // SAFETY: the descriptor is live.
    unsafe {
        create!(dnnl_rs_eltwise_forward_primitive_desc_create(
            request, purpose, kind, x, x, alpha, beta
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
    let kind = algorithm(request.case.op, false)?.kind;
    let [a, b, y] = [DNNL_ARG_SRC_0, DNNL_ARG_SRC_1, DNNL_ARG_DST].map(|name| request.get(name));
    // SAFETY: the descriptors are live.
    unsafe { create!(dnnl_rs_binary_primitive_desc_create(request, kind, a, b, y)) }
}

pub fn select(request: &Request) -> Result<PrimitiveDesc> {
    let names = [DNNL_ARG_SRC_0, DNNL_ARG_SRC_1, DNNL_ARG_SRC_2, DNNL_ARG_DST];
    let ([a, b, mask, y], kind) =
        (names.map(|name| request.get(name)), dnnl_alg_kind_t::dnnl_binary_select);
    // SAFETY: the descriptors are live.
    unsafe { create!(dnnl_rs_binary_primitive_desc_create_v2(request, kind, a, b, mask, y)) }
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
    let mut window = sizes.map(|size| signed(&case.window_sizes(size)));
    // Positions that are added to a deconvolution's y are padding that is not taken off it.
    let [.., after] = &mut window;
    let added = case.window.output_padding.iter().flat_map(|sizes| sizes.spread(case.x_dims()));
    zip(after, added).for_each(|(after, added)| *after -= added as dnnl_dim_t);
    window
}

pub fn convolution(request: &Request) -> Result<PrimitiveDesc> {
    let x = request.either(DNNL_ARG_SRC, DNNL_ARG_DIFF_SRC);
    let w = request.either(DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_WEIGHTS);
    let bias = request.either(DNNL_ARG_BIAS, DNNL_ARG_DIFF_BIAS);
    let y = request.either(DNNL_ARG_DST, DNNL_ARG_DIFF_DST);
    let (window, purpose) = (window(request.case), purpose(request.case));
    let [_, strides, gaps, before, after] = window.each_ref().map(|sizes| sizes.as_ptr());
    let is_transposed = request.case.op == Op::TransposedConvolution;
    let direct = match is_transposed {
        true => dnnl_alg_kind_t::dnnl_deconvolution_direct,
        false => dnnl_alg_kind_t::dnnl_convolution_direct,
    };
    let forward = match is_transposed {
        true => dnnl_rs_deconvolution_forward_primitive_desc_create,
        false => dnnl_rs_convolution_forward_primitive_desc_create,
    };
    let backward_data = match is_transposed {
        true => dnnl_rs_deconvolution_backward_data_primitive_desc_create,
        false => dnnl_rs_convolution_backward_data_primitive_desc_create,
    };
    let backward_weights = match is_transposed {
        true => dnnl_rs_deconvolution_backward_weights_primitive_desc_create,
        false => dnnl_rs_convolution_backward_weights_primitive_desc_create,
    };
    // SAFETY: the descriptors are live, a bias is optional, and `window` covers the spatial axes of
    // x, whose rank `Case::validate` checked to be that of the weights.
    let forward = unsafe {
        create!(forward(request, purpose, direct, x, w, bias, y, strides, gaps, before, after))
    }?;
    let hint = forward.get();
    match request.case.pass {
        // SAFETY: as above, and the hint is the same operation's forward pass.
        Pass::BackwardData => unsafe {
            create!(backward_data(request, direct, x, w, y, strides, gaps, before, after, hint))
        },
        // SAFETY: as above.
        Pass::BackwardWeights => unsafe {
            create!(backward_weights(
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
    let kind = algorithm(request.case.op, false)?.kind;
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
    let purpose = purpose(case);
    let groups = if case.op == Op::InstanceNorm { case.x_dims()[1] } else { case.groups() };
    let groups = groups as dnnl_dim_t;
    if case.op == Op::GroupNorm && case.x_dims().len() == 2 {
        return skip("its group norm of rank 2 writes past the tensor");
    }
    // SAFETY: the descriptors are live, and that of the statistics is optional.
    let forward = unsafe {
        match case.op {
            Op::GroupNorm | Op::InstanceNorm => {
                create!(dnnl_rs_group_normalization_forward_primitive_desc_create(
                    request, purpose, x, x, groups, epsilon, flags
                ))
            }
            Op::BatchNorm => create!(dnnl_rs_batch_normalization_forward_primitive_desc_create(
                request, purpose, x, x, epsilon, flags
            )),
            _ => create!(dnnl_rs_layer_normalization_forward_primitive_desc_create(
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
        match case.op {
            Op::GroupNorm | Op::InstanceNorm => {
                create!(dnnl_rs_group_normalization_backward_primitive_desc_create(
                    request, backward, x, x, x, groups, epsilon, flags, hint
                ))
            }
            Op::BatchNorm => create!(dnnl_rs_batch_normalization_backward_primitive_desc_create(
                request, backward, x, x, x, epsilon, flags, hint
            )),
            _ => create!(dnnl_rs_layer_normalization_backward_primitive_desc_create(
                request, backward, x, x, x, statistics, epsilon, flags, hint
            )),
        }
    }
}

pub fn resampling(request: &Request) -> Result<PrimitiveDesc> {
    let x = request.either(DNNL_ARG_SRC, DNNL_ARG_DIFF_SRC);
    let y = request.either(DNNL_ARG_DST, DNNL_ARG_DIFF_DST);
    let (kind, purpose) = (algorithm(request.case.op, false)?.kind, purpose(request.case));
    let (factors, hint) = (null(), null());
    // SAFETY: the descriptors are live. With both of them, neither factors nor a hint is needed.
    unsafe {
        match request.case.pass {
            Pass::Forward => create!(dnnl_rs_resampling_forward_primitive_desc_create(
                request, purpose, kind, factors, x, y
            )),
            _ => create!(dnnl_rs_resampling_backward_primitive_desc_create(
                request, kind, factors, x, y, hint
            )),
        }
    }
}

pub fn reduction(request: &Request, op: Op) -> Result<PrimitiveDesc> {
    let Algorithm { kind, alpha: p, beta: eps } = algorithm(op, false)?;
    let [x, y] = [DNNL_ARG_SRC, DNNL_ARG_DST].map(|name| request.get(name));
    // SAFETY: the descriptors are live.
    unsafe { create!(dnnl_rs_reduction_primitive_desc_create(request, kind, x, y, p, eps)) }
}
