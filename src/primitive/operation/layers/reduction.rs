//! One number from many.
#![allow(unsafe_code)]

use std::iter::zip;

use onednn_sys::{self as sys, dnnl_alg_kind_t, dnnl_status_t};

use super::LayerKind;
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{Dst, Src};
use crate::primitive::operation::{Contract, Creation, Family, Operand, Operation, Precautions};
use crate::{Error, Result};

/// What a reduction makes of its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their average.
    Mean,
    /// The greatest. A NaN may or may not be skipped, and -inf gives the lowest finite number.
    Max,
    /// The least, likewise.
    Min,
    /// Their product.
    Product,
}

impl Operation {
    /// Reduces `src` along each axis on which `dst` has 1 in place of its dim. There must be one.
    pub fn reduction(function: Reduction, src: &MemoryDesc, dst: &MemoryDesc) -> Self {
        LayerKind::Reduction(function).on([Operand::input(Src(0), src), Operand::output(Dst, dst)])
    }
}

impl Family for Reduction {
    fn name(&self) -> &'static str {
        "reduction"
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let [src, dst] = [Src(0), Dst].map(|role| operation.operand(role));
        dst.expect_broadcast_to(src.dims())?;
        let mut contract = Contract::of_layer(operation)?;
        if contract.has_work && src.dims() == dst.dims() {
            return Err(Error::unsupported("a reduction along no axis", "copy it by a reorder"));
        }
        if *self != Self::Sum && src.desc.is_empty() && !dst.desc.is_empty() {
            return Err(Error::unsupported(
                format_args!("{self:?} of no elements"),
                "only their sum is 0",
            ));
        }
        operation.refuse_more_than_zeros(&contract)?;
        contract.derived.extend(dst.following(src.desc.layout())?);
        contract.takes_post_ops =
            (operation.attributes.sums() <= 1, "it takes one sum, and any others");
        Ok(contract)
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        operation.refuse_size_and_gaps(&[])?;
        let [src, dst] = [Src(0), Dst].map(|role| operation.operand(role).dims());
        let terms = zip(src, dst).filter(|(from, to)| from != to).map(|(from, _)| from).product();
        operation.refuse_long_sums(if matches!(self, Self::Sum | Self::Mean) { terms } else { 0 })
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let [src, dst] = operation.raw([Src(0), Dst]);
        let algorithm = match self {
            Self::Sum => dnnl_alg_kind_t::dnnl_reduction_sum,
            Self::Mean => dnnl_alg_kind_t::dnnl_reduction_mean,
            Self::Max => dnnl_alg_kind_t::dnnl_reduction_max,
            Self::Min => dnnl_alg_kind_t::dnnl_reduction_min,
            Self::Product => dnnl_alg_kind_t::dnnl_reduction_mul,
        };
        // SAFETY: the caller vouches for the objects. The two numbers are for norms, which are not bound.
        unsafe {
            sys::dnnl_rs_reduction_primitive_desc_create(
                desc, engine, algorithm, src, dst, 0.0, 0.0, attr,
            )
        }
    }

    fn trusts(&self, operation: &Operation, _: &str) -> bool {
        operation.has_simple_post_ops(None)
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}
