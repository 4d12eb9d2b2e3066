//! How a tile's lanes map onto quads, so that vectors stay full whatever the shape.
//!
//! The lanes that share quads are a group, and a group's quads are its steps. `strategy` makes the
//! decisions, and this file turns them into the offsets and counts that the loops read.

use smallvec::SmallVec;

use super::alignment::alignable_columns;
use super::choice::widest_fit;
use super::pattern::Pattern;
use super::slots::{self, AHEAD, BUFFER, OUTPUT, Offsets, each_slot};
use super::step::Settings;
use super::strategy::{Lookahead, Schedule, Strategy};
use super::{Chunking, Lanes};
use crate::DataType;
use crate::kernel::vector::{MAX_WIDTH, Partial};
use crate::kernel::{MAX_TERMS, Strided};
use crate::runtime::cpu::InstructionSet;

/// The steps that [`Schedule::Across`] takes in each group at a time.
const STEPS_ACROSS: usize = 4;
/// How many steps ahead [`Lookahead::WithinLane`] prefetches.
const LANE_LEAD: usize = 8;
/// How many bytes ahead [`Lookahead::Stream`] prefetches.
const STREAM_LEAD: usize = 2048;
/// The most groups in a batch of the widest vectors.
pub(super) const MAX_GROUPS: usize = 16;

/// The operand of a slot that has none. It never moves.
const UNUSED: Strided<3> = Strided {
    data_type: DataType::F32,
    accumulate: false,
    is_far: false,
    streams: false,
    strides: [0; 3],
    block: 1,
};

/// Steps that fill the same elements of their quads. Each lies the walk's `step_stride` after the last.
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

/// A grid of groups that fill the same elements of their quads: `lines` lines of `groups` groups.
pub(super) struct Region {
    pub(super) lines: usize,
    pub(super) groups: usize,
    pub(super) start: Offsets,
    pub(super) line_stride: Offsets,
    pub(super) group_stride: Offsets,
    /// The runs that cover one group. The first has all of the group's lanes.
    pub(super) runs: Vec<Run>,
}

pub(super) struct Walk {
    /// The newest instruction set whose vectors suit the tensors. The CPU may have only an older one.
    pub(super) set: InstructionSet,
    pub(super) width: usize,
    pub(super) pattern: Pattern,
    pub(super) schedule: Schedule,
    pub(super) len: usize,
    pub(super) steps: usize,
    pub(super) step_stride: Offsets,
    pub(super) groups_per_batch: usize,
    pub(super) regions: SmallVec<[Region; 1]>,
    /// Whether the tensors are of the kind [`Plain`](super::step::Plain).
    pub(super) is_plain: bool,
    /// The start of the whole step that ends with the lane, if an element may be written twice.
    pub(super) overlapping_tail: Option<Offsets>,
    /// The number of the tile's columns, if their strips can be moved onto cache lines.
    pub(super) alignable_columns: Option<usize>,
    /// How many bytes ahead of a step each of the three prefetching slots stands.
    pub(super) leads: [usize; 3],
    pub(super) settings: Settings,
    /// The index of each slot's operand.
    pub(super) sources: [usize; slots::COUNT],
    pub(super) operands: [Strided<3>; slots::COUNT],
    /// The row and the column of each element of a quad. Only chunks and temperatures need them.
    pub(super) lanes_of_elements: Vec<[usize; 2]>,
}

impl Walk {
    pub(super) fn new(lanes: &Lanes) -> Self {
        let (set, width, pattern) = widest_fit(lanes);
        let [rows, len, columns] = lanes.dims;
        let steps = len.div_ceil(pattern.positions_per_step(width));
        let strategy = Strategy { lanes, width, pattern, steps };
        let sources = strategy.sources();
        let operands = each_slot!(|slot| match sources[slot] {
            OUTPUT => strategy.output(),
            index => lanes.operands.get(index).copied().unwrap_or(UNUSED),
        });
        let mut walk = Self {
            set,
            width,
            pattern,
            schedule: strategy.schedule(),
            len,
            steps,
            is_plain: strategy.is_plain(),
            alignable_columns: alignable_columns(lanes, pattern, 4 * width),
            settings: strategy.settings(&operands),
            sources,
            operands,
            lanes_of_elements: match lanes.chunking {
                Chunking::Whole if !lanes.function.has_temperatures => Vec::new(),
                _ => (0..4 * width).map(|index| pattern.lane_of(index, width)).collect(),
            },
            // The remaining fields follow from those above.
            step_stride: [0; _],
            overlapping_tail: None,
            regions: SmallVec::new(),
            groups_per_batch: 0,
            leads: [0; _],
        };
        walk.step_stride = walk.offsets_of_step(walk.period());
        walk.overlapping_tail = walk.last_whole_step();
        walk.add_regions(rows, columns);
        walk.groups_per_batch = walk.groups_in(strategy.batch_len());
        let lookahead = strategy.lookahead();
        walk.leads = std::array::from_fn(|slot| walk.lead(lookahead, slot));
        walk
    }

