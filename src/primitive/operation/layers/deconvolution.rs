//! Transposed convolution in one to three dimensions.
#![allow(unsafe_code)]

use std::ptr;

use onednn_sys::{self as sys, dnnl_alg_kind_t, dnnl_prop_kind_t, dnnl_status_t};

use super::LayerKind;
use super::filter::{Direction, Filter};
use super::window::{Window, WindowAxis, raw_lists};
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{DiffBias, DiffDst};
use crate::primitive::operation::{Contract, Creation, Family, Operation, PostOp, Precautions};
use crate::{DataType, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeconvolutionFamily(Filter);

impl Operation {
    /// The transposed convolution of `src`, of dims `[N, C, …]`: the gradient of a
    /// [convolution](Self::convolution_forward) that has this window and leads from `dst` to `src`.
    /// A stride of s therefore allows s sizes of `dst`.
    ///
    /// `weights` has the dims `[out, C, …]`, or in G groups `[G, out / G, C / G, …]`. PyTorch swaps
    /// those two axes of channels. The other rules are a convolution's, but it takes only floats.
    pub fn deconvolution_forward(
        src: &MemoryDesc,
        weights: &MemoryDesc,
        bias: Option<&MemoryDesc>,
        dst: &MemoryDesc,
        window: Window,
    ) -> Self {
        deconvolution(Direction::Forward, window, [src, weights, dst], bias)
    }

    /// The gradient of a [deconvolution](Self::deconvolution_forward) with respect to its source.
    pub fn deconvolution_backward_data(
        diff_dst: &MemoryDesc,
        weights: &MemoryDesc,
        diff_src: &MemoryDesc,
        window: Window,
    ) -> Self {
        deconvolution(Direction::BackwardData, window, [diff_src, weights, diff_dst], None)
    }

    /// The gradients of a [deconvolution](Self::deconvolution_forward) with respect to its weights and bias.
    pub fn deconvolution_backward_weights(
        src: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_weights: &MemoryDesc,
        diff_bias: Option<&MemoryDesc>,
        window: Window,
    ) -> Self {
        deconvolution(Direction::BackwardWeights, window, [src, diff_weights, diff_dst], diff_bias)
    }
}

fn deconvolution(
    direction: Direction,
    window: Window,
    tensors: [&MemoryDesc; 3],
    bias: Option<&MemoryDesc>,
) -> Operation {
    let filter = Filter { direction, window, is_transposed: true };
    LayerKind::Deconvolution(DeconvolutionFamily(filter)).on(direction.operands(tensors, bias))
}

/// Whether oneDNN sums this gradient in its own type. It may take any other layout for one of f32.
fn has_layout_for_bias(diff_dst: &MemoryDesc) -> bool {
    let spatial = &"cde"[..diff_dst.dims().len() - 2];
    let tags = [format!("ab{spatial}"), format!("a{spatial}b"), format!("aB{spatial}16b")];
    let is_laid_out_as = |tag: String| {
        let tagged = |tag| MemoryDesc::new(diff_dst.dims(), diff_dst.data_type(), tag);
        tag.parse().and_then(tagged).is_ok_and(|tagged| tagged == *diff_dst)
    };
    tags.into_iter().any(is_laid_out_as)
}

impl Family for DeconvolutionFamily {
    fn name(&self) -> &'static str {
        match self.0.direction {
            Direction::Forward => "deconvolution",
            Direction::BackwardData => "deconvolution backward data",
            Direction::BackwardWeights => "deconvolution backward weights",
        }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let (contract, [_, weights, ..]) = (self.0.validate(operation)?, self.0.direction.roles());
        // oneDNN wraps the first convolution that takes the layouts, and offers no other. Only its
        // reference code takes row-major weights.
        Ok(Contract { fallback: operation.operand(weights).following(None)?, ..contract })
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        self.0.refuse_hazards(operation)?;
        let summed = operation.optional(DiffBias).map(|_| operation.operand(DiffDst));
        match summed.filter(|dy| dy.placed().is_some()).map(|dy| &dy.desc) {
            Some(dy) if dy.data_type() != DataType::F32 && !has_layout_for_bias(dy) => {
                let instead = "make it row-major or channels-last, or leave out the bias";
                Err(operation.refusal(DiffDst, dy, ("would be summed as if it were f32", instead)))
            }
            _ => Ok(()),
        }
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let [x, w, bias, y] = operation.raw(self.0.direction.roles());
        let lists = raw_lists(&self.0.axes(operation).expect("it is valid"));
        let [_, stride, dilation, before, after] = lists.each_ref().map(|list| list.as_ptr());
        let (direct, hint) = (dnnl_alg_kind_t::dnnl_deconvolution_direct, ptr::null());
        let pass = dnnl_prop_kind_t::dnnl_forward_inference;
        // SAFETY: the caller vouches for the objects, each list has all 12 entries, and a null bias
        // means none. With no workspace, no hint is needed.
        unsafe {
            match self.0.direction {
                Direction::Forward => sys::dnnl_rs_deconvolution_forward_primitive_desc_create(
                    desc, engine, pass, direct, x, w, bias, y, stride, dilation, before, after,
                    attr,
                ),
                Direction::BackwardData => {
                    sys::dnnl_rs_deconvolution_backward_data_primitive_desc_create(
                        desc, engine, direct, x, w, y, stride, dilation, before, after, hint, attr,
                    )
                }
                Direction::BackwardWeights => {
                    sys::dnnl_rs_deconvolution_backward_weights_primitive_desc_create(
                        desc, engine, direct, x, w, bias, y, stride, dilation, before, after, hint,
                        attr,
                    )
                }
            }
        }
    }

    fn trusts(&self, operation: &Operation, implementation: &str) -> bool {
        // An installed oneDNN transposes row-major images, even for its reference code.
        if implementation.ends_with("+ref:any") {
            return true;
        }
        // This generator turns the padding round, which can make it negative.
        let is_turned_past_zero = implementation.starts_with("brg_deconv")
            && self.0.axes(operation).expect("it is valid").iter().any(WindowAxis::may_miss_input);
        // With a stride it computes positions past the end of a row, and reads a post-op's tensor for them.
        let reads_beside = |post_op: &PostOp| !matches!(post_op, PostOp::Eltwise(_));
        let overreads = implementation.starts_with("brg_deconv")
            && implementation.contains("strided")
            && operation.attributes.post_ops.iter().any(reads_beside);
        // An installed oneDNN's gemm was swept only here, where no reference code follows it.
        let implementation = implementation.trim_start_matches("x64:");
        // gemm allocates while it runs, and this pass drops the status of its convolution.
        let may_fail_silently =
            self.0.direction == Direction::BackwardData && implementation.starts_with("gemm:");
        !(is_turned_past_zero || overreads || may_fail_silently)
            && self.0.is_swept(operation, implementation)
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}
