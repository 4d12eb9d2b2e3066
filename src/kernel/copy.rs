//! Copy, convert and add between two strided planes. Operands: destination, source.

use fearless_simd::Simd;

use super::vector::{Plane, VectorKernel, WIDTH, quad, transpose};
use super::{Addresses, Operand, is_vector_type};
use crate::DataType;

/// From here on, `memcpy` repays its call.
const LONG_ROW_BYTES: usize = 1024;
/// From here on, a row repays the set-up of a [`Plane`].
const LONG_SUM: usize = 128;

pub(crate) struct StridedCopy {
    dims: [usize; 2],
    to: Operand<2>,
    from: Operand<2>,
    method: Method,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Rows of bytes.
    Rows,
    /// Short rows of f32, added.
    ShortSums,
    /// Contiguous floats, converted or added in vectors.
    Vectors,
    /// Squares of 4-byte elements, where the source is contiguous down the columns.
    Squares,
    /// One element at a time, unchanged.
    Move,
    /// One f32 at a time, added.
    Add,
    /// One element at a time, through f64.
    Convert,
}

impl StridedCopy {
    pub(crate) fn new(dims: [usize; 2], [to, from]: [Operand<2>; 2]) -> Self {
        let moves_bits = to.data_type == from.data_type && !to.accumulate;
        let has_rows = to.is_contiguous_along(1) && from.is_contiguous_along(1);
        let is_transposed = to.is_contiguous_along(1) && from.is_contiguous_along(0);
        let types = [to.data_type, from.data_type];
        // Moving bytes as f32 keeps their bits, and lets them stream.
        let row_size = dims[1] * to.data_type.size();
        if moves_bits
            && has_rows
            && to.streams
            && to.data_type.size() == 4
            && row_size >= LONG_ROW_BYTES
        {
            let as_f32 = |operand| Operand { data_type: DataType::F32, ..operand };
            return Self { dims, to: as_f32(to), from: as_f32(from), method: Method::Vectors };
        }
        let method = match moves_bits {
            true if has_rows => Method::Rows,
            true if is_transposed
                && to.data_type.size() == 4
                && dims.iter().all(|&dim| dim >= WIDTH) =>
            {
                Method::Squares
            }
            true => Method::Move,
            false if has_rows && types == [DataType::F32; 2] && dims[1] < LONG_SUM => {
                Method::ShortSums
            }
            false if has_rows && types.into_iter().all(is_vector_type) => Method::Vectors,
            false if types == [DataType::F32; 2] => Method::Add,
            false => Method::Convert,
        };
        Self { dims, to, from, method }
    }

    /// Whether to gather the source into rows first, so that vectors can do the arithmetic.
    pub(crate) fn wants_rows(&self) -> bool {
        let is_vector_work =
            is_vector_type(self.to.data_type) && is_vector_type(self.from.data_type);
        let is_arithmetic = matches!(self.method, Method::Add | Method::Convert);
        is_arithmetic && is_vector_work && self.to.is_contiguous_along(1) && self.dims[1] >= WIDTH
    }

    /// Calls `visit(to, from)` for each element, with the longer dim innermost if the other is tiny.
    #[inline(always)]
    fn for_each_element(&self, at: &Addresses, visit: impl Fn(*mut u8, *mut u8)) {
        let (outer, inner) =
            if self.dims[1] < WIDTH && self.dims[0] > self.dims[1] { (1, 0) } else { (0, 1) };
        let (to, from, dims) = (self.to.strides, self.from.strides, self.dims);
        for line in 0..dims[outer] {
            let mut destination = at[0].wrapping_add(line * to[outer]);
            let mut source = at[1].wrapping_add(line * from[outer]);
            let mut visit_next = || {
                visit(destination, source);
                destination = destination.wrapping_add(to[inner]);
                source = source.wrapping_add(from[inner]);
            };
            // Unrolled, since the loop would otherwise cost as much as its body.
            for _ in 0..dims[inner] / 4 {
                quad!(|_| visit_next());
            }
            (0..dims[inner] % 4).for_each(|_| visit_next());
        }
    }

    /// # Safety
    ///
    /// As for [`VectorKernel::run_with`], and the elements have `SIZE` bytes.
    #[inline(always)]
    unsafe fn move_elements<const SIZE: usize>(&self, at: &Addresses) {
        // SAFETY: both addresses are those of an element.
        self.for_each_element(
            at,
            #[inline(always)]
            |to, from| unsafe { to.copy_from_nonoverlapping(from, SIZE) },
        );
    }

    /// # Safety
    ///
    /// As for [`VectorKernel::run_with`], and both operands have contiguous rows of one type.
    #[inline(always)]
    unsafe fn copy_rows(&self, at: &Addresses) {
        let Self { dims: [rows, columns], to, from, .. } = *self;
        let len = columns * to.data_type.size();
        // Each way of copying has a loop of its own, since choosing would cost more than a thin row.
        macro_rules! for_each_row {
            (|$copy:ident| $body:expr) => {
                for row in 0..rows {
                    let (to, from) = (to.element(at[0], row, 0), from.element(at[1], row, 0));
                    // SAFETY: every piece below lies within the `len` bytes of the row.
                    let $copy = |start: usize, size: usize| unsafe {
                        to.add(start).copy_from_nonoverlapping(from.add(start), size)
                    };
                    $body
                }
            };
        }
        macro_rules! both_ends {
            ($piece:literal) => {
                for_each_row!(|copy| {
                    copy(0, $piece);
                    copy(len - $piece, $piece);
                })
            };
        }
        match len {
            0 => {}
            1 => both_ends!(1),
            2..4 => both_ends!(2),
            4..8 => both_ends!(4),
            8..16 => both_ends!(8),
            16..32 => both_ends!(16),
            32..=64 => both_ends!(32),
            65..LONG_ROW_BYTES => for_each_row!(|copy| for piece in 0..len.div_ceil(64) {
                copy((piece * 64).min(len - 64), 64);
            }),
            _ => for_each_row!(|copy| copy(0, len)),
        }
    }

