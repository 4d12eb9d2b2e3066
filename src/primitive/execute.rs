//! Generated code, and the two ways to run it.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr, slice};

use onednn_sys::{self as sys, dnnl_primitive};

use super::argument::bind;
use super::bound_call::BoundCall;
use super::ffi::Handle;
use super::footprint::Meter;
use super::operation::Padding;
use super::{Argument, Engine, MemoryDesc, Operation, PrimitiveDesc, Stream};
use crate::Result;
use crate::runtime::Pool;
use crate::runtime::per_thread::PerThread;
use crate::runtime::threads::{executing_on, hold_team, with_threads};

/// The code for a [`PrimitiveDesc`], ready to run.
///
/// Creating one is slow, so keep it. Cloning is cheap, and any number of threads may execute it at
/// once.
#[derive(Clone)]
pub struct Primitive(Arc<Generated>);

struct Generated {
    /// First, so that they are dropped before the primitive that they are bound to.
    calls: PerThread<Option<BoundCall>>,
    desc: PrimitiveDesc,
    pool: Pool,
    /// The operands whose padding must be zeroed after each execution.
    dirtied_outputs: Vec<usize>,
    /// `None` if there is no work.
    raw: Option<Handle<dnnl_primitive>>,
    /// That of the descriptor's `unscaled`.
    unscaled: Option<Handle<dnnl_primitive>>,
    footprint: usize,
}

impl Primitive {
    /// Generates the code. [`Context::primitive`](crate::Context::primitive) keeps it for the next time.
    pub fn new(desc: &PrimitiveDesc) -> Result<Self> {
        Self::on_pool(desc, Pool::default())
    }

    pub(crate) fn for_threads(operation: &Operation, threads: usize, pool: Pool) -> Result<Self> {
        let desc = with_threads(threads, || PrimitiveDesc::new(Engine::cpu()?, operation))?;
        Self::on_pool(&desc, pool)
    }

    fn on_pool(desc: &PrimitiveDesc, pool: Pool) -> Result<Self> {
        let create = |raw: &Handle<sys::dnnl_primitive_desc>| {
            // SAFETY: the descriptor is alive, and the primitive keeps its own share of it.
            with_threads(desc.0.threads, || unsafe {
                Handle::create("create a primitive", |primitive| {
                    sys::dnnl_rs_primitive_create(primitive, raw.as_ptr())
                })
            })
        };
        let is_dirtied = |&index: &usize| {
            let operand = &desc.0.operands[index];
            let is_padded = operand.desc.layout().is_some_and(|layout| layout.has_padding());
            let is_kept = operand.is_output && !desc.0.operation.attributes.leaves_padding;
            is_kept && is_padded && desc.0.precautions.padding != Padding::Zeros
        };
        let meter = Meter::start();
        let raw = desc.0.raw.as_ref().map(create).transpose()?;
        let unscaled = desc.0.unscaled.as_ref().map(create).transpose()?;
        Ok(Self(Arc::new(Generated {
            footprint: meter.footprint_of(desc),
            dirtied_outputs: (0..desc.0.operands.len()).filter(is_dirtied).collect(),
            desc: desc.clone(),
            pool,
            raw,
            unscaled,
            calls: PerThread::default(),
        })))
    }

    /// The descriptor that this primitive was made from.
    pub fn desc(&self) -> &PrimitiveDesc {
        &self.0.desc
    }

    /// The `const_dnnl_primitive_t`, which lives as long as this primitive or a clone, or null if
    /// there is nothing to compute. [`PrimitiveDesc::as_raw`] says what it expects.
    pub fn as_raw(&self) -> *const c_void {
        let raw = self.0.unscaled.as_ref().or(self.0.raw.as_ref());
        raw.map_or(ptr::null(), |raw| raw.as_ptr().cast_const().cast())
    }

    /// The bytes that an execution reaches in each operand, in the order of `execute_unchecked`.
    pub(crate) fn argument_sizes(&self) -> impl Iterator<Item = usize> {
        self.desc().0.operands.iter().map(|operand| operand.desc.size())
    }

    /// The roles of the operands, in the same order.
    #[cfg(feature = "layers")]
    pub(crate) fn roles(&self) -> impl Iterator<Item = super::Role> {
        self.desc().0.operands.iter().map(|operand| operand.role)
    }

    /// About how many bytes it keeps alive.
    pub(crate) fn footprint(&self) -> usize {
        self.0.footprint
    }

