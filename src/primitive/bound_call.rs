//! oneDNN's objects that an execution changes, and that threads therefore cannot share.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use onednn_sys::internal::{dnnl_rs_call, dnnl_rs_call_create, dnnl_rs_call_execute};
use onednn_sys::{
    self as sys, dnnl_exec_arg_t, dnnl_memory, dnnl_primitive, dnnl_primitive_desc, dnnl_stream,
    dnnl_stream_flags_t,
};

use super::create::scale_code;
use super::ffi::{Handle, check};
use super::primitive_desc::argument_desc;
use super::{Engine, MemoryDesc, PrimitiveDesc};
use crate::Result;

static UNIT_SCALE: f32 = 1.0;

/// A stream, and a memory object for each operand of one primitive and for its scratchpad.
pub(super) struct BoundCall {
    /// First, so that it is dropped before what it is bound to.
    call: Handle<dnnl_rs_call>,
    _stream: Handle<dnnl_stream>,
    _unit_scale: Option<Handle<dnnl_memory>>,
    bindings: Vec<Binding>,
}

struct Binding {
    /// Among the operands, which the scratchpad follows.
    index: usize,
    memory: Handle<dnnl_memory>,
    /// Where `memory` points. It dangles between executions, when nothing reads through it.
    address: *mut u8,
}

// SAFETY: the call owns the objects that its handle is bound to, and never follows an `address`.
unsafe impl Send for BoundCall {}

impl BoundCall {
    #[cold]
    pub(super) fn new(
        desc: &PrimitiveDesc,
        raw: &Handle<dnnl_primitive_desc>,
        primitive: &Handle<dnnl_primitive>,
    ) -> Result<Self> {
        let (desc, engine) = (&desc.0, desc.0.engine.as_ptr());
        let operands = desc
            .operands
            .iter()
            .enumerate()
            .filter_map(|(index, operand)| Some((index, operand.code?, operand.desc.as_ptr())));
        let scratchpad = (desc.scratchpad_size > 0).then(|| {
            let code = sys::DNNL_ARG_SCRATCHPAD;
            (desc.operands.len(), code, argument_desc(raw, code))
        });

        // SAFETY: the engine is never freed.
        let stream = unsafe {
            Handle::create("create a stream", |stream| {
                let flags = dnnl_stream_flags_t::dnnl_stream_in_order;
                sys::dnnl_rs_stream_create(stream, engine, flags.0 as _)
            })
        }?;
        let (mut bindings, mut arguments) = (Vec::new(), Vec::new());
        for (index, code, memory_desc) in operands.chain(scratchpad) {
            let address = ptr::null_mut::<u8>();
            // SAFETY: `desc` and `raw` keep the descriptor alive. Null asks for no buffer.
            let memory = unsafe {
                Handle::create("create a memory object", |memory| {
                    sys::dnnl_rs_memory_create(memory, memory_desc, engine, address.cast())
                })
            }?;
            arguments.push(dnnl_exec_arg_t { arg: code, memory: memory.as_ptr() });
            bindings.push(Binding { index, memory, address });
        }
        let unit_scales = &desc.contract.unit_scales;
        let unit_scale = (!unit_scales.is_empty()).then(|| unit_scale(desc.engine)).transpose()?;
        if let Some(memory) = unit_scale.as_ref().map(Handle::as_ptr) {
            let codes = unit_scales.iter().filter_map(|&scale| scale_code(&desc.operation, scale));
            arguments.extend(codes.map(|arg| dnnl_exec_arg_t { arg, memory }));
        }
        // SAFETY: the call keeps the stream and the memory objects, and its primitive keeps the call.
        let call = unsafe {
            Handle::create("bind a primitive's arguments", |call| {
                dnnl_rs_call_create(
                    call,
                    primitive.as_ptr(),
                    stream.as_ptr(),
                    arguments.len() as c_int,
                    arguments.as_ptr(),
                )
            })
        }?;
        Ok(Self { call, _stream: stream, _unit_scale: unit_scale, bindings })
    }

    /// Runs the primitive. `address(i)` is the buffer of operand `i`, or past those the scratchpad.
    ///
    /// # Safety
    ///
    /// The primitive must be alive, and the buffers as `Primitive::execute_unchecked` asks.
    #[inline]
    pub(super) unsafe fn execute(&mut self, address: impl Fn(usize) -> *mut u8) -> Result<()> {
        for binding in &mut self.bindings {
            let address = address(binding.index);
            if address != binding.address {
                // SAFETY: `&mut self` keeps other threads from this memory object.
                check("bind a buffer", unsafe {
                    sys::dnnl_memory_set_data_handle(binding.memory.as_ptr(), address.cast())
                })?;
                binding.address = address;
            }
        }
        // Every runtime that we link is synchronous, so there is no wait.
        // SAFETY: each argument is bound above to a buffer that the caller vouches for.
        check("execute a primitive", unsafe { dnnl_rs_call_execute(self.call.as_ptr()) })
    }
}

fn unit_scale(engine: Engine) -> Result<Handle<dnnl_memory>> {
    let (desc, address) = (MemoryDesc::dense_f32(&[1])?, (&raw const UNIT_SCALE).cast_mut().cast());
    // SAFETY: the static fits the descriptor, which oneDNN copies. A scale is only read.
    unsafe {
        Handle::create("create a memory object", |memory| {
            sys::dnnl_rs_memory_create(memory, desc.as_ptr(), engine.as_ptr(), address)
        })
    }
}
