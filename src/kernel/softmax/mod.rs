//! Softmax and log_softmax, forward and backward, on any axis.
//!
//! `walk` lays the lanes out in quads, `batch` and `row` loop over them, and `forward` and `backward` hold
//! the arithmetic, which knows nothing of shapes.

mod backward;
mod batch;
mod chunks;
mod fold;
mod forward;
mod lengths;
mod row;
mod slots;
mod step;
mod walk;

use fearless_simd::Simd;

use batch::Batch;
pub(crate) use chunks::{Combine, STATISTICS_SIZE};
use fold::Pattern;
pub(crate) use lengths::LengthsToMask;
use slots::{AHEAD, BUFFER, Cursors, DY, INPUT, OUTPUT, STATISTICS, moved};
use walk::{Order, Region, Walk};

use super::vector::{QUAD, VectorKernel, WIDTH};
use super::{Addresses, Operand, scale_of};
use crate::DataType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub(crate) is_log: bool,
    pub(crate) is_backward: bool,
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
    pub(crate) operands: Vec<Operand<3>>,
    pub(crate) is_masked: bool,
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
    /// Writes the statistics of each lane's chunk to the table, and no output.
    Measure,
    /// Writes a chunk's output, from what [`Combine`] left in the table.
    Finish,
    /// As `Finish`, with the buffer as `Measure` left it.
    Resume,
}

/// Operands: those of [`Lanes`], then scratch for the buffer and for the statistics.
///
/// The tensors are contiguous along the inner dim or, if its length is 1, along the lane or its blocks.
pub(crate) struct Softmax {
    function: Function,
    extent: Extent,
    walk: Walk,
    is_masked: bool,
    /// The type of the output and the inputs, if they share one.
    uniform_type: Option<DataType>,
    /// Plain f32 in one row of up to half a quad, as the last layer of a classifier has.
    is_one_short_row: bool,
    /// For each slot, the operand that fills it.
    sources: [usize; slots::COUNT],
    /// Whether each batch has a part of the buffer to itself, for `Resume`.
    keeps_buffer: bool,
}

impl Softmax {
    /// The smallest block that the lane's axis may have.
    pub(crate) const MIN_BLOCK: usize = WIDTH;

    pub(crate) fn new(lanes: &Lanes, extent: Extent, keeps_buffer: bool) -> Self {
        let (indices, count) = (slots::operand_indices(lanes), lanes.operands.len());
        let uniform_type = Some(lanes.operands[0].data_type).filter(|&first| {
            lanes.operands[..lanes.function.mask_index()]
                .iter()
                .all(|operand| operand.data_type == first)
        });
        let walk = Walk::new(lanes, extent == Extent::Whole);
        let is_plain = uniform_type == Some(DataType::F32)
            && !lanes.is_masked
            && walk.ports[OUTPUT].is_plain();
        Self {
            function: lanes.function,
            extent,
            is_masked: lanes.is_masked,
            uniform_type,
            is_one_short_row: is_plain
                && walk.pattern == Pattern::ROW
                && lanes.dims[0] == 1
                && walk.len <= QUAD / 2,
            walk,
            sources: std::array::from_fn(|slot| match slot {
                BUFFER => count,
                STATISTICS => count + 1,
                _ => indices[slot % AHEAD].unwrap_or(0),
            }),
            keeps_buffer,
        }
    }

    /// The length at which a group of up to so many lanes has a buffer of `bytes`.
    pub(crate) fn lane_filling(bytes: usize, lanes: usize) -> usize {
        bytes / slots::QUAD_SIZE * (QUAD / lanes.min(QUAD))
    }

    #[inline(always)]
    fn run_batch<S: Simd>(&self, batch: &Batch<'_, S>, scale: f32) {
        if self.function.is_backward {
            backward::run(batch, scale)
        } else {
            forward::run(batch, scale)
        }
    }

