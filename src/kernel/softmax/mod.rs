//! Softmax and log_softmax, forward and backward, on any axis.
//!
//! A group of lanes is read once into a buffer of quads, which settles element types, masks and
//! tails. The arithmetic works on that buffer, and the result is written once. Only the `Walk`
//! knows how the lanes lie in memory.

mod backward;
mod chunks;
mod forward;
mod group;
mod lengths;
mod walk;

use fearless_simd::Simd;

pub(crate) use chunks::{Combine, STATISTICS_SIZE};
use group::Group;
pub(crate) use lengths::LengthsToMask;
use walk::Walk;

use super::vector::{QUAD, VectorKernel, WIDTH};
use super::{Addresses, Operand};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub(crate) is_log: bool,
    pub(crate) is_backward: bool,
}

impl Function {
    /// What a masked place receives.
    pub(super) fn masked_value(self, accumulate: bool) -> f32 {
        match self {
            Self {
                is_log: true,
                is_backward: false,
            } => f32::NEG_INFINITY,
            // The one addend that changes no value, not even the sign of a zero.
            _ if accumulate => -0.0,
            _ => 0.0,
        }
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
    /// The output; x, or y and dy; a mask if `is_masked`; and the statistics unless lanes are whole.
    pub(crate) operands: Vec<Operand<3>>,
    pub(crate) is_masked: bool,
}

/// How much of its lanes a tile holds. Lanes that would outgrow the cache are cut into chunks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Whole,
    /// Writes the statistics of each lane's chunk, and no output.
    Measure,
    /// Writes a chunk's output, from the statistics of the whole lane.
    Finish,
}

/// Operands: those of [`Lanes`], then the buffer.
///
/// The tensors are contiguous along the inner dim or, if its length is 1, along the lane or its blocks.
pub(crate) struct Softmax {
    function: Function,
    extent: Extent,
    walk: Walk,
    is_masked: bool,
    statistics: Operand<3>,
}

impl Softmax {
    /// The smallest block that the lane's axis may have.
    pub(crate) const MIN_BLOCK: usize = WIDTH;

    pub(crate) fn new(lanes: &Lanes, extent: Extent) -> Self {
        let Lanes {
            dims,
            function,
            ref operands,
            is_masked,
        } = *lanes;
        let tensors = &operands[..function.mask_index() + usize::from(is_masked)];
        Self {
            function,
            extent,
            walk: Walk::new(dims, tensors),
            is_masked,
            statistics: operands[operands.len() - 1],
        }
    }

    /// The lane length at which the buffer holds `bytes` of one input.
    pub(crate) fn lane_filling(bytes: usize, inner: usize) -> usize {
        bytes / (QUAD * size_of::<f32>()) * (QUAD / inner.min(QUAD))
    }

    /// The length of the buffer, in f32s.
    pub(crate) fn buffer_len(&self) -> usize {
        self.walk.steps * QUAD * self.function.input_count()
    }

    fn statistics_index(&self) -> usize {
        self.function.mask_index() + usize::from(self.is_masked)
    }

    fn buffer_index(&self) -> usize {
        self.statistics_index() + usize::from(self.extent != Extent::Whole)
    }
}

impl VectorKernel for Softmax {
    fn name(&self) -> &'static str {
        "native:softmax"
    }

    #[inline(always)]
    unsafe fn run_with<S: Simd>(&self, simd: S, at: &Addresses, temperature: f64) {
        let scale = if temperature == 1.0 {
            1.0
        } else {
            temperature.recip() as f32
        };
        self.walk.for_each_group(
            #[inline(always)]
            |position| {
                // SAFETY: the caller vouches for the addresses, and the walk for the position.
                let group = unsafe { Group::new(simd, self, at, position) };
                if self.function.is_backward {
                    backward::run(&group, scale);
                } else {
                    forward::run(&group, scale);
                }
            },
        );
        self.walk.tracks[0].port.finish();
    }
}
