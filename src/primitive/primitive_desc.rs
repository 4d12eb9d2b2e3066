//! An operation that has been checked, and matched with an implementation.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::{fmt, ptr};

use onednn_sys::{self as sys, dnnl_memory_desc, dnnl_primitive_desc, dnnl_query_t, dnnl_status_t};

use super::exact_copy::ExactCopy;
use super::ffi::{self, Handle};
use super::layout::Layout;
use super::operation::Kind;
use super::{Engine, FormatTag, MemoryDesc, Operation, Role, create, hazards, trust, validate};
use crate::context::fork::without_fork;
use crate::context::parallel::{available_threads, with_threads};
use crate::{DataType, Result};

/// An [`Operation`] that has been checked, with the implementation and layouts chosen for it.
///
/// Cloning is cheap.
#[derive(Clone)]
pub struct PrimitiveDesc(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) engine: Engine,
    pub(super) kind: Kind,
    /// The operation's tensors, then those of its binary post-ops, then its scales.
    pub(super) operands: Vec<Operand>,
    /// The operands whose padding must be zeroed after each execution.
    pub(super) dirtied_outputs: Vec<usize>,
    /// The codes of the arguments that `trust::unit_scales` adds.
    pub(super) unit_scales: Vec<c_int>,
    /// Where there are any, the same without them: a raw handle takes only the operation's arguments.
    pub(super) unscaled: Option<Handle<dnnl_primitive_desc>>,
    /// Runs in place of the library's primitive.
    pub(super) exact_copy: Option<ExactCopy>,
    pub(super) threads: usize,
    pub(super) scratchpad_size: usize,
    /// `None` for an empty tensor, on which some implementations divide by zero.
    pub(super) raw: Option<Handle<dnnl_primitive_desc>>,
    implementation: String,
}

/// A tensor that each execution must be given.
pub(super) struct Operand {
    pub(super) role: Role,
    pub(super) desc: MemoryDesc,
    pub(super) is_output: bool,
    /// See `create::argument_code`.
    pub(super) code: Option<c_int>,
}

impl PrimitiveDesc {
    /// Checks `operation`, and picks an implementation for the calling thread's number of threads.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`](crate::Error::Unsupported) if oneDNN cannot compute the operation on
    /// this CPU, or would get it wrong. Any other error means that the operation makes no sense.
    pub fn new(engine: Engine, operation: &Operation) -> Result<Self> {
        validate::check(operation)?;
        let threads = available_threads();
        let mut operation = operation.clone();
        let is_empty = operation.output().1.is_empty();
        // A copy can crash while it is created, so its layouts must be known to be checked.
        if is_empty || operation.kind.is_copy() {
            let model = layout_model(&operation).cloned();
            choose_layouts(&mut operation, |_, desc| desc.laid_out_like(model.as_ref()))?;
        }
        hazards::check(&operation)?;
        let raw = match is_empty {
            true => None,
            false => Some(with_threads(threads, || dispatch(engine, &mut operation))?),
        };
        let (implementation, scratchpad_size) = match &raw {
            Some(raw) => (implementation(raw)?, scratchpad_size(raw)),
            None => ("none".to_owned(), 0),
        };
        let exact_copy = (!is_empty && trust::spoils_copy(&operation, &implementation))
            .then(|| ExactCopy::new(&operation));
        let unit_scales: Vec<_> = trust::unit_scales(&operation)
            .filter_map(|role| create::argument_code(&operation, role))
            .collect();
        // SAFETY: both checks have passed, and the output is not empty.
        let create_unscaled = || unsafe { create::primitive_desc(engine, &operation, &[]) };
        let unscaled = (!is_empty && !unit_scales.is_empty())
            .then(|| with_threads(threads, create_unscaled))
            .transpose()?;
        let scratchpad_size =
            scratchpad_size.max(unscaled.as_ref().map_or(0, self::scratchpad_size));
        Ok(Self(Arc::new(Inner {
            engine,
            operands: operands(&operation)?,
            dirtied_outputs: hazards::dirtied_outputs(&operation),
            unit_scales,
            unscaled,
            exact_copy,
            kind: operation.kind,
            threads,
            scratchpad_size,
            raw,
            implementation,
        })))
    }

    /// oneDNN's name for the implementation, such as `jit:avx2`. One that starts with `ref` is
    /// usually slow. It is `none` if there is nothing to compute, and `native:copy` for a copy that
    /// this crate does itself, because oneDNN's would change bits.
    pub fn implementation(&self) -> &str {
        if self.0.exact_copy.is_some() { ExactCopy::NAME } else { &self.0.implementation }
    }

    /// The bytes of temporary memory that an execution needs. The [`Stream`](super::Stream)
    /// provides them.
    pub fn scratchpad_size(&self) -> usize {
        self.0.scratchpad_size
    }

    /// The descriptor that the argument with this role must have, or `None` if there is no such
    /// argument. Its layout is never `ANY`.
    pub fn desc(&self, role: Role) -> Option<&MemoryDesc> {
        let operand = self.0.operands.iter().find(|operand| operand.role == role);
        operand.map(|operand| &operand.desc)
    }

    /// The `const_dnnl_primitive_desc_t`, which lives as long as this descriptor or a clone, or
    /// null if there is nothing to compute.
    ///
    /// It expects a scratchpad from its caller, and no more threads than it was made for. The empty
    /// sources of a concat are left out of it. It is oneDNN's own choice, so a conversion from `bf16` or
    /// `f16` to bytes may not saturate, and what stands for a `native:copy` may change bits.
    pub fn as_raw(&self) -> *const c_void {
        let raw = self.0.unscaled.as_ref().or(self.0.raw.as_ref());
        raw.map_or(ptr::null(), |raw| raw.as_ptr().cast_const().cast())
    }
}

