//! The tile of one tensor, as the layers' kernels see it. Each access is checked against its dims.
#![allow(unsafe_code)]

use super::number::Number;
use super::row::{Row, Sheet};

/// How many bytes ahead to prefetch. A CPU's own prefetcher stops at each page.
const PREFETCH_DISTANCE: usize = 2048;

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
        let start = self.start.cast::<T>().wrapping_add(a * strides[0] + b * strides[1]);
        // SAFETY: the assertion keeps the sheet inside the slab, for which `new`'s caller vouches.
        let sheet = unsafe { Sheet::from_raw_parts(start, dims[2], dims[3], strides[2]) };
        sheet.with_habits(if is_far { PREFETCH_DISTANCE } else { 0 }, streams)
    }

    /// The sheets of one outer position, each as one row. Their rows lie end to end.
    #[inline(always)]
    pub(super) fn flat_sheets(self, outer: usize) -> Sheet<'a, WRITES> {
        let first = self.sheet_of([outer, 0]).flat();
        // SAFETY: each of the slab's sheets is as flat as the first.
        unsafe { first.repeated(self.shape.dims[1], self.shape.strides[1]) }
    }

    /// For a tile of three dims or fewer.
    #[inline(always)]
    pub(super) fn sheet(self, outer: usize) -> Sheet<'a, WRITES> {
        self.sheet_of([0, outer])
    }

    /// A row, unless the operand is absent.
    #[inline(always)]
    pub(super) fn row_if_any(self, index: usize) -> Option<Row<'a, WRITES>> {
        Some(self.present()?.sheet(0).row(index))
    }

    #[inline(always)]
    pub(super) fn vector(self) -> Option<Row<'a, WRITES>> {
        self.row_if_any(0)
    }
}
