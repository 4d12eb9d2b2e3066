//! The sums behind a norm's statistics.
//!
//! They are sums in f64 of each element's distance from a pivot, which is one of the elements or their
//! mean. So they need one pass, keep a small variance beside a large mean, and cannot overflow.

use super::folds::rows_at_once;
use super::piece::Piece;
use super::reduce::finite_or_zero;
use super::row::Row;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{Wide, WideVector, four};

/// Where each row has a sum of its own, that of so many outer positions is taken at once.
const OUTERS_AT_ONCE: usize = 8;

/// The sums of d and d², where d is x minus the pivot. For a gradient, those of dy and dy·d follow.
pub(crate) const fn sum_count(has_dy: bool) -> usize {
    if has_dy { 4 } else { 2 }
}

#[derive(Clone, Copy)]
pub(super) struct MeanAndVariance {
    pub(super) mean: f64,
    pub(super) variance: f64,
}

impl MeanAndVariance {
    /// `share` is one over the number of elements.
    #[inline(always)]
    pub(super) fn new(pivot: f32, [sum, squares]: [f64; 2], share: f64) -> Self {
        let distance = sum * share;
        let variance = squares * share - distance * distance;
        // The comparison lets a NaN pass.
        let variance = if variance < 0.0 { 0.0 } else { variance };
        Self { mean: f64::from(usable(pivot)) + distance, variance }
    }

    /// The mean as the nearest f32, and the rest of it.
    #[inline(always)]
    pub(super) fn split_mean(self) -> (f32, f64) {
        let rounded = self.mean as f32;
        (rounded, if rounded.is_finite() { self.mean - f64::from(rounded) } else { 0.0 })
    }
}

/// An infinite pivot would make a mean NaN that is infinite.
#[inline(always)]
pub(super) fn usable(pivot: f32) -> f32 {
    if pivot.is_finite() { pivot } else { 0.0 }
}

#[derive(Clone, Copy)]
pub(super) struct RunningSums<V: WideVector, const N: usize> {
    pivot: V,
    wide_pivot: Wide<V>,
    sums: [Wide<V>; N],
}

impl<V: WideVector, const N: usize> RunningSums<V, N> {
    #[inline(always)]
    pub(super) fn new(pivot: V) -> Self {
        let pivot = finite_or_zero(pivot);
        Self { pivot, wide_pivot: pivot.widen(), sums: [Wide::splat(0.0); N] }
    }

    /// dy is read only for a gradient.
    #[inline(always)]
    fn add(&mut self, [x, dy]: [Row<'_>; 2], piece: Piece) {
        let distance = piece.or(x.fetch::<V>(piece), self.pivot).widen().minus(self.wide_pivot);
        let sums = &mut self.sums[..];
        (sums[0], sums[1]) = (sums[0].plus(distance), distance.mul_add(distance, sums[1]));
        if N == sum_count(true) {
            let dy = dy.fetch::<V>(piece).widen();
            (sums[2], sums[3]) = (sums[2].plus(dy), dy.mul_add(distance, sums[3]));
        }
    }

    #[inline(always)]
    pub(super) fn add_row(&mut self, [x, dy]: [Row<'_>; 2]) {
        let rows = [x, dy.narrow(0, x.len())];
        Piece::for_each::<V>(
            x.len(),
            #[inline(always)]
            |piece| self.add(rows, piece),
        );
    }

    #[inline(always)]
    pub(super) fn total(&self, index: usize) -> f64 {
        self.sums[index].total()
    }
}

/// Outputs: a table of f64 for each sum, which it adds to. Inputs: x, dy if it has one, and the pivots.
///
/// The dims are those of [`Spread`](super::spread::Spread).
pub(crate) struct ChannelSums;

impl ChannelSums {
    #[inline(always)]
    fn add<V: WideVector, const N: usize>(&self, totals: &Targets<'_>, inputs: &Sources<'_>) {
        let [x, dy, pivots, ..] = *inputs;
        let (dy, [_, outers, rows, len]) = (dy.present().unwrap_or(x), x.dims());
        let is_by_row = totals[0].dims()[3] == 1;
        let shares_tables = totals[0].repeats_along(if is_by_row { 1 } else { 2 });
        // Where rows are short, adding up a vector's elements would cost more than the row.
        let together = if shares_tables && is_by_row { OUTERS_AT_ONCE } else { 1 };
        for first in (0..outers).step_by(together) {
            let (outers, pivots) = (first..outers.min(first + together), pivots.sheet(first));
            if is_by_row {
                for row in 0..rows {
                    let mut sums = RunningSums::<V, N>::new(pivots.row(row).get(0).into());
                    for outer in outers.clone() {
                        sums.add_row([x.sheet(outer).row(row), dy.sheet(outer).row(row)]);
                    }
                    for (index, totals) in totals.iter().enumerate().take(N) {
                        let totals = totals.sheet_of::<f64>([0, first]).row(row);
                        totals.set(0, totals.get(0) + sums.total(index));
                    }
                }
                continue;
            }
            let (x, dy) = (x.sheet(first), dy.sheet(first));
            let at_once = if shares_tables { rows_at_once(len) } else { 1 };
            let totals = four!(|i| totals[i % N].sheet_of::<f64>([0, first]));
            for start in (0..rows).step_by(at_once) {
                let count = at_once.min(rows - start);
                let [x, dy] = [
                    x.narrow_rows(start, count),
                    dy.narrow_rows(start, count).narrow_columns(0, len),
                ];
                let (pivots, totals) = (
                    pivots.row(start).narrow(0, len),
                    four!(|i| totals[i].row(start).narrow(0, len)),
                );
                Piece::for_each::<V>(
                    len,
                    #[inline(always)]
                    |piece| {
                        let mut sums = RunningSums::<V, N>::new(pivots.load(piece));
                        for row in 0..count {
                            sums.add([x.row(row), dy.row(row)], piece);
                        }
                        for (totals, sum) in totals.iter().zip(sums.sums) {
                            totals.add(piece, sum);
                        }
                    },
                );
            }
        }
    }
}

impl TileKernel for ChannelSums {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, totals: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        match inputs[1].present() {
            Some(_) => self.add::<V, { sum_count(true) }>(totals, inputs),
            None => self.add::<V, { sum_count(false) }>(totals, inputs),
        }
        Ok(())
    }
}
