//! The kernel itself, which takes a tile's groups through its loops in batches.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::alignment::Strips;
use super::batch::{Batch, STATISTICS_VECTORS};
use super::loops::Loops;
use super::slots::{AHEAD, BUFFER, OUTPUT, each_slot, moved};
use super::walk::{MAX_GROUPS, Region, Walk};
use super::{Function, Kept, Lanes};
use crate::kernel::vector::{LINE, MAX_WIDTH, Partial};
use crate::kernel::{Addresses, Kernel};

/// Operands: those of [`Lanes`], scratch for the buffer, and with a temperature T its reciprocal as an f32.
///
/// The tensors are contiguous along the inner dim or, if its length is 1, along the lane or its blocks.
pub(crate) struct VectorSoftmax {
    function: Function,
    kept: Kept,
    walk: Walk,
    loops: Loops,
    scale_index: Option<usize>,
}

/// Room for the statistics of a batch, in the widest vectors.
#[repr(align(64))]
struct BatchStatistics(
    #[expect(dead_code, reason = "reached by address")]
    [[f32; STATISTICS_VECTORS * MAX_WIDTH]; MAX_GROUPS],
);

impl VectorSoftmax {
    /// The smallest block that the lane's axis may have.
    pub(crate) const MIN_BLOCK: usize = 8;
    /// The most elements that a step has.
    pub(crate) const MAX_QUAD: usize = 4 * MAX_WIDTH;

    pub(crate) fn new(lanes: &Lanes) -> Self {
        let walk = Walk::new(lanes);
        let loops = Loops::new(lanes, &walk);
        let scale_index = lanes.function.has_temperature.then_some(lanes.operands.len() + 1);
        Self { function: lanes.function, kept: lanes.kept, walk, loops, scale_index }
    }

    /// The length at which a group of up to so many lanes has a buffer of `bytes`, on any CPU.
    pub(crate) fn lane_filling(bytes: usize, lanes: usize) -> usize {
        bytes / (Self::MAX_QUAD * size_of::<f32>()) * (Self::MAX_QUAD / lanes.min(Self::MAX_QUAD))
    }

    /// The length of the scratch, in f32s.
    pub(crate) fn buffer_len(&self) -> usize {
        let walk = &self.walk;
        let groups = match self.kept {
            _ if !self.function.has_buffer() || walk.settings.buffers_in_output => 0,
            Kept::InScratch => walk.regions.iter().map(|region| region.lines * region.groups).sum(),
            _ => walk
                .regions
                .iter()
                .map(|region| region.groups.min(walk.groups_per_batch))
                .fold(0, usize::max),
        };
        groups * walk.steps * 4 * walk.width
    }

    /// # Safety
    ///
    /// The batch lies in memory that is what [`Kernel::run`] asks for.
    #[inline(always)]
    unsafe fn run_batch(&self, batch: &Batch<'_>) {
        // SAFETY: the loops were chosen for this walk, and run in order. Aligned runs cover the
        // same row as the batch's own.
        unsafe {
            let output = self.walk.settings.ports[OUTPUT];
            if output.streams() {
                for group in 0..batch.groups {
                    let row = batch.origin[OUTPUT].wrapping_add(group * batch.group_stride[OUTPUT]);
                    output.prefetch_ends(row, self.walk.len);
                }
            }
            self.loops.measure.iter().for_each(|measure| measure(batch));
            let Some(write) = self.loops.write else { return };
            if !self.walk.aligns_rows(&batch.origin) {
                return write(batch);
            }
            let groups_alike = match batch.group_stride[OUTPUT].is_multiple_of(LINE) {
                true => batch.groups,
                false => 1,
            };
            for group in (0..batch.groups).step_by(groups_alike) {
                let origin = moved(batch.origin, batch.group_stride, group);
                let statistics = batch.statistics_of(group);
                let runs = self.walk.aligned_runs(&origin);
                let runs =
                    &runs[usize::from(runs[0].count == 0)..3 - usize::from(runs[2].count == 0)];
                write(&Batch { runs, origin, groups: groups_alike, statistics, ..*batch });
            }
        }
    }
}

impl Kernel for VectorSoftmax {
    fn name(&self) -> &'static str {
        "native:softmax"
    }

    unsafe fn run(&self, operands: &Addresses) {
        // SAFETY: that operand is one f32.
        let read_scale = |index: usize| unsafe { operands[index].cast::<f32>().read() };
        let (walk, scale) = (&self.walk, self.scale_index.map_or(1.0, read_scale));
        let mut statistics = MaybeUninit::<BatchStatistics>::uninit();
        let statistics = statistics.as_mut_ptr().cast();
        let mut at = each_slot!(|slot| operands[walk.sources[slot]]);
        for (at, &lead) in at[AHEAD..].iter_mut().zip(&walk.leads) {
            *at = at.wrapping_add(lead);
        }
        let run_groups = |region: &Region, origin, groups, present| {
            let (runs, group_stride) = (&region.runs[..], &region.group_stride);
            let batch =
                Batch { walk, scale, runs, present, origin, group_stride, groups, statistics };
            // SAFETY: the caller vouches for the addresses. Each call below names groups of the
            // region, and no more than have room for their statistics.
            unsafe { self.run_batch(&batch) };
        };
        // A fused loop keeps no statistics.
        let most_groups =
            if self.loops.measure.is_empty() { usize::MAX } else { walk.groups_per_batch };
        let all = Partial::full(walk.width);
        if let [region @ Region { lines: 1, groups: 1, .. }] = &walk.regions[..] {
            // The loops below would slow a small call.
            run_groups(region, at, 1, all);
            return walk.settings.ports[OUTPUT].finish();
        }
        let mut scratch = at[BUFFER];
        let mut run_region = |region: &Region, Strips { start, count, present }| {
            for line in 0..region.lines {
                let mut origin = moved(moved(at, &start, 1), &region.line_stride, line);
                let mut left = count;
                while left > 0 {
                    let groups = most_groups.min(left);
                    if !walk.settings.buffers_in_output {
                        origin[BUFFER] = scratch;
                    }
                    run_groups(region, origin, groups, present);
                    (origin, left) = (moved(origin, &region.group_stride, groups), left - groups);
                    if self.kept == Kept::InScratch {
                        scratch = origin[BUFFER];
                    }
                }
            }
        };
        match walk.aligned_strips(&at) {
            Some(strips) => strips.into_iter().for_each(|each| run_region(&walk.regions[0], each)),
            None => walk.regions.iter().for_each(|region| {
                run_region(
                    region,
                    Strips { start: region.start, count: region.groups, present: all },
                )
            }),
        }
        walk.settings.ports[OUTPUT].finish();
    }
}
