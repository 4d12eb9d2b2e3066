//! Local response normalisation.
#![allow(unsafe_code)]

use std::ptr;

use onednn_sys::{self as sys, dnnl_alg_kind_t, dnnl_prop_kind_t, dnnl_status_t};

use super::LayerKind;
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{DiffDst, DiffSrc, Dst, Src};
use crate::primitive::operation::algorithm::Bits;
use crate::primitive::operation::{Contract, Creation, Family, Operand, Operation, Precautions};
use crate::{Error, Result};

/// The settings of a local response normalisation, `x / (k + alpha × mean of squares)^beta`.
///
/// The mean is over a window that has an odd size and is centred on x, with zeros outside the tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Lrn {
    is_across_channels: bool,
    size: usize,
    alpha: Bits,
    beta: Bits,
    k: Bits,
}

impl Lrn {
    /// The window is `size` channels at one position.
    pub const fn across_channels(size: usize) -> Self {
        Self { is_across_channels: true, size, alpha: Bits(1e-4), beta: Bits(0.75), k: Bits(1.0) }
    }

    /// The window is `size` positions along each spatial axis, in one channel.
    pub const fn within_channel(size: usize) -> Self {
        Self { is_across_channels: false, ..Self::across_channels(size) }
    }

    /// Sets the factor of the mean. The default is 0.0001.
    pub const fn alpha(self, alpha: f32) -> Self {
        Self { alpha: Bits(alpha), ..self }
    }

    /// Sets the exponent. The default is 0.75.
    pub const fn beta(self, beta: f32) -> Self {
        Self { beta: Bits(beta), ..self }
    }

    /// Sets the constant term. The default is 1.
    pub const fn k(self, k: f32) -> Self {
        Self { k: Bits(k), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LrnFamily {
    settings: Lrn,
    is_backward: bool,
}

impl Operation {
    /// Normalises `src`, of dims `[N, C, …]` and rank 2 to 5, by its neighbours. The tensors share one
    /// layout and type, without gaps.
    pub fn lrn_forward(settings: Lrn, src: &MemoryDesc, dst: &MemoryDesc) -> Self {
        LayerKind::Lrn(LrnFamily { settings, is_backward: false })
            .on([Operand::input(Src(0), src), Operand::output(Dst, dst)])
    }

    /// The gradient of an [LRN](Self::lrn_forward). It takes no workspace.
    pub fn lrn_backward(
        settings: Lrn,
        src: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
    ) -> Self {
        LayerKind::Lrn(LrnFamily { settings, is_backward: true }).on([
            Operand::input(Src(0), src),
            Operand::input(DiffDst, diff_dst),
            Operand::output(DiffSrc, diff_src),
        ])
    }
}

impl Family for LrnFamily {
    fn name(&self) -> &'static str {
        if self.is_backward { "LRN backward" } else { "LRN" }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let Lrn { size, alpha, beta, k, .. } = self.settings;
        if size == 0 {
            return Err(Error::invalid("size", "1 or more", size));
        }
        for (name, Bits(value)) in [("alpha", alpha), ("beta", beta), ("k", k)] {
            if !value.is_finite() {
                return Err(Error::invalid(name, "a finite number", value));
            }
        }
        operation.operand(Src(0)).expect_rank(2, 5)?;
        Contract::of_like_tensors(operation)
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        let Lrn { is_across_channels, size, .. } = self.settings;
        if size.is_multiple_of(2) {
            let what =
                format_args!("LRN of size {size}, of which oneDNN sums one element too few,");
            return Err(Error::unsupported(what, "take an odd size"));
        }
        operation.refuse_unlike_layouts()?;
        let spatial_axes = operation.operand(Src(0)).dims().len() as u32 - 2;
        let axes = if is_across_channels { 1 } else { spatial_axes.max(1) };
        operation.refuse_long_sums(size.saturating_pow(axes))
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let Lrn { is_across_channels, size, alpha: Bits(alpha), beta: Bits(beta), k: Bits(k) } =
            self.settings;
        let algorithm = match is_across_channels {
            true => dnnl_alg_kind_t::dnnl_lrn_across_channels,
            false => dnnl_alg_kind_t::dnnl_lrn_within_channel,
        };
        let [x, y, dx, dy] = operation.raw([Src(0), Dst, DiffSrc, DiffDst]);
        let (pass, size, hint) = (dnnl_prop_kind_t::dnnl_forward_inference, size as _, ptr::null());
        // SAFETY: the caller vouches for the objects. Without a hint, oneDNN passes over each
        // implementation that needs a workspace.
        unsafe {
            match self.is_backward {
                false => sys::dnnl_rs_lrn_forward_primitive_desc_create(
                    desc, engine, pass, algorithm, x, y, size, alpha, beta, k, attr,
                ),
                true => sys::dnnl_rs_lrn_backward_primitive_desc_create(
                    desc, engine, algorithm, dx, dy, x, size, alpha, beta, k, hint, attr,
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
