//! Raw oneDNN: bare executions of primitives that are ready, with their arguments bound.

mod describe;
mod handle;
mod layers;
mod steps;

use std::ffi::{c_char, c_int};
use std::ptr::null;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use memmap2::MmapRaw;
use onednn_sys::*;

use describe::Engine;
use handle::{Handle, check};
use steps::{Step, Tensor};

use super::{Contender, Turn};
use crate::machine::text;
use crate::threads;
use crate::workload::Workload;

type Bound = (Handle<dnnl_primitive>, Vec<dnnl_exec_arg_t>);

/// Fields are dropped in order, so the engine goes last.
pub struct Raw {
    implementation: String,
    /// The memory that the arguments point into.
    bound_to: *mut [u8],
    steps: Vec<Bound>,
    memories: Vec<Handle<dnnl_memory>>,
    buffers: Vec<Rc<MmapRaw>>,
    stream: Handle<dnnl_stream>,
    engine: Engine,
}

impl Raw {
    pub fn new(workload: &mut Workload) -> Result<Self> {
        let (cpu, in_order) =
            (dnnl_engine_kind_t::dnnl_cpu, dnnl_stream_flags_t::dnnl_stream_in_order);
        // SAFETY: `out` is a valid place for the handle.
        let engine =
            unsafe { Handle::new(dnnl_engine_destroy, |out| dnnl_rs_engine_create(out, cpu, 0)) }?;
        // SAFETY: as above, and the engine is live.
        let stream = unsafe {
            Handle::new(dnnl_stream_destroy, |out| {
                dnnl_rs_stream_create(out, engine.get(), in_order.0)
            })
        }?;
        let mut raw = Self {
            implementation: String::new(),
            bound_to: &raw mut *workload.memory.bytes,
            steps: Vec::new(),
            memories: Vec::new(),
            buffers: Vec::new(),
            stream,
            engine,
        };
        threads::limited_to(workload.case.thread_count(), || raw.add_steps(workload))?;
        Ok(raw)
    }

    fn add_steps(&mut self, workload: &Workload) -> Result<()> {
        for step in steps::of(&self.engine, workload)? {
            self.add_step(&step)?;
        }
        Ok(())
    }

    fn add_step(&mut self, Step { desc, tensors, is_timed }: &Step) -> Result<()> {
        let mut arguments = Vec::new();
        for (arg, Tensor { buffer, offset, desc }) in tensors {
            let base = buffer.as_ref().map_or(self.bound_to.cast(), |buffer| buffer.as_mut_ptr());
            let data = base.wrapping_add(*offset).cast();
            self.buffers.extend(buffer.clone());
            // SAFETY: the handles are live, and `describe::memory` checked that the slot is large
            // enough. A buffer has the descriptor's size, and is kept.
            let memory = unsafe {
                Handle::new(dnnl_memory_destroy, |out| {
                    dnnl_rs_memory_create(out, desc.get(), self.engine.get(), data)
                })
            }?;
            arguments.push(dnnl_exec_arg_t { arg: *arg, memory: memory.get() });
            self.memories.push(memory);
        }
        // SAFETY: the descriptor is live.
        let primitive = unsafe {
            Handle::new(dnnl_primitive_destroy, |out| dnnl_rs_primitive_create(out, desc.get()))
        }?;
        if !is_timed {
            // SAFETY: only `new` adds steps, while it borrows the workload exclusively.
            return unsafe { self.execute(&(primitive, arguments)) };
        }
        let (query, mut name) = (dnnl_query_t::dnnl_query_impl_info_str, null::<c_char>());
        // SAFETY: the descriptor is live, and once this query has passed `check`, `name` is a C string.
        let name = unsafe {
            check(dnnl_rs_primitive_desc_query(desc.get(), query, 0, (&raw mut name).cast()))?;
            text(name)
        };
        if self.implementation.is_empty() {
            self.implementation = name;
        } else if !self.implementation.contains(&name) {
            self.implementation += &format!(" + {name}");
        }
        self.steps.push((primitive, arguments));
        Ok(())
    }

    /// # Safety
    ///
    /// The caller has borrowed the memory at `bound_to` exclusively.
    #[inline]
    unsafe fn execute(&self, (primitive, arguments): &Bound) -> Result<()> {
        let count = arguments.len() as c_int;
        // Every runtime that we link is synchronous, so the stream is not waited for.
        // SAFETY: the arguments have the descriptors that the primitive was made from, and point
        // into our buffers or the memory that the caller vouches for.
        check(unsafe {
            dnnl_primitive_execute(primitive.get(), self.stream.get(), count, arguments.as_ptr())
        })
    }
}

impl Contender for Raw {
    fn implementation(&self) -> &str {
        &self.implementation
    }

    fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
        ensure!(
            std::ptr::eq(self.bound_to, &raw const *workload.memory.bytes),
            "the primitives are bound to other memory"
        );
        // SAFETY: the memory was checked above to be the one we have borrowed exclusively.
        let execute = |step| unsafe { self.execute(step) };
        threads::limited_to(workload.case.thread_count(), || {
            turn.time(|| self.steps.iter().try_for_each(execute))
        })
    }
}
