//! An operation that has been checked, and matched with an implementation.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::{fmt, ptr};

use onednn_sys::{self as sys, dnnl_memory_desc, dnnl_primitive_desc, dnnl_query_t};

use super::create::Search;
use super::ffi::{self, Handle};
use super::operation::{Contract, ExactCopy, Operand, Precautions};
use super::{Engine, MemoryDesc, Operation, Role, create};
use crate::Result;
use crate::runtime::threads::{assured_threads, available_threads, with_threads};

/// An [`Operation`] that has been checked, with the implementation and layouts chosen for it.
///
/// Cloning is cheap.
#[derive(Clone)]
pub struct PrimitiveDesc(pub(super) Arc<Dispatched>);

pub(super) struct Dispatched {
    pub(super) engine: Engine,
    pub(super) operation: Operation,
    pub(super) contract: Contract,
    pub(super) precautions: Precautions,
    /// The operation's own, then those of its binary post-ops, then its scales and zero points.
    pub(super) operands: Vec<Operand>,
    /// `None` if there is no work.
    pub(super) raw: Option<Handle<dnnl_primitive_desc>>,
    /// The same without the contract's unit scales, if it has any: a raw handle takes only the
    /// operation's arguments.
    pub(super) unscaled: Option<Handle<dnnl_primitive_desc>>,
    pub(super) threads: usize,
    pub(super) scratchpad_size: usize,
    implementation: String,
}

impl PrimitiveDesc {
    /// Checks `operation`, and picks an implementation for the calling thread's number of threads.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`](crate::Error::Unsupported) if oneDNN cannot compute the operation on
    /// this CPU, or would get it wrong. Any other error means that the operation makes no sense.
    pub fn new(engine: Engine, operation: &Operation) -> Result<Self> {
        let (contract, mut operation) = (operation.validate()?, operation.clone());
        operation.settle(&contract.derived);
        if !contract.has_work {
            choose_layouts(&mut operation, |open| open.desc.laid_out_like(None))?;
        }
        operation.refuse_hazards(&contract)?;
        let threads = match contract.needs_whole_team {
            true => available_threads().min(assured_threads()),
            false => available_threads(),
        };
        let (raw, unscaled) = with_threads(threads, || -> Result<_> {
            if !contract.has_work {
                return Ok((None, None));
            }
            let raw = dispatch(engine, &mut operation, &contract)?;
            // SAFETY: both checks have passed, and there is work.
            let unscaled = || unsafe { Search::new(engine, &operation, &[]) }.map(|it| it.found);
            Ok((Some(raw), (!contract.unit_scales.is_empty()).then(unscaled).transpose()?))
        })?;
        let implementation = raw.as_ref().map_or(Ok("none".to_owned()), implementation)?;
        Ok(Self(Arc::new(Dispatched {
            engine,
            precautions: match contract.has_work {
                true => operation.family().precautions(&operation, &implementation),
                false => Precautions::USUAL,
            },
            operands: operands(&operation)?,
            scratchpad_size: raw.iter().chain(&unscaled).map(scratchpad_size).fold(0, usize::max),
            operation,
            contract,
            raw,
            unscaled,
            threads,
            implementation,
        })))
    }

    /// oneDNN's name for the implementation, such as `jit:avx2`. One with a part that starts with `ref` is
    /// usually slow. It is `none` if there is nothing to compute, and `native:copy` for a copy that
    /// this crate does itself, because oneDNN's would change bits. A deconvolution that only wraps a
    /// convolution has the name of that convolution.
    pub fn implementation(&self) -> &str {
        self.0.precautions.exact_copy.as_ref().map_or(&self.0.implementation, |_| ExactCopy::NAME)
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

/// Takes oneDNN's first trusted implementation of a checked operation, and the layouts that it chose.
fn dispatch(
    engine: Engine,
    operation: &mut Operation,
    contract: &Contract,
) -> Result<Handle<dnnl_primitive_desc>> {
    // SAFETY: each caller has just run both checks.
    let mut search = unsafe { Search::new(engine, operation, &contract.unit_scales) }?;
    loop {
        let (raw, mut settled) = (&search.found, operation.clone());
        // SAFETY: each descriptor lives within `raw`.
        choose_layouts(&mut settled, |open| unsafe {
            match (open.role, open.code.map(|code| argument_desc(raw, code))) {
                (Role::Workspace, Some(chosen)) => open.desc.workspace_as(chosen),
                (_, Some(chosen)) => open.desc.laid_out_as(chosen),
                (_, None) => open.desc.laid_out_like(None),
            }
        })?;
        settled.refuse_hazards(contract)?;
        if settled.trusts(contract, &implementation(raw)?) {
            *operation = settled;
            return Ok(search.found);
        }
        if !search.advance()? {
            break;
        }
    }
    match &contract.fallback {
        Some((role, desc)) if operation.operand(*role).desc != *desc => {
            operation.settle(contract.fallback.as_slice());
            operation.refuse_hazards(contract)?;
            dispatch(engine, operation, contract)
        }
        _ => Err(create::unimplemented(operation)),
    }
}

fn choose_layouts(
    operation: &mut Operation,
    choose: impl Fn(&Operand) -> Result<MemoryDesc>,
) -> Result<()> {
    let is_open =
        |operand: &&mut Operand| operand.desc.layout().is_none() || operand.role == Role::Workspace;
    let mut open = operation.operands.iter_mut().filter(is_open);
    open.try_for_each(|operand| choose(operand).map(|desc| operand.desc = desc))
}

fn operands(operation: &Operation) -> Result<Vec<Operand>> {
    let scalar = MemoryDesc::dense_f32(&[1])?;
    let scales = operation.attributes.scales().map(|role| {
        let mut scale = Operand::input(role, &scalar);
        scale.code = create::scale_code(operation, role);
        scale
    });
    let operands = operation.all_operands().chain(scales);
    #[cfg(feature = "layers")]
    let operands = operands.chain(operation.integer_operands()?);
    Ok(operands.collect())
}

/// oneDNN's descriptor of an argument, which lives as long as `raw`. It is never null: an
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
    let name = unsafe {
        let status =
            sys::dnnl_rs_primitive_desc_query(raw.as_ptr(), query, 0, (&raw mut name).cast());
        ffi::check("name an implementation", status).map(|()| ffi::text(name))?
    };
    // This prefix marks a deconvolution that wraps a convolution, and would hide that one's `ref`.
    Ok(name.strip_prefix("conv:any+").unwrap_or(&name).to_owned())
}

impl fmt::Debug for PrimitiveDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("PrimitiveDesc");
        fields.field("operation", &self.0.operation.kind);
        for operand in &self.0.operands {
            fields.field(&operand.role.to_string(), &operand.desc);
        }
        fields
            .field("implementation", &self.implementation())
            .field("threads", &self.0.threads)
            .finish()
    }
}
