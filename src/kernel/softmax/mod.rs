//! Softmax and log_softmax, forward and backward, on any axis.
//!
//! `choice` and `walk` lay the lanes out in quads, `batch` and `fused` loop over them, and `forward` and
//! `backward` hold the arithmetic, which knows nothing of shapes.

mod backward;
mod batch;
mod choice;
mod chunks;
mod forward;
mod fused;
mod lengths;
mod loops;
mod pattern;
mod slots;
mod step;
mod walk;

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use batch::Batch;
pub(crate) use chunks::{Combine, STATISTICS_SIZE};
pub(crate) use lengths::LengthsToMask;
use loops::Loops;
use slots::{AHEAD, BUFFER, OUTPUT, each_slot, moved};
use walk::{MAX_GROUPS, Region, Walk};

use super::vector::MAX_WIDTH;
use super::{Addresses, Kernel, Operand, scale_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub(crate) is_log: bool,
    pub(crate) is_backward: bool,
    pub(crate) has_temperature: bool,
    /// The caller's request, which holds even if the kernel writes to scratch.
    pub(crate) accumulates: bool,
}

impl Function {
    /// What a masked place receives.
    pub(super) fn masked_value(self) -> f32 {
        match self {
            Self { is_log: true, is_backward: false, .. } => f32::NEG_INFINITY,
            // The one addend that changes no value, not even the sign of a zero.
            Self { accumulates: true, .. } => -0.0,
            _ => 0.0,
        }
    }

    /// Whether the kernel keeps exponentials from one pass to the next.
    pub(crate) fn has_buffer(self) -> bool {
        !self.is_log && !self.is_backward
    }

    /// Where a mask stands among the operands.
    pub(crate) fn mask_index(self) -> usize {
        1 + self.input_count()
    }

    fn input_count(self) -> usize {
        1 + usize::from(self.is_backward)
    }
}

/// A tile of lanes.
pub(crate) struct Lanes {
    /// Outer, along the lane, and inner.
    pub(crate) dims: [usize; 3],
    pub(crate) function: Function,
    /// The output; x, or y and dy; a mask if `is_masked`; and the table of chunks unless lanes are whole.
    pub(crate) operands: SmallVec<[Operand<3>; 4]>,
    pub(crate) is_masked: bool,
    pub(crate) extent: Extent,
    pub(crate) kept: Kept,
}

impl Lanes {
    fn tensors(&self) -> &[Operand<3>] {
        &self.operands[..self.function.mask_index() + usize::from(self.is_masked)]
    }
}

/// How much of its lanes a tile holds. Very long lanes are cut into chunks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Whole,
    /// Writes the statistics of each lane's chunk to the table, and no result.
    Measure,
    /// Writes a chunk's result, from what [`Combine`] left in the table.
    Finish,
}

/// Where a chunk's exponentials wait between its two phases.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kept {
    /// They are computed again, if they are needed.
    Nowhere,
    /// In scratch that lasts.
    InScratch,
    /// In the output, where that is long rows of f32 to overwrite, and otherwise nowhere.
    InOutput,
}

/// Operands: those of [`Lanes`], then scratch for the buffer.
///
/// The tensors are contiguous along the inner dim or, if its length is 1, along the lane or its blocks.
pub(crate) struct Softmax {
    function: Function,
    kept: Kept,
    walk: Walk,
    loops: Loops,
}

/// Room for the statistics of a batch, in the widest vectors.
#[repr(align(64))]
struct BatchStatistics(
    #[expect(dead_code, reason = "reached by address")] [[f32; 2 * 4 * MAX_WIDTH]; MAX_GROUPS],
);

impl Softmax {
    /// The smallest block that the lane's axis may have.
    pub(crate) const MIN_BLOCK: usize = 8;
    /// The most elements that a step has.
    pub(crate) const MAX_QUAD: usize = 4 * MAX_WIDTH;

    pub(crate) fn new(lanes: &Lanes) -> Self {
        let walk = Walk::new(lanes);
        let loops = Loops::new(lanes, &walk);
        Self { function: lanes.function, kept: lanes.kept, walk, loops }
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
            self.loops.measure.iter().for_each(|measure| measure(batch));
            let Some(write) = self.loops.write else { return };
            if !self.walk.settings.ports[OUTPUT].streams() {
                return write(batch);
            }
            for group in 0..batch.groups {
                let origin = moved(batch.origin, batch.group_stride, group);
                let statistics = batch.statistics.add(group * 2 * 4 * self.walk.width);
                let runs = self.walk.aligned_runs(origin[OUTPUT]);
                let runs =
                    &runs[usize::from(runs[0].count == 0)..3 - usize::from(runs[2].count == 0)];
                write(&Batch { runs, origin, groups: 1, statistics, ..*batch });
            }
        }
    }
}

impl Kernel for Softmax {
    fn name(&self) -> &'static str {
        "native:softmax"
    }

    unsafe fn run(&self, operands: &Addresses, temperature: f64) {
        let (walk, scale) = (&self.walk, scale_of(temperature));
        let mut statistics = MaybeUninit::<BatchStatistics>::uninit();
        let statistics = statistics.as_mut_ptr().cast();
        let mut at = each_slot!(|slot| operands[walk.sources[slot]]);
        for (at, &lead) in at[AHEAD..].iter_mut().zip(&walk.leads) {
            *at = at.wrapping_add(lead);
        }
        let run_groups = |region: &Region, origin, groups| {
            let (runs, group_stride) = (&region.runs[..], &region.group_stride);
            let batch = Batch { walk, scale, runs, origin, group_stride, groups, statistics };
            // SAFETY: the caller vouches for the addresses. Each call below names groups of the
            // region, and no more than have room for their statistics.
            unsafe { self.run_batch(&batch) };
        };
        // A fused loop keeps no statistics.
        let most_groups =
            if self.loops.measure.is_empty() { usize::MAX } else { walk.groups_per_batch };
        if let [region @ Region { lines: 1, groups: 1, .. }] = &walk.regions[..] {
            // A small call would feel the loops.
            run_groups(region, at, 1);
            return walk.settings.ports[OUTPUT].finish();
        }
        let mut scratch = at[BUFFER];
        for region in &walk.regions {
            for line in 0..region.lines {
                let mut origin = moved(moved(at, &region.start, 1), &region.line_stride, line);
                let mut left = region.groups;
                while left > 0 {
                    let groups = most_groups.min(left);
                    if !walk.settings.buffers_in_output {
                        origin[BUFFER] = scratch;
                    }
                    run_groups(region, origin, groups);
                    (origin, left) = (moved(origin, &region.group_stride, groups), left - groups);
                    if self.kept == Kept::InScratch {
                        scratch = origin[BUFFER];
                    }
                }
            }
        }
        walk.settings.ports[OUTPUT].finish();
    }
}
