//! Turns a row of floats into bytes.
//!
//! Each row gets a scale and a zero point of its own. Where outliers leave the rest of a row only a few steps, what
//! rounding has lost becomes a second row of bytes, which gives that row the precision of 16 bits. So the integer
//! product is always a plain one, and only such rows cost double.

use super::{ROUNDER, rounded};
use crate::kernel::layers::int8::store_rounded;
use crate::kernel::layers::number::{Float, Number};
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::vector::{Fold, Maximum, WideVector};

/// The steps between a row's least and greatest element. One of the 255 is left for rounding the zero point.
pub(super) const STEPS: f32 = 254.0;

/// A row gets a second one if its elements, zeros aside, are fewer steps than this from 0 on average.
/// With 6, a small decoder's perplexity rises by over 1%. With 8, an encoder has a second row for one in 14.
const FEWEST_STEPS: f64 = 8.0;

/// The zero point of a second row.
pub(super) const MIDDLE: f32 = 128.0;

/// So many whole numbers of steps add up exactly in f32, and so to the same sum in vectors of any width.
const EXACT_TERMS: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct RowScale {
    /// It is NaN if the row has a NaN or an infinity.
    pub(super) scale: f32,
    pub(super) zero_point: f32,
    /// The sum of the row's elements, in steps.
    pub(super) sum: f32,
}

impl Number for RowScale {}

/// The totals of some whole numbers.
#[derive(Default)]
struct Totals {
    signed: f64,
    absolute: f64,
}

/// Writes x to the first of two rows of bytes, or to both. Returns their scale and their number.
#[inline(always)]
pub(super) fn quantize<V: WideVector, T: Float>(
    x: Row<'_, false, T>,
    bytes: Sheet<'_, true, u8>,
) -> (RowScale, usize) {
    let (mut above, mut below) = (V::from(0.0), V::from(0.0));
    Piece::for_each::<V>(
        x.len(),
        #[inline(always)]
        |piece| {
            let value = x.load::<V>(piece);
            (above, below) = (above.at_least(value), below.at_most(value));
        },
    );
    let greatest = Maximum::across(above, 1..V::WIDTH).elements()[0];
    let least = -Maximum::across(below.abs(), 1..V::WIDTH).elements()[0];
    let scale = (greatest / STEPS - least / STEPS).max(f32::MIN_POSITIVE);
    let inverse = scale.recip();
    let zero_point = rounded(-least * inverse + 0.5);

    let first = write_steps::<V, T>(
        x,
        bytes.row(0),
        zero_point,
        #[inline(always)]
        |value| value * inverse,
    );
    // A NaN or an infinity in x has made a NaN of its number of steps.
    if first.absolute.is_nan() {
        return (RowScale { scale: f32::NAN, ..RowScale::default() }, 1);
    }
    let is_coarse = |count: f64| first.absolute < FEWEST_STEPS * count;
    let has_second = is_coarse(x.len() as f64) && is_coarse(count_nonzeros::<V, T>(x));
    let mut sum = first.signed;
    if has_second {
        let second = write_steps::<V, T>(
            x,
            bytes.row(1),
            MIDDLE,
            #[inline(always)]
            |value| {
                let (steps, shift) = (value * inverse, ROUNDER + zero_point);
                (steps - (steps + shift - shift)) * STEPS
            },
        );
        sum += second.signed / f64::from(STEPS);
    }
    let scale = if greatest == least { 0.0 } else { scale };
    (RowScale { scale, zero_point, sum: sum as f32 }, 1 + usize::from(has_second))
}

/// Rounds and writes the numbers that `steps` makes of x, plus a zero point, and then zeros.
#[inline(always)]
fn write_steps<V: WideVector, T: Float>(
    x: Row<'_, false, T>,
    bytes: Row<'_, true, u8>,
    zero_point: f32,
    steps: impl Fn(V) -> V,
) -> Totals {
    if bytes.len() > x.len() {
        bytes.narrow(x.len(), bytes.len() - x.len()).clear();
    }
    let (bytes, shift) = (bytes.narrow(0, x.len()), ROUNDER + zero_point);
    add_up(
        x.len(),
        #[inline(always)]
        |piece| {
            let shifted = steps(x.fetch(piece)) + shift;
            store_rounded(bytes, piece, shifted);
            shifted - shift
        },
    )
}

#[inline(always)]
fn count_nonzeros<V: WideVector, T: Float>(x: Row<'_, false, T>) -> f64 {
    add_up(
        x.len(),
        #[inline(always)]
        |piece| V::select(x.load::<V>(piece).equals(0.0), 0.0, 1.0),
    )
    .signed
}

#[inline(always)]
fn add_up<V: WideVector>(len: usize, term: impl Fn(Piece) -> V) -> Totals {
    let mut totals = Totals::default();
    for chunk in chunks(0..len, EXACT_TERMS) {
        let (mut signed, mut absolute) = (V::from(0.0), V::from(0.0));
        Piece::for_each::<V>(
            chunk.len(),
            #[inline(always)]
            |piece| {
                let term = term(Piece { start: chunk.start + piece.start, ..piece });
                (signed, absolute) = (signed + term, absolute + term.abs());
            },
        );
        totals.signed += signed.widen().total();
        totals.absolute += absolute.widen().total();
    }
    totals
}
