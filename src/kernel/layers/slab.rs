//! The tile of one tensor, as the layers' kernels see it. Each access is checked against its dims.
//!
//! These are pointers and not slices, since an output may be an input.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::kernel::vector::isa::prefetch;
use crate::kernel::vector::{LINE, MAX_WIDTH, Vector, Wide, WideVector};

/// How many bytes ahead to prefetch. A CPU's own prefetcher stops at each page.
const PREFETCH_DISTANCE: usize = 2048;
/// From this many elements on, a row repays a partial vector that aligns the others' stores.
const ALIGNED_ROW: usize = 256;

/// A type that any bits are a value of.
pub(in crate::kernel) trait Number: Copy + Default {}

impl Number for u8 {}
impl Number for u32 {}
impl Number for f32 {}
impl Number for f64 {}

/// Four dims, of which the last is contiguous. An operand that is absent has dims of 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct SlabShape {
    pub(crate) dims: [usize; 4],
    /// In elements.
    pub(crate) strides: [usize; 3],
    pub(crate) element_size: usize,
    pub(crate) is_far: bool,
    pub(crate) streams: bool,
}

impl SlabShape {
    /// The bytes from the first element to the end of the last.
    pub(crate) fn span(&self) -> usize {
        let steps = (0..3).map(|axis| self.dims[axis].saturating_sub(1) * self.strides[axis]);
        (steps.sum::<usize>() + self.dims[3]) * self.element_size
    }
}

#[derive(Clone, Copy)]
pub(in crate::kernel) struct Slab<'a, const WRITES: bool = false> {
    start: *mut u8,
    shape: &'a SlabShape,
}

/// The last two dims of a slab.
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

impl<'a, const WRITES: bool> Slab<'a, WRITES> {
    /// # Safety
    ///
    /// The elements that `shape` names lie at `start` for `'a`, and are aligned. No other thread
    /// writes them, and if it `WRITES`, they are writable and no other thread reads them.
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut u8, shape: &'a SlabShape) -> Self {
        Self { start, shape }
    }

    #[inline(always)]
    pub(super) fn dims(self) -> [usize; 4] {
        self.shape.dims
    }

    /// Whether all positions of one of the first three dims are the same elements.
    #[inline(always)]
    pub(super) fn repeats_along(self, axis: usize) -> bool {
        self.shape.strides[axis] == 0
    }

    #[inline(always)]
    pub(super) fn holds<T>(self) -> bool {
        self.shape.element_size == size_of::<T>()
    }

    #[inline(always)]
    pub(super) fn present(self) -> Option<Self> {
        (self.shape.element_size > 0).then_some(self)
    }

    #[inline(always)]
    pub(super) fn sheet_of<T: Number>(self, [a, b]: [usize; 2]) -> Sheet<'a, WRITES, T> {
        let SlabShape { dims, strides, is_far, streams, .. } = *self.shape;
        assert!(a < dims[0] && b < dims[1] && self.holds::<T>());
        let first = Row {
            start: self.start.cast::<T>().wrapping_add(a * strides[0] + b * strides[1]),
            len: dims[3],
            ahead: if is_far { PREFETCH_DISTANCE } else { 0 },
            streams,
            memory: PhantomData,
        };
        Sheet { first, rows: dims[2], stride: strides[2] }
    }

    /// The sheets of one outer position, each as one row. Their rows lie end to end.
    #[inline(always)]
    pub(super) fn flat_sheets(self, outer: usize) -> Sheet<'a, WRITES> {
        let first = self.sheet_of([outer, 0]).flat();
        Sheet { first, rows: self.shape.dims[1], stride: self.shape.strides[1] }
    }

    /// For a tile of three dims or fewer.
    #[inline(always)]
    pub(super) fn sheet(self, outer: usize) -> Sheet<'a, WRITES> {
        self.sheet_of([0, outer])
    }

    /// The first row, unless the operand is absent.
    #[inline(always)]
    pub(super) fn vector(self) -> Option<Row<'a, WRITES>> {
        Some(self.present()?.sheet(0).row(0))
    }
}

impl<'a, const WRITES: bool, T: Number> Sheet<'a, WRITES, T> {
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

impl<'a> Row<'a> {
    #[inline(always)]
    pub(super) fn of(elements: &'a [f32]) -> Self {
        let (start, len) = (elements.as_ptr().cast_mut(), elements.len());
        Self { start, len, ahead: 0, streams: false, memory: PhantomData }
    }

    /// Takes it as `rows` rows of `pitch` elements, and keeps `len` of each from `start` on.
    #[inline(always)]
    pub(super) fn columns(self, rows: usize, pitch: usize, start: usize, len: usize) -> Sheet<'a> {
        assert!(rows.checked_mul(pitch) == Some(self.len));
        Sheet { first: self.narrow(0, pitch).narrow(start, len), rows, stride: pitch }
    }
}

impl<const WRITES: bool, T: Number> Row<'_, WRITES, T> {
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

    #[inline(always)]
    pub(super) fn clear(self) {
        // SAFETY: these are the row's own elements, and it is writable.
        unsafe { self.start.write_bytes(0, self.len) };
    }
}

impl<const WRITES: bool> Row<'_, WRITES> {
    /// The elements past the piece are 0.
    #[inline(always)]
    pub(super) fn load<V: Vector>(self, Piece { start, count }: Piece) -> V {
        // SAFETY: `address` checks the elements that each arm reads.
        unsafe {
            match count >= V::WIDTH {
                true => self.address(start, V::WIDTH).cast::<V>().read_unaligned(),
                false => V::read_first(self.address(start, count).cast(), count),
            }
        }
    }

    /// A vector's worth of 16-bit numbers, from the bytes of half as many elements.
    #[inline(always)]
    pub(super) fn load_halves<V: Vector>(self, start: usize) -> V::Halves {
        const { assert!(size_of::<V::Halves>() == size_of::<V>() / 2) };
        // SAFETY: `address` checks those elements, and any bits are valid halves.
        unsafe { self.address(start, V::WIDTH / 2).cast::<V::Halves>().read_unaligned() }
    }

    /// As `load`, for a pass that walks along a tensor for the first time.
    #[inline(always)]
    pub(super) fn fetch<V: Vector>(self, piece: Piece) -> V {
        self.prefetch(piece);
        self.load(piece)
    }

    #[inline(always)]
    pub(super) fn prefetch(self, piece: Piece) {
        prefetch(self.start.wrapping_add(piece.start).wrapping_byte_add(self.ahead).cast());
    }
}

impl Row<'_, true> {
    #[inline(always)]
    pub(super) fn store<V: Vector>(self, Piece { start, count }: Piece, value: V) {
        // SAFETY: `address` checks the elements that each arm writes, and the row is writable.
        unsafe {
            match count >= V::WIDTH {
                true => self.address(start, V::WIDTH).cast::<V>().write_unaligned(value),
                false => value.write_first(self.address(start, count).cast(), count),
            }
        }
    }

    /// Writes all of a row that the kernel does not read again, and so may write past the cache.
    #[inline(always)]
    pub(super) fn fill<V: Vector>(self, mut value: impl FnMut(Piece) -> V) {
        let is_long = self.len >= ALIGNED_ROW;
        if !is_long && !self.streams {
            return Piece::for_each::<V>(
                self.len,
                #[inline(always)]
                |piece| {
                    self.prefetch(piece);
                    self.store(piece, value(piece));
                },
            );
        }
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
