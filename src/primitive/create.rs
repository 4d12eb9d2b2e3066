//! An operation, in the terms of the C API.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use onednn_sys::{
    self as sys, dnnl_alg_kind_t, dnnl_primitive_attr, dnnl_primitive_desc, dnnl_prop_kind_t,
    dnnl_scratchpad_mode_t, dnnl_status_t,
};

use super::ffi::{Handle, check};
use super::operation::Kind;
use super::{Engine, Operation, PostOp, Role};
use crate::{DataType, Error, Result};

/// The number by which the C API knows an argument, or `None` if it is kept from the library:
/// concat divides by zero on some empty sources. Indices have passed `validate::check`.
pub(super) fn argument_code(operation: &Operation, role: Role) -> Option<c_int> {
    let source = |index: usize| match operation.kind {
        Kind::Concat(_) | Kind::Sum(_) => {
            let (before, own) = (&operation.tensors[..index], &operation.tensors[index].1);
            let position = before.iter().filter(|(_, desc)| !desc.is_empty()).count();
            (!own.is_empty()).then_some(sys::DNNL_ARG_MULTIPLE_SRC + position as c_int)
        }
        _ => Some(sys::DNNL_ARG_SRC_0 + index as c_int),
    };
    Some(match role {
        Role::Src(index) => source(index)?,
        Role::Weights => sys::DNNL_ARG_WEIGHTS,
        Role::Dst => sys::DNNL_ARG_DST,
        Role::DiffSrc => sys::DNNL_ARG_DIFF_SRC,
        Role::DiffWeights => sys::DNNL_ARG_DIFF_WEIGHTS,
        Role::DiffDst => sys::DNNL_ARG_DIFF_DST,
        Role::PostOp(index) => {
            sys::DNNL_ARG_ATTR_MULTIPLE_POST_OP(index as c_int) | sys::DNNL_ARG_SRC_1
        }
        Role::SrcScale(index) => sys::DNNL_ARG_ATTR_SCALES | source(index)?,
        Role::DstScale => sys::DNNL_ARG_ATTR_SCALES | sys::DNNL_ARG_DST,
    })
}

/// Lets the library pick an implementation.
///
/// # Safety
///
/// `operation` must have passed `validate::check` and `hazards::check`, and its output must
/// not be empty.
pub(super) unsafe fn primitive_desc(
    engine: Engine,
    operation: &Operation,
    unit_scales: &[Role],
) -> Result<Handle<dnnl_primitive_desc>> {
    let attributes = attributes(operation, unit_scales)?;
    let mut status = dnnl_status_t::dnnl_success;
    // SAFETY: the caller vouches for the operation, and `construct` stores a new object.
    let created = unsafe {
        Handle::create("create a primitive descriptor", |desc| {
            status = construct(desc, engine, operation, &attributes);
            status
        })
    };
    if status == dnnl_status_t::dnnl_unimplemented {
        return Err(unimplemented(operation));
    }
    created
}

pub(super) fn unimplemented(operation: &Operation) -> Error {
    let (name, tensors) = (operation.kind.name(), &operation.tensors);
    let (first, output) = (&tensors[0].1, &operation.output().1);
    let is_f32 = tensors.iter().all(|(_, t)| t.data_type() == DataType::F32);
    let instead = match is_f32 {
        true => "use plain layouts, and fewer attributes",
        false => "f32 tensors work on every CPU, and a reorder converts to them",
    };
    let what = format_args!("{name} from {first:?} to {output:?} on this CPU");
    Error::unsupported(what, instead)
}

