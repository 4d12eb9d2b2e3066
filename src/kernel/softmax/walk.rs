//! How a tile's lanes map onto quads, so that vectors stay full whatever the shape.
//!
//! The lanes that share quads are a group, and a group's quads are its steps.

use super::Lanes;
use super::fold::Pattern;
use super::slots::{self, AHEAD, BUFFER, Offsets, QUAD_SIZE, STATISTICS};
use crate::kernel::Operand;
use crate::kernel::vector::{Fill, Port, QUAD, WIDTH};

/// From this length on, a row is better walked alone than beside three others.
const LONG_ROW: usize = 256;
const LONG_BACKWARD_ROW: usize = MAX_STREAMS * WIDTH + 1;
/// The steps of one group may be far apart, and a CPU prefetches only so many streams.
const MAX_STREAMS: usize = 6;
/// The quads in a batch of groups, which stay near the core from one pass to the next.
const BATCH_QUADS: usize = 128;
/// Columns are batched further, so that each row of them is a run worth prefetching.
const BATCH_COLUMN_GROUPS: usize = 64;

/// Evenly spaced steps that have the same elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Steps {
    pub(super) count: usize,
    pub(super) fill: Fill,
    pub(super) start: Offsets,
    pub(super) stride: Offsets,
}

/// Groups that have the same elements: `lines` of `groups` each.
pub(super) struct Region {
    pub(super) lines: usize,
    pub(super) groups: usize,
    pub(super) start: Offsets,
    pub(super) line_stride: Offsets,
    pub(super) group_stride: Offsets,
    /// Together, they cover a group.
    pub(super) steps: Vec<Steps>,
    /// The elements of a group's first step.
    pub(super) fill: Fill,
}

/// The order in which passes and groups follow each other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Each group is one quad that holds whole lanes.
    Registers,
    /// Each group is a contiguous row.
    Rows,
    /// A backward group is summed and written before the next is read.
    Groups,
    /// Each pass goes over a batch of groups.
    Passes,
}

pub(super) struct Walk {
    pub(super) pattern: Pattern,
    pub(super) len: usize,
    pub(super) steps: usize,
    pub(super) groups_per_batch: usize,
    pub(super) order: Order,
    pub(super) regions: Vec<Region>,
    pub(super) operands: [Operand<3>; slots::COUNT],
    pub(super) ports: [Port; slots::COUNT],
}

impl Walk {
    pub(super) fn new(lanes: &Lanes, is_whole: bool) -> Self {
        let [rows, len, columns] = lanes.dims;
        let pattern = choose(lanes);
        let operands = slots::arrange(lanes);
        let (positions, rows_per_group) = (pattern.positions_per_step(), pattern.rows_per_group());
        let steps = len.div_ceil(positions);
        let has_few_streams = period(&operands, pattern) == 1 && steps <= MAX_STREAMS;
        let order = match pattern {
            _ if is_whole && steps == 1 => Order::Registers,
            Pattern::ROW => Order::Rows,
            _ if is_whole && lanes.function.is_backward && has_few_streams => Order::Groups,
            _ => Order::Passes,
        };

        // Only a long row fills whole cache lines one after another.
        let streams = operands[0].streams && pattern == Pattern::ROW && len >= LONG_ROW;
        let port = |operand: Operand<3>| {
            let pitch = if rows_per_group > 1 {
                rows_per_group * operand.strides[0] / 4
            } else {
                WIDTH * operand.data_type.size()
            };
            Port::new(&Operand { streams: streams && operand.streams, ..operand }, pitch)
        };
        let mut walk = Self {
            pattern,
            len,
            steps,
            groups_per_batch: 1,
            order,
            regions: Vec::new(),
            operands,
            ports: operands.map(port),
        };

        walk.add_regions(rows, columns);
        let wanted = match pattern {
            _ if order != Order::Passes => usize::MAX,
            Pattern::Columns if columns >= 2 * QUAD => BATCH_COLUMN_GROUPS,
            _ => BATCH_QUADS.div_ceil(steps),
        };
        walk.groups_per_batch =
            walk.regions.iter().map(|region| region.groups.min(wanted)).max().unwrap_or(1);
        walk
    }

