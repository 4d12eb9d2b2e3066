//! Lays out rows of q, k, v or dy as the factors of a product. `T` is the type that is multiplied, f32 or bf16.

use crate::DataType;
use crate::kernel::layers::matrix::Matrix;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::prefetcher::Prefetcher;
use crate::kernel::layers::row::Sheet;
use crate::kernel::layers::team::Room;
use crate::kernel::layers::tile_product::{Writing, multiply, multiply_transposed};
use crate::kernel::layers::transpose::{SQUARE, transpose};
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::isa::multiplier::with_float_multiplier;
use crate::kernel::vector::{Floats, MAX_WIDTH, Vector};

/// How many terms share a 32-bit word.
pub(super) const fn per_word<T>() -> usize {
    size_of::<f32>() / size_of::<T>()
}

const fn data_type<T>() -> DataType {
    if per_word::<T>() == 1 { DataType::F32 } else { DataType::Bf16 }
}

/// Computes c = a·b, where a and b hold words.
#[inline]
pub(super) fn product<T>(
    c: Sheet<'_, true>,
    [a, b]: [Sheet<'_>; 2],
    writing: Writing,
    prefetcher: &Prefetcher,
) {
    with_float_multiplier!(data_type::<T>(), M => multiply::<M>(c, a, b, writing, prefetcher));
}

/// Computes c = aᵀ·b.
#[inline]
pub(super) fn transposed_product<T>(
    c: Sheet<'_, true>,
    [a, b]: [Sheet<'_>; 2],
    prefetcher: &Prefetcher,
) {
    with_float_multiplier!(data_type::<T>(), M => multiply_transposed::<M>(c, a, b, prefetcher));
}

/// The room through which rows pass that a kernel cannot read where they lie.
#[derive(Clone, Copy)]
pub(super) struct Staging<'a, T>(Sheet<'a, true, T>);

impl<'a, T: Float> Staging<'a, T> {
    pub(super) fn new(room: &mut Room<'a>, rows: usize, depth: usize) -> Self {
        Self(room.sheet(rows, depth.next_multiple_of(MAX_WIDTH)))
    }

    /// Returns a matrix as words, filled up with zeros to these dims.
    #[inline]
    fn padded<'m>(self, matrix: Matrix<'m>, rows: usize, len: usize) -> Sheet<'m>
    where
        'a: 'm,
    {
        let is_ready =
            matrix.data_type == data_type::<T>() && [matrix.rows(), matrix.len()] == [rows, len];
        matrix.bytes().filter(|_| is_ready).and_then(Sheet::try_cast).unwrap_or_else(|| {
            let staging = self.0.narrow_rows(0, rows);
            staging.narrow_rows(matrix.rows(), rows - matrix.rows()).clear();
            matrix.load(staging);
            staging.narrow_columns(0, len).cast().read_only()
        })
    }

    /// Returns a matrix as the first factor of a product.
    #[inline]
    pub(super) fn as_rows<'m>(self, matrix: Matrix<'m>) -> Sheet<'m>
    where
        'a: 'm,
    {
        self.padded(matrix, matrix.rows(), matrix.len().next_multiple_of(per_word::<T>()))
    }

    /// Takes the room for [`as_columns`](Self::as_columns).
    pub(super) fn columns(room: &mut Room<'a>, rows: usize, depth: usize) -> Sheet<'a, true> {
        room.sheet(depth.div_ceil(per_word::<T>()).next_multiple_of(SQUARE), rows)
    }

    /// Returns a matrix as a second factor that has a column for each of its rows.
    #[inline]
    pub(super) fn as_columns(self, matrix: Matrix<'_>, to: Sheet<'a, true>) -> Sheet<'a> {
        let columns = matrix.rows().next_multiple_of(MAX_WIDTH);
        transpose(self.padded(matrix, columns, to.rows() * per_word::<T>()), to);
        let words = matrix.len().div_ceil(per_word::<T>());
        to.corner(words, columns).read_only()
    }

    /// Takes the room for [`as_terms`](Self::as_terms).
    pub(super) fn terms(room: &mut Room<'a>, rows: usize, depth: usize) -> Sheet<'a, true> {
        room.sheet(rows.div_ceil(per_word::<T>()), depth.next_multiple_of(MAX_WIDTH))
    }

    /// Returns a matrix as a second factor that has a term for each of its rows.
    #[inline]
    pub(super) fn as_terms(self, matrix: Matrix<'_>, to: Sheet<'a, true>) -> Sheet<'a> {
        let to = to.narrow_rows(0, matrix.rows().div_ceil(per_word::<T>()));
        if const { per_word::<T>() == 1 } {
            matrix.load(to);
        } else {
            pair_rows::<T>(self.padded(matrix, matrix.rows(), to.len()).cast(), to);
        }
        to.read_only()
    }
}

/// Joins each two rows of bf16s, which are whole vectors, into one row of pairs. An odd row out is paired with zeros.
fn pair_rows<T: Float>(singles: Sheet<'_, false, T>, pairs: Sheet<'_, true>) {
    vectorised!(V => for row in 0..pairs.rows() {
        let (even, pairs) = (singles.row(2 * row), pairs.row(row).narrow(0, singles.len()));
        let odd = (2 * row + 1 < singles.rows()).then(|| singles.row(2 * row + 1));
        for piece in (0..pairs.len() / V::WIDTH).map(|vector| Piece::whole::<V>(vector * V::WIDTH)) {
            let low = even.load::<V>(piece).shift_right(16);
            pairs.store(piece, match odd {
                Some(odd) => low.add_bits(odd.load::<V>(piece)),
                None => low,
            });
        }
    });
}