    /// Whether it has a clone.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Computes the outputs, on the number of threads that the descriptor was made for.
    ///
    /// The arguments may come in any order. Once the stream and this primitive have been used, the
    /// call allocates nothing on the Rust side.
    ///
    /// # Errors
    ///
    /// If an argument is missing, extra or repeated, if its descriptor is not the one that
    /// [`PrimitiveDesc::desc`] reports, or if an output is read-only. On OpenMP, also if a layer cannot
    /// get all its threads, as inside a parallel region. The outputs are then untouched.
    pub fn execute<'a>(
        &self,
        stream: &mut Stream,
        arguments: impl IntoIterator<Item = Argument<'a>>,
    ) -> Result<()> {
        bind(self.desc(), arguments, &mut stream.addresses)?;
        stream.scratchpad.reserve(self.desc().scratchpad_size())?;
        let address = |index: usize| {
            stream.addresses[index].map_or(ptr::null_mut(), ptr::with_exposed_provenance_mut)
        };
        // SAFETY: `bind` matched each operand with a `Memory` of its descriptor, which answers for
        // length and padding. Outputs are writable and borrowed exclusively for `'a`, and are
        // shared with an input only where the contract allows it.
        self.0
            .pool
            .compute(|| unsafe { self.execute_unchecked(address, stream.scratchpad.as_ptr()) })
    }

    /// Runs on bare buffers. `address(i)` is that of operand `i`: the descriptors in the order of
    /// the operation's constructor, then the tensors of binary post-ops, then the scales of the
    /// sources by index, then that of the destination, then those of the weights, and then the
    /// zero points of the source, the weights and the destination.
    ///
    /// # Safety
    ///
    /// Each buffer must be aligned for its type, hold the elements of its descriptor, and be zero
    /// in any padding. `scratchpad` must have `scratchpad_size()` bytes. Nothing else may touch it
    /// or an output during the call, except that the output may be the very buffer of the input
    /// that the contract names, if their descriptors are equal. A binary's post-op may
    /// read that buffer too.
    #[inline]
    pub(crate) unsafe fn execute_unchecked(
        &self,
        address: impl Fn(usize) -> *mut u8,
        scratchpad: *mut u8,
    ) -> Result<()> {
        let (desc, precautions) = (&*self.0.desc.0, &self.0.desc.0.precautions);
        let (Some(raw), Some(raw_desc)) = (&self.0.raw, &desc.raw) else {
            // SAFETY: the caller vouches for the outputs.
            unsafe { self.zero_outputs(&address) };
            return Ok(());
        };
        if let Some(copy) = &precautions.exact_copy {
            // SAFETY: the caller vouches for the buffers.
            unsafe { copy.execute(&address, desc.threads) };
            return Ok(());
        }
        if precautions.zeroes_scratchpad && desc.scratchpad_size > 0 {
            // SAFETY: the caller vouches for the scratchpad's size.
            unsafe { scratchpad.write_bytes(0, desc.scratchpad_size) };
        }

        let (mut claimed, mut temporary) = (self.0.calls.claim(), None);
        let call = match claimed.as_deref_mut().unwrap_or(&mut temporary) {
            Some(call) => call,
            vacant => vacant.insert(BoundCall::new(self.desc(), raw_desc, raw)?),
        };
        let operands = desc.operands.len();
        let address = |index| {
            if index < operands { address(index) } else { scratchpad }
        };
        let _team = desc.contract.needs_whole_team.then(|| hold_team(desc.threads)).transpose()?;
        // SAFETY: the call was made for this primitive, and the caller vouches for the buffers.
        executing_on(desc.threads, precautions.computes, || unsafe { call.execute(address) })?;

        for &index in &self.0.dirtied_outputs {
            // SAFETY: the caller vouches for the output.
            unsafe {
                zero_padding(precautions.padding, &desc.operands[index].desc, address(index))
            };
        }
        Ok(())
    }

    /// The result where there is no work: any output that has elements holds sums of nothing.
    ///
    /// # Safety
    ///
    /// As `execute_unchecked`.
    #[cold]
    unsafe fn zero_outputs(&self, address: &dyn Fn(usize) -> *mut u8) {
        for (index, operand) in self.0.desc.0.operands.iter().enumerate() {
            if operand.is_output && !operand.desc.is_empty() {
                // SAFETY: the output is writable, and `refuse_hazards` has refused gaps in it.
                unsafe { address(index).write_bytes(0, operand.desc.size()) };
            }
        }
    }
}

/// # Safety
///
/// `start` must be a writable buffer for `desc`, which has padding.
unsafe fn zero_padding(left: Padding, desc: &MemoryDesc, start: *mut u8) {
    let (Some(layout), size) = (desc.layout(), desc.data_type().size()) else {
        return;
    };
    // The last element is part of the padding.
    // SAFETY: that element lies within the buffer, and padding is initialised.
    let last = unsafe { slice::from_raw_parts(start.add(desc.size() - size), size) };
    if left == Padding::OneValue && last.iter().all(|&byte| byte == 0) {
        return;
    }
    // SAFETY: the padding lies within the buffer.
    layout.for_each_padding(|range| unsafe {
        let first = start.add(range.start * size);
        first.write_bytes(0, range.len() * size);
    });
}

impl fmt::Debug for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Primitive").field(self.desc()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataType::F32;
    use crate::primitive::FormatTag;
    use crate::runtime::threads::parallel_for;

    /// Inside an OpenMP region, a primitive gets one thread, whatever it was made for.
    #[test]
    fn prelu_backward_is_right_on_fewer_threads_than_it_was_made_for() {
        for (threads, channels) in [(1, 1), (1, 4), (4, 1), (4, 4)] {
            let x = MemoryDesc::new(&[64, 4], F32, FormatTag::AB).unwrap();
            let w = MemoryDesc::new(&[1, channels], F32, FormatTag::AB).unwrap();
            let operation = Operation::prelu_backward(&x, &w, &x, &x, &w);
            let describe = || PrimitiveDesc::new(Engine::cpu().unwrap(), &operation);
            let primitive = Primitive::new(&with_threads(threads, describe).unwrap()).unwrap();

            parallel_for(2, &|_| {
                let mut buffers = [-1.0_f32, 0.5, 2.0, 0.0, 0.0].map(|value| [value; 256]);
                let addresses = buffers.each_mut().map(|buffer| buffer.as_mut_ptr());
                let mut scratchpad = vec![0x7f_u8; primitive.desc().scratchpad_size()];
                // SAFETY: each buffer is distinct and long enough, and no layout has padding.
                unsafe {
                    primitive.execute_unchecked(|i| addresses[i].cast(), scratchpad.as_mut_ptr())
                }
                .unwrap();
                assert_eq!(buffers[3], [1.0; 256]);
                assert_eq!(buffers[4][0], -512.0 / channels as f32);
            });
        }
    }
}
