//! Interleaves the groups of one axis.
#![allow(unsafe_code)]

use std::ptr;

use onednn_sys::{self as sys, dnnl_prop_kind_t, dnnl_status_t};

use super::LayerKind;
use crate::Result;
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{DiffDst, DiffSrc, Dst, Src};
use crate::primitive::operation::{Contract, Creation, Family, Operand, Operation, Precautions};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ShuffleFamily {
    axis: usize,
    groups: usize,
    is_backward: bool,
}

impl Operation {
    /// Cuts an axis into `groups` runs, and takes an element from each in turn, as PyTorch's
    /// `channel_shuffle` does. oneDNN's own API takes the length of a run instead.
    ///
    /// The tensors share one layout and type, without gaps.
    pub fn shuffle_forward(src: &MemoryDesc, dst: &MemoryDesc, axis: usize, groups: usize) -> Self {
        LayerKind::Shuffle(ShuffleFamily { axis, groups, is_backward: false })
            .on([Operand::input(Src(0), src), Operand::output(Dst, dst)])
    }

    /// The gradient of a [shuffle](Self::shuffle_forward), which is also its inverse.
    pub fn shuffle_backward(
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
        axis: usize,
        groups: usize,
    ) -> Self {
        LayerKind::Shuffle(ShuffleFamily { axis, groups, is_backward: true })
            .on([Operand::input(DiffDst, diff_dst), Operand::output(DiffSrc, diff_src)])
    }
}

impl Family for ShuffleFamily {
    fn name(&self) -> &'static str {
        if self.is_backward { "shuffle backward" } else { "shuffle" }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let input = &operation.operands[0];
        input.expect_axis(self.axis)?;
        input.expect_groups(self.axis, self.groups)?;
        Contract::of_like_tensors(operation)
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        operation.refuse_unlike_layouts()
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let [x, y, dx, dy] = operation.raw([Src(0), Dst, DiffSrc, DiffDst]);
        let run = operation.operands[0].dims()[self.axis] / self.groups;
        let (axis, run) = (self.axis as _, run as _);
        let (pass, hint) = (dnnl_prop_kind_t::dnnl_forward_inference, ptr::null());
        // SAFETY: the caller vouches for the objects. With both layouts, no hint is needed.
        unsafe {
            match self.is_backward {
                false => sys::dnnl_rs_shuffle_forward_primitive_desc_create(
                    desc, engine, pass, x, y, axis, run, attr,
                ),
                true => sys::dnnl_rs_shuffle_backward_primitive_desc_create(
                    desc, engine, dx, dy, axis, run, hint, attr,
                ),
            }
        }
    }

    /// The slim oneDNN has only the reference code, so no other has been swept.
    fn trusts(&self, _: &Operation, _: &str) -> bool {
        false
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}
