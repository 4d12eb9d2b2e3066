//! Each line of the output is written once: the lines of the input that it draws on are mixed, and the mix is mapped along its length.
#![allow(unsafe_code)]

use std::ops::Range;

use super::line_map::LineMap;
use super::map::{AxisMap, Tap};
use super::weigh::{copy_or_fill, weigh};
use crate::kernel::layers::number::{Float, with_float};
use crate::kernel::layers::piece::runs;
use crate::kernel::layers::row::Sheet;
use crate::kernel::layers::slab::Slab;
use crate::kernel::layers::team::{Room, share_out};
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::WideVector;
use crate::{DataType, Result};

/// A batch of lines shares the work of reading a map. It has about this many elements, which stay in the first-level cache.
const BATCH_ELEMENTS: usize = 4096;
const MAX_BATCH: usize = 64;
/// Fewer lines than this do not repay a gather's start.
const SHORT_BATCH: usize = 4;

/// What a [`Resampling`] must know of its tensors.
#[derive(Clone, Copy)]
pub(crate) struct ResampledTypes {
    pub(crate) input: DataType,
    pub(crate) output: DataType,
    pub(crate) accumulates: bool,
}

/// Outputs: y, and scratch for each thread. Input: x. Both tensors are bytes, of the dims `[a, b, lines, line]`.
pub(crate) struct Resampling {
    /// Without it, each line of y comes from the same line of x.
    across_lines: Option<AxisMap>,
    /// The [`AxisMap::runs`] of that map.
    runs: Vec<u8>,
    /// Without it, a line of y is the mix.
    along_lines: Option<LineMap>,
    /// The most lines in a batch.
    batch: usize,
    types: ResampledTypes,
    /// Whether numbers of 16 bits go from x to y as they are, and not by way of f32.
    copies_bits: bool,
    /// The value of an output that has no taps.
    fill: f32,
    /// The elements in a line of x, and in one of y.
    lens: [usize; 2],
}

impl Resampling {
    /// A line is pixels of `inner` elements, and without a map along the lines it is one pixel. A plane of y has `lines`.
    pub(crate) fn new(
        across_lines: Option<AxisMap>,
        along_lines: Option<AxisMap>,
        [lines, inner]: [usize; 2],
        types: ResampledTypes,
        fill: f32,
    ) -> Self {
        let pixels = along_lines.as_ref().map_or([1, 1], |map| [map.inputs, map.outputs()]);
        let only_copies = across_lines.iter().chain(&along_lines).all(AxisMap::only_copies);
        let along_lines = along_lines.map(|map| LineMap::new(&map, inner, fill));
        let lens = pixels.map(|count| count * inner);
        let gathers = along_lines.as_ref().is_some_and(LineMap::gathers);
        let is_narrow = types.input == types.output && types.input != DataType::F32;
        let copies_bits = is_narrow && only_copies && !gathers && !types.accumulates;
        let least = if gathers { SHORT_BATCH } else { 1 };
        let batch = (BATCH_ELEMENTS / lens[0].max(lens[1])).clamp(least, MAX_BATCH).min(lines);
        let runs = across_lines.as_ref().map(AxisMap::runs).unwrap_or_default();
        Self { across_lines, runs, along_lines, batch, types, copies_bits, fill, lens }
    }

    pub(crate) fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn writes_in_place(&self) -> bool {
        self.types.output == DataType::F32 && !self.types.accumulates
    }

