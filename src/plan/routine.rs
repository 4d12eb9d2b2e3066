//! A program that is one routine. It sees the layouts of each call, and cuts its work only then.
//!
//! That suits work whose addresses depend on values, as a lookup's do, or whose sizes change in each call, as the
//! keys of an attention do.
#![allow(unsafe_code)]

use super::packing::WeightStore;
use super::place::{Needs, Scalars};
use crate::kernel::layers::integer::QuantizedWeights;
use crate::kernel::layers::winograd::WinogradFilters;
use crate::kernel::layers::{AnyTensor, Room, Workload};
use crate::runtime::scratch::with_scratch;
use crate::tensor::Request;
use crate::{Output, Result, TensorRef};

/// Takes the work that a routine has found in a call.
pub(crate) type Performer<'p> = &'p mut dyn FnMut(&dyn Workload) -> Result<()>;

pub(super) type Routine = dyn Fn(&RoutineCall<'_>, Performer<'_>) -> Result<()> + Send + Sync;

pub(crate) struct RoutineCall<'a> {
    pub(super) inputs: &'a [TensorRef<'a>],
    pub(super) outputs: &'a [Output<'a>],
    pub(crate) scalars: &'a Scalars,
    /// The most threads that the routine may use.
    pub(crate) threads: usize,
}

impl<'a> RoutineCall<'a> {
    pub(crate) fn input(&self, index: usize) -> Result<AnyTensor<'a>> {
        AnyTensor::of_input(&self.inputs[index])
    }

    /// The input's integers, if it is quantised weights.
    pub(crate) fn quantized(&self, index: usize) -> Option<&'a QuantizedWeights> {
        QuantizedWeights::of(&self.inputs[index])
    }

    /// Lends the filters of an input of plain f32 weights. Packed weights keep them for the next call.
    pub(crate) fn with_winograd_filters(
        &self,
        index: usize,
        work: impl FnOnce(&WinogradFilters) -> Result<()>,
    ) -> Result<()> {
        let weights = &self.inputs[index];
        let make = || WinogradFilters::new(weights.as_slice()?, weights.dims()[1]);
        match WeightStore::of(weights) {
            Some(store) => work(store.winograd.get_or_try_init(|| make().map(Box::new))?),
            None => work(&make()?),
        }
    }

    /// Returns `None` for an output that is skipped.
    pub(crate) fn output(&self, index: usize) -> Option<AnyTensor<'a, true>> {
        // SAFETY: only `run` lets a workload write, and its caller vouches for the outputs.
        unsafe { AnyTensor::of_output(&self.outputs[index]) }
    }

    fn hand_over(&self, routine: &Routine, perform: Performer<'_>) -> Result<()> {
        let is_wanted = |output: &Output<'_>| {
            output.request() != Request::Skip && !output.spec().layout.is_empty()
        };
        if self.outputs.iter().any(is_wanted) { routine(self, perform) } else { Ok(()) }
    }

    pub(super) fn needs(&self, routine: &Routine) -> Result<Needs> {
        let mut needs = Needs { scratch_size: 0, threads: 1 };
        self.hand_over(routine, &mut |work| {
            needs = Needs { scratch_size: work.scratch_size(), threads: work.threads() };
            Ok(())
        })?;
        Ok(needs)
    }

    /// # Safety
    ///
    /// No other call is using the outputs.
    #[inline(never)]
    pub(super) unsafe fn run(&self, routine: &Routine) -> Result<()> {
        self.hand_over(routine, &mut |work| {
            let size = work.scratch_size();
            with_scratch(size, work.threads(), |scratch| {
                // SAFETY: the scratch has that size, is aligned, and is lent to this call alone.
                work.run(&mut unsafe { Room::new(scratch, size) })
            })
        })?;
        let dirty =
            (0..self.outputs.len()).filter(|&index| self.outputs[index].has_dirty_padding());
        // SAFETY: the routine's threads have finished.
        dirty
            .filter_map(|index| self.output(index))
            .for_each(|output| unsafe { output.clear_padding() });
        Ok(())
    }
}