/// # Safety
///
/// As `primitive_desc`, and `desc` must be writable.
unsafe fn construct(
    desc: *mut *mut dnnl_primitive_desc,
    engine: Engine,
    operation: &Operation,
    attributes: &Handle<dnnl_primitive_attr>,
) -> dnnl_status_t {
    // The same code runs as for training, since none of these operators keeps a workspace.
    const FORWARD: dnnl_prop_kind_t = dnnl_prop_kind_t::dnnl_forward_inference;

    let (engine, attr) = (engine.as_ptr(), attributes.as_ptr());
    let passed = operation.tensors.iter().filter(|(_, desc)| !desc.is_empty());
    let tensors = Vec::from_iter(passed.map(|(_, desc)| desc.as_ptr()));
    let (srcs, count) = (tensors.as_ptr(), tensors.len() as c_int - 1);
    let (first, second, output) = (tensors[0], tensors[1], operation.output().1.as_ptr());
    // Only a GPU, or an operator with a workspace, needs the forward descriptor as a hint.
    let hint = ptr::null();

    // SAFETY: every object is alive until this function returns, and the library copies them.
    // `validate::check` has bounded each axis and count, and matched the scales to the sources.
    unsafe {
        match &operation.kind {
            Kind::SoftmaxForward(variant, axis) => {
                let (variant, axis) = (variant.to_raw(), *axis as c_int);
                sys::dnnl_rs_softmax_forward_primitive_desc_create(
                    desc, engine, FORWARD, variant, first, output, axis, attr,
                )
            }
            Kind::SoftmaxBackward(variant, axis) => {
                let (variant, axis) = (variant.to_raw(), *axis as c_int);
                sys::dnnl_rs_softmax_backward_primitive_desc_create(
                    desc, engine, variant, output, second, first, axis, hint, attr,
                )
            }
            Kind::EltwiseForward(function) => {
                let (function, alpha, beta) = function.to_raw();
                sys::dnnl_rs_eltwise_forward_primitive_desc_create(
                    desc, engine, FORWARD, function, first, output, alpha, beta, attr,
                )
            }
            kind @ (Kind::EltwiseBackward(function) | Kind::EltwiseBackwardFromDst(function)) => {
                let (from_src, alpha, beta) = function.to_raw();
                let function = match (kind, function.to_raw_from_dst()) {
                    (Kind::EltwiseBackwardFromDst(_), Some(from_dst)) => from_dst,
                    _ => from_src,
                };
                sys::dnnl_rs_eltwise_backward_primitive_desc_create(
                    desc, engine, function, output, second, first, alpha, beta, hint, attr,
                )
            }
            Kind::PreluForward => sys::dnnl_rs_prelu_forward_primitive_desc_create(
                desc, engine, FORWARD, first, second, output, attr,
            ),
            Kind::PreluBackward => sys::dnnl_rs_prelu_backward_primitive_desc_create(
                desc, engine, first, second, output, tensors[4], tensors[2], hint, attr,
            ),
            Kind::Binary(function) => {
                let function = function.to_raw();
                sys::dnnl_rs_binary_primitive_desc_create(
                    desc, engine, function, first, second, output, attr,
                )
            }
            Kind::Select => {
                let function = dnnl_alg_kind_t::dnnl_binary_select;
                sys::dnnl_rs_binary_primitive_desc_create_v2(
                    desc, engine, function, first, second, tensors[2], output, attr,
                )
            }
            Kind::Concat(axis) => {
                let axis = *axis as c_int;
                sys::dnnl_rs_concat_primitive_desc_create(
                    desc, engine, output, count, axis, srcs, attr,
                )
            }
            Kind::Sum(scales) => {
                let scales: Vec<f32> = scales.iter().map(|scale| scale.0).collect();
                let scales = scales.as_ptr();
                sys::dnnl_rs_sum_primitive_desc_create(
                    desc, engine, output, count, scales, srcs, attr,
                )
            }
            Kind::Reorder => sys::dnnl_rs_reorder_primitive_desc_create(
                desc, first, engine, output, engine, attr,
            ),
        }
    }
}

fn attributes(operation: &Operation, unit_scales: &[Role]) -> Result<Handle<dnnl_primitive_attr>> {
    const ACTION: &str = "set a primitive's attributes";

    // SAFETY: both objects are new and local, and the library copies what it is given.
    unsafe {
        let post_ops = Handle::create(ACTION, |list| sys::dnnl_rs_post_ops_create(list))?;
        let list = post_ops.as_ptr();
        for post_op in &operation.attributes.post_ops {
            let status = match post_op {
                PostOp::Sum { scale } => {
                    let as_dst = sys::dnnl_data_type_t::dnnl_data_type_undef;
                    sys::dnnl_rs_post_ops_append_sum(list, *scale, 0, as_dst)
                }
                PostOp::Eltwise(function) => {
                    let (function, alpha, beta) = function.to_raw();
                    sys::dnnl_rs_post_ops_append_eltwise(list, function, alpha, beta)
                }
                PostOp::Binary(function, operand) => {
                    sys::dnnl_rs_post_ops_append_binary(list, function.to_raw(), operand.as_ptr())
                }
            };
            check(ACTION, status)?;
        }

        let attributes = Handle::create(ACTION, |attr| sys::dnnl_rs_primitive_attr_create(attr))?;
        let attr = attributes.as_ptr();
        check(ACTION, sys::dnnl_rs_primitive_attr_set_post_ops(attr, list))?;
        let scales = operation.attributes.scales().chain(unit_scales.iter().copied());
        for code in scales.filter_map(|role| argument_code(operation, role)) {
            let scaled = code ^ sys::DNNL_ARG_ATTR_SCALES;
            let status = sys::dnnl_rs_primitive_attr_set_scales_mask(attr, scaled, 0);
            check(ACTION, status)?;
        }
        // With the library's own scratchpad, a primitive could not be shared between threads.
        let mode = dnnl_scratchpad_mode_t::dnnl_scratchpad_mode_user;
        let status = sys::dnnl_rs_primitive_attr_set_scratchpad_mode(attr, mode);
        check(ACTION, status).map(|()| attributes)
    }
}