    /// Such a step overlaps the one before it, so it must overwrite, and it cannot straddle blocks.
    fn last_whole_step(&self) -> Option<Offsets> {
        let positions = self.pattern.positions_per_step(self.width);
        let is_blocked = self.operands.iter().any(|operand| operand.block > 1);
        (self.len > positions && !is_blocked && !self.operands[OUTPUT].accumulate)
            .then(|| each_slot!(|slot| self.operands[slot].offset_in_lane(self.len - positions)))
    }

    /// The groups in a batch of about `batch_len` elements, as far as their statistics have room.
    fn groups_in(&self, batch_len: usize) -> usize {
        let wanted = match self.schedule {
            Schedule::Across => self.regions[0].groups,
            _ => batch_len / (4 * self.width * self.steps),
        };
        wanted.clamp(1, MAX_GROUPS * MAX_WIDTH / self.width)
    }

    /// How many bytes ahead a pass prefetches in the name of the output, the input or dy.
    fn lead(&self, lookahead: Lookahead, slot: usize) -> usize {
        let group_stride = self.regions[0].group_stride[AHEAD + slot];
        match (lookahead, slot) {
            (Lookahead::WithinLane, _) => LANE_LEAD * self.step_stride[AHEAD + slot],
            (Lookahead::Stream, OUTPUT) => STREAM_LEAD / 2,
            // The same batch's last pass is yet to write the output.
            (Lookahead::NextBatch, OUTPUT) => 0,
            (Lookahead::Stream, _) if self.pattern != Pattern::Columns => {
                STREAM_LEAD.max(group_stride)
            }
            _ => self.groups_per_batch * group_stride,
        }
    }

    /// Covers the tile with a region of full groups, and one for the lanes that are left.
    fn add_regions(&mut self, rows: usize, columns: usize) {
        let Self { pattern, width, .. } = *self;
        let row_stride = each_slot!(|slot| self.operands[slot].strides[0]);
        let column_stride = each_slot!(|slot| self.operands[slot].strides[2]);
        let down = |count: usize| each_slot!(|slot| count * row_stride[slot]);
        let across = |count: usize| each_slot!(|slot| count * column_stride[slot]);
        if pattern == Pattern::Columns {
            // A group is a strip of columns, one quad wide.
            let (quad, full) = (4 * width, Partial::full(width));
            let (strips, rest) = (columns / quad, columns % quad);
            match strips {
                1 => self.add_region([1, rows], across(0), [down(0), down(1)], full),
                _ => self.add_region([rows, strips], across(0), [down(1), across(quad)], full),
            }
            let (start, fill) = (across(strips * quad), Partial::packed(rest, width));
            self.add_region([rest.min(1), rows], start, [down(0), down(1)], fill);
        } else {
            // A group is `height` rows.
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
        let runs = self.runs(present);
        self.regions.push(Region { lines, groups, start, line_stride, group_stride, runs });
    }

    /// The runs of a group whose lanes fill the `present` elements: its whole steps, and then any partial one.
    fn runs(&self, present: Partial) -> Vec<Run> {
        let (positions, period) = (self.pattern.positions_per_step(self.width), self.period());
        let (whole, rest) = (self.len / positions, self.len % positions);
        let run_from = |first: usize, count: usize, positions: usize| Run {
            count,
            fill: self.pattern.fill_of_positions(positions, self.width).and(present),
            start: self.offsets_of_step(first),
        };
        let longest = if self.schedule == Schedule::Across { STEPS_ACROSS } else { MAX_TERMS };
        let mut runs = Vec::with_capacity(period + 1);
        for phase in 0..period {
            for first in (phase..whole).step_by(period * longest) {
                let count = (whole - first).div_ceil(period).min(longest);
                runs.push(run_from(first, count, positions));
            }
        }
        runs.extend((rest > 0).then(|| run_from(whole, 1, rest)));
        runs
    }

    /// The steps in the largest block. Only steps that far apart are evenly spaced, and can form a run.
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
