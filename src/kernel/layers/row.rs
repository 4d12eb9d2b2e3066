//! Rows of numbers, and sheets of rows. Each access is checked against their lengths.
//!
//! These are pointers and not slices, since an output may be an input.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::number::{Float, Number};
use super::piece::Piece;
use crate::kernel::vector::isa::prefetch;
use crate::kernel::vector::{LINE, MAX_WIDTH, Vector, Wide, WideVector};

/// From this many elements on, a row repays a partial vector that aligns the others' stores.
const ALIGNED_ROW: usize = 256;

/// Rows of one length, at equal distances.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct Sheet<'a, const WRITES: bool = false, T = f32> {
    first: Row<'a, WRITES, T>,
    rows: usize,
    stride: usize,
}

#[derive(Clone, Copy)]
pub(in crate::kernel) struct Row<'a, const WRITES: bool = false, T = f32> {
    start: *mut T,
    len: usize,
    /// In bytes. It is 0 where prefetching does not pay.
    ahead: usize,
    streams: bool,
    memory: PhantomData<&'a [T]>,
}

impl<'a, const WRITES: bool, T: Number> Sheet<'a, WRITES, T> {
    /// # Safety
    ///
    /// The rows lie `stride` elements apart from `start` on for `'a`, and are aligned. No other thread writes
    /// them, and if it `WRITES`, they are writable and no other thread reads them.
    #[inline(always)]
    pub(super) unsafe fn from_raw_parts(
        start: *mut T,
        rows: usize,
        len: usize,
        stride: usize,
    ) -> Self {
        Self {
            first: Row { start, len, ahead: 0, streams: false, memory: PhantomData },
            rows,
            stride,
        }
    }

    /// Sets how many bytes ahead its rows prefetch, and whether they may be written past the cache.
    #[inline(always)]
    pub(super) fn with_habits(self, ahead: usize, streams: bool) -> Self {
        Self { first: Row { ahead, streams, ..self.first }, ..self }
    }

    #[inline(always)]
    pub(super) fn read_only(self) -> Sheet<'a, false, T> {
        Sheet { first: self.first.read_only(), rows: self.rows, stride: self.stride }
    }

    /// The same bytes as numbers of another type, if each row is aligned for that.
    #[inline(always)]
    pub(super) fn try_cast<U: Number>(self) -> Option<Sheet<'a, WRITES, U>> {
        let Row { start, len, ahead, streams, .. } = self.first;
        let [len, stride] = [len * size_of::<T>(), self.stride * size_of::<T>()];
        let first = Row {
            start: start.cast(),
            len: len / size_of::<U>(),
            ahead,
            streams,
            memory: PhantomData,
        };
        let sheet = Sheet { first, rows: self.rows, stride: stride / size_of::<U>() };
        (self.rows == 0 || (start.addr() | stride).is_multiple_of(size_of::<U>())).then_some(sheet)
    }

    #[inline(always)]
    pub(super) fn cast<U: Number>(self) -> Sheet<'a, WRITES, U> {
        self.try_cast().expect("the rows are aligned")
    }

    /// Its first byte, and how many follow up to the end of its last row.
    #[inline(always)]
    pub(super) fn extent(self) -> (*mut u8, usize) {
        let elements = self.rows.checked_sub(1).map_or(0, |last| last * self.stride + self.len());
        (self.first.start.cast(), elements * size_of::<T>())
    }

    #[inline(always)]
    pub(super) fn stride(self) -> usize {
        self.stride
    }

    #[inline(always)]
    pub(super) fn narrow_rows(self, first: usize, count: usize) -> Self {
        assert!(count <= self.rows && first <= self.rows - count);
        let start = self.first.start.wrapping_add(first * self.stride);
        Self { first: Row { start, ..self.first }, rows: count, ..self }
    }

    #[inline(always)]
    pub(super) fn narrow_columns(self, start: usize, len: usize) -> Self {
        Self { first: self.first.narrow(start, len), ..self }
    }

    /// Its first rows and columns.
    #[inline(always)]
    pub(super) fn corner(self, rows: usize, len: usize) -> Self {
        self.narrow_rows(0, rows).narrow_columns(0, len)
    }

    #[inline(always)]
    pub(super) fn rows(self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.first.len
    }

    #[inline(always)]
    pub(super) fn row(self, index: usize) -> Row<'a, WRITES, T> {
        assert!(index < self.rows);
        Row { start: self.first.start.wrapping_add(index * self.stride), ..self.first }
    }

    /// The elements before the first aligned vector of each row, if the rows are long and agree on that.
    #[inline(always)]
    pub(super) fn lead_in<V: Vector>(self) -> usize {
        let gains = self.first.len >= ALIGNED_ROW && self.stride.is_multiple_of(V::WIDTH);
        if gains { self.first.start.addr().wrapping_neg() / size_of::<T>() % V::WIDTH } else { 0 }
    }

    /// Whether its rows lie end to end.
    #[inline(always)]
    pub(super) fn is_flat(self) -> bool {
        self.rows == 1 || self.stride == self.first.len
    }

    /// All its rows as one.
    #[inline(always)]
    pub(super) fn flat(self) -> Row<'a, WRITES, T> {
        assert!(self.is_flat());
        Row { len: self.rows * self.first.len, ..self.first }
    }

    /// `count` rows that lie `step` apart.
    #[inline(always)]
    pub(super) fn every(self, first: usize, count: usize, step: usize) -> Self {
        assert!(count.saturating_sub(1).saturating_mul(step).saturating_add(first) < self.rows);
        Self { first: self.row(first), rows: count, stride: self.stride.wrapping_mul(step) }
    }
}

