//! Adds each element of dy to the element of dx that its index names. An index outside dx adds nothing.
#![allow(unsafe_code)]

use std::ops::Range;

use super::number::Total;
use super::piece::runs;
use super::positions::Index;
use super::row::Sheet;
use super::slab::Slab;
use super::team::{Room, pieces_for, share_out};
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{WideVector, four};

/// Each band looks at all the indices of its image, so more of them would gain nothing.
const MAX_BANDS: usize = 8;
/// A band passes over the indices in stretches of about this many.
const STRETCH: usize = 1024;

/// An index names a column of its own row. This is not inlined, since it needs all the registers and no vectors.
#[inline(never)]
fn add_along_rows<T: Total, I: Index>(
    dx: Sheet<'_, true, T>,
    indices: Sheet<'_, false, I>,
    dy: Sheet<'_>,
) {
    for row in 0..dy.rows() {
        let (dx, indices, dy) = (dx.row(row), indices.row(row).narrow(0, dy.len()), dy.row(row));
        dx.clear();
        for column in 0..dy.len() {
            let index = indices.get(column).into() as usize;
            if index < dx.len() {
                dx.set(index, dx.get(index) + dy.get(column).into());
            }
        }
    }
}

/// An index names a row of its own column, and that of the first row of dx is `first`. This clears nothing.
#[inline(never)]
fn add_down_columns<T: Total, I: Index>(
    dx: Sheet<'_, true, T>,
    first: usize,
    indices: Sheet<'_, false, I>,
    dy: Sheet<'_>,
) {
    let (dx, indices) = (dx.narrow_columns(0, dy.len()), indices.corner(dy.rows(), dy.len()));
    for row in 0..dy.rows() {
        let (indices, dy) = (indices.row(row), dy.row(row));
        let named = |index: I| (index.into() as usize).wrapping_sub(first);
        let mut start = 0;
        // Four columns cannot meet, so all are read before any is written, and no load waits for a store's address.
        while start < dy.len() / 4 * 4 {
            let (dx, indices, dy) =
                (dx.narrow_columns(start, 4), indices.narrow(start, 4), dy.narrow(start, 4));
            let rows = four!(|i| named(indices.get(i)));
            if rows.iter().any(|&index| index >= dx.rows()) {
                break;
            }
            let sums = four!(|i| dx.row(rows[i]).get(i) + dy.get(i).into());
            four!(|i| dx.row(rows[i]).set(i, sums[i]));
            start += 4;
        }
        for column in start..dy.len() {
            let index = named(indices.get(column));
            if index < dx.rows() {
                dx.row(index).set(column, dx.row(index).get(column) + dy.get(column).into());
            }
        }
    }
}

/// Output: dx, in f32 or f64. Inputs: indices and dy.
///
/// The dims are `[outer, rows, len]`, and an index names a row of dx, or if `along_rows`, a column.
pub(crate) struct AddingAt {
    pub(crate) along_rows: bool,
}

impl AddingAt {
    fn add<T: Total, I: Index>(&self, dx: Slab<'_, true>, &[indices, dy, ..]: &Sources<'_>) {
        for at in (0..dx.dims()[1]).map(|outer| [0, outer]) {
            let (dx, indices, dy) =
                (dx.sheet_of::<T>(at), indices.sheet_of::<I>(at), dy.sheet_of(at));
            if self.along_rows {
                add_along_rows(dx, indices, dy);
            } else {
                dx.clear();
                add_down_columns(dx, 0, indices, dy);
            }
        }
    }
}

impl TileKernel for AddingAt {
    const NAME: &'static str = "native:scatter";

    #[inline(always)]
    fn compute<V: WideVector>(&self, &[dx, ..]: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        match (dx.holds::<f64>(), inputs[0].holds::<u64>()) {
            (false, false) => self.add::<f32, u32>(dx, inputs),
            (false, true) => self.add::<f32, u64>(dx, inputs),
            (true, false) => self.add::<f64, u32>(dx, inputs),
            (true, true) => self.add::<f64, u64>(dx, inputs),
        }
        Ok(())
    }
}

/// Outputs: dx in f32, and scratch for each thread. Inputs: indices and dy. The dims are `[images, positions, channels]`.
///
/// Threads that shared the channels of a pixel would be slower than one, so they share an image by bands of its positions.
pub(crate) struct AddingInBands {
    pub(crate) bands: usize,
}

impl AddingInBands {
    pub(crate) fn new(images: usize, threads: usize) -> Self {
        Self { bands: pieces_for(images, threads, MAX_BANDS) }
    }

    #[inline(always)]
    fn add<I: Index>(
        &self,
        dx: Slab<'_, true>,
        &[indices, dy, ..]: &Sources<'_>,
        items: Range<usize>,
    ) {
        let [_, _, positions, channels] = dx.dims();
        let step = STRETCH.div_ceil(channels);
        for (image, bands) in runs(items, self.bands) {
            let [first, end] = [bands.start, bands.end].map(|band| positions * band / self.bands);
            let dx = dx.sheet_of::<f32>([0, image]).narrow_rows(first, end - first);
            let (indices, dy) = (indices.sheet_of::<I>([0, image]), dy.sheet_of([0, image]));
            dx.clear();
            for row in (0..dy.rows()).step_by(step) {
                let count = step.min(dy.rows() - row);
                let indices = indices.narrow_rows(row, count);
                if dx.rows() == positions || names_any(indices, first..end) {
                    add_down_columns(dx, first, indices, dy.narrow_rows(row, count));
                }
            }
        }
    }
}

#[inline(always)]
fn names_any<I: Index>(indices: Sheet<'_, false, I>, rows: Range<usize>) -> bool {
    for row in 0..indices.rows() {
        let (indices, mut is_named) = (indices.row(row), false);
        // The compiler vectorises this loop, since it has no early exit.
        for column in 0..indices.len() {
            is_named |= (indices.get(column).into() as usize).wrapping_sub(rows.start) < rows.len();
        }
        if is_named {
            return true;
        }
    }
    false
}

impl TileKernel for AddingInBands {
    const NAME: &'static str = "native:scatter";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[dx, scratch, ..]: &Targets<'_>,
        inputs: &Sources<'_>,
    ) -> Result<()> {
        let task = |_: &mut Room<'_>, items| {
            V::enter(
                #[inline(always)]
                || match inputs[0].holds::<u64>() {
                    true => self.add::<u64>(dx, inputs, items),
                    false => self.add::<u32>(dx, inputs, items),
                },
            )
        };
        // SAFETY: each item is one band of dx, outside which it writes nothing, and the inputs are only read.
        unsafe { share_out(scratch, dx.dims()[1] * self.bands, &task) };
        Ok(())
    }
}
