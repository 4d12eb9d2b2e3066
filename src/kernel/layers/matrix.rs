//! Matrices within tensors of any type and layout. A routine copies them to and from sheets of its own.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::number::{Float, Number, with_float};
use super::piece::Piece;
use super::prefetcher::Stripes;
use super::row::{Row, Sheet};
use super::work::vectorised;
use crate::kernel::Strided;
use crate::kernel::vector::{MAX_WIDTH, Vector};
use crate::tensor::{Request, Spec};
use crate::{DataType, Output, Result, TensorRef};

/// A whole tensor of a call.
#[derive(Clone, Copy)]
pub(crate) struct AnyTensor<'a, const WRITES: bool = false> {
    start: *mut u8,
    spec: &'a Spec,
    accumulates: bool,
}

// SAFETY: nothing writes an input, and `Matrix::store` leaves it to its caller to keep the threads apart.
unsafe impl<const WRITES: bool> Sync for AnyTensor<'_, WRITES> {}

#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, const WRITES: bool = false> {
    origin: *mut u8,
    pub(super) data_type: DataType,
    accumulates: bool,
    rows: Positions,
    columns: Positions,
    memory: PhantomData<&'a [u8]>,
}

/// A range of positions along one axis.
#[derive(Clone, Copy)]
struct Positions {
    first: usize,
    len: usize,
    /// The elements from one position to the next, or from one block to the next.
    stride: usize,
    /// The logarithm of the block size.
    block_bits: u32,
}

impl Positions {
    fn repeating(len: usize) -> Self {
        Self { first: 0, len, stride: 0, block_bits: 0 }
    }

    #[inline]
    fn offset(self, index: usize) -> usize {
        assert!(index < self.len);
        let position = self.first + index;
        (position >> self.block_bits) * self.stride + position % (1 << self.block_bits)
    }

    #[inline]
    fn narrow(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { first: self.first + range.start, len: range.len(), ..self }
    }
}

impl<'a> AnyTensor<'a> {
    pub(crate) fn of_input(input: &'a TensorRef<'_>) -> Result<Self> {
        Ok(Self { start: input.try_as_ptr()?.cast_mut(), spec: input.spec(), accumulates: false })
    }
}

impl<'a> AnyTensor<'a, true> {
    /// Returns `None` for an output that is skipped.
    ///
    /// # Safety
    ///
    /// No other call is using the output.
    pub(crate) unsafe fn of_output(output: &'a Output<'_>) -> Option<Self> {
        let accumulates = output.request() == Request::Accumulate;
        let tensor = Self { start: output.address(), spec: output.spec(), accumulates };
        (output.request() != Request::Skip).then_some(tensor)
    }

    /// The tensor as the input of a pass in place.
    pub(crate) fn as_input(self) -> AnyTensor<'a> {
        AnyTensor { start: self.start, spec: self.spec, accumulates: false }
    }

    pub(super) fn accumulates(self) -> bool {
        self.accumulates
    }

    /// Zeroes the end of each last block.
    ///
    /// # Safety
    ///
    /// No other thread is using the tensor.
    pub(crate) unsafe fn clear_padding(self) {
        let (layout, size) = (&self.spec.layout, self.spec.data_type.size());
        let Some(axis) = layout.block().filter(|_| !layout.is_empty()).map(|block| block.axis())
        else {
            return;
        };
        let len = self.dims()[axis];
        for lane in 0..layout.len() / len {
            let last = self.lane(axis, lane).address(0, len - 1);
            // SAFETY: the padding follows a lane's last element, and belongs to the output.
            unsafe { last.add(size).write_bytes(0, layout.padding() * size) };
        }
    }
}

