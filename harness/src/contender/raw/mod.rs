//! Raw oneDNN: bare executions of primitives that are ready, with their arguments bound.

mod algorithm;
mod binding;
mod describe;
mod handle;
mod layers;
mod operators;
mod scales;
mod tensor;

use std::ffi::{c_char, c_int};
use std::ptr::null;
use std::time::Duration;

use anyhow::{Result, ensure};
use memmap2::MmapMut;
use onednn_sys::*;

use handle::{Engine, Handle, PrimitiveDesc, check};
use tensor::Tensor;

use super::{Contender, Turn};
use crate::machine::text;
use crate::threads;
use crate::workload::Workload;

type Bound = (Handle<dnnl_primitive>, Vec<dnnl_exec_arg_t>);

#[derive(Clone, Copy, PartialEq)]
enum Runs {
    InEachCall,
    /// Before any call is timed, to make what a user would keep between calls.
    Once,
}

/// Fields are dropped in order, so the engine goes last.
pub struct Raw {
    implementation: String,
    /// The memory that the arguments point into.
    bound_to: *mut [u8],
    steps: Vec<Bound>,
    memories: Vec<Handle<dnnl_memory>>,
    buffers: Vec<MmapMut>,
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
        threads::limited_to(workload.case.thread_count(), || operators::add(&mut raw, workload))?;
        Ok(raw)
    }

    fn add_step(
        &mut self,
        desc: &PrimitiveDesc,
        tensors: &[(c_int, Tensor)],
        runs: Runs,
    ) -> Result<()> {
        let mut arguments = Vec::new();
        for (arg, Tensor { data, desc }) in tensors {
            // SAFETY: the handles are live, and `tensor::as_stored` checked that the slot is large
            // enough. A buffer has the descriptor's size, and is kept.
            let memory = unsafe {
                Handle::new(dnnl_memory_destroy, |out| {
                    dnnl_rs_memory_create(out, desc.get(), self.engine.get(), data.cast())
                })
            }?;
            arguments.push(dnnl_exec_arg_t { arg: *arg, memory: memory.get() });
            self.memories.push(memory);
        }
        // SAFETY: the descriptor is live.
        let primitive = unsafe {
            Handle::new(dnnl_primitive_destroy, |out| dnnl_rs_primitive_create(out, desc.get()))
        }?;
        if runs == Runs::Once {
            // SAFETY: only `new` adds steps, while it borrows the workload exclusively.
            return unsafe { self.execute(&(primitive, arguments)) };
        }
        let name = implementation(desc)?;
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

fn implementation(desc: &PrimitiveDesc) -> Result<String> {
    let (query, mut name) = (dnnl_query_t::dnnl_query_impl_info_str, null::<c_char>());
    // SAFETY: the descriptor is live, and once this query has passed `check`, `name` is a C string.
    unsafe {
        check(dnnl_rs_primitive_desc_query(desc.get(), query, 0, (&raw mut name).cast()))?;
        Ok(text(name))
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
