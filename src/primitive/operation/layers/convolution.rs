//! Convolution in one to three dimensions.
#![allow(unsafe_code)]

use std::ptr;

use onednn_sys::{self as sys, dnnl_alg_kind_t, dnnl_prop_kind_t, dnnl_status_t};

use super::LayerKind;
use super::swept::ConvolutionClass;
use super::window::{Window, WindowAxis, raw_lists, refuse_vast_padding};
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{
    self, Bias, DiffBias, DiffDst, DiffSrc, DiffWeights, Dst, Src, Weights,
};
use crate::primitive::operation::{Contract, Creation, Family, Operand, Operation, Precautions};
use crate::{DataType, Error, Result};

const MAX_GENERATED_REACH: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConvolutionFamily {
    direction: Direction,
    window: Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Direction {
    Forward,
    BackwardData,
    BackwardWeights,
}

impl Operation {
    /// The convolution of `src`, of dims `[N, C, …]`, with one to three spatial axes.
    ///
    /// `weights` has the dims `[out, C, …]`, or in G groups `[G, out / G, C / G, …]`, and `bias` has
    /// `[out]`. `src` and `weights` share a type. No tensor has gaps, and any layout but that of
    /// `bias` may be `ANY`. For speed, leave that of `weights` to oneDNN.
    ///
    /// It takes bytes as a [matmul](Self::matmul) does, if `src` and `dst` are channels-last and `weights` is `ANY`.
    pub fn convolution_forward(
        src: &MemoryDesc,
        weights: &MemoryDesc,
        bias: Option<&MemoryDesc>,
        dst: &MemoryDesc,
        window: Window,
    ) -> Self {
        Direction::Forward.with(window).on([
            Some(Operand::open_input(Src(0), src)),
            Some(Operand::open_input(Weights, weights)),
            bias.map(|bias| Operand::input(Bias, bias)),
            Some(Operand::output(Dst, dst)),
        ])
    }

    /// The gradient of a [convolution](Self::convolution_forward) with respect to its source.
    pub fn convolution_backward_data(
        diff_dst: &MemoryDesc,
        weights: &MemoryDesc,
        diff_src: &MemoryDesc,
        window: Window,
    ) -> Self {
        Direction::BackwardData.with(window).on([
            Operand::open_input(DiffDst, diff_dst),
            Operand::open_input(Weights, weights),
            Operand::output(DiffSrc, diff_src),
        ])
    }

    /// The gradients of a [convolution](Self::convolution_forward) with respect to its weights and bias.
    pub fn convolution_backward_weights(
        src: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_weights: &MemoryDesc,
        diff_bias: Option<&MemoryDesc>,
        window: Window,
    ) -> Self {
        Direction::BackwardWeights.with(window).on([
            Some(Operand::open_input(Src(0), src)),
            Some(Operand::open_input(DiffDst, diff_dst)),
            Some(Operand::output(DiffWeights, diff_weights)),
            diff_bias.map(|diff_bias| Operand::output(DiffBias, diff_bias)),
        ])
    }
}

impl Direction {
    fn with(self, window: Window) -> LayerKind {
        LayerKind::Convolution(ConvolutionFamily { direction: self, window })
    }
}

impl ConvolutionFamily {
    pub(super) fn is_forward(&self) -> bool {
        self.direction == Direction::Forward
    }

    /// Those of the source, the weights, the bias and the destination, or of their gradients.
    fn roles(&self) -> [Role; 4] {
        match self.direction {
            Direction::Forward => [Src(0), Weights, Bias, Dst],
            Direction::BackwardData => [DiffSrc, Weights, Bias, DiffDst],
            Direction::BackwardWeights => [Src(0), DiffWeights, DiffBias, DiffDst],
        }
    }

    /// Once the ranks have been checked.
    fn axes(&self, operation: &Operation) -> Result<Vec<WindowAxis>> {
        let [src, weights, ..] = self.roles();
        let (input, weights) =
            (&operation.operand(src).dims()[2..], operation.operand(weights).dims());
        self.window.axes(input, &weights[weights.len() - input.len()..], false)
    }
}

/// The time and memory to generate code grow with the square of a window's reach.
fn is_vast(axes: &[WindowAxis]) -> bool {
    axes.iter().any(|axis| axis.kernel.max(axis.before).max(axis.after) > MAX_GENERATED_REACH)
}

impl Family for ConvolutionFamily {
    fn name(&self) -> &'static str {
        match self.direction {
            Direction::Forward => "convolution",
            Direction::BackwardData => "convolution backward data",
            Direction::BackwardWeights => "convolution backward weights",
        }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let [src, weights, bias, dst] = self.roles();
        let [src, weights, dst] = [src, weights, dst].map(|role| operation.operand(role));
        src.expect_rank(3, 5)?;
        let rank = src.dims().len();
        weights.expect_rank(rank, rank + 1)?;
        let (groups, group) = weights.dims().split_at(weights.dims().len() - rank);
        let groups: usize = groups.iter().product();
        src.expect_dims(&[&[src.dims()[0], groups * group[1]], &src.dims()[2..]].concat())?;
        let (channels, axes) = (groups * group[0], self.axes(operation)?);
        let leading = [src.dims()[0], channels].into_iter();
        dst.expect_dims(&Vec::from_iter(leading.chain(axes.iter().map(WindowAxis::output))))?;
        operation.optional(bias).map_or(Ok(()), |bias| bias.expect_dims(&[channels]))?;

        let factors = [0, 1].map(|index| operation.operands[index].role);
        let contract = match operation.is_integer_product() {
            true => Contract::of_integer_product(operation)?,
            false => Contract::of_layer(operation)
                .and_then(|it| operation.expect_types_of_product(factors).map(|()| it))?,
        };
        operation.refuse_more_than_zeros(&contract)?;
        if !self.is_forward() {
            return Ok(contract);
        }
        let takes_post_ops = (operation.attributes.sums() <= 1, "it takes one sum, and any others");
        Ok(Contract { takes_post_ops, ..contract })
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        let ([src, weights, ..], axes) = (self.roles(), self.axes(operation)?);
        operation.refuse_size_and_gaps(&[])?;
        refuse_vast_padding(operation.operand(src).dims()[1], &axes)?;
        // With these weights, the generators give up before they lay out their tables.
        if is_vast(&axes) && !operation.operand(weights).is_row_major() {
            let what = format_args!(
                "a kernel or a padding of over {MAX_GENERATED_REACH} positions, with these weights,"
            );
            return Err(Error::unsupported(what, "give them in row-major order"));
        }
        let [x, w, y] = [src, weights, self.roles()[3]].map(|role| operation.operand(role).dims());
        let [weights, outputs] = [w, y].map(|dims| dims.iter().product::<usize>());
        let (products, channels) = match self.direction {
            Direction::Forward => (weights, y[1]),
            Direction::BackwardData => (weights, x[1]),
            Direction::BackwardWeights => (outputs, y[1]),
        };
        operation.refuse_long_sums(products / channels.max(1))
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let [x, w, bias, y] = operation.raw(self.roles());
        let lists = raw_lists(&self.axes(operation).expect("it is valid"));
        let [_, stride, dilation, before, after] = lists.each_ref().map(|list| list.as_ptr());
        let (direct, hint) = (dnnl_alg_kind_t::dnnl_convolution_direct, ptr::null());
        let pass = dnnl_prop_kind_t::dnnl_forward_inference;
        // SAFETY: the caller vouches for the objects, each list has all 12 entries, and a null bias
        // means none. With no workspace, no hint is needed.
        unsafe {
            match self.direction {
                Direction::Forward => sys::dnnl_rs_convolution_forward_primitive_desc_create(
                    desc, engine, pass, direct, x, w, bias, y, stride, dilation, before, after,
                    attr,
                ),
                Direction::BackwardData => {
                    sys::dnnl_rs_convolution_backward_data_primitive_desc_create(
                        desc, engine, direct, x, w, y, stride, dilation, before, after, hint, attr,
                    )
                }
                Direction::BackwardWeights => {
                    sys::dnnl_rs_convolution_backward_weights_primitive_desc_create(
                        desc, engine, direct, x, w, bias, y, stride, dilation, before, after, hint,
                        attr,
                    )
                }
            }
        }
    }

    fn trusts(&self, operation: &Operation, implementation: &str) -> bool {
        let [src, _, _, dst] = self.roles();
        let (src, dst) = (operation.operand(src).layout(), operation.operand(dst).dims());
        let weights = operation.operand(self.roles()[1]).dims();
        let groups = if weights.len() > dst.len() { weights[0] } else { 1 };
        let summed = if self.direction == Direction::BackwardData { dst[1] } else { src.dims[1] };
        let class = ConvolutionClass {
            is_backward_weights: self.direction == Direction::BackwardWeights,
            data_type: operation.operands[0].desc.data_type(),
            axes: &self.axes(operation).expect("it is valid"),
            compensates: operation.is_integer_product() && operation.compensates(),
            groups,
            summed_channels: summed / groups,
            src_channels: src.dims[1],
            is_src_blocked: !src.blocks.is_empty(),
            channels_with_post_op: operation.attributes.operands().next().map(|_| dst[1] / groups),
        };
        // With nothing else to apply to an i32 result, `brgconv_1x1` leaves out its zero point.
        let may_lose_zero_point = operation.has_dst_zero_point()
            && operation.first_output().desc.data_type() == DataType::I32;
        class.is_swept(implementation)
            && !may_lose_zero_point
            && operation.has_post_ops_of_product(1, dst[1] / groups)
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}
