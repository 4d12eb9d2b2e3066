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
            |quad| four!(|i| term(row.fetch_of_quad(quad * 4 * V::WIDTH, i))),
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

/// How many rows of this length can be read side by side, with a CPU's prefetcher still following. Rows that share a page are one stream.
#[inline(always)]
pub(super) fn rows_at_once(len: usize) -> usize {
    match len {
        ..=64 => 32,
        65..=512 => 16,
        _ => 8,
    }
}

/// Writes the fold of the `term`s of each column of some rows, after `finish`. A term takes an element, and what
/// `of_columns` gives for its column.
#[inline(always)]
pub(super) fn fold_down<V: WideVector, R: Reducer>(
    y: Row<'_, true>,
    rows: Sheet<'_>,
    of_columns: impl Fn(Piece) -> V,
    term: impl Fn(V, V) -> V,
    finish: impl Fn(V) -> V,
) {
    // The turns add up in f32, so a sum that would take too many of them takes one.
    let at_once = rows_at_once(rows.len());
    let at_once = if rows.rows() > MAX_TERMS * at_once { rows.rows() } else { at_once };
    let (y, mut first) = (y.narrow(0, rows.len()), 0);
    loop {
        let count = at_once.min(rows.rows() - first);
        let is_last = first + count == rows.rows();
        fold_side_by_side::<V, R>(
            rows.narrow_rows(first, count),
            &of_columns,
            &term,
            #[inline(always)]
            |mut folded, piece| {
                if first > 0 {
                    folded = R::combine(y.load(piece), folded);
                }
                y.store(piece, if is_last { finish(folded) } else { folded });
            },
        );
        if is_last {
            return;
        }
        first += count;
    }
}

/// Gives `finish` the fold of the `term`s of each column of some rows.
#[inline(always)]
fn fold_side_by_side<V: WideVector, R: Reducer>(
    rows: Sheet<'_>,
    of_columns: &impl Fn(Piece) -> V,
    term: &impl Fn(V, V) -> V,
    finish: impl Fn(V, Piece),
) {
    let lead_in = rows.lead_in::<V>();
    let mut start = lead_in;
    while rows.len() - start >= 4 * V::WIDTH {
        let pieces = four!(|i| Piece::whole::<V>(start + i * V::WIDTH));
        let own = four!(|i| of_columns(pieces[i]));
        let folded = fold_terms::<V, R, 4>(
            rows.rows(),
            #[inline(always)]
            |index| four!(|i| term(rows.row(index).fetch_of_quad(start, i), own[i])),
        );
        four!(|i| finish(folded[i], pieces[i]));
        start += 4 * V::WIDTH;
    }
    // The columns before the first aligned vector come last, and so share the code of the others that are left.
    let (mut end, mut leading) = (rows.len(), lead_in);
    while start < end || leading > 0 {
        if start >= end {
            (start, end, leading) = (0, leading, 0);
        }
        let piece = Piece::within::<V>(start, end);
        let own = of_columns(piece);
        let [folded] = fold_terms::<V, R, 1>(
            rows.rows(),
            #[inline(always)]
            |index| [term(rows.row(index).fetch(piece), own)],
        );
        finish(folded, piece);
        start += V::WIDTH;
    }
}
