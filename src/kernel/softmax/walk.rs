//! How a tile's lanes map onto quads, so that vectors stay full whatever the shape.
//!
//! The lanes that share quads are a group, and a group's quads are its steps.

use smallvec::SmallVec;

use super::alignment::alignable_columns;
use super::choice::{LONG_ROW_QUADS, MAX_STREAMS, widest_fit};
use super::pattern::Pattern;
use super::slots::{self, AHEAD, BUFFER, DY, INPUT, OUTPUT, Offsets, each_slot};
use super::step::{Logits, Settings};
use super::{Chunking, Kept, Lanes};
use crate::DataType;
use crate::kernel::vector::{MAX_WIDTH, Partial, Port};
use crate::kernel::{MAX_TERMS, Strided, uniform_type};
use crate::runtime::cpu::InstructionSet;

/// The elements in a batch of groups, which stay in the first-level cache from one pass to the next.
const BATCH_LEN: usize = 2048;
/// Wide columns are walked so many positions at a time, each a long run of memory.
const STEPS_ACROSS: usize = 4;
/// A smaller tile is likely all of a tensor that is in the cache, and prefetching past its end is slow.
const MIN_PREFETCHED: usize = 8192;
/// How far ahead to prefetch within a lane.
const NEARBY_STEPS: usize = 8;
/// How many bytes ahead a gradient prefetches, if it takes each group through both passes at once.
const STREAM_LEAD: usize = 2048;
/// The most groups in a batch, of the widest vectors.
pub(super) const MAX_GROUPS: usize = 16;

/// The operand of a slot that has none.
const STILL: Strided<3> = Strided {
    data_type: DataType::F32,
    accumulate: false,
    is_far: false,
    streams: false,
    strides: [0; 3],
    block: 1,
};

/// Steps that have the same elements, each the walk's `step_stride` after the last.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) count: usize,
    pub(super) fill: Partial,
    pub(super) start: Offsets,
}

impl Run {
    /// A group's first step alone. The fill is left to the caller.
    pub(super) const FIRST_STEP: Self = Self { count: 1, fill: Partial::full(0), start: [0; _] };
}

/// Groups that have the same elements: `lines` of `groups` each.
pub(super) struct Region {
    pub(super) lines: usize,
    pub(super) groups: usize,
    pub(super) start: Offsets,
    pub(super) line_stride: Offsets,
    pub(super) group_stride: Offsets,
    /// Together, they cover a group. The first has all the group's lanes.
    pub(super) runs: Vec<Run>,
}

pub(super) struct Walk {
    /// The newest instruction set whose vectors suit the tensors. The CPU may have only an older one.
    pub(super) set: InstructionSet,
    pub(super) width: usize,
    pub(super) pattern: Pattern,
    pub(super) len: usize,
    pub(super) steps: usize,
    pub(super) step_stride: Offsets,
    pub(super) groups_per_batch: usize,
    pub(super) regions: SmallVec<[Region; 1]>,
    /// Whether the tensors are of the kind [`Plain`](super::step::Plain).
    pub(super) is_plain: bool,
    /// Whether each group can go through all passes before the next: it is one step, or a short lane of a gradient.
    pub(super) can_fuse: bool,
    /// The start of the whole step that ends with the lane, if places may be written twice.
    pub(super) overlapping_tail: Option<Offsets>,
    /// The tile's columns, if it can start its strips of them on a cache line.
    pub(super) alignable_columns: Option<usize>,
    /// Whether to take a few steps in all groups before the next few.
    goes_across: bool,
    /// How many bytes ahead of a step each of the three prefetching slots stands.
    pub(super) leads: [usize; 3],
    pub(super) settings: Settings,
    /// For each slot, the index of its operand.
    pub(super) sources: [usize; slots::COUNT],
    pub(super) operands: [Strided<3>; slots::COUNT],
    /// For chunks and temperatures, the row and the column of each element of a quad.
    pub(super) lanes_of_elements: Vec<[usize; 2]>,
}

