//! Softmax and log_softmax.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use onednn_sys::{self as sys, dnnl_prop_kind_t, dnnl_status_t};

use super::family::{HAS_GAPS, INT_LIMIT, MAX_SUMMED_TERMS, OVERFLOWS_INT};
use super::{
    Contract, Creation, Family, Kind, Operand, Operation, Precautions, Role, SoftmaxAlgorithm,
};
use crate::primitive::memory::{MemoryDesc, MemoryLayout};
use crate::runtime::cpu::IS_ARM;
use crate::{DataType, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SoftmaxFamily {
    algorithm: SoftmaxAlgorithm,
    axis: usize,
    is_backward: bool,
}

impl Operation {
    /// Softmax along `axis`. The tensors share one layout, without gaps. May run in place.
    pub fn softmax_forward(
        algorithm: SoftmaxAlgorithm,
        src: &MemoryDesc,
        dst: &MemoryDesc,
        axis: usize,
    ) -> Self {
        let kind = Kind::Softmax(SoftmaxFamily { algorithm, axis, is_backward: false });
        Self::new(kind, [Operand::input(Role::Src(0), src), Operand::output(Role::Dst, dst)])
    }

    /// The gradient of softmax, from its result. The tensors share one layout, without gaps.
    /// May run in place on `diff_dst`.
    pub fn softmax_backward(
        algorithm: SoftmaxAlgorithm,
        dst: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
        axis: usize,
    ) -> Self {
        let kind = Kind::Softmax(SoftmaxFamily { algorithm, axis, is_backward: true });
        Self::gradient(kind, Operand::input(Role::Dst, dst), diff_dst, diff_src)
    }
}

impl Family for SoftmaxFamily {
    fn name(&self) -> &'static str {
        if self.is_backward { "softmax backward" } else { "softmax" }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let (first, strictest) = (&operation.operands[0], Contract::strictest(operation));
        first.expect_axis(self.axis)?;
        operation.operands.iter().try_for_each(|operand| operand.expect_dims(first.dims()))?;
        if self.is_backward {
            return Ok(Contract { in_place_input: Some(Role::DiffDst), ..strictest });
        }
        Ok(Contract {
            in_place_input: Some(Role::Src(0)),
            takes_post_ops: (
                operation.attributes.sums() == 0,
                "it takes eltwise and binary post-ops",
            ),
            takes_scales: match operation.has_types(|found| found.size() > 1) {
                true => (0, false, "it takes scales only with an i8 or u8 tensor"),
                false => (1, true, "it has one source"),
            },
            ..strictest
        })
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        let (axis, has_operands) = (self.axis, operation.attributes.operands().next().is_some());
        operation.refuse_layouts(|layout| match layout.dims[axis] {
            _ if layout.has_gaps() => Some(HAS_GAPS),
            len if len > MAX_SUMMED_TERMS => Some((
                "has lanes of more than 2^20 elements, whose sums would drift,",
                "`onednn::Softmax` takes any length",
            )),
            _ if layout.len < INT_LIMIT => None,
            len => {
                (has_operands || len * layout.strides[axis] >= INT_LIMIT).then_some(OVERFLOWS_INT)
            }
        })?;
        let first = &operation.operands[0];
        operation.operands.iter().try_for_each(|operand| operand.expect_layout_of(first))?;
        if self.is_backward {
            padded_gradients(operation)
        } else {
            misread_post_ops(operation, axis)
        }
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let (algorithm, axis) = (self.algorithm.to_raw(), self.axis as c_int);
        let [x, y, dx, dy] = operation.raw([Role::Src(0), Role::Dst, Role::DiffSrc, Role::DiffDst]);
        let (pass, hint) = (dnnl_prop_kind_t::dnnl_forward_inference, ptr::null());
        // SAFETY: the caller vouches for the objects, and `validate` has bounded the axis. Softmax
        // keeps no workspace, so it needs no hint, and training would run the same code.
        unsafe {
            if self.is_backward {
                return sys::dnnl_rs_softmax_backward_primitive_desc_create(
                    desc, engine, algorithm, dx, dy, y, axis, hint, attr,
                );
            }
            sys::dnnl_rs_softmax_forward_primitive_desc_create(
                desc, engine, pass, algorithm, x, y, axis, attr,
            )
        }
    }

    fn trusts(&self, operation: &Operation, _: &str) -> bool {
        let output = operation.first_output().layout();
        let has_rows = output.blocks.is_empty() && output.strides[self.axis] == 1;
        let is_read = |operand: Operand| {
            operand.layout().len == 1 || (has_rows && operand.layout() == output)
        };
        let reads_types =
            self.is_backward || output.blocks.is_empty() || operation.has_types(DataType::is_float);
        // The kernels take the innermost block of their axis for its only one.
        let reads_axis = output.periods(self.axis).count() <= 1;
        // The kernel for SVE ends u8 at 127.
        let writes_type = !IS_ARM || operation.first_output().desc.data_type() != DataType::U8;
        reads_types && reads_axis && writes_type && operation.attributes.operands().all(is_read)
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}

/// Along a last axis, the reference softmax finds a post-op's element as if all were row-major.
fn misread_post_ops(operation: &Operation, axis: usize) -> Result<()> {
    let src = operation.operand(Role::Src(0));
    let is_last = src.dims()[axis + 1..].iter().all(|&dim| dim == 1);
    let is_scalar = |operand: Operand| operand.dims().iter().all(|&dim| dim == 1);
    if !is_last || src.is_row_major() || operation.attributes.operands().all(is_scalar) {
        return Ok(());
    }
    Err(Error::unsupported(
        format_args!("a binary post-op on softmax along the last axis of {:?}", src.desc),
        "use a row-major layout, a scalar operand, or a binary primitive of its own",
    ))
}

/// To clear the padding, the reference code zeroes as many bytes of `diff_src` as `diff_dst` has.
fn padded_gradients(operation: &Operation) -> Result<()> {
    let [diff_dst, diff_src] =
        [Role::DiffDst, Role::DiffSrc].map(|role| &operation.operand(role).desc);
    let has_padding = diff_dst.layout().is_some_and(MemoryLayout::has_padding);
    if has_padding && diff_dst.data_type() != diff_src.data_type() {
        let what = format_args!(
            "softmax backward from {diff_dst:?}, with padding, to {}",
            diff_src.data_type()
        );
        return Err(Error::unsupported(what, "give both gradients one type"));
    }
    Ok(())
}
