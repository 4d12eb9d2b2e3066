//! Cuts a row into vectors, and a range into chunks.

use std::ops::Range;

use crate::kernel::vector::Vector;

/// The elements of a row that one vector takes.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct Piece {
    pub(super) start: usize,
    pub(super) count: usize,
}

impl Piece {
    #[inline(always)]
    pub(super) fn whole<V: Vector>(start: usize) -> Self {
        Self { start, count: V::WIDTH }
    }

    /// As many as a row of `len` has from `start` on, which may be none.
    #[inline(always)]
    pub(super) fn within<V: Vector>(start: usize, len: usize) -> Self {
        let start = start.min(len);
        Self { start, count: (len - start).min(V::WIDTH) }
    }

    /// Visits a row of `len` elements.
    #[inline(always)]
    pub(super) fn for_each<V: Vector>(len: usize, mut visit: impl FnMut(Self)) {
        let mut start = 0;
        while len - start >= V::WIDTH {
            visit(Self::whole::<V>(start));
            start += V::WIDTH;
        }
        if start < len {
            visit(Self { start, count: (len - start) % V::WIDTH });
        }
    }

    /// Replaces the elements past the piece by those of `idle`.
    #[inline(always)]
    pub(super) fn or<V: Vector>(self, value: V, idle: impl Into<V>) -> V {
        if self.count >= V::WIDTH { value } else { V::select(V::first(self.count), value, idle) }
    }
}

/// Cuts a range into chunks of `len`, of which the last may be shorter.
pub(super) fn chunks(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

/// Cuts a range of positions in rows of `len` at the ends of the rows. Yields each row's number, and the part of it.
pub(super) fn runs(range: Range<usize>, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let rows = if range.is_empty() { 0..0 } else { range.start / len..range.end.div_ceil(len) };
    rows.map(move |row| {
        (row, range.start.saturating_sub(row * len)..len.min(range.end - row * len))
    })
}
