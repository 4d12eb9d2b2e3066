//! Indices that count the positions of a plane or of a lane: making them from a pooling's taps, and checking them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::number::Number;
use super::slab::Slab;
use super::team::in_ranges;
use super::work::{Sources, Targets, TileKernel, vectorised};
use crate::Result;
use crate::kernel::vector::WideVector;
use crate::primitive::WindowAxis;
use crate::runtime::threads::threads_for;

/// The origin of a window that lies wholly in the padding.
const MISSES: u32 = 1 << 31;

/// An index of 32 or 64 bits, in which all ones stand for no position.
pub(super) trait Index: Number + Into<u64> {
    fn widened(position: u32) -> Self;
}

impl Index for u32 {
    #[inline(always)]
    fn widened(position: u32) -> Self {
        position
    }
}

impl Index for u64 {
    #[inline(always)]
    fn widened(position: u32) -> Self {
        i64::from(position.cast_signed()).cast_unsigned()
    }
}

/// Output: for each window of a pooling with these axes, the row-major position at which it starts, as an i32.
pub(crate) struct WindowOrigins(pub(crate) Vec<WindowAxis>);

impl TileKernel for WindowOrigins {
    const NAME: &'static str = "native:pooling";

    #[inline(always)]
    fn compute<V: WideVector>(&self, &[origins, ..]: &Targets<'_>, _: &Sources<'_>) -> Result<()> {
        let (origins, mut filled) = (origins.sheet_of::<u32>([0, 0]).row(0), 1);
        origins.set(0, 0);
        // Each axis spreads the origins of those before it, from the last, so that none is overwritten before it is read.
        for axis in &self.0 {
            let (windows, may_miss) = (axis.output(), axis.may_miss_input());
            for outer in (0..filled).rev() {
                let (earlier, row) = (origins.get(outer), origins.narrow(outer * windows, windows));
                let base = earlier.wrapping_mul(axis.input as u32).wrapping_sub(axis.before as u32);
                for window in 0..windows {
                    let misses = earlier == MISSES || (may_miss && misses_input(axis, window));
                    row.set(
                        window,
                        if misses {
                            MISSES
                        } else {
                            base.wrapping_add((window * axis.stride) as u32)
                        },
                    );
                }
            }
            filled *= windows;
        }
        Ok(())
    }
}

fn misses_input(axis: &WindowAxis, window: usize) -> bool {
    let start = window * axis.stride;
    let first_tap = axis.before.saturating_sub(start).div_ceil(axis.dilation);
    first_tap >= axis.kernel || start + first_tap * axis.dilation >= axis.before + axis.input
}

/// Output: indices, of the dims `[outer, rows, len]`. Inputs: their distances from the origins of their windows, and those
/// origins, which may have one column.
pub(crate) struct Locating;

impl Locating {
    #[inline(always)]
    fn locate<I: Index>(indices: Slab<'_, true>, &[offsets, origins, ..]: &Sources<'_>) {
        let [_, outers, rows, len] = indices.dims();
        let position = |origin: u32, offset| {
            I::widened(if origin == MISSES { u32::MAX } else { origin.wrapping_add(offset) })
        };
        for at in (0..outers).map(|outer| [0, outer]) {
            for row in 0..rows {
                let indices = indices.sheet_of::<I>(at).row(row);
                let (offsets, origins) = (
                    offsets.sheet_of::<u32>(at).row(row).narrow(0, len),
                    origins.sheet_of::<u32>(at).row(row),
                );
                // The compiler vectorises these loops.
                if origins.len() == 1 {
                    let origin = origins.get(0);
                    (0..len).for_each(
                        #[inline(always)]
                        |index| indices.set(index, position(origin, offsets.get(index))),
                    );
                } else {
                    let origins = origins.narrow(0, len);
                    (0..len).for_each(
                        #[inline(always)]
                        |index| {
                            indices.set(index, position(origins.get(index), offsets.get(index)))
                        },
                    );
                }
            }
        }
    }
}

impl TileKernel for Locating {
    const NAME: &'static str = "native:pooling";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[indices, ..]: &Targets<'_>,
        inputs: &Sources<'_>,
    ) -> Result<()> {
        match indices.holds::<u64>() {
            true => Self::locate::<u64>(indices, inputs),
            false => Self::locate::<u32>(indices, inputs),
        }
        Ok(())
    }
}

/// Whether a range that starts at -1 or 0 holds every index. A pooling has one for each element of dy, so up to this many threads look.
pub(crate) fn are_within<I: Copy + Sync + Into<i64>>(
    indices: &[I],
    range: &Range<i64>,
    threads: usize,
) -> bool {
    let (first, last, has_stray) = (range.start, range.end - 1, AtomicBool::new(false));
    in_ranges(indices.len(), threads_for(indices.len(), threads), &|own| {
        // One of these distances is negative for a stray index. The compiler vectorises the loop, since it has no early exit.
        let distances =
            |&index: &I| index.into().wrapping_sub(first) | last.wrapping_sub(index.into());
        if vectorised!(V => indices[own].iter().fold(0, |all, index| all | distances(index))) < 0 {
            has_stray.store(true, Relaxed);
        }
    });
    !has_stray.into_inner()
}
