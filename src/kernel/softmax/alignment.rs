//! Moves a walk's steps onto cache lines, where the tensors start within one.
//!
//! A vector that straddles two lines takes up to twice as long to load or store. No result may depend on
//! an address, so the order of a lane's sum stays: only whole lanes move, and the pass that writes a row.

use super::Lanes;
use super::pattern::Pattern;
use super::slots::{Cursors, INPUT, OUTPUT, Offsets, each_slot};
use super::strategy::Schedule;
use super::walk::{Run, Walk};
use crate::kernel::vector::{LINE, Partial};

/// From this many quads on, the columns of a tile repay a partial strip.
const MIN_STRIPS: usize = 12;
/// From this many steps on, a row repays the two extra runs of its partial steps. A fused loop needs fewer.
const MIN_STEPS: usize = 8;
const MIN_OVERLAPPED_STEPS: usize = 4;

/// Strips of columns that fill the same elements of their quads.
pub(super) struct Strips {
    pub(super) start: Offsets,
    pub(super) count: usize,
    pub(super) present: Partial,
}

pub(super) fn alignable_columns(lanes: &Lanes, pattern: Pattern, quad: usize) -> Option<usize> {
    let columns = lanes.dims[2];
    let keeps_offset = lanes.operands[OUTPUT].strides[1].is_multiple_of(LINE);
    let is_wide = pattern == Pattern::Columns && columns >= MIN_STRIPS * quad;
    (is_wide && keeps_offset && lanes.are_read_whole()).then_some(columns)
}

impl Walk {
    /// The elements before the output's first line, and the whole quads and the elements after those.
    #[inline]
    fn pieces(&self, len: usize, at: &Cursors) -> [usize; 3] {
        let (quad, lead_in) = (4 * self.width, self.settings.ports[OUTPUT].lead_in(at[OUTPUT]));
        let lead_in = lead_in & (quad - 1);
        [lead_in, (len - lead_in) >> quad.ilog2(), (len - lead_in) & (quad - 1)]
    }

    /// Whether both the input and the output start within a line, and one shift would align both.
    #[inline]
    fn gains_from_shift(&self, at: &Cursors) -> bool {
        let [input, output] =
            [INPUT, OUTPUT].map(|slot| self.settings.ports[slot].lead_in(at[slot]));
        input == output && !output.is_multiple_of(self.width)
    }

    /// Strips that take the place of the regions, with the lines and runs of the first.
    #[inline]
    pub(super) fn aligned_strips(&self, at: &Cursors) -> Option<[Strips; 3]> {
        let columns = self.alignable_columns.filter(|_| self.gains_from_shift(at))?;
        let [lead_in, whole, rest] = self.pieces(columns, at);
        let strips = |column: usize, count, len| Strips {
            start: each_slot!(|slot| column * self.operands[slot].strides[2]),
            count,
            present: Partial::packed(len, self.width),
        };
        Some([
            strips(0, 1, lead_in),
            strips(lead_in, whole, 4 * self.width),
            strips(columns - rest, rest.min(1), rest),
        ])
    }

    /// Whether the rows at these addresses are better written by `aligned_runs`.
    #[inline]
    pub(super) fn aligns_rows(&self, at: &Cursors) -> bool {
        let is_long = self.pattern == Pattern::ROW
            && self.steps >= MIN_STEPS
            && self.schedule != Schedule::Fusable;
        self.settings.ports[OUTPUT].streams() || is_long && self.gains_from_shift(at)
    }

    /// The runs of a fused loop that may write a place twice: a row's first step, and the whole ones that start
    /// on the output's cache lines. A step that ends with the row must follow.
    #[inline]
    pub(super) fn overlapping_runs(&self, at: &Cursors, row_stride: usize) -> Option<[Run; 2]> {
        let is_long = self.pattern == Pattern::ROW && self.steps >= MIN_OVERLAPPED_STEPS;
        (is_long && row_stride.is_multiple_of(LINE) && self.gains_from_shift(at))
            .then(|| [Run::FIRST_STEP, self.aligned_runs(at)[1]])
    }

    /// The runs of a long row whose whole steps start on the output's cache lines.
    #[inline]
    pub(super) fn aligned_runs(&self, at: &Cursors) -> [Run; 3] {
        let (quad, [lead_in, whole, rest]) = (4 * self.width, self.pieces(self.len, at));
        let run_from = |position: usize, count: usize, len: usize| Run {
            count,
            fill: Partial::packed(len, self.width),
            start: self.step_stride.map(|stride| (stride >> quad.ilog2()) * position),
        };
        [
            run_from(0, lead_in.min(1), lead_in),
            run_from(lead_in, whole, quad),
            run_from(self.len - rest, rest.min(1), rest),
        ]
    }
}