impl Walk {
    pub(super) fn new(lanes: &Lanes) -> Self {
        let (set, width, pattern) = widest_fit(lanes);
        let (&Lanes { dims: [rows, len, columns], function, .. }, quad) = (lanes, 4 * width);
        let steps = len.div_ceil(pattern.positions_per_step(width));
        let is_of_long_rows = pattern == Pattern::ROW && steps >= LONG_ROW_QUADS;

        let pitch = |operand: &Strided<3>| match pattern.rows_per_group(width) {
            1 => width * operand.data_type.size(),
            rows => rows / 4 * operand.strides[0],
        };
        let port = |operand: &Strided<3>| Port::new(operand, pitch(operand));
        // Only a long row fills whole cache lines one after another.
        let output =
            Strided { streams: lanes.operands[0].streams && is_of_long_rows, ..lanes.operands[0] };
        let may_buffer = (lanes.chunking == Chunking::Whole && !lanes.has_limits)
            || lanes.kept == Kept::InOutput;
        let buffers_in_output = may_buffer && is_of_long_rows && output.can_buffer();
        // The next long lane of a gradient would push this one out of the cache.
        let goes_across = pattern == Pattern::Columns
            && columns >= 2 * quad
            && (MAX_STREAMS + 1..=MAX_TERMS).contains(&len);
        let fetches_nearby =
            function.is_backward && !goes_across && steps * quad > BATCH_LEN && !output.streams;
        let sources = sources(lanes, buffers_in_output, output.streams, fetches_nearby);
        let operands = each_slot!(|slot| match sources[slot] {
            0 => output,
            index => lanes.operands.get(index).copied().unwrap_or(STILL),
        });

        let logits = match function {
            _ if function.has_bias => Logits::Biased,
            _ if function.is_scaled() => Logits::Scaled,
            _ => Logits::Raw,
        };

        let mut walk = Self {
            set,
            width,
            pattern,
            len,
            steps,
            step_stride: [0; _],
            groups_per_batch: MAX_GROUPS * MAX_WIDTH / width,
            regions: SmallVec::new(),
            is_plain: uniform_type(lanes.tensors()) == Some(DataType::F32)
                && output.can_buffer()
                && logits == Logits::Raw,
            can_fuse: false,
            overlapping_tail: None,
            alignable_columns: alignable_columns(lanes, pattern, quad),
            goes_across,
            leads: [0; _],
            settings: Settings {
                ports: std::array::from_fn(|slot| port(&operands[slot])),
                buffers_in_output,
                masked: function.masked_value(),
                scale: 1.0,
                has_temperatures: function.has_temperatures,
                logits,
                prefetches: rows * len * columns >= MIN_PREFETCHED,
            },
            sources,
            operands,
            lanes_of_elements: match lanes.chunking {
                Chunking::Whole if !function.has_temperatures => Vec::new(),
                _ => (0..quad).map(|index| pattern.lane_of(index, width)).collect(),
            },
        };
        walk.step_stride = walk.offsets_of_step(walk.period());
        walk.add_regions(rows, columns);

        let (positions, is_blocked) =
            (pattern.positions_per_step(width), operands.iter().any(|operand| operand.block > 1));
        if len > positions && !is_blocked && !output.accumulate {
            walk.overlapping_tail =
                Some(each_slot!(|slot| operands[slot].offset_in_lane(len - positions)));
        }
        let most_steps =
            if matches!(pattern, Pattern::Interleaved { .. }) { MAX_TERMS } else { MAX_STREAMS };
        let is_short = function.is_backward && steps <= most_steps;
        walk.can_fuse = lanes.chunking == Chunking::Whole
            && !(output.streams || lanes.has_limits)
            && (steps == 1 || is_short);
        let is_one_stream = function.is_backward && (walk.can_fuse || walk.goes_across);
        if is_one_stream {
            // These loads are long runs, which a CPU follows by itself while they are near.
            walk.settings.prefetches &= lanes.operands[INPUT].is_far;
        }
        let is_halved = function.has_bias || (walk.is_plain && pattern != Pattern::ROW);
        let batch_len = if is_halved { BATCH_LEN / 2 } else { BATCH_LEN };
        let wanted =
            if walk.goes_across { walk.regions[0].groups } else { batch_len / (quad * steps) };
        walk.groups_per_batch = wanted.clamp(1, walk.groups_per_batch);
        walk.leads = std::array::from_fn(|slot| match slot {
            _ if fetches_nearby => NEARBY_STEPS * walk.step_stride[AHEAD + slot],
            OUTPUT => usize::from(is_one_stream) * STREAM_LEAD / 2,
            _ if is_one_stream && pattern != Pattern::Columns => {
                STREAM_LEAD.max(walk.regions[0].group_stride[AHEAD + slot])
            }
            _ => walk.groups_per_batch * walk.regions[0].group_stride[AHEAD + slot],
        });
        walk
    }

