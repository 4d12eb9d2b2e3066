//! Products of matrices.
#![allow(unsafe_code)]

use std::iter::zip;

use onednn_sys::{self as sys, dnnl_status_t};

use super::LayerKind;
use super::swept::MatmulClass;
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{Bias, Dst, Src, Weights};
use crate::primitive::operation::{Contract, Creation, Family, Operand, Operation, Precautions};
use crate::runtime::cpu::IS_ARM;
use crate::{DataType, MAX_RANK, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatmulFamily;

impl Operation {
    /// `src` of dims `[…, M, K]` times `weights` of dims `[…, K, N]`, plus `bias`.
    ///
    /// All have one rank. A leading dim of `src` or `weights` may be 1 to broadcast, and so may any
    /// dim of `bias`. `src` and `weights` share a type, or `src` is f32 and `weights` bf16 or f16.
    /// Their layouts may be `ANY`.
    ///
    /// On a CPU with VNNI, `src` may also be u8 or i8, with i8 `weights`. Up to 2¹⁶ terms are then added exactly, in
    /// i32. `bias` is f32, and is added after the [scales](crate::primitive::Attributes::weights_scale). `dst` is f32,
    /// i32, i8 or u8.
    pub fn matmul(
        src: &MemoryDesc,
        weights: &MemoryDesc,
        bias: Option<&MemoryDesc>,
        dst: &MemoryDesc,
    ) -> Self {
        LayerKind::Matmul(MatmulFamily).on([
            Some(Operand::open_input(Src(0), src)),
            Some(Operand::open_input(Weights, weights)),
            bias.map(|bias| Operand::input(Bias, bias)),
            Some(Operand::output(Dst, dst)),
        ])
    }
}

impl Family for MatmulFamily {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let [src, weights, dst] = [Src(0), Weights, Dst].map(|role| operation.operand(role));
        src.expect_rank(2, MAX_RANK)?;
        let (batch, &[rows, terms]) = src.dims().split_last_chunk().expect("the rank is 2 or more");
        let columns = weights.dims()[weights.dims().len() - 1];
        let theirs = weights.dims().iter().chain([1].iter().cycle());
        let joint = Vec::from_iter(
            zip(batch, theirs).map(|(&ours, &theirs)| if ours == 1 { theirs } else { ours }),
        );
        let nearest_fit = zip(0.., &joint)
            .map(|(axis, &dim)| if weights.dims().get(axis) == Some(&1) { 1 } else { dim });
        weights.expect_dims(&Vec::from_iter(nearest_fit.chain([terms, columns])))?;
        dst.expect_dims(&[&joint[..], &[rows, columns]].concat())?;
        operation.optional(Bias).map_or(Ok(()), |bias| bias.expect_broadcast_to(dst.dims()))?;

        let contract = match operation.is_integer_product() {
            true => Contract::of_integer_product(operation)?,
            false => contract_of_floats(operation)?,
        };
        operation.refuse_more_than_zeros(&contract)?;
        let takes_post_ops = (operation.attributes.sums() <= 1, "it takes one sum, and any others");
        Ok(Contract { takes_post_ops, ..contract })
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        operation.refuse_size_and_gaps(&[Src(0), Weights, Dst])?;
        let src = operation.operand(Src(0)).dims();
        operation.refuse_long_sums(src[src.len() - 1])
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let [src, weights, bias, dst] = operation.raw([Src(0), Weights, Bias, Dst]);
        // SAFETY: the caller vouches for the objects, and a null bias means none.
        unsafe {
            sys::dnnl_rs_matmul_primitive_desc_create(desc, engine, src, weights, bias, dst, attr)
        }
    }

    fn trusts(&self, operation: &Operation, implementation: &str) -> bool {
        let src = operation.operand(Src(0));
        let last_axis = src.dims().len() - 1;
        let data_type = src.desc.data_type();
        let has_narrow_weights =
            data_type.is_float() && operation.operand(Weights).desc.data_type() != data_type;
        let class = MatmulClass { data_type, has_narrow_weights, terms: src.dims()[last_axis] };
        // Generated code finds a post-op's element from the address in a row-major result.
        let finds_post_ops = operation.operand(Dst).is_row_major()
            || operation.attributes.operands().all(|operand| operand.layout().len == 1);
        class.is_swept(implementation)
            && finds_post_ops
            && operation
                .has_post_ops_of_product(last_axis, operation.operand(Dst).dims()[last_axis])
            && (!IS_ARM || batches_suit_arm(operation))
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}

fn contract_of_floats(operation: &Operation) -> Result<Contract> {
    let contract = Contract::of_layer(operation)?;
    match [Src(0), Weights].map(|role| operation.operand(role).desc.data_type()) {
        [DataType::F32, DataType::Bf16 | DataType::F16] => {
            (operation.operands.iter().filter(|operand| operand.role != Weights))
                .try_for_each(|operand| operand.expect_type(DataType::F32))?
        }
        _ => operation.expect_types_of_product([Src(0), Weights])?,
    }
    Ok(contract)
}

/// Arm's kernel steps through a batch by the stride of its last axis, which in a permuted layout may
/// be anything if that dim is 1. For a permuted tensor that broadcasts, it takes yet another step.
fn batches_suit_arm(operation: &Operation) -> bool {
    let dims = operation.operand(Dst).dims();
    let joint = &dims[..dims.len() - 2];
    [Src(0), Weights, Dst].map(|role| operation.operand(role)).iter().all(|operand| {
        let own = &operand.dims()[..joint.len()];
        let is_one_matrix = own.iter().all(|&dim| dim == 1);
        is_one_matrix || operand.is_row_major() || own == joint && own.last() != Some(&1)
    })
}
