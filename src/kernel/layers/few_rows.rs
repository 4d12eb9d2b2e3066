//! A few rows times a large matrix. Memory bounds that, so these kernels prefetch the matrix and read it once,
//! in its own type. oneDNN's code does not prefetch.

use super::number::{Float, Number, with_float};
use super::piece::Piece;
use super::row::Sheet;
use super::work::{Sources, Targets, TileKernel, vectorised};
use crate::kernel::vector::isa::multiplier::{Multiplier, with_float_multiplier};
use crate::kernel::vector::{Addition, Fold, LINE, Vector, WideVector, four};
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
        with_float_multiplier!(DataType::F32, M => dot_rows::<M, T, ROWS>(c, a, b.cast()));
    }));
}

/// Does the same for words of two bf16s in both a and b, on a CPU that multiplies those.
pub(super) fn dot_products_of_pairs(c: Sheet<'_, true>, a: Sheet<'_>, b: Sheet<'_>) {
    let b = prefetching(b.cast(), 4).cast();
    for_few_rows!(c, a, ROWS => with_float_multiplier!(DataType::Bf16, M => dot_rows::<M, f32, ROWS>(c, a, b)));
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

fn dot_rows<M: Multiplier, T: Float, const ROWS: usize>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_, false, T>,
) {
    let (c, a) = (c.corner(ROWS, b.rows()), a.corner(ROWS, b.len()));
    // The last four rows of b overlap the others. Where it has fewer, each is taken four times.
    let (count, step) = if b.rows() >= 4 { (4, 1) } else { (1, 0) };
    M::enter(
        #[inline(always)]
        move || {
            for group in 0..b.rows().div_ceil(count) {
                let first = (group * count).min(b.rows() - count);
                let sums = dot_four::<M, T, ROWS>(a, b.every(first, 4, step));
                for (row, &sums) in sums.iter().enumerate() {
                    match count {
                        4 => c
                            .row(row)
                            .store(Piece { start: first, count: 4 }, Addition::across_four(sums)),
                        _ => c.row(row).set(first, Addition::across_four(sums).elements()[0]),
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn dot_four<M: Multiplier, T: Float, const ROWS: usize>(
    a: Sheet<'_>,
    b: Sheet<'_, false, T>,
) -> [[M::Vector; 4]; ROWS] {
    let (len, per_line, width) = (b.len(), LINE / size_of::<T>(), M::Vector::WIDTH);
    let (a, mut sums) = (a.corner(ROWS, len), [[M::Vector::from(0.0); 4]; ROWS]);
    // Narrow vectors have no registers for the sums of many rows with all four columns.
    let at_once = const { if M::Vector::WIDTH < 16 && ROWS > 2 { 2 } else { 4 } };
    // The CPU's own prefetcher helps only if the lines are asked for in their order.
    let (along, across) = if b.is_flat() { (at_once, per_line) } else { (1, b.stride()) };
    macro_rules! add_piece {
        ($first:literal, $piece:expr) => {{
            let weights = four!(|i| b.row($first + i % at_once).load($piece));
            for row in 0..ROWS {
                let factor = a.row(row).load($piece);
                for i in 0..at_once {
                    sums[row][$first + i] = M::mul_add(factor, weights[i], sums[row][$first + i]);
                }
            }
        }};
    }
    macro_rules! add_columns {
        ($first:literal) => {{
            let mut start = 0;
            while len - start >= per_line {
                for i in 0..at_once {
                    b.row($first).prefetch(Piece { start: along * start + i * across, count: 0 });
                }
                for vector in 0..per_line / width {
                    add_piece!($first, Piece { start: start + vector * width, count: width });
                }
                start += per_line;
            }
            while start < len {
                add_piece!($first, Piece::within::<M::Vector>(start, len));
                start += width;
            }
        }};
    }
    add_columns!(0);
    if at_once == 2 {
        add_columns!(2);
    }
    sums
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
                for (row, sums) in sums.iter_mut().enumerate() {
                    sums[vector] =
                        weights.mul_add(factors[row][index * T::COUNT + term], sums[vector]);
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
