//! The maximum or the average of each window.
#![allow(unsafe_code)]

use onednn_sys::{self as sys, dnnl_alg_kind_t, dnnl_prop_kind_t, dnnl_status_t};

use super::LayerKind;
use super::window::{PerAxis, Window, WindowAxis, raw_lists, refuse_vast_padding};
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{self, DiffDst, DiffSrc, Dst, Src, Workspace};
use crate::primitive::operation::{Contract, Creation, Family, Operand, Operation, Precautions};
use crate::{DataType, Error, Result};

/// What a pooling makes of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolingAlgorithm {
    /// The greatest element. It skips NaN, and gives the lowest finite number in place of -inf.
    Max,
    /// The average, with zeros in the padding.
    AverageWithPadding,
    /// The average of the elements that lie inside the input.
    AverageWithoutPadding,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PoolingFamily {
    algorithm: PoolingAlgorithm,
    kernel: PerAxis,
    window: Window,
    is_backward: bool,
}

impl Operation {
    /// Pools `src`, of dims `[N, C, …]`, with one to three spatial axes.
    ///
    /// The tensors share a type, and have no gaps. The padding is less than a window's span.
    pub fn pooling_forward(
        algorithm: PoolingAlgorithm,
        src: &MemoryDesc,
        dst: &MemoryDesc,
        kernel: &[usize],
        window: Window,
    ) -> Self {
        let family =
            PoolingFamily { algorithm, kernel: PerAxis::new(kernel), window, is_backward: false };
        LayerKind::Pooling(family).on([Operand::input(Src(0), src), Operand::output(Dst, dst)])
    }

    /// The same. For a maximum it also writes [`Role::Workspace`], which the backward pass reads.
    pub fn pooling_forward_training(
        algorithm: PoolingAlgorithm,
        src: &MemoryDesc,
        dst: &MemoryDesc,
        kernel: &[usize],
        window: Window,
    ) -> Self {
        let mut operation = Self::pooling_forward(algorithm, src, dst, kernel, window);
        operation.operands.extend(algorithm.workspace(dst, true));
        operation
    }

    /// The gradient of a pooling. For a maximum it reads the [`Role::Workspace`] of a
    /// [training pass](Self::pooling_forward_training) whose `dst` had the layout of `diff_dst`.
    pub fn pooling_backward(
        algorithm: PoolingAlgorithm,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
        kernel: &[usize],
        window: Window,
    ) -> Self {
        let family =
            PoolingFamily { algorithm, kernel: PerAxis::new(kernel), window, is_backward: true };
        LayerKind::Pooling(family).on([
            Some(Operand::input(DiffDst, diff_dst)),
            algorithm.workspace(diff_dst, false),
            Some(Operand::output(DiffSrc, diff_src)),
        ])
    }
}

impl PoolingAlgorithm {
    /// `pooled` stands in for its descriptor until oneDNN has made one.
    fn workspace(self, pooled: &MemoryDesc, is_output: bool) -> Option<Operand> {
        (self == Self::Max).then(|| Operand { is_output, ..Operand::open_input(Workspace, pooled) })
    }
}

impl PoolingFamily {
    /// Those of the source and the destination, or of their gradients.
    fn roles(&self) -> [Role; 2] {
        if self.is_backward { [DiffSrc, DiffDst] } else { [Src(0), Dst] }
    }

    /// Once the rank has been checked.
    fn axes(&self, operation: &Operation) -> Result<Vec<WindowAxis>> {
        let input = &operation.operand(self.roles()[0]).dims()[2..];
        self.window.axes(input, &self.kernel.spread("kernel", input.len())?, false)
    }
}

impl Family for PoolingFamily {
    fn name(&self) -> &'static str {
        if self.is_backward { "pooling backward" } else { "pooling" }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let [src, dst] = self.roles().map(|role| operation.operand(role));
        src.expect_rank(3, 5)?;
        let (leading, axes) = (src.dims()[..2].iter().copied(), self.axes(operation)?);
        dst.expect_dims(&Vec::from_iter(leading.chain(axes.iter().map(WindowAxis::output))))?;
        let mut contract = Contract::of_layer(operation)?;
        dst.expect_type(src.desc.data_type())?;
        let model = operation.operands[0].desc.layout();
        contract.derived.extend(operation.first_output().following(model)?);
        if !self.is_backward {
            contract.takes_post_ops =
                (operation.attributes.sums() == 0, "it takes eltwise and binary post-ops");
        }
        Ok(contract)
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        let axes = self.axes(operation)?;
        operation.refuse_size_and_gaps(&[])?;
        refuse_vast_padding(operation.operand(self.roles()[0]).dims()[1], &axes)?;
        if axes.iter().any(WindowAxis::may_miss_input) {
            return Err(Error::unsupported(
                "pooling with a window that may miss its input",
                "keep the padding below the window's span, and the dilation within the input",
            ));
        }
        match self.algorithm {
            PoolingAlgorithm::Max => Ok(()),
            _ => operation.refuse_long_sums(axes.iter().map(|axis| axis.kernel).product()),
        }
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, hint } = creation;
        let [x, y] = operation.raw(self.roles());
        let lists = raw_lists(&self.axes(operation).expect("it is valid"));
        let [kernel, stride, dilation, before, after] = lists.each_ref().map(|list| list.as_ptr());
        let algorithm = match self.algorithm {
            PoolingAlgorithm::Max => dnnl_alg_kind_t::dnnl_pooling_max,
            PoolingAlgorithm::AverageWithPadding => {
                dnnl_alg_kind_t::dnnl_pooling_avg_include_padding
            }
            PoolingAlgorithm::AverageWithoutPadding => {
                dnnl_alg_kind_t::dnnl_pooling_avg_exclude_padding
            }
        };
        let pass = match self.is_backward || operation.optional(Workspace).is_some() {
            true => dnnl_prop_kind_t::dnnl_forward_training,
            false => dnnl_prop_kind_t::dnnl_forward_inference,
        };
        // SAFETY: the caller vouches for the objects, and each list has all 12 entries.
        unsafe {
            let forward = |desc| {
                sys::dnnl_rs_pooling_forward_primitive_desc_create(
                    desc, engine, pass, algorithm, x, y, stride, kernel, dilation, before, after,
                    attr,
                )
            };
            if !self.is_backward {
                return forward(desc);
            }
            match forward(hint) {
                dnnl_status_t::dnnl_success => sys::dnnl_rs_pooling_backward_primitive_desc_create(
                    desc, engine, algorithm, x, y, stride, kernel, dilation, before, after, *hint,
                    attr,
                ),
                failure => failure,
            }
        }
    }

    fn trusts(&self, operation: &Operation, _: &str) -> bool {
        // It transposes channels-first tensors, but not those of its post-ops.
        let misplaces = operation.operands[0].is_row_major()
            && operation.attributes.operands().any(|operand| operand.layout().len > 1);
        // It unrolls the last axis of a window, and again for each window that reaches into the padding.
        let axes = self.axes(operation).expect("it is valid");
        let last = axes[axes.len() - 1];
        let is_vast = last.kernel * (16 + (last.before + last.after) / last.stride) > 1 << 16;
        // It rounds a 16-bit gradient after each window that adds to it.
        let drifts = self.is_backward
            && operation.operands[0].desc.data_type() != DataType::F32
            && WindowAxis::overlap(&axes) > 9;
        !is_vast && !drifts && !misplaces && operation.has_simple_post_ops(Some(1))
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}