    /// Covers the tile with a region of full groups, and one for the lanes that are left.
    fn add_regions(&mut self, rows: usize, columns: usize) {
        let Self { pattern, width, .. } = *self;
        let row_stride = each_slot!(|slot| self.operands[slot].strides[0]);
        let column_stride = each_slot!(|slot| self.operands[slot].strides[2]);
        let down = |count: usize| each_slot!(|slot| count * row_stride[slot]);
        let across = |count: usize| each_slot!(|slot| count * column_stride[slot]);
        if pattern == Pattern::Columns {
            let (quad, full) = (4 * width, Partial::full(width));
            let (strips, rest) = (columns / quad, columns % quad);
            match strips {
                1 => self.add_region([1, rows], across(0), [down(0), down(1)], full),
                _ => self.add_region([rows, strips], across(0), [down(1), across(quad)], full),
            }
            let (start, fill) = (across(strips * quad), Partial::packed(rest, width));
            self.add_region([rest.min(1), rows], start, [down(0), down(1)], fill);
        } else {
            let height = pattern.rows_per_group(width);
            let (groups, rest, strides) = (rows / height, rows % height, [down(0), down(height)]);
            let fill = |rows| pattern.fill_of_rows(rows, width);
            self.add_region([1, groups], down(0), strides, fill(height));
            self.add_region([1, rest.min(1)], down(groups * height), strides, fill(rest));
        }
    }

    fn add_region(
        &mut self,
        [lines, groups]: [usize; 2],
        start: Offsets,
        [line_stride, mut group_stride]: [Offsets; 2],
        present: Partial,
    ) {
        if lines * groups == 0 {
            return;
        }
        if !self.settings.buffers_in_output {
            group_stride[BUFFER] = self.offsets_of_step(self.steps)[BUFFER];
        }
        let (positions, period) = (self.pattern.positions_per_step(self.width), self.period());
        let (whole, rest) = (self.len / positions, self.len % positions);
        let run_from = |first: usize, count: usize, positions: usize| Run {
            count,
            fill: self.pattern.fill_of_positions(positions, self.width).and(present),
            start: self.offsets_of_step(first),
        };
        let longest = if self.goes_across { STEPS_ACROSS } else { MAX_TERMS };
        let mut runs = Vec::with_capacity(period + 1);
        for phase in 0..period {
            for first in (phase..whole).step_by(period * longest) {
                runs.push(run_from(
                    first,
                    (whole - first).div_ceil(period).min(longest),
                    positions,
                ));
            }
        }
        runs.extend((rest > 0).then(|| run_from(whole, 1, rest)));
        self.regions.push(Region { lines, groups, start, line_stride, group_stride, runs });
    }

    /// A block of several steps breaks their even spacing, so that many runs take them in turn.
    fn period(&self) -> usize {
        let positions = self.pattern.positions_per_step(self.width);
        self.operands.iter().map(|operand| operand.block).fold(1, usize::max).div_ceil(positions)
    }

    fn offsets_of_step(&self, step: usize) -> Offsets {
        let position = step * self.pattern.positions_per_step(self.width);
        let mut offsets = each_slot!(|slot| self.operands[slot].offset_in_lane(position));
        offsets[BUFFER] = step * 4 * self.width * size_of::<f32>();
        for (offset, operand) in offsets.iter_mut().zip(&self.operands).skip(AHEAD) {
            // Four rows side by side are fetched as the one stretch of memory that they usually are.
            if self.pattern == Pattern::Rows && operand.block == 1 {
                *offset *= 4;
            }
        }
        offsets
    }
}

/// The operand of each slot. The scratch, which comes after the others, stands in for missing ones.
fn sources(
    lanes: &Lanes,
    buffers_in_output: bool,
    streams: bool,
    fetches_nearby: bool,
) -> [usize; slots::COUNT] {
    let scratch = lanes.operands.len();
    let or_scratch = |exists: bool, index| if exists { index } else { scratch };
    let dy = or_scratch(lanes.function.has_second_input(), 2);
    // A pass fetches for the other passes, or for itself. Fetching a streamed output would undo its gain.
    let ahead = if fetches_nearby {
        [DY, INPUT, OUTPUT]
    } else {
        [or_scratch(!streams, OUTPUT), INPUT, dy]
    };
    [
        OUTPUT,
        INPUT,
        dy,
        or_scratch(lanes.is_masked, lanes.function.mask_index()),
        or_scratch(buffers_in_output, OUTPUT),
        or_scratch(lanes.chunking != Chunking::Whole || lanes.has_limits, scratch - 1),
        lanes.temperatures_index().unwrap_or(scratch),
        ahead[0],
        ahead[1],
        ahead[2],
    ]
}