    /// Takes a batch of lines for the mixes, and one for results that have yet to be rounded or added.
    fn furnish<'a>(&self, room: &mut Room<'a>) -> [Sheet<'a, true>; 2] {
        let staged = if self.writes_in_place() { 0 } else { self.lens[1] };
        let only_copies = self.across_lines.is_none() && self.types.input == DataType::F32;
        let mixed = if only_copies || self.along_lines.is_none() { 0 } else { self.lens[0] };
        [room.sheet(self.batch, mixed), room.sheet(self.batch, staged)]
    }

    #[inline(always)]
    fn lines<V: WideVector>(
        &self,
        y: Slab<'_, true>,
        x: Slab<'_>,
        room: &mut Room<'_>,
        items: Range<usize>,
    ) {
        let ([mixes, staged], [_, planes, lines, _]) = (self.furnish(room), y.dims());
        let (ResampledTypes { output, accumulates, .. }, is_direct) =
            (self.types, self.writes_in_place());
        for (plane, mut lines) in runs(items, lines) {
            let at = [plane / planes, plane % planes];
            let (x, y) = (x.sheet_of::<u8>(at), y.sheet_of::<u8>(at));
            while !lines.is_empty() {
                let (count, source) = self.next_batch(&lines);
                let y = y.narrow_rows(lines.start, count);
                if self.copies_bits {
                    with_float!(output, T => self.copy_batch::<V, T>(y.cast(), x.cast(), lines.start, source));
                    lines.start += count;
                    continue;
                }
                let to = if is_direct { y.cast::<f32>() } else { staged.narrow_rows(0, count) };
                self.compute_batch::<V>(to, x, lines.start, source, mixes.narrow_rows(0, count));
                if !is_direct {
                    with_float!(output, T => y.cast::<T>().store::<V>(to.read_only(), accumulates));
                }
                lines.start += count;
            }
        }
    }

    /// How many of some lines go together. If they come from neighbouring lines of x with no mixing, also the first of those.
    #[inline(always)]
    fn next_batch(&self, lines: &Range<usize>) -> (usize, Option<usize>) {
        let most = self.batch.min(lines.len());
        let Some(map) = &self.across_lines else { return (most, Some(lines.start)) };
        let (runs, worthwhile) = (&self.runs[lines.start..][..most], SHORT_BATCH.min(self.batch));
        let mut mixed = 0;
        while mixed < most && usize::from(runs[mixed]) < worthwhile {
            mixed += 1;
        }
        if mixed > 0 { (mixed, None) } else { (most.min(runs[0].into()), map.copied(lines.start)) }
    }

    /// Does what [`compute_batch`](Self::compute_batch) does, for maps that only copy.
    #[inline(always)]
    fn copy_batch<V: WideVector, T: Float>(
        &self,
        to: Sheet<'_, true, T>,
        x: Sheet<'_, false, T>,
        first: usize,
        source: Option<usize>,
    ) {
        let step = if source.is_some() { to.rows() } else { 1 };
        for line in (0..to.rows()).step_by(step) {
            let source = source.or_else(|| self.across_lines.as_ref()?.copied(first + line));
            let (to, from) =
                (to.narrow_rows(line, step), source.map(|source| x.narrow_rows(source, step)));
            match (&self.along_lines, from) {
                (Some(map), Some(from)) => map.copy::<V, T>(to, from, self.fill),
                _ => copy_or_fill::<V, T>(to, from, self.fill),
            }
        }
    }

    /// Computes a batch of lines, from the `first` of a plane on, as [`next_batch`](Self::next_batch) has found them.
    #[inline(always)]
    fn compute_batch<V: WideVector>(
        &self,
        to: Sheet<'_, true>,
        x: Sheet<'_, false, u8>,
        first: usize,
        source: Option<usize>,
        mixes: Sheet<'_, true>,
    ) {
        let (input, is_mapped) = (self.types.input, self.along_lines.is_some());
        let from = match source {
            Some(source) if is_mapped && input == DataType::F32 => {
                x.narrow_rows(source, to.rows()).cast()
            }
            _ => {
                let mixes = if is_mapped { mixes } else { to };
                // Lines that are only copied go all at once.
                let (copy, step) = (
                    [Tap { source: 0, weight: 1.0 }],
                    if source.is_some() { to.rows() } else { 1 },
                );
                for line in (0..to.rows()).step_by(step) {
                    let map = self.across_lines.as_ref().filter(|_| source.is_none());
                    let taps = map.map_or(
                        &copy[..],
                        #[inline(always)]
                        |map| map.taps(first + line),
                    );
                    with_float!(input, T => {
                        let (x, origin) = (x.cast::<T>(), source.unwrap_or(0));
                        weigh::<V, T>(mixes.narrow_rows(line, step), taps, self.fill, #[inline(always)] |at| x.narrow_rows(origin + at, step));
                    });
                }
                mixes.read_only()
            }
        };
        if let Some(map) = &self.along_lines {
            map.apply::<V>(to, from, self.fill);
        }
    }
}

impl TileKernel for Resampling {
    const NAME: &'static str = "native:resampling";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[y, scratch, ..]: &Targets<'_>,
        &[x, ..]: &Sources<'_>,
    ) -> Result<()> {
        let task = |room: &mut Room<'_>, items| {
            V::enter(
                #[inline(always)]
                || self.lines::<V>(y, x, room, items),
            )
        };
        // SAFETY: each item is one line of y, and x is only read.
        unsafe { share_out(scratch, y.dims()[..3].iter().product(), &task) };
        Ok(())
    }

    fn footprint(&self) -> usize {
        self.across_lines.as_ref().map_or(0, AxisMap::footprint)
            + self.runs.len()
            + self.along_lines.as_ref().map_or(0, LineMap::footprint)
    }
}
