//! Convolution in one to three dimensions.
#![allow(unsafe_code)]

use std::ptr;

use onednn_sys::{self as sys, dnnl_alg_kind_t, dnnl_prop_kind_t, dnnl_status_t};

use super::LayerKind;
use super::filter::{Direction, Filter};
use super::window::{Window, raw_lists};
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::{Contract, Creation, Family, Operation, Precautions};
use crate::{DataType, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConvolutionFamily(Filter);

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
        convolution(Direction::Forward, window, [src, weights, dst], bias)
    }

    /// The gradient of a [convolution](Self::convolution_forward) with respect to its source.
    pub fn convolution_backward_data(
        diff_dst: &MemoryDesc,
        weights: &MemoryDesc,
        diff_src: &MemoryDesc,
        window: Window,
    ) -> Self {
        convolution(Direction::BackwardData, window, [diff_src, weights, diff_dst], None)
    }

    /// The gradients of a [convolution](Self::convolution_forward) with respect to its weights and bias.
    pub fn convolution_backward_weights(
        src: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_weights: &MemoryDesc,
        diff_bias: Option<&MemoryDesc>,
        window: Window,
    ) -> Self {
        convolution(Direction::BackwardWeights, window, [src, diff_weights, diff_dst], diff_bias)
    }
}

fn convolution(
    direction: Direction,
    window: Window,
    tensors: [&MemoryDesc; 3],
    bias: Option<&MemoryDesc>,
) -> Operation {
    let filter = Filter { direction, window, is_transposed: false };
    LayerKind::Convolution(ConvolutionFamily(filter)).on(direction.operands(tensors, bias))
}

impl ConvolutionFamily {
    pub(super) fn is_forward(&self) -> bool {
        self.0.direction == Direction::Forward
    }
}

impl Family for ConvolutionFamily {
    fn name(&self) -> &'static str {
        match self.0.direction {
            Direction::Forward => "convolution",
            Direction::BackwardData => "convolution backward data",
            Direction::BackwardWeights => "convolution backward weights",
        }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        self.0.validate(operation)
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        self.0.refuse_hazards(operation)
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let [x, w, bias, y] = operation.raw(self.0.direction.roles());
        let lists = raw_lists(&self.0.axes(operation).expect("it is valid"));
        let [_, stride, dilation, before, after] = lists.each_ref().map(|list| list.as_ptr());
        let (direct, hint) = (dnnl_alg_kind_t::dnnl_convolution_direct, ptr::null());
        let pass = dnnl_prop_kind_t::dnnl_forward_inference;
        // SAFETY: the caller vouches for the objects, each list has all 12 entries, and a null bias
        // means none. With no workspace, no hint is needed.
        unsafe {
            match self.0.direction {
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
        // With nothing else to apply to an i32 result, `brgconv_1x1` leaves out its zero point.
        let may_lose_zero_point = operation.has_dst_zero_point()
            && operation.first_output().desc.data_type() == DataType::I32;
        self.0.is_swept(operation, implementation) && !may_lose_zero_point
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}