impl<'a, const WRITES: bool> AnyTensor<'a, WRITES> {
    pub(crate) fn dims(self) -> &'a [usize] {
        self.spec.layout.dims()
    }

    pub(super) fn spec(self) -> &'a Spec {
        self.spec
    }

    /// An axis that the tensor lacks has one position.
    #[inline]
    fn positions(self, axis: usize) -> Positions {
        let layout = &self.spec.layout;
        let block = layout.block().filter(|block| block.axis() == axis);
        match layout.dims().get(axis) {
            None | Some(1) => Positions::repeating(1),
            Some(&len) => Positions {
                first: 0,
                len,
                stride: layout.strides()[axis],
                block_bits: block.map_or(0, |block| block.size().ilog2()),
            },
        }
    }

    #[inline]
    fn matrix_at(self, offset: usize, rows: Positions, columns: Positions) -> Matrix<'a, WRITES> {
        let data_type = self.spec.data_type;
        let origin = self.start.wrapping_add(offset * data_type.size());
        Matrix {
            origin,
            data_type,
            accumulates: self.accumulates,
            rows,
            columns,
            memory: PhantomData,
        }
    }

    /// The offset of a position along the axes that are not `kept`, which is counted in row-major order.
    fn offset_beside(self, kept: Range<usize>, mut number: usize) -> usize {
        let mut offset = 0;
        for axis in (0..self.dims().len()).rev().filter(|axis| !kept.contains(axis)) {
            let positions = self.positions(axis);
            offset += positions.offset(number % positions.len);
            number /= positions.len;
        }
        assert_eq!(number, 0);
        offset
    }

    /// The last two axes of a tensor of rank 4. A leading dim of 1 serves any position.
    #[inline]
    pub(super) fn head(self, batch: usize, head: usize) -> Matrix<'a, WRITES> {
        let offset = |axis, index| match self.positions(axis) {
            Positions { len: 1, .. } => 0,
            positions => positions.offset(index),
        };
        assert_eq!(self.dims().len(), 4);
        self.matrix_at(offset(0, batch) + offset(1, head), self.positions(2), self.positions(3))
    }

    /// One row of an image of a tensor `[N, C, H, W]`, as a matrix with a row for each pixel.
    pub(super) fn pixels(self, image: usize, row: usize) -> Matrix<'a, WRITES> {
        assert_eq!(self.dims().len(), 4);
        let offset = self.positions(0).offset(image) + self.positions(2).offset(row);
        self.matrix_at(offset, self.positions(3), self.positions(1))
    }

    /// One of the matrices that the last two axes form.
    pub(super) fn matrix(self, number: usize) -> Matrix<'a, WRITES> {
        let Some(rows) = self.dims().len().checked_sub(2) else { return self.lane(0, number) };
        let offset = self.offset_beside(rows..rows + 2, number);
        self.matrix_at(offset, self.positions(rows), self.positions(rows + 1))
    }

    /// One of the lanes along an axis, as a matrix of one row.
    pub(super) fn lane(self, axis: usize, number: usize) -> Matrix<'a, WRITES> {
        let offset = self.offset_beside(axis..axis + 1, number);
        self.matrix_at(offset, Positions::repeating(1), self.positions(axis))
    }

    /// All the matrices, one below the other, if the tensor is plain or is a matrix.
    pub(super) fn stacked(self) -> Option<Matrix<'a, WRITES>> {
        let Some((&len, leading @ [_, _, ..])) = self.dims().split_last() else {
            return Some(self.matrix(0));
        };
        let rows = Positions { stride: len, ..Positions::repeating(leading.iter().product()) };
        self.flat().map(|flat| Matrix { rows, ..flat.narrow_columns(0..len) })
    }

    /// All elements as one row, if the tensor is plain.
    pub(super) fn flat(self) -> Option<Matrix<'a, WRITES>> {
        let layout = &self.spec.layout;
        let columns = Positions { stride: 1, ..Positions::repeating(layout.len()) };
        (layout.format() == Some(crate::Format::Plain))
            .then(|| self.matrix_at(0, Positions::repeating(1), columns))
    }
}

impl<'a, const WRITES: bool> Matrix<'a, WRITES> {
    pub(super) fn rows(self) -> usize {
        self.rows.len
    }

    pub(super) fn len(self) -> usize {
        self.columns.len
    }

    #[inline]
    pub(super) fn narrow_rows(self, rows: Range<usize>) -> Self {
        Self { rows: self.rows.narrow(rows), ..self }
    }

    #[inline]
    pub(super) fn narrow_columns(self, columns: Range<usize>) -> Self {
        Self { columns: self.columns.narrow(columns), ..self }
    }

    #[inline]
    fn address(self, row: usize, column: usize) -> *mut u8 {
        let offset = self.rows.offset(row) + self.columns.offset(column);
        self.origin.wrapping_add(offset * self.data_type.size())
    }

    /// Its memory, unless that is scattered.
    pub(super) fn stripes(self) -> Stripes {
        let (Self { rows, columns, .. }, size) = (self, self.data_type.size());
        if rows.len == 0
            || columns.len == 0
            || columns.stride != 1
            || rows.block_bits + columns.block_bits > 0
        {
            return Stripes::default();
        }
        Stripes {
            start: self.address(0, 0).addr(),
            rows: rows.len,
            len: columns.len * size,
            stride: rows.stride * size,
        }
    }

    fn scalars(self) -> Strided<0> {
        let Self { data_type, accumulates: accumulate, .. } = self;
        Strided { data_type, accumulate, is_far: false, streams: false, strides: [], block: 1 }
    }

    /// The matrix where it lies, if it has elements, and its rows are contiguous and evenly spaced.
    ///
    /// # Safety
    ///
    /// If it `WRITES`, no other thread touches the elements while the sheet lives.
    #[inline(always)]
    unsafe fn in_place<T: Number>(self) -> Option<Sheet<'a, WRITES, T>> {
        let Self { rows, columns, .. } = self;
        assert_eq!(size_of::<T>(), self.data_type.size());
        let is_contiguous =
            columns.len == 1 || (columns.len > 0 && columns.stride == 1 && columns.block_bits == 0);
        let is_even = rows.len == 1 || (rows.len > 0 && rows.block_bits == 0);
        // SAFETY: these are the matrix's own elements, and the caller vouches for the threads.
        (is_contiguous && is_even).then(|| unsafe {
            Sheet::from_raw_parts(self.address(0, 0).cast(), rows.len, columns.len, rows.stride)
        })
    }
}