    /// Adds in pieces. The last overlaps its neighbour, so it is summed before any is stored.
    ///
    /// # Safety
    ///
    /// As for [`VectorKernel::run_with`], and both operands have contiguous rows of `PIECE` f32s or more.
    #[inline(always)]
    unsafe fn add_rows<const PIECE: usize>(&self, at: &Addresses) {
        let Self { dims: [rows, columns], to, from, .. } = *self;
        // A piece narrower than a vector gets rows shorter than two pieces, so its count is a constant.
        let before_last =
            if PIECE < WIDTH { usize::from(PIECE > 1) } else { (columns - 1) / PIECE };
        for row in 0..rows {
            let (to, from) = (to.element(at[0], row, 0), from.element(at[1], row, 0));
            let piece =
                |row: *mut u8, start| row.cast::<f32>().wrapping_add(start).cast::<[f32; PIECE]>();
            // SAFETY: every piece lies within the row.
            unsafe {
                let sum = |start| {
                    let (mut sum, term) = (piece(to, start).read(), piece(from, start).read());
                    for i in 0..PIECE {
                        sum[i] += term[i];
                    }
                    sum
                };
                let last = sum(columns - PIECE);
                for index in 0..before_last {
                    piece(to, index * PIECE).write(sum(index * PIECE));
                }
                piece(to, columns - PIECE).write(last);
            }
        }
    }

    /// # Safety
    ///
    /// As for [`VectorKernel::run_with`], and `new` chose [`Method::Squares`].
    #[inline(always)]
    unsafe fn copy_squares<S: Simd>(&self, simd: S, at: &Addresses) {
        let Self { dims: [rows, columns], to, from, .. } = *self;
        // The last square of each dim overlaps its neighbour, which a plain copy allows.
        for row in (0..rows).step_by(WIDTH).map(|row| row.min(rows - WIDTH)) {
            for column in (0..columns).step_by(WIDTH).map(|column| column.min(columns - WIDTH)) {
                // SAFETY: the square lies inside the plane, since both dims reach `WIDTH`.
                unsafe {
                    let square = transpose(simd, from.element(at[1], row, column), from.strides[1]);
                    for (i, line) in square.into_iter().enumerate() {
                        to.element(at[0], row + i, column)
                            .cast::<[f32; WIDTH]>()
                            .write_unaligned(*line);
                    }
                }
            }
        }
    }
}

impl VectorKernel for StridedCopy {
    fn name(&self) -> &'static str {
        "native:copy"
    }

    #[inline(always)]
    unsafe fn run_with<S: Simd>(&self, simd: S, at: &Addresses, _: f64) {
        let (to, from) = (self.to, self.from);
        // SAFETY: `new` checked the strides and types that each method relies on, and the walks
        // stay inside `dims`.
        unsafe {
            match self.method {
                Method::Rows => self.copy_rows(at),
                Method::ShortSums => match self.dims[1] {
                    0 => {}
                    1 => self.add_rows::<1>(at),
                    2..4 => self.add_rows::<2>(at),
                    4..8 => self.add_rows::<4>(at),
                    _ => self.add_rows::<8>(at),
                },
                Method::Squares => self.copy_squares(simd, at),
                Method::Vectors
                    if [to.data_type, from.data_type] == [DataType::F32; 2]
                        && !Plane::new(self.dims).goes_across_rows() =>
                {
                    let [to, from] =
                        [to.assuming_rows_of(DataType::F32), from.assuming_rows_of(DataType::F32)];
                    convert(simd, Plane::along_rows(self.dims), to, from, *at);
                }
                Method::Vectors => convert(simd, Plane::new(self.dims), to, from, *at),
                Method::Move => match to.data_type.size() {
                    1 => self.move_elements::<1>(at),
                    2 => self.move_elements::<2>(at),
                    4 => self.move_elements::<4>(at),
                    _ => self.move_elements::<8>(at),
                },
                Method::Add => self.for_each_element(
                    at,
                    #[inline(always)]
                    |sum, term| *sum.cast::<f32>() += *term.cast::<f32>(),
                ),
                Method::Convert => self.for_each_element(
                    at,
                    #[inline(always)]
                    |new, old| to.write(new, from.read(old)),
                ),
            }
        }
    }
}

/// # Safety
///
/// As for [`VectorKernel::run_with`], and both operands have contiguous rows of a vector type.
#[inline(always)]
unsafe fn convert<S: Simd>(simd: S, plane: Plane, to: Operand<2>, from: Operand<2>, at: Addresses) {
    let reader = plane.port(&from);
    plane.for_each(
        &to,
        at[0],
        #[inline(always)]
        |writer, row, column, fill| {
            // SAFETY: the plane's walk names only elements inside it.
            unsafe {
                writer.store(
                    simd,
                    to.element(at[0], row, column),
                    fill,
                    reader.load(simd, from.element(at[1], row, column), fill),
                )
            };
        },
    );
}
