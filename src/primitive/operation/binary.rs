//! Functions of two elements, and the choice between two.
#![allow(unsafe_code)]

use std::iter::zip;

use onednn_sys::{self as sys, dnnl_alg_kind_t, dnnl_status_t};

use super::Role::{Dst, Src};
use super::family::{INT_LIMIT, OVERFLOWS_INT};
use super::{Binary, Contract, Creation, Family, Kind, Operand, Operation, PostOp, Precautions};
use crate::primitive::memory::{MemoryDesc, MemoryLayout};
use crate::runtime::cpu::IS_ARM;
use crate::{DataType, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BinaryFamily {
    Function(Binary),
    Select,
}

impl Operation {
    /// `function(src0, src1)`, element by element. Each dim of a source is that of `dst`, or 1 to
    /// broadcast. May run in place on `src0`.
    pub fn binary(
        function: Binary,
        src0: &MemoryDesc,
        src1: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> Self {
        BinaryFamily::Function(function).of(&[src0, src1], dst)
    }

    /// `src0` where the `i8` condition `src2` is not 0, and `src1` elsewhere.
    /// Broadcasts and runs in place as [`binary`](Self::binary) does.
    pub fn select(
        src0: &MemoryDesc,
        src1: &MemoryDesc,
        src2: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> Self {
        BinaryFamily::Select.of(&[src0, src1, src2], dst)
    }
}

impl BinaryFamily {
    fn of(self, srcs: &[&MemoryDesc], dst: &MemoryDesc) -> Operation {
        let srcs = zip(0.., srcs).map(|(index, src)| Operand::input(Src(index), src));
        Operation::new(Kind::Binary(self), srcs.chain([Operand::output(Dst, dst)]))
    }
}

impl Family for BinaryFamily {
    fn name(&self) -> &'static str {
        if *self == Self::Select { "select" } else { "binary" }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let [x, y, dst] = [Src(0), Src(1), Dst].map(|role| operation.operand(role));
        operation.inputs().try_for_each(|src| src.expect_broadcast_to(dst.dims()))?;
        let joint = zip(x.dims(), y.dims()).map(|(&x, &y)| if x == 1 { y } else { x });
        dst.expect_dims(&Vec::from_iter(joint))?;
        if *self == Self::Select {
            operation.operand(Src(2)).expect_type(DataType::I8)?;
        }
        Ok(Contract {
            in_place_input: Some(Src(0)),
            takes_post_ops: (operation.attributes.sums() <= 1, "it takes one sum, and any others"),
            takes_scales: (2, false, "only its first two sources take scales"),
            ..Contract::strictest(operation)
        })
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        operation.refuse_layouts(|layout| {
            let differs = |other: Operand| {
                other.desc.layout().is_some_and(|other| other.len > 1 && other != layout)
            };
            (layout.len >= INT_LIMIT && operation.all_operands().any(differs))
                .then_some(OVERFLOWS_INT)
        })
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let [x, y, condition, dst] = operation.raw([Src(0), Src(1), Src(2), Dst]);
        let select = dnnl_alg_kind_t::dnnl_binary_select;
        // SAFETY: the caller vouches for the objects.
        unsafe {
            match self {
                Self::Function(function) => {
                    let function = function.to_raw();
                    sys::dnnl_rs_binary_primitive_desc_create(
                        desc, engine, function, x, y, dst, attr,
                    )
                }
                Self::Select => sys::dnnl_rs_binary_primitive_desc_create_v2(
                    desc, engine, select, x, y, condition, dst, attr,
                ),
            }
        }
    }

    fn trusts(&self, operation: &Operation, _: &str) -> bool {
        let [x, y, dst] = [Src(0), Src(1), Dst].map(|role| operation.operand(role).layout());
        let reads_blocks = operation.has_types(DataType::is_float) && dst.shares_convention(dst);
        (dst.blocks.is_empty() || reads_blocks)
            && (!IS_ARM || post_ops_suit_arm(&operation.attributes.post_ops, dst))
            && x == dst
            && (y.len == 1 || y == dst || dst.shares_convention(y))
            && operation
                .attributes
                .operands()
                .all(|operand| is_post_op_operand_of(dst, operand.layout()))
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}

/// With SVE an eltwise post-op overwrites the kernel's tail mask, and a block may be narrower than
/// the vectors that post-ops work on.
fn post_ops_suit_arm(post_ops: &[PostOp], output: &MemoryLayout) -> bool {
    post_ops
        .iter()
        .all(|post_op| output.blocks.is_empty() && !matches!(post_op, PostOp::Eltwise(_)))
}

fn is_post_op_operand_of(output: &MemoryLayout, operand: &MemoryLayout) -> bool {
    if operand.len == 1 || operand == output {
        return true;
    }
    let is_per_channel = operand.dims.get(1) == Some(&operand.len);
    // With one element in each channel, kernel and post-op disagree on which layout it is.
    let is_ambiguous = output.dims.len() > 2 && output.dims[2..].iter().all(|&dim| dim == 1);
    is_per_channel && output.shares_convention(output) && !is_ambiguous
}
