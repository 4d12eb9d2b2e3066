//! An operation, in the terms of the C API.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use onednn_sys::{
    self as sys, dnnl_primitive_attr, dnnl_primitive_desc, dnnl_scratchpad_mode_t, dnnl_status_t,
};

use super::ffi::{Handle, check};
use super::operation::Creation;
use super::{Engine, Operation, PostOp, Role};
use crate::runtime::fork::without_fork;
use crate::{DataType, Error, Result};

/// The number by which the C API knows a valid scale, unless its tensor is kept from oneDNN.
pub(super) fn scale_code(operation: &Operation, scale: Role) -> Option<c_int> {
    let scaled = if let Role::SrcScale(index) = scale { Role::Src(index) } else { Role::Dst };
    Some(sys::DNNL_ARG_ATTR_SCALES | operation.operand(scaled).code?)
}

/// oneDNN's search for an implementation.
pub(super) struct Search {
    pub(super) found: Handle<dnnl_primitive_desc>,
    /// oneDNN reads it again for each further implementation, and keeps no copy.
    _hint: Option<Handle<dnnl_primitive_desc>>,
}

impl Search {
    /// Finds the first.
    ///
    /// # Safety
    ///
    /// `operation` has passed `validate` and `refuse_hazards`, and has work to do.
    pub(super) unsafe fn new(
        engine: Engine,
        operation: &Operation,
        unit_scales: &[Role],
    ) -> Result<Self> {
        let attributes = attributes(operation, unit_scales)?;
        let (engine, attr, mut hint) = (engine.as_ptr(), attributes.as_ptr(), ptr::null_mut());
        let refusal = (dnnl_status_t::dnnl_unimplemented, || unimplemented(operation));
        // SAFETY: the caller vouches for the operation, and `create` stores only new objects.
        unsafe {
            let found = Handle::create_or("create a primitive descriptor", refusal, |desc| {
                let creation = Creation { desc, engine, attr, hint: &raw mut hint };
                operation.family().create(operation, creation)
            });
            let _hint = Handle::adopt(hint);
            Ok(Self { found: found?, _hint })
        }
    }

    /// Finds the next, or returns false.
    pub(super) fn advance(&mut self) -> Result<bool> {
        // SAFETY: `&mut self` keeps others from the descriptor, and the hint is alive.
        let next = || unsafe { sys::dnnl_rs_primitive_desc_next_impl(self.found.as_ptr()) };
        match without_fork(next) {
            dnnl_status_t::dnnl_last_impl_reached => Ok(false),
            status => check("find another implementation", status).map(|()| true),
        }
    }
}

pub(super) fn unimplemented(operation: &Operation) -> Error {
    let (name, first) = (operation.family().name(), &operation.operands[0].desc);
    let instead = match operation.has_types(|found| found == DataType::F32) {
        #[cfg(feature = "layers")]
        _ if operation.is_integer_product() => {
            "a product of bytes needs VNNI and a usual layout, but the operators take any CPU and layout"
        }
        true => "use plain layouts, and fewer attributes",
        false => "f32 tensors work on every CPU, and a reorder converts to them",
    };
    let output = &operation.first_output().desc;
    Error::unsupported(format_args!("{name} from {first:?} to {output:?} on this CPU"), instead)
}

fn attributes(operation: &Operation, unit_scales: &[Role]) -> Result<Handle<dnnl_primitive_attr>> {
    const ACTION: &str = "set a primitive's attributes";

    // SAFETY: both objects are new and local, and oneDNN copies what it is given.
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
        for code in scales.filter_map(|role| scale_code(operation, role)) {
            let scaled = code ^ sys::DNNL_ARG_ATTR_SCALES;
            let status = sys::dnnl_rs_primitive_attr_set_scales_mask(attr, scaled, 0);
            check(ACTION, status)?;
        }
        #[cfg(feature = "layers")]
        operation.set_integer_attributes(attr).try_for_each(|status| check(ACTION, status))?;
        // Or ONEDNN_DEFAULT_FPMATH_MODE could round f32 to bf16.
        let strict = sys::dnnl_fpmath_mode_t::dnnl_fpmath_mode_strict;
        check(ACTION, sys::dnnl_rs_primitive_attr_set_fpmath_mode(attr, strict))?;
        // With oneDNN's own scratchpad, a primitive could not be shared between threads.
        let mode = dnnl_scratchpad_mode_t::dnnl_scratchpad_mode_user;
        let status = sys::dnnl_rs_primitive_attr_set_scratchpad_mode(attr, mode);
        check(ACTION, status).map(|()| attributes)
    }
}
