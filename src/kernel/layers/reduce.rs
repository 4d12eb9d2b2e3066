//! A reduction along one axis.

use super::folds::{Folding, Greatest, Least, Reducer, fold_along, fold_down, fold_each};
use super::piece::Piece;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{Addition, Floats, WideVector};

/// So many rows are read side by side, which a CPU's prefetcher can still follow.
const ROWS_AT_ONCE: usize = 8;

/// Output: y. Inputs: x, and for a sum that counts the elements that equal them, extremes with the dims of y.
///
/// x has the dims `[outer, rows, len]`, and y `[outer, 1, rows]` or `[outer, 1, len]`.
pub(crate) struct Reducing {
    pub(crate) folding: Folding,
    pub(crate) is_along_rows: bool,
    pub(crate) divisor: f32,
}

impl Reducing {
    #[inline(always)]
    fn fold<V: WideVector, R: Reducer, const COUNTS: bool>(
        &self,
        &[y, ..]: &Targets<'_>,
        &[x, extremes, ..]: &Sources<'_>,
    ) {
        V::enter(
            #[inline(always)]
            || {
                for outer in 0..x.dims()[1] {
                    let (x, y) = (x.sheet(outer), y.sheet(outer).row(0));
                    let extremes = if COUNTS { extremes.sheet(outer).row(0) } else { x.row(0) };
                    if self.is_along_rows {
                        for start in (0..x.rows()).step_by(V::WIDTH) {
                            let piece = Piece::within::<V>(start, x.rows());
                            let folded = fold_each::<V, R>(
                                piece.count,
                                #[inline(always)]
                                |index| {
                                    let row = start + index;
                                    let extreme = if COUNTS { extremes.get(row) } else { 0.0 };
                                    fold_along::<V, R>(
                                        x.row(row),
                                        #[inline(always)]
                                        |x| if COUNTS { ties(x, extreme.into()) } else { x },
                                    )
                                },
                            );
                            y.store(piece, self.divided(folded));
                        }
                        continue;
                    }
                    // Narrow rows are one stream, however many they are.
                    let at_once =
                        if x.len() <= 4 * V::WIDTH { 4 * ROWS_AT_ONCE } else { ROWS_AT_ONCE };
                    for first in (0..x.rows()).step_by(at_once) {
                        let count = at_once.min(x.rows() - first);
                        fold_down::<V, R>(
                            x.every(first, count, 1),
                            #[inline(always)]
                            |x, piece| if COUNTS { ties(x, extremes.load(piece)) } else { x },
                            #[inline(always)]
                            |mut folded, piece| {
                                if first > 0 {
                                    folded = R::combine(y.load(piece), folded);
                                }
                                let is_last = first + count == x.rows();
                                y.store(piece, if is_last { self.divided(folded) } else { folded });
                            },
                        );
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn divided<V: WideVector>(&self, sum: V) -> V {
        if self.divisor == 1.0 { sum } else { sum / V::from(self.divisor) }
    }
}

/// 1 where x is the extreme, and 0 elsewhere.
#[inline(always)]
pub(super) fn ties<V: Floats>(x: V, extreme: V) -> V {
    V::select(x.equals(extreme), 1.0, 0.0)
}

impl TileKernel for Reducing {
    const NAME: &'static str = "native:reduction";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        match (self.folding, inputs[1].present()) {
            (Folding::Sum, Some(_)) => self.fold::<V, Addition, true>(outputs, inputs),
            (Folding::Sum, None) => self.fold::<V, Addition, false>(outputs, inputs),
            (Folding::Max, _) => self.fold::<V, Greatest, false>(outputs, inputs),
            (Folding::Min, _) => self.fold::<V, Least, false>(outputs, inputs),
        }
        Ok(())
    }
}
