//! Relu with a tensor of slopes.
#![allow(unsafe_code)]

use std::ptr;

use onednn_sys::{self as sys, dnnl_prop_kind_t, dnnl_status_t};

use super::Role::{DiffDst, DiffSrc, DiffWeights, Dst, Src, Weights};
use super::family::{HAS_GAPS, INT_LIMIT, MAX_SUMMED_TERMS, OVERFLOWS_INT};
use super::{Contract, Creation, Family, Kind, Operand, Operation, Precautions};
use crate::primitive::memory::MemoryDesc;
use crate::{Error, Result};

const MAX_RANK: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PreluFamily {
    is_backward: bool,
}

impl Operation {
    /// Relu with slopes from `weights`, each of whose dims is that of `src` or 1.
    ///
    /// `src` and `dst` share one layout. The rank is at most 5, and no tensor has gaps.
    pub fn prelu_forward(src: &MemoryDesc, weights: &MemoryDesc, dst: &MemoryDesc) -> Self {
        let operands = [
            Operand::input(Src(0), src),
            Operand::input(Weights, weights),
            Operand::output(Dst, dst),
        ];
        Self::new(Kind::Prelu(PreluFamily { is_backward: false }), operands)
    }

    /// Both gradients of prelu. Each gradient has the layout and type of its tensor.
    pub fn prelu_backward(
        src: &MemoryDesc,
        weights: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
        diff_weights: &MemoryDesc,
    ) -> Self {
        let operands = [
            Operand::input(Src(0), src),
            Operand::input(Weights, weights),
            Operand::input(DiffDst, diff_dst),
            Operand::output(DiffSrc, diff_src),
            Operand::output(DiffWeights, diff_weights),
        ];
        Self::new(Kind::Prelu(PreluFamily { is_backward: true }), operands)
    }
}

impl Family for PreluFamily {
    fn name(&self) -> &'static str {
        if self.is_backward { "prelu backward" } else { "prelu" }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let [src, weights] = [Src(0), Weights].map(|role| operation.operand(role));
        src.expect_rank(1, MAX_RANK)?;
        weights.expect_broadcast_to(src.dims())?;
        each_like_its_model(operation, Operand::expect_dims_and_type_of)?;
        // With an empty source, the gradient of the weights is sums of nothing.
        Ok(Contract::strictest(operation))
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        operation.refuse_layouts(|layout| {
            layout
                .has_gaps()
                .then_some(HAS_GAPS)
                .or((layout.len >= INT_LIMIT).then_some(OVERFLOWS_INT))
        })?;
        each_like_its_model(operation, Operand::expect_layout_of)?;
        // The reference gradient has no case for this one way of sharing slopes, and writes nothing.
        let [src, weights] = [Src(0), Weights].map(|role| operation.operand(role).dims());
        match *weights {
            [1, channels, rows @ (2..), 1]
                if self.is_backward && [channels, rows] == src[1..3] && weights != src =>
            {
                Err(Error::unsupported(
                    format_args!("prelu backward with weights of dims {weights:?}"),
                    "merge axes 1 and 2, or append an axis of size 1",
                ))
            }
            _ => Ok(()),
        }
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let [x, slopes, y, dx, d_slopes, dy] =
            operation.raw([Src(0), Weights, Dst, DiffSrc, DiffWeights, DiffDst]);
        let (pass, hint) = (dnnl_prop_kind_t::dnnl_forward_inference, ptr::null());
        // SAFETY: the caller vouches for the objects. With no workspace, no hint is needed.
        unsafe {
            if self.is_backward {
                return sys::dnnl_rs_prelu_backward_primitive_desc_create(
                    desc, engine, x, slopes, dx, d_slopes, dy, hint, attr,
                );
            }
            sys::dnnl_rs_prelu_forward_primitive_desc_create(desc, engine, pass, x, slopes, y, attr)
        }
    }

    fn trusts(&self, operation: &Operation, _: &str) -> bool {
        let [src, weights] = [Src(0), Weights].map(|role| operation.operand(role));
        let (x, slopes) = (src.layout(), weights.layout());
        let reads_weights =
            if x == slopes { !x.has_padding() } else { x.shares_convention(slopes) };
        // Only the reference code sums a slope's gradient in groups.
        let drifts = self.is_backward && x.len / slopes.len > MAX_SUMMED_TERMS;
        reads_weights && !drifts && src.desc.data_type() == weights.desc.data_type()
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        // A gradient adds up a share for each thread that it was made for, even one that did not run.
        Precautions { zeroes_scratchpad: self.is_backward, ..Precautions::USUAL }
    }
}

/// Compares the gradient of the weights with them, and all else with the source.
fn each_like_its_model(
    operation: &Operation,
    compare: fn(&Operand, &Operand) -> Result<()>,
) -> Result<()> {
    operation.operands.iter().try_for_each(|operand| {
        let is_of_weights = matches!(operand.role, Weights | DiffWeights);
        compare(operand, operation.operand(if is_of_weights { Weights } else { Src(0) }))
    })
}