    /// Covers the tile with a region of full groups, and one for the lanes that are left.
    fn add_regions(&mut self, rows: usize, columns: usize) {
        let (pattern, operands, rows_per_group) =
            (self.pattern, self.operands, self.pattern.rows_per_group());
        let down = |count: usize| operands.map(|operand| count * operand.strides[0]);
        let across = |count: usize| operands.map(|operand| count * operand.strides[2]);
        if pattern == Pattern::Columns {
            let (strips, rest) = (columns / QUAD, columns % QUAD);
            match strips {
                1 => self.add_region([1, rows], across(0), [down(0), down(1)], Fill::FULL),
                _ => {
                    self.add_region([rows, strips], across(0), [down(1), across(QUAD)], Fill::FULL)
                }
            }
            self.add_region(
                [rest.min(1), rows],
                across(strips * QUAD),
                [down(0), down(1)],
                Fill::contiguous(rest),
            );
        } else {
            let (groups, rest) = (rows / rows_per_group, rows % rows_per_group);
            let strides = [down(0), down(rows_per_group)];
            self.add_region([1, groups], down(0), strides, pattern.fill_of_rows(rows_per_group));
            self.add_region(
                [1, rest.min(1)],
                down(groups * rows_per_group),
                strides,
                pattern.fill_of_rows(rest),
            );
        }
    }

    fn add_region(
        &mut self,
        [lines, groups]: [usize; 2],
        start: Offsets,
        [line_stride, mut group_stride]: [Offsets; 2],
        present: Fill,
    ) {
        if lines * groups == 0 {
            return;
        }
        (group_stride[BUFFER], group_stride[STATISTICS]) = (self.steps * QUAD_SIZE, 2 * QUAD_SIZE);
        let positions = self.pattern.positions_per_step();
        let (whole, rest) = (self.len / positions, self.len % positions);
        let period = period(&self.operands, self.pattern);
        let steps_from = |first: usize, count: usize, positions: usize| Steps {
            count,
            fill: self.pattern.fill_of_positions(positions).and(present),
            start: self.offsets_of_step(first),
            stride: self.offsets_of_step(period),
        };
        let mut steps: Vec<_> = (0..period.min(whole))
            .map(|first| steps_from(first, (whole - first).div_ceil(period), positions))
            .collect();
        steps.extend((rest > 0).then(|| steps_from(whole, 1, rest)));
        self.regions.push(Region {
            lines,
            groups,
            start,
            line_stride,
            group_stride,
            fill: steps[0].fill,
            steps,
        });
    }

    /// The rows that hold at least so many elements.
    pub(super) fn rows_ahead(&self, elements: usize) -> usize {
        elements.div_ceil(self.len)
    }

    fn offsets_of_step(&self, step: usize) -> Offsets {
        let position = step * self.pattern.positions_per_step();
        let mut offsets = self.operands.map(|operand| operand.offset_in_lane(position));
        offsets[BUFFER] = step * QUAD_SIZE;
        for (offset, operand) in offsets.iter_mut().zip(&self.operands).skip(AHEAD) {
            // Four rows side by side are fetched as the one stretch of memory that they usually are.
            if self.pattern == Pattern::Rows && operand.block == 1 {
                *offset *= 4;
            }
        }
        offsets
    }
}

/// A block of several steps breaks their even spacing, so that many are taken in turn.
fn period(operands: &[Operand<3>], pattern: Pattern) -> usize {
    operands
        .iter()
        .map(|operand| operand.block.div_ceil(pattern.positions_per_step()))
        .max()
        .unwrap_or(1)
}

fn choose(lanes: &Lanes) -> Pattern {
    let [rows, len, columns] = lanes.dims;
    let all_step_by = |axis: usize, elements: usize| {
        let steps_by =
            |operand: &Operand<3>| operand.strides[axis] == elements * operand.data_type.size();
        lanes.tensors().iter().all(|operand| operand.block == 1 && steps_by(operand))
    };
    let has_wide_rows = |operand: &Operand<3>| {
        let width = if operand.block == 1 { len } else { operand.block };
        width == 2 * WIDTH && operand.strides[0] == width * operand.data_type.size()
    };
    let goes_alone =
        rows == 1 || len >= if lanes.function.is_backward { LONG_BACKWARD_ROW } else { LONG_ROW };
    match columns {
        1 if len <= WIDTH / 2 && all_step_by(0, len) => Pattern::TinyRows { len },
        1 if goes_alone && all_step_by(1, 1) => Pattern::ROW,
        1 if lanes.tensors().iter().all(has_wide_rows) => Pattern::WideRows,
        1 => Pattern::Rows,
        _ if columns <= QUAD / 2 && all_step_by(1, columns) => {
            Pattern::Interleaved { lanes: columns }
        }
        _ => Pattern::Columns,
    }
}
