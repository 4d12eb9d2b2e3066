//! The decisions behind a walk: the order of its steps, where its exponentials wait, and what it prefetches.

use super::choice::{LONG_ROW_QUADS, MAX_STREAMS};
use super::pattern::Pattern;
use super::slots::{self, DY, INPUT, OUTPUT};
use super::step::{Logits, Settings};
use super::{Kept, Lanes};
use crate::DataType;
use crate::kernel::vector::Port;
use crate::kernel::{MAX_TERMS, Strided, uniform_type};

/// A batch of this many elements stays in the first-level cache from one pass to the next.
const BATCH_LEN: usize = 2048;
/// A smaller tile is likely all of a tensor that is in the cache, and prefetching past its end is slow.
const MIN_PREFETCHED: usize = 8192;

/// The order in which the groups of a batch go through the passes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Schedule {
    /// Each pass goes through the whole batch, one group after another.
    PassByPass,
    /// Each pass takes a few steps in every group before the next few, which reads wide columns in long runs.
    Across,
    /// A group may go through all passes before the next starts: it is one step, or a short lane of a gradient.
    Fusable,
}

/// Where the passes prefetch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lookahead {
    /// A few steps further in the same lane. A gradient's next long lane would push this one out of the cache.
    WithinLane,
    /// A fixed distance further in memory, which the passes read as one stream.
    Stream,
    NextBatch,
}

/// A tile with the pattern that was chosen for it. Each method makes one decision.
pub(super) struct Strategy<'a> {
    pub(super) lanes: &'a Lanes,
    pub(super) width: usize,
    pub(super) pattern: Pattern,
    /// The steps of one group.
    pub(super) steps: usize,
}

impl Strategy<'_> {
    fn quad(&self) -> usize {
        4 * self.width
    }

    fn has_long_rows(&self) -> bool {
        self.pattern == Pattern::ROW && self.steps >= LONG_ROW_QUADS
    }

    /// The output streams only in long rows, since only those fill whole cache lines one after another.
    pub(super) fn output(&self) -> Strided<3> {
        let output = self.lanes.operands[OUTPUT];
        Strided { streams: output.streams && self.has_long_rows(), ..output }
    }

    /// Whether the exponentials wait for their sum in the output, rather than in scratch.
    fn buffers_in_output(&self) -> bool {
        let is_allowed = self.lanes.are_read_whole() || self.lanes.kept == Kept::InOutput;
        is_allowed && self.has_long_rows() && self.output().can_buffer()
    }

    fn logits(&self) -> Logits {
        match self.lanes.function {
            function if function.has_bias => Logits::Biased,
            function if function.is_scaled() => Logits::Scaled,
            _ => Logits::Raw,
        }
    }

    /// Whether the tensors are of the kind [`Plain`](super::step::Plain).
    pub(super) fn is_plain(&self) -> bool {
        uniform_type(self.lanes.tensors()) == Some(DataType::F32)
            && self.output().can_buffer()
            && self.logits() == Logits::Raw
    }

    pub(super) fn schedule(&self) -> Schedule {
        let [_, len, columns] = self.lanes.dims;
        let has_wide_columns = self.pattern == Pattern::Columns && columns >= 2 * self.quad();
        if has_wide_columns && (MAX_STREAMS + 1..=MAX_TERMS).contains(&len) {
            return Schedule::Across;
        }
        let most_fused_steps = match self.pattern {
            _ if !self.lanes.function.is_backward => 1,
            Pattern::Interleaved { .. } => MAX_TERMS,
            _ => MAX_STREAMS,
        };
        let may_fuse = self.lanes.are_read_whole() && !self.output().streams;
        if may_fuse && self.steps <= most_fused_steps {
            Schedule::Fusable
        } else {
            Schedule::PassByPass
        }
    }

    /// The elements to aim for in a batch, unless the schedule goes across the groups.
    pub(super) fn batch_len(&self) -> usize {
        let is_halved =
            self.lanes.function.has_bias || (self.is_plain() && self.pattern != Pattern::ROW);
        if is_halved { BATCH_LEN / 2 } else { BATCH_LEN }
    }

    fn reads_one_stream(&self) -> bool {
        self.lanes.function.is_backward && self.schedule() != Schedule::PassByPass
    }

    /// A CPU follows one stream by itself, as long as the tensors are in the caches of its cores.
    fn prefetches(&self) -> bool {
        self.lanes.dims.iter().product::<usize>() >= MIN_PREFETCHED
            && (self.lanes.operands[INPUT].is_far || !self.reads_one_stream())
    }

    pub(super) fn lookahead(&self) -> Lookahead {
        let is_long_gradient =
            self.lanes.function.is_backward && self.steps * self.quad() > BATCH_LEN;
        if is_long_gradient && self.schedule() != Schedule::Across && !self.output().streams {
            Lookahead::WithinLane
        } else if self.reads_one_stream() {
            Lookahead::Stream
        } else {
            Lookahead::NextBatch
        }
    }

    /// The index of each slot's operand. A slot that has none gets the scratch, which follows the operands.
    pub(super) fn sources(&self) -> [usize; slots::COUNT] {
        let (lanes, scratch) = (self.lanes, self.lanes.operands.len());
        let or_scratch = |exists: bool, index| if exists { index } else { scratch };
        let dy = or_scratch(lanes.function.has_second_input(), DY);
        let mask = or_scratch(lanes.is_masked, lanes.function.mask_index());
        let buffer = or_scratch(self.buffers_in_output(), OUTPUT);
        let table_or_limits = or_scratch(!lanes.are_read_whole(), scratch - 1);
        let temperatures = lanes.temperatures_index().unwrap_or(scratch);
        let [first, second, third] = match self.lookahead() {
            // Each pass prefetches the tensors that it will need itself.
            Lookahead::WithinLane => [DY, INPUT, OUTPUT],
            // Each pass prefetches for the others. Prefetching a streamed output would undo its gain.
            _ => [or_scratch(!self.output().streams, OUTPUT), INPUT, dy],
        };
        [OUTPUT, INPUT, dy, mask, buffer, table_or_limits, temperatures, first, second, third]
    }

    pub(super) fn settings(&self, operands: &[Strided<3>; slots::COUNT]) -> Settings {
        let pitch = |operand: &Strided<3>| match self.pattern.rows_per_group(self.width) {
            1 => self.width * operand.data_type.size(),
            rows => rows / 4 * operand.strides[0],
        };
        Settings {
            ports: std::array::from_fn(|slot| Port::new(&operands[slot], pitch(&operands[slot]))),
            buffers_in_output: self.buffers_in_output(),
            masked: self.lanes.function.masked_value(),
            scale: 1.0,
            has_temperatures: self.lanes.function.has_temperatures,
            logits: self.logits(),
            prefetches: self.prefetches(),
        }
    }
}