impl<'a> Matrix<'a> {
    /// Repeats an only row or column.
    #[inline]
    pub(super) fn broadcast(self, rows: usize, columns: usize) -> Self {
        let widened = |own: Positions, len| match own {
            Positions { len: 1, first: 0, .. } => Positions::repeating(len),
            _ => own,
        };
        Self { rows: widened(self.rows, rows), columns: widened(self.columns, columns), ..self }
    }

    /// The bytes of the matrix where it lies, if a kernel can read them there.
    #[inline]
    pub(super) fn bytes(self) -> Option<Sheet<'a, false, u8>> {
        // SAFETY: the sheet does not write.
        with_float!(self.data_type, T => unsafe { self.in_place::<T>() }.map(Sheet::cast))
    }

    /// One element of any type.
    #[inline]
    pub(super) fn get(self, row: usize, column: usize) -> f64 {
        // SAFETY: `address` checks the position.
        unsafe { self.scalars().read(self.address(row, column)) }
    }

    /// Copies floats to the first rows of a sheet, and fills each of those up with zeros.
    pub(super) fn load<U: Float>(self, to: Sheet<'_, true, U>) {
        vectorised!(V => with_float!(self.data_type, T => self.load_as::<V, T, U>(to)));
    }

    #[inline(always)]
    fn load_as<V: Vector, T: Float, U: Float>(self, to: Sheet<'_, true, U>) {
        // SAFETY: the sheet does not write.
        let (from, len) = (unsafe { self.in_place::<T>() }, self.len());
        let (to, rest) = (to.narrow_rows(0, self.rows()), to.len() - len);
        let (to, rest) = (to.narrow_columns(0, len), to.narrow_columns(len, rest));
        match from {
            Some(from) => {
                for row in 0..to.rows() {
                    let (to, from) = (to.row(row), from.row(row));
                    Piece::for_each::<V>(
                        len,
                        #[inline(always)]
                        |piece| to.store(piece, from.load::<V>(piece)),
                    );
                }
            }
            None => {
                for row in 0..to.rows() {
                    for piece in
                        (0..len).step_by(V::WIDTH).map(|start| Piece::within::<V>(start, len))
                    {
                        let elements = self.gather::<T>(row, piece);
                        to.row(row)
                            .store(piece, Row::of(&elements).load::<V>(Piece::whole::<V>(0)));
                    }
                }
            }
        }
        if rest.len() > 0 {
            rest.clear();
        }
    }

    /// A piece of a row, then zeros.
    #[inline(always)]
    fn gather<T: Number>(self, row: usize, piece: Piece) -> [T; MAX_WIDTH] {
        assert_eq!(size_of::<T>(), self.data_type.size());
        let start = self.origin.cast::<T>().wrapping_add(self.rows.offset(row));
        let mut elements = [T::default(); MAX_WIDTH];
        for (column, element) in (piece.start..).zip(&mut elements[..piece.count]) {
            // SAFETY: `offset` checks both positions, and the assertion the type.
            *element = unsafe { start.add(self.columns.offset(column)).read() };
        }
        elements
    }

    /// Copies a matrix of bool or u8 to the corner of a sheet.
    pub(super) fn load_bytes(self, to: Sheet<'_, true, u8>) {
        // SAFETY: the sheet does not write.
        let from = unsafe { self.in_place::<u8>() };
        for row in 0..self.rows() {
            let to = to.row(row).narrow(0, self.len());
            match from {
                Some(from) => to.copy_from(from.row(row)),
                None => {
                    (0..to.len()).for_each(|column| to.set(column, self.get(row, column) as u8))
                }
            }
        }
    }
}

impl<'a> Matrix<'a, true> {
    /// The bytes of the matrix where it lies, if a kernel can write them there.
    ///
    /// # Safety
    ///
    /// No other thread touches the elements while the sheet lives.
    pub(super) unsafe fn bytes_mut(self) -> Option<Sheet<'a, true, u8>> {
        // SAFETY: the caller vouches for the threads.
        with_float!(self.data_type, T => unsafe { self.in_place::<T>() }.map(Sheet::cast))
    }

    /// Writes or adds the corner of a sheet, and rounds once.
    ///
    /// # Safety
    ///
    /// No other thread touches the matrix's elements meanwhile.
    pub(super) unsafe fn store(self, from: Sheet<'_>) {
        vectorised!(V => with_float!(self.data_type, T => {
            // SAFETY: the caller vouches for the threads.
            let Some(to) = (unsafe { self.in_place::<T>() }) else {
                // SAFETY: as above.
                return unsafe { self.scatter(from) };
            };
            to.store::<V>(from, self.accumulates);
        }));
    }

    /// # Safety
    ///
    /// As for [`store`](Self::store).
    #[inline(never)]
    unsafe fn scatter(self, from: Sheet<'_>) {
        for row in 0..self.rows() {
            for column in 0..self.len() {
                // SAFETY: `address` checks the position, and the caller vouches for the threads.
                unsafe {
                    self.scalars()
                        .write(self.address(row, column), from.row(row).get(column).into())
                };
            }
        }
    }
}
