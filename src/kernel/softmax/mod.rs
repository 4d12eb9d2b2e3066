//! Softmax and log_softmax, forward and backward, on any axis.
//!
//! `choice`, `strategy` and `walk` lay the lanes out in quads, `batch` and `fused` loop over them, and
//! `forward` and `backward` hold the arithmetic, which knows nothing of shapes.

mod alignment;
mod backward;
mod batch;
mod choice;
mod chunks;
mod forward;
mod fused;
mod limits;
mod loops;
mod pattern;
mod prefix;
mod run;
mod slots;
mod step;
mod strategy;
mod temperatures;
mod walk;

pub(crate) use chunks::{Combine, STATISTICS_SIZE};
pub(crate) use limits::{CausalLimits, LimitsToMask};
pub(crate) use run::VectorSoftmax;
use smallvec::SmallVec;

use super::Strided;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub(crate) is_log: bool,
    pub(crate) is_backward: bool,
    pub(crate) has_temperature: bool,
    /// Whether each lane has a temperature of its own, which multiplies T.
    pub(crate) has_temperatures: bool,
    /// Whether a bias is added to the logits. A backward pass has none.
    pub(crate) has_bias: bool,
    /// Whether the caller asked to accumulate. That holds even if the kernel writes to scratch.
    pub(crate) accumulates: bool,
}

impl Function {
    /// What a masked place receives.
    pub(super) fn masked_value(self) -> f32 {
        match self {
            Self { is_log: true, is_backward: false, .. } => f32::NEG_INFINITY,
            // -0 is the only addend that changes no value, not even the sign of a zero.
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
        2 + usize::from(self.has_second_input())
    }

    /// Whether there is a dy or a bias.
    fn has_second_input(self) -> bool {
        self.is_backward || self.has_bias
    }

    fn is_scaled(self) -> bool {
        self.has_temperature || self.has_temperatures
    }
}

/// A tile of lanes.
pub(crate) struct Lanes {
    /// The outer dim, the length of a lane, and the inner dim.
    pub(crate) dims: [usize; 3],
    pub(crate) function: Function,
    /// The output; x and any bias, or y and dy; a mask if `is_masked`; any temperatures; and the table
    /// of chunks unless lanes are whole, or the limits if it `has_limits`.
    pub(crate) operands: SmallVec<[Strided<3>; 4]>,
    pub(crate) is_masked: bool,
    /// Whether an operand of i32s tells how many of each lane's first places are kept. Limits need a softmax
    /// that overwrites, over whole rows without blocks.
    pub(crate) has_limits: bool,
    pub(crate) chunking: Chunking,
    pub(crate) kept: Kept,
}

impl Lanes {
    pub(super) fn temperatures_index(&self) -> Option<usize> {
        self.function.has_temperatures.then_some(self.tensors().len())
    }

    /// Whether the kernel reads each lane from end to end, and not a chunk or a prefix of it.
    fn are_read_whole(&self) -> bool {
        self.chunking == Chunking::Whole && !self.has_limits
    }

    fn tensors(&self) -> &[Strided<3>] {
        &self.operands[..self.function.mask_index() + usize::from(self.is_masked)]
    }
}

/// How much of its lanes a tile holds. Very long lanes are cut into chunks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Chunking {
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
