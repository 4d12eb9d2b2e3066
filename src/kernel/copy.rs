//! Copy, convert and add between two strided planes. Operands: destination, source.
#![allow(unsafe_code)]

use super::elementwise::{Elementwise, formulas};
use super::vector::{LINE, Vector, four, prefetch, with_vector};
use super::{Addresses, Kernel, Strided, is_vector_type};
use crate::DataType;

/// From here on, `memcpy` repays its call.
const LONG_ROW_BYTES: usize = 1024;
/// From here on, a row repays the set-up of [`Elementwise`].
const LONG_SUM: usize = 128;
/// The side of the squares that are transposed, and the shortest row that is worth a vector.
const SIDE: usize = 8;

formulas! { Copy:
    Identity = |x, _, _| x;
}

pub(crate) struct StridedCopy {
    dims: [usize; 2],
    to: Strided<2>,
    from: Strided<2>,
    method: Method,
}

enum Method {
    /// Rows of bytes.
    Rows,
    /// Short rows of f32, added.
    ShortSums,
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
    pub(crate) fn new(dims: [usize; 2], [to, from]: [Strided<2>; 2]) -> Self {
        let moves_bits = to.data_type == from.data_type && !to.accumulate;
        let has_rows = to.is_contiguous_along(1) && from.is_contiguous_along(1);
        let is_transposed = to.is_contiguous_along(1) && from.is_contiguous_along(0);
        let types = [to.data_type, from.data_type];
        let method = match moves_bits {
            true if has_rows => Method::Rows,
            true if is_transposed
                && to.data_type.size() == 4
                && dims.iter().all(|&dim| dim >= SIDE) =>
            {
                Method::Squares
            }
            true => Method::Move,
            false if has_rows && types == [DataType::F32; 2] && dims[1] < LONG_SUM => {
                Method::ShortSums
            }
            false if types == [DataType::F32; 2] => Method::Add,
            false => Method::Convert,
        };
        Self { dims, to, from, method }
    }

    /// The kernel for contiguous floats that are better converted, added or moved in vectors.
    pub(crate) fn in_vectors(&self) -> Option<Elementwise> {
        let Self { dims, to, from, .. } = *self;
        let has_rows = to.is_contiguous_along(1) && from.is_contiguous_along(1);
        let operands = match self.method {
            // Moving bytes as f32 keeps their bits, and lets them be prefetched or streamed.
            Method::Rows
                if to.is_far && to.data_type.size() == 4 && dims[1] * 4 >= LONG_ROW_BYTES =>
            {
                [to, from].map(|operand| Strided { data_type: DataType::F32, ..operand })
            }
            _ if has_rows && self.is_vector_work() => [to, from],
            _ => return None,
        };
        Some(Elementwise::new::<Identity>(dims, &operands, [0.0; 2]))
    }

    fn is_vector_work(&self) -> bool {
        let are_floats = is_vector_type(self.to.data_type) && is_vector_type(self.from.data_type);
        are_floats && matches!(self.method, Method::Add | Method::Convert)
    }

    /// Whether to gather the source into rows first, so that vectors can do the arithmetic.
    pub(crate) fn wants_rows(&self) -> bool {
        let Self { dims: [rows, columns], to, .. } = *self;
        // Short rows that lie end to end become one, which repays the gathering only if it spares conversions.
        let is_dense = to.strides[0] == columns * to.data_type.size();
        let len = if is_dense && matches!(self.method, Method::Convert) {
            rows * columns
        } else {
            columns
        };
        self.is_vector_work() && to.is_contiguous_along(1) && len >= SIDE
    }

    /// Calls `visit(to, from)` for each element, with the longer dim innermost if the other is tiny.
    #[inline(always)]
    fn for_each_element(&self, at: &Addresses, visit: impl Fn(*mut u8, *mut u8)) {
        let (outer, inner) =
            if self.dims[1] < SIDE && self.dims[0] > self.dims[1] { (1, 0) } else { (0, 1) };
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
                four!(|_| visit_next());
            }
            (0..dims[inner] % 4).for_each(|_| visit_next());
        }
    }

    /// # Safety
    ///
    /// As for [`Kernel::run`], and the elements have `SIZE` bytes.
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
    /// As for [`Kernel::run`], and both operands have contiguous rows of one type.
    #[inline(always)]
    unsafe fn copy_rows(&self, at: &Addresses) {
        let Self { dims: [rows, columns], to, from, .. } = *self;
        let len = columns * to.data_type.size();
        // Each way of copying has a loop of its own, since choosing would cost more than a thin row.
        macro_rules! for_each_row {
            (|$copy:ident $(, $row:ident)?| $body:expr) => {
                for row in 0..rows {
                    let (to, from) = (to.element(at[0], row, 0), from.element(at[1], row, 0));
                    $(let $row = to;)?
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
            // A store that straddles two lines waits for each in turn, unless an earlier part has asked for them.
            32..=64 if to.is_far => for_each_row!(|copy, row| {
                prefetch(row.wrapping_add(2 * LINE));
                copy(0, 32);
                copy(len - 32, 32);
            }),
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
    /// As for [`Kernel::run`], and both operands have contiguous rows of `PIECE` f32s or more.
    #[inline(always)]
    unsafe fn add_rows<const PIECE: usize>(&self, at: &Addresses) {
        let Self { dims: [rows, columns], to, from, .. } = *self;
        // A piece narrower than a vector gets rows shorter than two pieces, so its count is a constant.
        let before_last = if PIECE < SIDE { usize::from(PIECE > 1) } else { (columns - 1) / PIECE };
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
    /// As for [`Kernel::run`], and `new` chose [`Method::Squares`].
    #[inline(always)]
    unsafe fn copy_squares<V: Vector>(&self, at: &Addresses) {
        let Self { dims: [rows, columns], to, from, .. } = *self;
        // The last square of each dim overlaps its neighbour, which a plain copy allows.
        for row in (0..rows).step_by(SIDE).map(|row| row.min(rows - SIDE)) {
            for column in (0..columns).step_by(SIDE).map(|column| column.min(columns - SIDE)) {
                // SAFETY: the square lies inside the plane, since both dims reach `SIDE`.
                unsafe {
                    V::transpose(
                        (from.element(at[1], row, column), from.strides[1]),
                        (to.element(at[0], row, column), to.strides[0]),
                    );
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Kernel::run`].
    #[inline(always)]
    unsafe fn run_with<V: Vector>(&self, at: &Addresses) {
        let (to, from) = (self.to, self.from);
        // SAFETY: `new` checked the strides and types that each method relies on, and the walks
        // stay inside `dims`.
        unsafe {
            match &self.method {
                Method::Rows => self.copy_rows(at),
                Method::ShortSums => match self.dims[1] {
                    0 => {}
                    1 => self.add_rows::<1>(at),
                    2..4 => self.add_rows::<2>(at),
                    4..8 => self.add_rows::<4>(at),
                    _ => self.add_rows::<8>(at),
                },
                Method::Squares => self.copy_squares::<V>(at),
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
                    |new, old| to.convert(new, &from, old),
                ),
            }
        }
    }
}

impl Kernel for StridedCopy {
    fn name(&self) -> &'static str {
        "native:copy"
    }

    unsafe fn run(&self, at: &Addresses) {
        // SAFETY: the caller's promise carries over.
        with_vector!(V => V::enter(#[inline(always)] || unsafe { self.run_with::<V>(at) }));
    }
}
