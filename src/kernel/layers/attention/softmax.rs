//! The steps of a softmax on some rows of a window. Taking several rows at once hides the wait for each result.
//!
//! A row of scores has room for whole vectors.

use super::window::KeptKeys;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::vector::math::exp_of_bounded;
use crate::kernel::vector::{Addition, Fold, Maximum, Vector, four};

/// Evaluates `$body` for groups of 4 of the rows and then for single ones, with their number as `$ROWS`.
macro_rules! in_groups {
    ($rows:expr, $first:ident, $ROWS:ident => $body:expr) => {{
        let (rows, grouped) = ($rows, $rows / 4 * 4);
        for $first in (0..grouped).step_by(4) {
            const $ROWS: usize = 4;
            $body;
        }
        for $first in grouped..rows {
            const $ROWS: usize = 1;
            $body;
        }
    }};
}

pub(super) use in_groups;

/// The vectors that any of the rows needs.
#[inline(always)]
pub(super) fn vectors_of<V: Vector>(kept: &[KeptKeys<'_>]) -> usize {
    kept.iter().fold(0, |end, row| row.end.max(end)).div_ceil(V::WIDTH)
}

/// Replaces products by scores, which are -inf where they are not kept. Returns the highest of row i as element i.
/// That may or may not keep a NaN. It is -inf only if the row keeps no key, since a kept score of -inf counts as
/// `f32::MIN` there: the first kind of row must give 0, and the second NaN.
#[inline(always)]
pub(super) fn score<V: Vector, const ROWS: usize>(
    kept: &[KeptKeys<'_>; ROWS],
    scores: Sheet<'_, true>,
) -> V {
    let (vectors, whole) = (
        vectors_of::<V>(kept),
        kept.iter().fold(usize::MAX, |end, row| row.end.min(end)) / V::WIDTH,
    );
    let (scores, mut highest) =
        (scores.narrow_columns(0, vectors * V::WIDTH), [V::from(f32::NEG_INFINITY); ROWS]);
    macro_rules! score_vectors {
        ($range:expr, |$start:ident, $kept:ident| $count:expr) => {
            for vector in $range {
                for row in 0..ROWS {
                    let ($start, $kept) = (vector * V::WIDTH, kept[row]);
                    let (all, piece) =
                        (Piece::whole::<V>($start), Piece { start: $start, count: $count });
                    let score = $kept.scores(all, scores.row(row).load::<V>(all));
                    scores.row(row).store(all, $kept.or(piece, score, f32::NEG_INFINITY));
                    let lifted = if $kept.has_mask() { score.at_least(f32::MIN) } else { score };
                    highest[row] =
                        Maximum::combine(highest[row], $kept.or(piece, lifted, f32::NEG_INFINITY));
                }
            }
        };
    }
    score_vectors!(0..whole, |start, kept| V::WIDTH);
    score_vectors!(whole..vectors, |start, kept| kept.end.saturating_sub(start).min(V::WIDTH));
    for (row, highest) in highest.iter_mut().enumerate() {
        if !kept[row].has_mask() && kept[row].end > 0 {
            *highest = highest.at_least(f32::MIN);
        }
    }
    Maximum::across_four(four!(|i| highest[i % ROWS]))
}

/// Writes the exponentials of some vectors of scores less each row's shift, and fills the weights up with zeros.
/// Returns the sum of row i as element i. The weights may be the scores.
#[inline(always)]
pub(super) fn exponentiate<V: Vector, T: Float, const ROWS: usize>(
    vectors: usize,
    scores: Sheet<'_, true>,
    shifts: &[f32],
    weights: Sheet<'_, true, T>,
) -> V {
    let (mut sums, shifts) = ([V::from(0.0); ROWS], four!(|i| V::from(shifts[i % ROWS])));
    let (scores, written) = (
        scores.narrow_columns(0, vectors * V::WIDTH),
        weights.narrow_columns(0, vectors * V::WIDTH),
    );
    for vector in 0..vectors {
        let piece = Piece::whole::<V>(vector * V::WIDTH);
        for row in 0..ROWS {
            let weight = exp_of_bounded(scores.row(row).load::<V>(piece) - shifts[row]);
            written.row(row).store(piece, weight);
            sums[row] = sums[row] + weight;
        }
    }
    for vector in vectors..weights.len() / V::WIDTH {
        for row in 0..ROWS {
            weights.row(row).store(Piece::whole::<V>(vector * V::WIDTH), V::from(0.0));
        }
    }
    Addition::across_four(four!(|i| sums[i % ROWS]))
}

#[inline(always)]
pub(super) fn multiply<V: Vector>(row: Row<'_, true>, factor: f32) {
    Piece::for_each::<V>(
        row.len(),
        #[inline(always)]
        |piece| row.store(piece, row.load::<V>(piece) * factor),
    );
}

#[inline(always)]
pub(super) fn add_multiple<V: Vector>(row: Row<'_, true>, terms: Row<'_, true>, factor: f32) {
    Piece::for_each::<V>(
        terms.len(),
        #[inline(always)]
        |piece| row.store(piece, terms.load::<V>(piece).mul_add(factor, row.load::<V>(piece))),
    );
}
