//! Sums that do not drift and extremes that keep NaN, along rows and down them.

use super::piece::Piece;
use super::row::{Row, Sheet};
use crate::kernel::MAX_TERMS;
use crate::kernel::vector::{
    Addition, Floats, Fold, MAX_WIDTH, Quad, Vector, Wide, WideVector, flipping, four,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Folding {
    Sum,
    Max,
    Min,
}

pub(super) trait Reducer: Fold {
    /// The result of no elements.
    const IDLE: f32;
}

impl Reducer for Addition {
    const IDLE: f32 = 0.0;
}

pub(super) struct Greatest;

impl Fold for Greatest {
    #[inline(always)]
    fn combine<F: Floats>(a: F, b: F) -> F {
        F::select(b.equals(b), a.at_least(b), b)
    }
}

impl Reducer for Greatest {
    const IDLE: f32 = f32::NEG_INFINITY;
}

pub(super) struct Least;

impl Fold for Least {
    #[inline(always)]
    fn combine<F: Floats>(a: F, b: F) -> F {
        F::select(b.equals(b), a.at_most(b), b)
    }
}

impl Reducer for Least {
    const IDLE: f32 = f32::INFINITY;
}

/// Folds `count` terms into each of N vectors. A long sum adds its groups in f64.
#[inline(always)]
pub(super) fn fold_terms<V: WideVector, R: Reducer, const N: usize>(
    count: usize,
    term: impl Fn(usize) -> [V; N],
) -> [V; N] {
    let is_long = const { R::IDLE == 0.0 } && count > MAX_TERMS;
    let (mut totals, mut start) = ([Wide::<V>::splat(0.0); N], 0);
    loop {
        let end = if is_long { count.min(start + MAX_TERMS) } else { count };
        let mut folded = [V::from(R::IDLE); N];
        for index in start..end {
            let terms = term(index);
            for i in 0..N {
                folded[i] = R::combine(folded[i], terms[i]);
            }
        }
        if !is_long {
            return folded;
        }
        for i in 0..N {
            totals[i] = totals[i].plus(folded[i].widen());
            folded[i] = V::narrow(totals[i]);
        }
        if end == count {
            return folded;
        }
        start = end;
    }
}

/// Folds the `term` of each element of a row into one vector.
#[inline(always)]
pub(super) fn fold_along<V: WideVector, R: Reducer>(row: Row<'_>, term: impl Fn(V) -> V) -> V {
    let (quads, mut folded) = (row.len() / (4 * V::WIDTH), V::from(R::IDLE));
    if quads > 0 {
        folded = R::of_four(Quad(fold_terms::<V, R, 4>(
            quads,
            #[inline(always)]
            |quad| {
                let quad = row.narrow(quad * 4 * V::WIDTH, 4 * V::WIDTH);
                four!(|i| term(quad.fetch(Piece::whole::<V>(i * V::WIDTH))))
            },
        )));
    }
    let rest = row.narrow(quads * 4 * V::WIDTH, row.len() % (4 * V::WIDTH));
    Piece::for_each::<V>(
        rest.len(),
        #[inline(always)]
        |piece| folded = R::combine(folded, piece.or(term(rest.fetch(piece)), R::IDLE)),
    );
    folded
}

/// Element `i` of the result is the fold of `vector(i)`, for `count` vectors. Writing them in pairs
/// takes one shuffle for each, where folding each alone would take four.
#[inline(always)]
pub(super) fn fold_each<V: Vector, R: Reducer>(count: usize, vector: impl Fn(usize) -> V) -> V {
    let mut vectors = [V::from(R::IDLE); MAX_WIDTH];
    for (index, slot) in vectors.iter_mut().enumerate().take(count) {
        *slot = vector(index);
    }
    macro_rules! join_pairs {
        ($($distance:literal $lanes:literal)*) => {$(
            for pair in 0..V::WIDTH / (2 * $distance) {
                let (a, b, is_of_a) = (vectors[2 * pair], vectors[2 * pair + 1], V::mask_of($lanes));
                let others = V::select(is_of_a, b, a).permute(const { &flipping($distance) });
                vectors[pair] = R::combine(V::select(is_of_a, a, b), others);
            }
        )*};
    }
    join_pairs!(1 0x5555 2 0x3333 4 0x0f0f 8 0x00ff);
    vectors[0]
}

/// Gives `finish` the fold of the `term`s of each column of some rows.
#[inline(always)]
pub(super) fn fold_down<V: WideVector, R: Reducer>(
    rows: Sheet<'_>,
    term: impl Fn(V, Piece) -> V,
    finish: impl Fn(V, Piece),
) {
    let lead_in = rows.lead_in::<V>();
    let mut start = lead_in;
    while rows.len() - start >= 4 * V::WIDTH {
        let pieces = four!(|i| Piece::whole::<V>(start + i * V::WIDTH));
        let folded = fold_terms::<V, R, 4>(
            rows.rows(),
            #[inline(always)]
            |index| {
                let quad = rows.row(index).narrow(start, 4 * V::WIDTH);
                four!(|i| term(quad.fetch(Piece::whole::<V>(i * V::WIDTH)), pieces[i]))
            },
        );
        four!(|i| finish(folded[i], pieces[i]));
        start += 4 * V::WIDTH;
    }
    // The columns before the first aligned vector come last, and so share the code of the others that are left.
    let rest =
        (start..rows.len()).step_by(V::WIDTH).map(|start| Piece::within::<V>(start, rows.len()));
    for piece in rest.chain((lead_in > 0).then(|| Piece::within::<V>(0, lead_in))) {
        let [folded] = fold_terms::<V, R, 1>(
            rows.rows(),
            #[inline(always)]
            |index| [term(rows.row(index).fetch(piece), piece)],
        );
        finish(folded, piece);
    }
}
