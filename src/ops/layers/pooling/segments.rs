//! Cuts a pooling's spatial axes into segments, so that a tile stays in the cache however large the image.
//!
//! The segments divide what the pass writes among them, while what they read overlaps.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::kernel::layers::pooling::Taps;
use crate::kernel::layers::scatter::TileAxis;
use crate::primitive::WindowAxis;

/// Consecutive segments whose windows lie alike, so that they share their steps. The ranges are those of the
/// first segment.
#[derive(Clone)]
pub(super) struct Segments {
    pub(super) axis: WindowAxis,
    pub(super) count: usize,
    /// The windows from the start of one segment to that of the next.
    pub(super) step: usize,
    pub(super) x: Range<usize>,
    pub(super) y: Range<usize>,
}

impl Segments {
    /// Covers an axis with segments of `step` windows.
    pub(super) fn of(axis: WindowAxis, step: usize, is_backward: bool) -> Vec<Self> {
        let WindowAxis { input, stride, before, .. } = axis;
        let (total, len) = if is_backward { (input, step * stride) } else { (axis.output(), step) };
        let end_of = |windows: &Range<usize>| (windows.end - 1) * stride + axis.span();
        let (mut all, mut start) = (Vec::new(), 0);
        while start < total {
            let written = start..total.min(start + len);
            let reach = (start + before + 1).checked_sub(axis.span());
            let (x, y) = match is_backward {
                true => {
                    let end = (written.end + before).div_ceil(stride);
                    (written, reach.unwrap_or(0).div_ceil(stride)..end)
                }
                false => {
                    let [first, end] =
                        [start * stride, end_of(&written)].map(|at| at.saturating_sub(before));
                    (first..end, written)
                }
            };
            let is_inside = y.start * stride >= before && (reach.is_some() || !is_backward);
            let room = (before + input).checked_sub(end_of(&y)).filter(|_| is_inside);
            let count = room
                .map_or(1, |room| (room / (step * stride) + 1).min((total - start) / len).max(1));
            all.push(Self { axis, count, step, x: within(x, input), y: within(y, axis.output()) });
            start += count * len;
        }
        all
    }

    /// The taps of a window that lie in some positions of the padded input.
    fn taps_in(&self, window: usize, positions: Range<usize>) -> Range<usize> {
        let WindowAxis { kernel, stride, dilation, .. } = self.axis;
        let [first, end] = [positions.start, positions.end]
            .map(|at| at.saturating_sub(window * stride).div_ceil(dilation).min(kernel));
        first..end
    }

    /// The taps of a window that lie in the segment, with the position of each there.
    fn taps(&self, window: usize) -> impl ExactSizeIterator<Item = (usize, usize)> {
        let WindowAxis { stride, dilation, before, .. } = self.axis;
        let origin = before + self.x.start;
        self.taps_in(window, origin..before + self.x.end)
            .map(move |tap| (tap, window * stride + tap * dilation - origin))
    }

    /// What each window's average divides by.
    pub(super) fn divisors(&self, counts_padding: bool) -> Vec<f32> {
        let WindowAxis { input, before, overhang, .. } = self.axis;
        let counted =
            if counts_padding { 0..self.axis.padded() - overhang } else { before..before + input };
        self.y.clone().map(|window| self.taps_in(window, counted.clone()).len() as f32).collect()
    }

    /// The taps of each window. Their numbers lie `number_step` apart.
    pub(super) fn windows(&self, number_step: usize) -> Vec<Taps> {
        let of = |window| {
            let (count, (tap, first)) =
                (self.taps(window).len(), self.taps(window).next().unwrap_or((0, 0)));
            Taps {
                first: first as u32,
                count: count as u32,
                number: (tap * number_step) as u32,
                divisor: 1.0,
            }
        };
        self.y.clone().map(of).collect()
    }

    /// For a gradient: the windows that hold each position of the input, and how far apart those lie.
    pub(super) fn windows_of_inputs(&self) -> (Vec<Taps>, usize) {
        let WindowAxis { stride, dilation, before, .. } = self.axis;
        // A window meets only positions that leave the same remainder by the dilation as its start, and those
        // remainders recur every `step` windows.
        let mut firsts = FxHashMap::default();
        let is_new =
            |&window: &usize| *firsts.entry(window * stride % dilation).or_insert(window) == window;
        let step = self.y.clone().take_while(is_new).count();
        let of = |at: usize| {
            let low = (at + 1).saturating_sub(self.axis.span()).div_ceil(stride);
            let end = self.y.end.min(at / stride + 1);
            let after_low =
                |&first: &usize| first + low.saturating_sub(first).next_multiple_of(step);
            let first = firsts.get(&(at % dilation)).map_or(end, after_low);
            let count = end.saturating_sub(first).div_ceil(step) as u32;
            let first = if count > 0 { first - self.y.start } else { 0 } as u32;
            Taps { first, count, number: 0, divisor: 1.0 }
        };
        (self.x.clone().map(|position| of(before + position)).collect(), step)
    }

    pub(super) fn tile_axis(&self) -> TileAxis {
        let WindowAxis { kernel, stride, dilation, before, .. } = self.axis;
        let origin = (self.y.start * stride) as isize - (before + self.x.start) as isize;
        TileAxis { inputs: self.x.len(), outputs: self.y.len(), kernel, stride, dilation, origin }
    }
}

/// Clamps a range to `0..len`, but keeps one position, since no tile may be empty. A position that is added so
/// meets no tap.
fn within(range: Range<usize>, len: usize) -> Range<usize> {
    let start = range.start.min(len - 1);
    start..range.end.clamp(start + 1, len)
}
