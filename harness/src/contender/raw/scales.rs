//! The scales and zero points of a primitive's bytes.

use std::ffi::c_int;
use std::iter::repeat;
use std::rc::Rc;

use anyhow::Result;
use memmap2::MmapMut;
use onednn::DataType;
use onednn_catalog::name::*;
use onednn_sys::*;

use super::Raw;
use super::algorithm::is_pooling;
use super::binding::Argument;
use super::tensor::{Tensor, as_stored};
use crate::case::Case;
use crate::choices::{Format, Op};
use crate::memory::Slot;
use crate::quantized::Steps;

/// A tensor that an attribute reads, all of whose elements are equal.
pub struct Constant {
    /// The argument that it belongs to.
    pub of: c_int,
    pub is_zero_point: bool,
    /// The argument's axes along which there is an element for each position, a bit for each.
    pub mask: c_int,
    len: usize,
    value: f64,
}

/// Weights have a scale for each output, as ours do. oneDNN's pooling takes no scales.
pub fn constants(case: &Case, arguments: &[Argument]) -> Vec<Constant> {
    let mut constants = Vec::new();
    let has_scales = case.is_quantized() || case.weights.are_compressed();
    if !has_scales || is_pooling(case.op) {
        return constants;
    }
    for Argument { name: of, slot, .. } in arguments.iter().filter(|it| it.slot.name != RESIDUAL) {
        let Some(Steps { scale, zero_point }) = slot.steps else { continue };
        let mask = match (slot.name, case.op) {
            (W, Op::Convolution) if case.groups() > 1 => 0b11,
            (W, Op::Convolution) => 0b1,
            (W, _) => 1 << (slot.layout.dims().len() - 1),
            _ => 0,
        };
        let len = if slot.name == W { case.output_channels() } else { 1 };
        constants.push(Constant { of: *of, is_zero_point: false, mask, len, value: scale });
        if zero_point != 0.0 {
            constants.push(Constant { of: *of, is_zero_point: true, mask, len, value: zero_point });
        }
    }
    constants
}

impl Raw {
    /// Stores a constant, and returns it under its name as an argument.
    pub(super) fn constant(&mut self, constant: &Constant) -> Result<(c_int, Tensor)> {
        let (attribute, data_type) = match constant.is_zero_point {
            true => (DNNL_ARG_ATTR_ZERO_POINTS, DataType::I32),
            false => (DNNL_ARG_ATTR_SCALES, DataType::F32),
        };
        let format = Format::Plain;
        let layout = format.layout(&[constant.len])?;
        let slot = Slot { name: SCALE, offset: 0, layout, data_type, format, steps: None };
        let mut buffer = MmapMut::map_anon(slot.size())?;
        slot.write(&mut buffer, repeat(constant.value));
        let tensor = Tensor { data: buffer.as_mut_ptr(), desc: Rc::new(as_stored(&slot)?) };
        self.buffers.push(buffer);
        Ok((attribute | constant.of, tensor))
    }
}