/// Has the library pick an implementation for a checked operation, and settles its open layouts.
fn dispatch(engine: Engine, operation: &mut Operation) -> Result<Handle<dnnl_primitive_desc>> {
    let unit_scales = Vec::from_iter(trust::unit_scales(operation));
    // SAFETY: the only caller has just run both checks.
    let raw = unsafe { create::primitive_desc(engine, operation, &unit_scales) }?;
    let open = operation.clone();
    choose_layouts(operation, |role, desc| {
        match create::argument_code(&open, role) {
            // SAFETY: the descriptor lives within `raw`.
            Some(code) => unsafe { desc.laid_out_as(argument_desc(&raw, code)) },
            None => desc.laid_out_like(None),
        }
    })?;
    hazards::check(operation)?;
    if trust::generated_code_is_right(operation) {
        return Ok(raw);
    }

    // Made anew, so that the reference code keeps to the layouts that were just chosen.
    // SAFETY: only layouts have changed since `validate::check`, and `hazards::check` ran above.
    let raw = unsafe { create::primitive_desc(engine, operation, &unit_scales) }?;
    while !implementation(&raw)?.starts_with("ref") {
        // SAFETY: nothing else has seen `raw` yet.
        let status =
            without_fork(|| unsafe { sys::dnnl_rs_primitive_desc_next_impl(raw.as_ptr()) });
        if status == dnnl_status_t::dnnl_last_impl_reached {
            return Err(create::unimplemented(operation));
        }
        ffi::check("find a reference implementation", status)?;
    }
    Ok(raw)
}

/// The source that an open output of a concat or sum follows: a blocked one, unless a part would
/// start inside a block, or else the first that says where the joined axis lies.
fn layout_model(operation: &Operation) -> Option<&Layout> {
    let axis = match operation.kind {
        Kind::Concat(axis) => Some(axis),
        Kind::Sum(_) => None,
        _ => return None,
    };
    let layouts =
        operation.tensors[..operation.input_count()].iter().filter_map(|(_, desc)| desc.layout());
    let sources = Vec::from_iter(layouts.filter(|layout| !layout.is_empty()));
    let (_, leading) = sources.split_last()?;
    let cuts_between_blocks = |model: &&Layout| {
        axis.is_none_or(|axis| {
            leading.iter().all(|part| part.dims[axis] % model.tile_dim(axis) == 0)
        })
    };
    let blocked = sources.iter().copied().find(|layout| !layout.blocks.is_empty());
    let is_telling = |layout: &&Layout| {
        layout.blocks.is_empty() && axis.is_none_or(|axis| layout.dims[axis] > 1)
    };
    blocked.filter(cuts_between_blocks).or_else(|| sources.iter().copied().find(is_telling))
}

fn choose_layouts(
    operation: &mut Operation,
    choose: impl Fn(Role, &MemoryDesc) -> Result<MemoryDesc>,
) -> Result<()> {
    for (role, desc) in &mut operation.tensors {
        if desc.layout().is_none() {
            *desc = choose(*role, desc)?;
        }
    }
    Ok(())
}

pub(super) fn scale_desc() -> Result<MemoryDesc> {
    MemoryDesc::new(&[1], DataType::F32, FormatTag::A)
}

fn operands(operation: &Operation) -> Result<Vec<Operand>> {
    let scalar = scale_desc()?;
    let scales = operation.attributes.scales().map(|role| (role, &scalar));
    let operands = operation.all_tensors().chain(scales).enumerate();
    let operands = operands.map(|(index, (role, desc))| Operand {
        role,
        desc: desc.clone(),
        is_output: operation.outputs().contains(&index),
        code: create::argument_code(operation, role),
    });
    Ok(operands.collect())
}

/// The library's descriptor of an argument, which lives as long as `raw`. It is never null: an
/// argument that the primitive lacks has an empty one.
pub(super) fn argument_desc(
    raw: &Handle<dnnl_primitive_desc>,
    code: c_int,
) -> *const dnnl_memory_desc {
    let query = dnnl_query_t::dnnl_query_exec_arg_md;
    // SAFETY: the handle is alive, and the query only reads it.
    unsafe { sys::dnnl_primitive_desc_query_md(raw.as_ptr(), query, code) }
}

fn scratchpad_size(raw: &Handle<dnnl_primitive_desc>) -> usize {
    let desc = argument_desc(raw, sys::DNNL_ARG_SCRATCHPAD);
    // SAFETY: the descriptor lives within `raw`.
    unsafe { sys::dnnl_memory_desc_get_size(desc) }
}

fn implementation(raw: &Handle<dnnl_primitive_desc>) -> Result<String> {
    let (query, mut name) = (dnnl_query_t::dnnl_query_impl_info_str, ptr::null::<c_char>());
    // SAFETY: this query stores a pointer to a string that lives as long as `raw`.
    unsafe {
        let status =
            sys::dnnl_rs_primitive_desc_query(raw.as_ptr(), query, 0, (&raw mut name).cast());
        ffi::check("name an implementation", status).map(|()| ffi::text(name))
    }
}

impl fmt::Debug for PrimitiveDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("PrimitiveDesc");
        fields.field("operation", &self.0.kind);
        for operand in &self.0.operands {
            fields.field(&operand.role.to_string(), &operand.desc);
        }
        fields
            .field("implementation", &self.implementation())
            .field("threads", &self.0.threads)
            .finish()
    }
}