impl<'a, T: Number> Row<'a, false, T> {
    /// Views some of its elements as rows that lie `stride` apart, and may overlap.
    #[inline(always)]
    pub(super) fn rows_from(
        self,
        start: usize,
        [rows, len]: [usize; 2],
        stride: usize,
    ) -> Sheet<'a, false, T> {
        let all =
            self.narrow(start, rows.saturating_sub(1).saturating_mul(stride).saturating_add(len));
        Sheet { first: all.narrow(0, len), rows, stride }
    }

    /// Views it as so many equal rows.
    #[inline(always)]
    pub(super) fn as_rows(self, rows: usize) -> Sheet<'a, false, T> {
        Sheet { first: self, rows, stride: 0 }
    }

    #[inline(always)]
    pub(super) fn of(elements: &'a [T]) -> Self {
        let (start, len) = (elements.as_ptr().cast_mut(), elements.len());
        Self { start, len, ahead: 0, streams: false, memory: PhantomData }
    }
}

impl<'a, T: Number> Row<'a, true, T> {
    #[inline(always)]
    pub(super) fn of_mut(elements: &'a mut [T]) -> Self {
        let (start, len) = (elements.as_mut_ptr(), elements.len());
        Self { start, len, ahead: 0, streams: false, memory: PhantomData }
    }

    /// # Safety
    ///
    /// Nothing else touches the elements while the slice lives, and none is read before it has been written.
    #[inline(always)]
    pub(super) unsafe fn into_slice(self) -> &'a mut [T] {
        // SAFETY: these are the row's own elements, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl<T: Number> Sheet<'_, true, T> {
    #[inline(always)]
    pub(super) fn clear(self) {
        match self.rows > 0 && self.is_flat() {
            true => self.flat().clear(),
            false => (0..self.rows).for_each(|row| self.row(row).clear()),
        }
    }
}

impl<T: Float> Sheet<'_, true, T> {
    /// Rounds the first rows and columns of another sheet into this one, or adds them to it.
    #[inline(always)]
    pub(super) fn store<V: Vector>(self, from: Sheet<'_>, accumulates: bool) {
        let from = from.corner(self.rows, self.len());
        for row in 0..self.rows {
            let (to, from) = (self.row(row), from.row(row));
            Piece::for_each::<V>(
                to.len(),
                #[inline(always)]
                |piece| {
                    let value = from.load::<V>(piece);
                    to.store(piece, if accumulates { to.load::<V>(piece) + value } else { value });
                },
            );
        }
    }
}

