//! The steps of a softmax on one row of a window. A row of scores has room for whole vectors.

use super::window::Kept;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::Row;
use crate::kernel::vector::math::exp_of_bounded;
use crate::kernel::vector::{Addition, Fold, Maximum, Vector};

/// Replaces a row's products by its scores, which are -inf where they are not kept. Returns the highest. That is
/// -inf only if none is kept, and it may or may not keep a NaN.
#[inline(always)]
pub(super) fn score<V: Vector>(kept: Kept<'_>, scores: Row<'_, true>) -> f32 {
    let (scores, mut highest) =
        (scores.narrow(0, kept.end.next_multiple_of(V::WIDTH)), V::from(f32::NEG_INFINITY));
    Piece::for_each::<V>(
        kept.end,
        #[inline(always)]
        |piece| {
            let whole = Piece::whole::<V>(piece.start);
            let score = kept.scores(piece, scores.load::<V>(whole));
            scores.store(whole, kept.or(piece, score, f32::NEG_INFINITY));
            highest = Maximum::combine(
                highest,
                kept.or(piece, score.at_least(f32::MIN), f32::NEG_INFINITY),
            );
        },
    );
    Maximum::across(highest, 1..V::WIDTH).elements()[0]
}

/// Writes the exponentials of the scores less `shift`, and fills the weights up with zeros. Returns their sum. The
/// weights may be the scores.
#[inline(always)]
pub(super) fn exponentiate<V: Vector, T: Float>(
    end: usize,
    scores: Row<'_, true>,
    shift: f32,
    weights: Row<'_, true, T>,
) -> f32 {
    let (covered, mut sum) = (end.div_ceil(V::WIDTH), V::from(0.0));
    for piece in (0..covered).map(|vector| Piece::whole::<V>(vector * V::WIDTH)) {
        let weight = exp_of_bounded(scores.load::<V>(piece) - shift);
        weights.store(piece, weight);
        sum = sum + weight;
    }
    for vector in covered..weights.len() / V::WIDTH {
        weights.store(Piece::whole::<V>(vector * V::WIDTH), V::from(0.0));
    }
    total(sum)
}

#[inline(always)]
pub(super) fn total<V: Vector>(terms: V) -> f32 {
    Addition::across(terms, 1..V::WIDTH).elements()[0]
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
