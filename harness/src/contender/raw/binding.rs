//! Gives a primitive its tensors, through reorders where oneDNN chooses their layout.

use std::ffi::c_int;
use std::ptr::null;

use anyhow::Result;
use onednn_catalog::name::{self, *};
use onednn_sys::*;

use super::handle::{Engine, Handle, MemoryDesc, PrimitiveDesc};
use super::scales::{Constant, constants};
use super::tensor::{Tensor, as_stored, tagged};
use super::{Raw, Runs};
use crate::case::Case;
use crate::memory::Slot;
use crate::workload::Workload;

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
    /// The slot as it is, under oneDNN's name for its role.
    pub fn new(slot: &Slot) -> Self {
        let name = match slot.name.kind() {
            X => DNNL_ARG_SRC,
            W | SLOPE => DNNL_ARG_WEIGHTS,
            Y => DNNL_ARG_DST,
            BIAS => DNNL_ARG_BIAS,
            name::RESIDUAL => RESIDUAL,
            INDICES => DNNL_ARG_WORKSPACE,
            MEAN => DNNL_ARG_MEAN,
            VARIANCE | MEAN_SQUARE => DNNL_ARG_VARIANCE,
            SCALE => DNNL_ARG_SCALE,
            SHIFT => DNNL_ARG_SHIFT,
            DX => DNNL_ARG_DIFF_SRC,
            DW | D_SLOPE => DNNL_ARG_DIFF_WEIGHTS,
            DY => DNNL_ARG_DIFF_DST,
            D_BIAS => DNNL_ARG_DIFF_BIAS,
            D_SCALE => DNNL_ARG_DIFF_SCALE,
            D_SHIFT => DNNL_ARG_DIFF_SHIFT,
            other => unreachable!("no operator that oneDNN runs has {other}"),
        };
        Self::named(name, slot)
    }

    pub fn named(name: c_int, slot: &Slot) -> Self {
        Self { name, slot: slot.clone(), form: Form::Given }
    }
}

/// The inputs of a pass, and then its outputs.
pub fn arguments(workload: &Workload) -> Vec<Argument> {
    workload.aliased_inputs().iter().chain(&workload.outputs).map(Argument::new).collect()
}

/// What a primitive is asked for.
pub struct Request<'a> {
    pub engine: &'a Engine,
    pub case: &'a Case,
    pub constants: Vec<Constant>,
    descs: Vec<(c_int, MemoryDesc)>,
}

impl<'a> Request<'a> {
    pub fn new(engine: &'a Engine, case: &'a Case, arguments: &[Argument]) -> Result<Self> {
        let ask = |Argument { name, slot, form }: &Argument| match form {
            Form::Given => Ok((*name, as_stored(slot)?)),
            _ => Ok((*name, tagged(slot, dnnl_format_tag_t::dnnl_format_tag_any)?)),
        };
        let descs = arguments.iter().map(ask).collect::<Result<_>>()?;
        Ok(Self { engine, case, constants: constants(case, arguments), descs })
    }

    /// The descriptor of an argument, or null if there is no such argument.
    pub fn get(&self, name: c_int) -> const_dnnl_memory_desc_t {
        self.descs.iter().find(|(own, _)| *own == name).map_or(null(), |(_, desc)| desc.get())
    }

    /// That of whichever of two arguments the pass has, such as a tensor and its gradient.
    pub fn either(&self, name: c_int, other: c_int) -> const_dnnl_memory_desc_t {
        if self.get(name).is_null() { self.get(other) } else { self.get(name) }
    }

    /// Those of the inputs of a concat or a sum.
    pub fn parts(&self) -> Vec<const_dnnl_memory_desc_t> {
        let parts = self.descs.iter().filter(|(name, _)| *name != DNNL_ARG_DST);
        parts.map(|(_, desc)| desc.get().cast_const()).collect()
    }
}

impl Raw {
    /// Adds the primitive that `describe` makes, with the reorders that its arguments need.
    pub(super) fn bind(
        &mut self,
        case: &Case,
        arguments: Vec<Argument>,
        describe: impl FnOnce(&Request) -> Result<PrimitiveDesc>,
    ) -> Result<()> {
        let request = Request::new(&self.engine, case, &arguments)?;
        let (primitive, constants) = (describe(&request)?, request.constants);
        let constants = constants.iter().map(|constant| self.constant(constant));
        let (mut tensors, mut results) = (constants.collect::<Result<Vec<_>>>()?, Vec::new());
        for Argument { name, slot, form } in arguments {
            let given = self.tensor(&slot)?;
            let chosen =
                (form != Form::Given).then(|| self.buffer(&primitive, name)).transpose()?;
            let Some(chosen) = chosen.filter(|chosen| !chosen.has_layout_of(&given)) else {
                tensors.push((name, given));
                continue;
            };
            tensors.push((name, chosen.clone()));
            match form {
                Form::ChosenOutput => results.push((chosen, given)),
                Form::Packed => self.reorder(given, chosen, Runs::Once)?,
                _ => self.reorder(given, chosen, Runs::InEachCall)?,
            }
        }
        self.add_step(&primitive, &tensors, Runs::InEachCall)?;
        results.into_iter().try_for_each(|(from, to)| self.reorder(from, to, Runs::InEachCall))
    }

    pub(super) fn reorder(&mut self, from: Tensor, to: Tensor, runs: Runs) -> Result<()> {
        let (engine, source, target) = (self.engine.get(), from.desc.get(), to.desc.get());
        // SAFETY: the handles are live, and attributes are optional.
        let desc = unsafe {
            Handle::new(dnnl_primitive_desc_destroy, |out| {
                dnnl_rs_reorder_primitive_desc_create(out, source, engine, target, engine, null())
            })
        }?;
        self.add_step(&desc, &[(DNNL_ARG_SRC, from), (DNNL_ARG_DST, to)], runs)
    }
}