impl<'a, const WRITES: bool, T: Number> Row<'a, WRITES, T> {
    /// # Safety
    ///
    /// As for [`Sheet::from_raw_parts`].
    #[inline(always)]
    pub(super) unsafe fn repeated(self, rows: usize, stride: usize) -> Sheet<'a, WRITES, T> {
        Sheet { first: self, rows, stride }
    }

    #[inline(always)]
    pub(super) fn as_sheet(self) -> Sheet<'a, WRITES, T> {
        Sheet { first: self, rows: 1, stride: self.len }
    }

    /// Takes it as rows of `len` elements that lie end to end.
    #[inline(always)]
    pub(super) fn folded(self, len: usize) -> Sheet<'a, WRITES, T> {
        Sheet { first: Self { len, ..self }, rows: self.len / len, stride: len }
    }

    #[inline(always)]
    pub(super) fn read_only(self) -> Row<'a, false, T> {
        let Self { start, len, ahead, streams, memory } = self;
        Row { start, len, ahead, streams, memory }
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn narrow(self, start: usize, len: usize) -> Self {
        Self { start: self.address(start, len), len, ..self }
    }

    /// Panics unless the row has `count` elements from `start` on.
    #[inline(always)]
    fn address(self, start: usize, count: usize) -> *mut T {
        assert!(count <= self.len && start <= self.len - count);
        self.start.wrapping_add(start)
    }

    #[inline(always)]
    pub(super) fn prefetch(self, piece: Piece) {
        prefetch(self.start.wrapping_add(piece.start).wrapping_byte_add(self.ahead).cast());
    }

    #[inline(always)]
    pub(super) fn get(self, index: usize) -> T {
        // SAFETY: `address` checks the element, and any bits are a `Number`.
        unsafe { self.address(index, 1).read() }
    }
}

impl<T: Number> Row<'_, true, T> {
    #[inline(always)]
    pub(super) fn set(self, index: usize, value: T) {
        // SAFETY: `address` checks the element, and the row is writable.
        unsafe { self.address(index, 1).write(value) };
    }

    /// Copies a row of the same length, which may be this one.
    #[inline(always)]
    pub(super) fn copy_from(self, from: Row<'_, false, T>) {
        assert_eq!(self.len, from.len);
        // SAFETY: these are the rows' own elements, and this one is writable.
        unsafe { self.start.copy_from(from.start, self.len) };
    }

    #[inline(always)]
    pub(super) fn clear(self) {
        // SAFETY: these are the row's own elements, and it is writable.
        unsafe { self.start.write_bytes(0, self.len) };
    }
}

impl<const WRITES: bool> Row<'_, WRITES, u8> {
    /// Tells which of a whole vector's bytes are not 0.
    #[inline(always)]
    pub(super) fn load_bools<V: Vector>(self, start: usize) -> V::Mask {
        // SAFETY: `address` checks the bytes.
        unsafe { V::read_bools(self.address(start, V::WIDTH)) }
    }

    /// Does the same for a piece. The elements past it are false.
    #[inline(always)]
    pub(super) fn load_mask<V: Vector>(self, Piece { start, count }: Piece) -> V::Mask {
        match count >= V::WIDTH {
            true => self.load_bools::<V>(start),
            // SAFETY: `address` checks the bytes.
            false => unsafe { V::read_first_bools(self.address(start, count), count) },
        }
    }
}

impl<const WRITES: bool, T: Float> Row<'_, WRITES, T> {
    /// The elements past the piece are 0.
    #[inline(always)]
    pub(super) fn load<V: Vector>(self, Piece { start, count }: Piece) -> V {
        // SAFETY: `address` checks the elements that each arm reads.
        unsafe {
            match count >= V::WIDTH {
                true => T::read(self.address(start, V::WIDTH)),
                false => T::read_first(self.address(start, count), count),
            }
        }
    }

    /// As `load`, for a pass that walks along a tensor for the first time.
    #[inline(always)]
    pub(super) fn fetch<V: Vector>(self, piece: Piece) -> V {
        self.prefetch(piece);
        self.load(piece)
    }

    /// Prefetches for one of its first four vectors. Together they ask only once for each cache line.
    #[inline(always)]
    pub(super) fn prefetch_of_quad<V: Vector>(self, index: usize) {
        if (index * V::WIDTH * size_of::<T>()).is_multiple_of(LINE) {
            self.prefetch(Piece::whole::<V>(index * V::WIDTH));
        }
    }

    /// Fetches one of the four whole vectors from `start` on.
    #[inline(always)]
    pub(super) fn fetch_of_quad<V: Vector>(self, start: usize, index: usize) -> V {
        let quad = self.narrow(start, 4 * V::WIDTH);
        quad.prefetch_of_quad::<V>(index);
        quad.load(Piece::whole::<V>(index * V::WIDTH))
    }
}

