//! Tensors in oneDNN's terms.

use std::ffi::c_int;
use std::rc::Rc;

use anyhow::{Result, ensure};
use memmap2::MmapMut;
use onednn::DataType;
use onednn_sys::*;

use super::Raw;
use super::handle::{Handle, MemoryDesc, PrimitiveDesc};
use crate::contender::skip;
use crate::machine::text;
use crate::memory::Slot;

/// A descriptor that stays within the slot at `data`, or within a buffer that was sized for it.
#[derive(Clone)]
pub struct Tensor {
    pub data: *mut u8,
    pub desc: Rc<MemoryDesc>,
}

impl Raw {
    pub(super) fn tensor(&self, slot: &Slot) -> Result<Tensor> {
        let data = self.bound_to.cast::<u8>().wrapping_add(slot.offset);
        Ok(Tensor { data, desc: Rc::new(as_stored(slot)?) })
    }

    /// New memory for an argument, in the layout that the primitive wants.
    pub(super) fn buffer(&mut self, primitive: &PrimitiveDesc, name: c_int) -> Result<Tensor> {
        let query = dnnl_query_t::dnnl_query_exec_arg_md;
        // SAFETY: the handle is live.
        let wanted = unsafe { dnnl_primitive_desc_query_md(primitive.get(), query, name) };
        // SAFETY: the call takes a descriptor, which lives as long as the primitive's, or null.
        let size = unsafe { dnnl_memory_desc_get_size(wanted) };
        ensure!(size > 0, "oneDNN has no layout for argument {name}");
        // SAFETY: null has no size, so the check above leaves only a descriptor.
        let desc = unsafe {
            Handle::new(dnnl_memory_desc_destroy, |out| dnnl_rs_memory_desc_clone(out, wanted))
        }?;
        let mut buffer = MmapMut::map_anon(size)?;
        let data = buffer.as_mut_ptr();
        self.buffers.push(buffer);
        Ok(Tensor { data, desc: Rc::new(desc) })
    }
}

impl Tensor {
    pub fn has_layout_of(&self, other: &Self) -> bool {
        // SAFETY: both handles are live.
        unsafe { dnnl_memory_desc_equal(self.desc.get(), other.desc.get()) != 0 }
    }

    /// The window of a joined tensor that holds a part, from `start` on along the axis.
    pub fn window(&self, part: &Slot, axis: usize, start: usize) -> Result<Self> {
        let (dims, joined) = (signed(part.layout.dims()), self.desc.get());
        let mut corner = vec![0; dims.len()];
        corner[axis] = start as dnnl_dim_t;
        // SAFETY: `Case::validate` checked that every part has the rank of the joined tensor.
        let desc = unsafe {
            Handle::new(dnnl_memory_desc_destroy, |out| {
                dnnl_memory_desc_create_submemory(out, joined, dims.as_ptr(), corner.as_ptr())
            })
        }?;
        Ok(Self { data: self.data, desc: Rc::new(desc) })
    }
}

pub fn signed(values: &[usize]) -> Vec<dnnl_dim_t> {
    values.iter().map(|&value| value as dnnl_dim_t).collect()
}

fn data_type(slot: &Slot) -> Result<dnnl_data_type_t> {
    Ok(match slot.data_type {
        DataType::F32 => dnnl_data_type_t::dnnl_f32,
        DataType::F64 => dnnl_data_type_t::dnnl_f64,
        DataType::Bf16 => dnnl_data_type_t::dnnl_bf16,
        DataType::F16 => dnnl_data_type_t::dnnl_f16,
        DataType::I32 => dnnl_data_type_t::dnnl_s32,
        DataType::I8 => dnnl_data_type_t::dnnl_s8,
        DataType::U8 => dnnl_data_type_t::dnnl_u8,
        other => return skip(format!("no {other} tensors")),
    })
}

/// The dims and the type of a slot, in a named format.
pub fn tagged(slot: &Slot, tag: dnnl_format_tag_t) -> Result<MemoryDesc> {
    let (dims, data_type) = (signed(slot.layout.dims()), data_type(slot)?);
    let rank = dims.len() as c_int;
    // SAFETY: `rank` counts the dims.
    unsafe {
        Handle::new(dnnl_memory_desc_destroy, |out| {
            dnnl_rs_memory_desc_create_with_tag(out, rank, dims.as_ptr(), data_type, tag)
        })
    }
}

/// A descriptor that reaches no further than the slot.
pub fn as_stored(slot: &Slot) -> Result<MemoryDesc> {
    let (dims, strides) = (signed(slot.layout.dims()), signed(slot.layout.strides()));
    let (rank, data_type) = (dims.len() as c_int, data_type(slot)?);
    if slot.layout.span() != slot.layout.len() {
        return skip("oneDNN's primitives are not safe on every padded tensor");
    }
    let desc = match slot.layout.blocks().first() {
        Some(block) => tagged(slot, blocked_tag(dims.len(), block.size())?),
        // SAFETY: a layout has as many strides as dims, which `rank` counts.
        None => unsafe {
            Handle::new(dnnl_memory_desc_destroy, |out| {
                let (dims, strides) = (dims.as_ptr(), strides.as_ptr());
                dnnl_rs_memory_desc_create_with_strides(out, rank, dims, data_type, strides)
            })
        },
    }?;
    // SAFETY: the handle is live.
    let size = unsafe { dnnl_memory_desc_get_size(desc.get()) };
    ensure!(size <= slot.size(), "oneDNN expects {size} bytes, not {}", slot.size());
    Ok(desc)
}

fn blocked_tag(rank: usize, block: usize) -> Result<dnnl_format_tag_t> {
    let name = format!("{}{block}b", &"aBcdefghijkl"[..rank]);
    let tags = dnnl_format_tag_t::dnnl_a.0..dnnl_format_tag_t::dnnl_format_tag_last.0;
    // SAFETY: the library answers every value with a string literal.
    let tag =
        tags.map(dnnl_format_tag_t).find(|&tag| unsafe { text(dnnl_fmt_tag2str(tag)) } == name);
    tag.map_or_else(|| skip(format!("no format {name}")), Ok)
}
