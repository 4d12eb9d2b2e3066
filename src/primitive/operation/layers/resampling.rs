//! An image at another size.
#![allow(unsafe_code)]

use std::iter::zip;
use std::ptr;

use onednn_sys::{self as sys, dnnl_alg_kind_t, dnnl_prop_kind_t, dnnl_status_t};

use super::LayerKind;
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{self, DiffDst, DiffSrc, Dst, Src};
use crate::primitive::operation::{Contract, Creation, Family, Operand, Operation, Precautions};
use crate::{Error, Result};

/// On an axis of this length, a position in f32 can be off by 1/32 of an element.
const AXIS_LIMIT: usize = 1 << 20;

/// Generated code for a row-major image keeps a table of up to 64 bytes for each position of its result.
const MAX_TABULATED_POSITIONS: usize = 1 << 22;

/// How a resampling finds the value at position `(i + ½) × source size / result size` of its source,
/// whose elements have their centres at ½, 1½ and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResamplingAlgorithm {
    /// The element that covers the position. This is PyTorch's `nearest-exact`, and not its `nearest`.
    Nearest,
    /// Interpolates between the two nearest centres on each axis, as PyTorch does without `align_corners`.
    Linear,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ResamplingFamily {
    algorithm: ResamplingAlgorithm,
    is_backward: bool,
}

impl Operation {
    /// Resizes the one to three spatial axes of `src`, of dims `[N, C, …]`, to those of `dst`.
    ///
    /// The tensors share a type, and have no gaps. oneDNN finds positions in f32, so each size is below
    /// 2²⁰, and the product of an axis's two sizes may be 2²² at most, or that times the greatest power of 2 that divides both.
    pub fn resampling_forward(
        algorithm: ResamplingAlgorithm,
        src: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> Self {
        LayerKind::Resampling(ResamplingFamily { algorithm, is_backward: false })
            .on([Operand::input(Src(0), src), Operand::output(Dst, dst)])
    }

    /// The gradient of a [resampling](Self::resampling_forward).
    pub fn resampling_backward(
        algorithm: ResamplingAlgorithm,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
    ) -> Self {
        LayerKind::Resampling(ResamplingFamily { algorithm, is_backward: true })
            .on([Operand::input(DiffDst, diff_dst), Operand::output(DiffSrc, diff_src)])
    }
}

impl ResamplingFamily {
    /// Those of the source and the destination, or of their gradients.
    fn roles(&self) -> [Role; 2] {
        if self.is_backward { [DiffSrc, DiffDst] } else { [Src(0), Dst] }
    }
}

/// Whether f32 puts each position on the right side of every centre and edge, in both directions.
///
/// Within this bound oneDNN's product of a position and a size is exact. Its quotient then either
/// is a multiple of ½, or lies too far from one to be rounded to it.
fn has_exact_positions(from: usize, to: usize) -> bool {
    from.max(to) < AXIS_LIMIT && (from * to) >> (from | to | AXIS_LIMIT).trailing_zeros() <= 1 << 22
}

/// Whether a position falls on an edge although f32 does not hold the ratio of the sizes. The
/// reference code's gradient multiplies by that ratio, and may then take the element on the other side.
fn has_inexact_edge((&from, &to): (&usize, &usize)) -> bool {
    let twos = from.trailing_zeros();
    from > 0 && twos > to.trailing_zeros() && !to.is_multiple_of(from >> twos)
}

impl Family for ResamplingFamily {
    fn name(&self) -> &'static str {
        if self.is_backward { "resampling backward" } else { "resampling" }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let [src, dst] = self.roles().map(|role| operation.operand(role));
        src.expect_rank(3, 5)?;
        let size = |axis| dst.dims().get(axis).filter(|_| axis >= 2).unwrap_or(&src.dims()[axis]);
        dst.expect_dims(&Vec::from_iter((0..src.dims().len()).map(size).copied()))?;
        if src.desc.is_empty() && !dst.desc.is_empty() {
            let found = format_args!("the dims {:?}", src.dims());
            return Err(Error::invalid(src.role, "an element to resample", found));
        }
        let mut contract = Contract::of_layer(operation)?;
        dst.expect_type(src.desc.data_type())?;
        let model = operation.operands[0].desc.layout();
        contract.derived.extend(operation.first_output().following(model)?);
        if !self.is_backward {
            contract.takes_post_ops =
                (operation.attributes.sums() <= 1, "it takes one sum, and any others");
        } else if self.algorithm == ResamplingAlgorithm::Nearest {
            contract.trusts_reference = !zip(src.dims(), dst.dims()).any(has_inexact_edge);
        }
        Ok(contract)
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        operation.refuse_size_and_gaps(&[])?;
        let [src, dst] = self.roles().map(|role| &operation.operand(role).dims()[2..]);
        if let Some((from, to)) = zip(src, dst).find(|&(&from, &to)| !has_exact_positions(from, to))
        {
            return Err(Error::unsupported(
                format_args!("resampling {from} positions to {to}, which f32 may misplace,"),
                "keep each size below 2^20 and their product within 2^22, or use the one-call API",
            ));
        }
        let reach = if self.algorithm == ResamplingAlgorithm::Linear { 2 } else { 1 };
        let readers = |(&from, &to): (&usize, &usize)| (reach * to).div_ceil(from.max(1)).min(to);
        let terms = zip(src, dst).map(readers).product();
        operation.refuse_long_sums(if self.is_backward { terms } else { 0 })
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let [x, y] = operation.raw(self.roles());
        let algorithm = match self.algorithm {
            ResamplingAlgorithm::Nearest => dnnl_alg_kind_t::dnnl_resampling_nearest,
            ResamplingAlgorithm::Linear => dnnl_alg_kind_t::dnnl_resampling_linear,
        };
        let (pass, factors, hint) =
            (dnnl_prop_kind_t::dnnl_forward_inference, ptr::null(), ptr::null());
        // SAFETY: the caller vouches for the objects. With both descriptors, oneDNN reads no
        // factors, and with both layouts no hint.
        unsafe {
            match self.is_backward {
                false => sys::dnnl_rs_resampling_forward_primitive_desc_create(
                    desc, engine, pass, algorithm, factors, x, y, attr,
                ),
                true => sys::dnnl_rs_resampling_backward_primitive_desc_create(
                    desc, engine, algorithm, factors, x, y, hint, attr,
                ),
            }
        }
    }

    fn trusts(&self, operation: &Operation, implementation: &str) -> bool {
        let dst = operation.operand(self.roles()[1]);
        let has_vast_table = dst.is_row_major()
            && dst.dims()[2..].iter().product::<usize>() > MAX_TABULATED_POSITIONS;
        // The slim oneDNN lacks the generator for gradients, so that one has not been swept.
        let suits_generator = !self.is_backward && !has_vast_table;
        // All but the reference code tell the layout by the last stride, which means nothing on an axis of 1.
        let hides_its_layout = operation.operands.iter().any(|it| it.dims().last() == Some(&1));
        (suits_generator || implementation == "simple:any")
            && !hides_its_layout
            && operation.has_simple_post_ops(Some(1))
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}