impl<T: Float> Row<'_, true, T> {
    #[inline(always)]
    pub(super) fn store<V: Vector>(self, Piece { start, count }: Piece, value: V) {
        // SAFETY: `address` checks the elements that each arm writes, and the row is writable.
        unsafe {
            match count >= V::WIDTH {
                true => T::write(self.address(start, V::WIDTH), value),
                false => T::write_first(self.address(start, count), count, value),
            }
        }
    }
}

impl Row<'_, true> {
    /// Writes all of a row that the kernel does not read again, and so may write past the cache.
    #[inline(always)]
    pub(super) fn fill<V: Vector>(self, value: impl FnMut(Piece) -> V) {
        if self.gains_by_alignment() { self.fill_aligned(value) } else { self.fill_in_order(value) }
    }

    #[inline(always)]
    pub(super) fn streams(self) -> bool {
        self.streams
    }

    #[inline(always)]
    pub(super) fn gains_by_alignment(self) -> bool {
        self.len >= ALIGNED_ROW || self.streams
    }

    /// As [`fill`](Self::fill), with whole vectors from its start on.
    #[inline(always)]
    pub(super) fn fill_in_order<V: Vector>(self, mut value: impl FnMut(Piece) -> V) {
        Piece::for_each::<V>(
            self.len,
            #[inline(always)]
            |piece| {
                self.prefetch(piece);
                self.store(piece, value(piece));
            },
        );
    }

    /// As [`fill`](Self::fill), with a partial vector first if that aligns a long row's others.
    #[inline(always)]
    pub(super) fn fill_aligned<V: Vector>(self, mut value: impl FnMut(Piece) -> V) {
        let is_long = self.len >= ALIGNED_ROW;
        let to_line = self.start.addr().wrapping_neg() % LINE / size_of::<f32>();
        let is_lines = to_line == 0 && self.len.is_multiple_of(LINE / size_of::<f32>());
        let streams = self.streams && (is_long || is_lines);
        if streams && !is_lines {
            // The line at the end of the next row is written through the cache, and would hold up the streams.
            prefetch(self.start.wrapping_add(2 * self.len).cast());
        }
        let (mut start, mut count) = (0, if is_long { to_line % V::WIDTH } else { 0 });
        // The partial vectors at both ends share their code.
        loop {
            if count > 0 {
                let piece = Piece { start, count: count % V::WIDTH };
                self.store(piece, value(piece));
                start += count;
            }
            while self.len - start >= V::WIDTH {
                let piece = Piece::whole::<V>(start);
                let (vector, address) = (value(piece), self.address(start, V::WIDTH));
                match streams {
                    // SAFETY: `address` checks the elements, and the first piece has aligned them.
                    // `TileWork::run` ends the streaming.
                    true => unsafe { vector.stream(address.cast()) },
                    false => {
                        self.prefetch(piece);
                        self.store(piece, vector);
                    }
                }
                start += V::WIDTH;
            }
            count = self.len - start;
            if count == 0 {
                return;
            }
        }
    }
}

impl<const WRITES: bool> Row<'_, WRITES, f64> {
    /// The elements past the piece are 0.
    #[inline(always)]
    pub(super) fn load_wide<V: WideVector>(self, Piece { start, count }: Piece) -> Wide<V> {
        let (mut elements, mut from) = ([0.0; MAX_WIDTH], self.address(start, count).cast_const());
        if count < V::WIDTH {
            (0..count).for_each(|index| elements[index] = self.get(start + index));
            from = elements.as_ptr();
        }
        // SAFETY: `address` checks a whole vector's elements, and no vector is wider than the array.
        unsafe { from.cast::<Wide<V>>().read_unaligned() }
    }
}

impl Row<'_, true, f64> {
    #[inline(always)]
    pub(super) fn add<V: WideVector>(self, Piece { start, count }: Piece, value: Wide<V>) {
        if count >= V::WIDTH {
            let address = self.address(start, V::WIDTH).cast::<Wide<V>>();
            // SAFETY: `address` checks the elements, and the row is writable.
            return unsafe { address.write_unaligned(address.read_unaligned().plus(value)) };
        }
        for (index, term) in (start..start + count).zip(value.elements()) {
            self.set(index, self.get(index) + term);
        }
    }
}
