//! A few rows times a large matrix. Memory bounds that, so these kernels prefetch the matrix and read it once,
//! in its own type. oneDNN's code does not prefetch.

use super::number::{Float, Number, with_float};
use super::piece::Piece;
use super::row::Sheet;
use super::work::{Sources, Targets, TileKernel, vectorised};
use crate::kernel::vector::{Addition, Fold, LINE, Vector, WideVector, flipping, four};
use crate::{DataType, Result};

/// The rows whose sums fit the registers.
pub(crate) const MAX_ROWS: usize = 4;

/// How many bytes of the matrix lie between a read and its prefetch.
const AHEAD: usize = 4096;

/// The rows of the matrix whose products are added in registers, before they join the result.
const GROUP: usize = 32;

/// Evaluates `$body` for each group of up to `MAX_ROWS` rows of c and a, with their number as `$ROWS`.
macro_rules! for_few_rows {
    ($c:ident, $a:ident, $ROWS:ident => $body:expr) => {
        for first in (0..$c.rows()).step_by(MAX_ROWS) {
            let count = MAX_ROWS.min($c.rows() - first);
            let ($c, $a) = ($c.narrow_rows(first, count), $a.narrow_rows(first, count));
            for_few_rows!(count, $ROWS => $body, 1 2 3 4);
        }
    };
    ($count:ident, $ROWS:ident => $body:expr, $($rows:literal)*) => {$(
        if $count == $rows {
            const $ROWS: usize = $rows;
            $body
        }
    )*};
}

/// Computes c = a·bᵀ, where b comes as the bytes of floats of the given type.
pub(super) fn dot_products(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_, false, u8>,
    data_type: DataType,
) {
    let b = prefetching(b, 4);
    with_float!(data_type, T => for_few_rows!(c, a, ROWS => {
        vectorised!(V => dot_rows::<V, T, ROWS>(c, a, b.cast()));
    }));
}

/// Adds a·b to c, where b comes as the bytes of floats of the given type.
pub(super) fn add_products(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_, false, u8>,
    data_type: DataType,
) {
    with_float!(data_type, T => add_products_of::<T>(c, a, b));
}

fn add_products_of<T: Terms>(c: Sheet<'_, true>, a: Sheet<'_>, b: Sheet<'_, false, u8>) {
    let b = prefetching(b, GROUP);
    for_few_rows!(c, a, ROWS => vectorised!(V => add_rows::<V, T, ROWS>(c, a, b.cast())));
}

/// Lets each row prefetch its counterpart in a later group of rows.
fn prefetching(b: Sheet<'_, false, u8>, group: usize) -> Sheet<'_, false, u8> {
    let rows = (AHEAD / b.len().max(1)).max(1).next_multiple_of(group);
    b.with_habits(rows.wrapping_mul(b.stride()), false)
}

#[inline(always)]
fn dot_rows<V: Vector, T: Float, const ROWS: usize>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_, false, T>,
) {
    let (len, per_line) = (b.len(), LINE / size_of::<T>());
    let a = a.narrow_columns(0, len);
    for first in (0..b.rows()).step_by(4) {
        // The last row is repeated where there are fewer than four.
        let count = 4.min(b.rows() - first);
        let rows = four!(|i| b.row(first + usize::min(i, count - 1)));
        let mut sums = [[V::from(0.0); 4]; ROWS];
        macro_rules! add_piece {
            ($piece:expr) => {{
                let weights = four!(|i| rows[i].load::<V>($piece));
                for row in 0..ROWS {
                    let factor = a.row(row).load::<V>($piece);
                    sums[row] = four!(|i| weights[i].mul_add(factor, sums[row][i]));
                }
            }};
        }
        let mut start = 0;
        while len - start >= per_line {
            four!(|i| rows[i].prefetch(Piece::whole::<V>(start)));
            for vector in 0..per_line / V::WIDTH {
                add_piece!(Piece::whole::<V>(start + vector * V::WIDTH));
            }
            start += per_line;
        }
        while start < len {
            add_piece!(Piece::within::<V>(start, len));
            start += V::WIDTH;
        }
        for (row, &sums) in sums.iter().enumerate() {
            match count {
                4 => c.row(row).store(Piece { start: first, count: 4 }, totals(sums)),
                _ => c.row(row).store(Piece { start: first, count }, totals(sums)),
            }
        }
    }
}

/// The sum of each vector's elements, as the first four elements of the result.
#[inline(always)]
fn totals<V: Vector>([a, b, c, d]: [V; 4]) -> V {
    macro_rules! merged {
        ($low:expr, $high:expr, $distance:literal, $lows:literal) => {{
            let (low, high, is_low) = ($low, $high, V::mask_of($lows));
            V::select(is_low, low, high)
                + V::select(is_low, high, low).permute(const { &flipping($distance) })
        }};
    }
    let quarters = merged!(merged!(a, b, 1, 0x5555), merged!(c, d, 1, 0x5555), 2, 0x3333);
    Addition::across(quarters, 4..V::WIDTH)
}