    /// # Safety
    ///
    /// As for [`VectorKernel::run_with`], with the addresses in their slots.
    #[inline(never)]
    unsafe fn run_batches<S: Simd>(&self, simd: S, at: &Cursors, scale: f32) {
        let mut buffer = at[BUFFER];
        if self.function.is_backward && self.walk.order == Order::Passes {
            // Backward has no use for the first statistic, but it travels with the second.
            for group in 0..self.walk.groups_per_batch {
                // SAFETY: the statistics have two quads for each group of a batch.
                unsafe { at[STATISTICS].cast::<[f32; QUAD]>().add(2 * group).write([0.0; QUAD]) };
            }
        }
        for region in &self.walk.regions {
            for line in 0..region.lines {
                let line = moved(moved(*at, &region.start, 1), &region.line_stride, line);
                let mut first = 0;
                while first < region.groups {
                    let groups = self.walk.groups_per_batch.min(region.groups - first);
                    let mut origin = moved(line, &region.group_stride, first);
                    (origin[BUFFER], origin[STATISTICS]) = (buffer, at[STATISTICS]);
                    for slot in [OUTPUT, INPUT, DY] {
                        let lead = self.prefetch_lead(region, groups, slot);
                        origin[AHEAD + slot] = origin[slot].wrapping_add(lead);
                    }
                    // SAFETY: the caller vouches for the addresses, and these groups lie in the region.
                    let batch = unsafe { Batch::new(simd, self, region, &origin, groups) };
                    simd.vectorize(
                        #[inline(always)]
                        || self.run_batch(&batch, scale),
                    );
                    if self.keeps_buffer {
                        buffer = buffer.wrapping_add(groups * region.group_stride[BUFFER]);
                    }
                    first += groups;
                }
            }
        }
    }

    /// How many bytes ahead of a batch's steps to prefetch a tensor.
    #[inline(always)]
    fn prefetch_lead(&self, region: &Region, groups: usize, slot: usize) -> usize {
        match self.walk.pattern {
            // The next run of columns, whose start no CPU would guess.
            Pattern::Columns if self.function.is_backward => region.steps[0].stride[slot],
            _ if slot == OUTPUT => 0,
            _ => groups * region.group_stride[slot],
        }
    }

    /// The length of the buffer, in f32s.
    pub(crate) fn buffer_len(&self) -> usize {
        let groups = match self.walk.order {
            _ if !self.function.has_buffer() => 0,
            Order::Registers => 0,
            _ if self.keeps_buffer => {
                self.walk.regions.iter().map(|region| region.lines * region.groups).sum()
            }
            Order::Rows => 1,
            Order::Groups | Order::Passes => self.walk.groups_per_batch,
        };
        groups * self.walk.steps * QUAD
    }

    /// The length of the statistics, in f32s.
    pub(crate) fn statistics_len(&self) -> usize {
        if self.walk.order == Order::Passes { self.walk.groups_per_batch * 2 * QUAD } else { 0 }
    }
}

impl VectorKernel for Softmax {
    fn name(&self) -> &'static str {
        "native:softmax"
    }

    #[inline(always)]
    unsafe fn run_with<S: Simd>(&self, simd: S, at: &Addresses, temperature: f64) {
        let scale = scale_of(temperature);
        // `array::map` would stay a call, which a small tensor feels.
        let (operands, mut at) = (at, [std::ptr::null_mut(); slots::COUNT]);
        for slot in 0..slots::COUNT {
            at[slot] = operands[self.sources[slot]];
        }
        if let ([region], true) = (&self.walk.regions[..], self.walk.order != Order::Passes)
            && region.lines == 1
        {
            // The whole tile is one batch, which a small call must reach without delay.
            // SAFETY: the caller vouches for the addresses, and the only region starts at them.
            return self
                .run_batch(&unsafe { Batch::new(simd, self, region, &at, region.groups) }, scale);
        }
        // SAFETY: the caller vouches for the addresses.
        unsafe { self.run_batches(simd, &at, scale) };
    }
}
