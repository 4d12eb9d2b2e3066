//! Gives a primitive its tensors, through reorders where oneDNN chooses their layout.

use std::ffi::c_int;
use std::ptr::null;
use std::rc::Rc;

use anyhow::{Result, ensure};
use memmap2::MmapMut;
use onednn_sys::*;

use crate::contender::raw::describe::{self, Engine, MemoryDesc, PrimitiveDesc};
use crate::contender::raw::handle::Handle;
use crate::contender::raw::steps::{Step, Tensor};
use crate::memory::Slot;

/// The residual is the first post-op.
pub const RESIDUAL: c_int = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// The primitive works on the slot.
    Given,
    /// Reordered once, before any call is timed.
    Packed,
    /// Reordered in each call, before the primitive.
    ChosenInput,
    /// Reordered in each call, after the primitive.
    ChosenOutput,
}

pub struct Argument {
    pub name: c_int,
    pub slot: Slot,
    pub form: Form,
}

impl Argument {
    pub fn given(name: c_int, slot: Slot) -> Self {
        Self { name, slot, form: Form::Given }
    }
}

/// What a primitive is asked for, by the names of its arguments.
pub struct Descs(Vec<(c_int, MemoryDesc)>);

impl Descs {
    /// Null if there is no such argument.
    pub fn get(&self, name: c_int) -> const_dnnl_memory_desc_t {
        self.0.iter().find(|(own, _)| *own == name).map_or(null(), |(_, desc)| desc.get())
    }

    /// That of a tensor or of its gradient, whichever the pass has.
    pub fn either(&self, name: c_int, gradient: c_int) -> const_dnnl_memory_desc_t {
        if self.get(name).is_null() { self.get(gradient) } else { self.get(name) }
    }
}

pub fn bind(
    engine: &Engine,
    arguments: Vec<Argument>,
    create: impl FnOnce(&Descs) -> Result<PrimitiveDesc>,
) -> Result<Vec<Step>> {
    let ask = |Argument { name, slot, form }: &Argument| match form {
        Form::Given => Ok((*name, describe::memory(slot)?)),
        _ => Ok((*name, describe::tagged(slot, dnnl_format_tag_t::dnnl_format_tag_any)?)),
    };
    let primitive = create(&Descs(arguments.iter().map(ask).collect::<Result<_>>()?))?;
    let (mut before, mut tensors, mut after) = (Vec::new(), Vec::new(), Vec::new());
    for Argument { name, slot, form } in arguments {
        let given = Tensor::new(&slot)?;
        let chosen = (form != Form::Given).then(|| buffer(&primitive, name)).transpose()?;
        // SAFETY: both handles are live.
        let differs = |chosen: &Tensor| unsafe {
            dnnl_memory_desc_equal(chosen.desc.get(), given.desc.get()) == 0
        };
        let Some(chosen) = chosen.filter(differs) else {
            tensors.push((name, given));
            continue;
        };
        tensors.push((name, chosen.clone()));
        match form {
            Form::ChosenOutput => after.push(Step::reorder(engine, chosen, given)?),
            _ => before.push(Step {
                is_timed: form != Form::Packed,
                ..Step::reorder(engine, given, chosen)?
            }),
        }
    }
    Ok(before.into_iter().chain([Step::timed(primitive, tensors)]).chain(after).collect())
}

/// New memory for an argument, in the layout that the primitive wants.
pub fn buffer(primitive: &PrimitiveDesc, name: c_int) -> Result<Tensor> {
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
    let buffer = Some(Rc::new(MmapMut::map_anon(size)?.into()));
    Ok(Tensor { buffer, offset: 0, desc: Rc::new(desc) })
}