/// An element of a matrix whose rows are terms.
trait Terms: Number {
    /// How many terms it holds.
    const COUNT: usize;

    fn load<V: Vector>(b: Sheet<'_, false, Self>, row: usize, piece: Piece, term: usize) -> V;
}

impl<T: Float> Terms for T {
    const COUNT: usize = 1;

    #[inline(always)]
    fn load<V: Vector>(b: Sheet<'_, false, T>, row: usize, piece: Piece, _: usize) -> V {
        b.row(row).load(piece)
    }
}

/// Two bf16s side by side, as oneDNN packs them for CPUs that multiply pairs.
impl Terms for u32 {
    const COUNT: usize = 2;

    #[inline(always)]
    fn load<V: Vector>(b: Sheet<'_, false, u32>, row: usize, piece: Piece, term: usize) -> V {
        let pairs: V = b.cast::<f32>().row(row).load(piece);
        if term == 0 { pairs.shift_left(16) } else { pairs.and_bits(f32::from_bits(0xffff_0000)) }
    }
}

#[inline(always)]
fn add_rows<V: Vector, T: Terms, const ROWS: usize>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_, false, T>,
) {
    // A term past the end of a is 0, as its half of the last pair is.
    let mut factors = [[0.0; 2 * GROUP]; ROWS];
    for first in (0..b.rows()).step_by(GROUP) {
        for (row, factors) in factors.iter_mut().enumerate() {
            for start in (0..GROUP * T::COUNT).step_by(V::WIDTH) {
                let some =
                    a.row(row).load::<V>(Piece::within::<V>(first * T::COUNT + start, a.len()));
                factors[start..][..V::WIDTH].copy_from_slice(&some.elements()[..V::WIDTH]);
            }
        }
        let (b, mut start) = (b.narrow_rows(first, GROUP.min(b.rows() - first)), 0);
        macro_rules! add_strips {
            ($vectors:literal) => {
                while b.len() - start >= $vectors * V::WIDTH {
                    let len = $vectors * V::WIDTH;
                    let (c, b) = (c.narrow_columns(start, len), b.narrow_columns(start, len));
                    add_strip::<V, T, ROWS, $vectors>(c, &factors, b);
                    start += len;
                }
            };
        }
        // Narrow vectors come with half as many registers.
        if const { V::WIDTH == 16 || ROWS <= 2 } {
            add_strips!(4);
        }
        add_strips!(2);
        while start < b.len() {
            let len = V::WIDTH.min(b.len() - start);
            add_strip::<V, T, ROWS, 1>(
                c.narrow_columns(start, len),
                &factors,
                b.narrow_columns(start, len),
            );
            start += len;
        }
    }
}

#[inline(always)]
fn add_strip<V: Vector, T: Terms, const ROWS: usize, const VECTORS: usize>(
    c: Sheet<'_, true>,
    factors: &[[f32; 2 * GROUP]; ROWS],
    b: Sheet<'_, false, T>,
) {
    let mut sums = [[V::from(0.0); VECTORS]; ROWS];
    for index in 0..b.rows().min(GROUP) {
        for vector in 0..VECTORS {
            let piece = Piece::within::<V>(vector * V::WIDTH, b.len());
            if (piece.start * size_of::<T>()).is_multiple_of(LINE) {
                b.row(index).prefetch(piece);
            }
            for term in 0..T::COUNT {
                let weights = T::load::<V>(b, index, piece, term);
                for (sums, factors) in sums.iter_mut().zip(factors) {
                    sums[vector] = weights.mul_add(factors[index * T::COUNT + term], sums[vector]);
                }
            }
        }
    }
    for (row, sums) in sums.iter().enumerate() {
        for (vector, &sum) in sums.iter().enumerate() {
            let piece = Piece::within::<V>(vector * V::WIDTH, c.len());
            c.row(row).store(piece, c.row(row).load::<V>(piece) + sum);
        }
    }
}

/// Output: c. Inputs: a, of the dims `[rows, terms]`, and the bytes of b.
#[derive(Clone, Copy)]
pub(crate) enum FewRowProduct {
    /// b is `[columns, terms]`, and c `[rows, columns]`.
    Transposed(DataType),
    /// b is `[panels, terms, width]`, and c `[panels, rows, width]`.
    Panels(DataType),
    /// As `Panels`, but each row of a panel holds the bf16s of two terms, side by side for each column.
    PanelsOfPairs,
}

impl TileKernel for FewRowProduct {
    const NAME: &'static str = "native:matmul";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[c, ..]: &Targets<'_>,
        &[a, b, ..]: &Sources<'_>,
    ) -> Result<()> {
        for panel in 0..c.dims()[1] {
            let (c, a, b) = (c.sheet(panel), a.sheet(0), b.sheet_of([0, panel]));
            match *self {
                Self::Transposed(data_type) => dot_products(c, a, b, data_type),
                Self::Panels(data_type) => {
                    c.clear();
                    add_products(c, a, b, data_type);
                }
                Self::PanelsOfPairs => {
                    c.clear();
                    add_products_of::<u32>(c, a, b);
                }
            }
        }
        Ok(())
    }
}
