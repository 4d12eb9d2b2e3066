//! A reduction along one axis.

use super::folds::{Folding, Greatest, Least, Reducer, fold_along, fold_down, fold_each};
use super::piece::Piece;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::math::exp;
use crate::kernel::vector::{Addition, Floats, WideVector};

/// What a sum makes of each element before it adds it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Summand {
    Element,
    Magnitude,
    Square,
    /// 1 if it equals the extreme, and otherwise 0.
    Tie,
    /// The exponential of its distance from the extreme.
    Exponential,
}

/// Output: y. Inputs: x, and extremes with the dims of y, if the summand asks for them.
///
/// x has the dims `[outer, rows, len]`, and y `[outer, 1, rows]` or `[outer, 1, len]`.
pub(crate) struct Reducing {
    pub(crate) folding: Folding,
    pub(crate) summand: Summand,
    pub(crate) is_along_rows: bool,
    pub(crate) divisor: f32,
}

impl Reducing {
    #[inline(always)]
    fn fold<V: WideVector, R: Reducer, const HAS_EXTREMES: bool>(
        &self,
        &[y, ..]: &Targets<'_>,
        &[x, extremes, ..]: &Sources<'_>,
        term: impl Fn(V, V) -> V + Copy,
    ) {
        let operands = |outer| {
            let x = x.sheet(outer);
            let extremes = if HAS_EXTREMES { extremes.sheet(outer) } else { x };
            (y.sheet(outer).row(0), x, extremes.row(0))
        };
        if self.is_along_rows {
            return V::enter(
                #[inline(always)]
                || {
                    for (y, x, extremes) in (0..x.dims()[1]).map(operands) {
                        for start in (0..x.rows()).step_by(V::WIDTH) {
                            let piece = Piece::within::<V>(start, x.rows());
                            let folded = fold_each::<V, R>(
                                piece.count,
                                #[inline(always)]
                                |index| {
                                    let row = start + index;
                                    let extreme =
                                        if HAS_EXTREMES { extremes.get(row) } else { 0.0 };
                                    fold_along::<V, R>(
                                        x.row(row),
                                        #[inline(always)]
                                        |x| term(x, extreme.into()),
                                    )
                                },
                            );
                            y.store(piece, self.divided(folded));
                        }
                    }
                },
            );
        }
        V::enter(
            #[inline(always)]
            || {
                for (y, x, extremes) in (0..x.dims()[1]).map(operands) {
                    fold_down::<V, R>(
                        y,
                        x,
                        #[inline(always)]
                        |piece| if HAS_EXTREMES { extremes.load(piece) } else { V::from(0.0) },
                        term,
                        #[inline(always)]
                        |folded| self.divided(folded),
                    );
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

/// A maximum or a pivot that is infinite is not subtracted, since that would give NaN where the result is infinite.
#[inline(always)]
pub(super) fn finite_or_zero<V: Floats>(value: V) -> V {
    V::select(value.abs().is_below(f32::INFINITY), value, 0.0)
}

impl TileKernel for Reducing {
    const NAME: &'static str = "native:reduction";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        macro_rules! fold {
            ($reducer:ty, $has_extremes:literal, $term:expr) => {
                self.fold::<V, $reducer, $has_extremes>(
                    outputs,
                    inputs,
                    #[inline(always)]
                    $term,
                )
            };
        }
        match (self.folding, self.summand) {
            (Folding::Max, _) => fold!(Greatest, false, |x, _| x),
            (Folding::Min, _) => fold!(Least, false, |x, _| x),
            (_, Summand::Element) => fold!(Addition, false, |x, _| x),
            (_, Summand::Magnitude) => fold!(Addition, false, |x, _| x.abs()),
            (_, Summand::Square) => fold!(Addition, false, |x, _| x * x),
            (_, Summand::Tie) => fold!(Addition, true, |x, extreme| ties(x, extreme)),
            (_, Summand::Exponential) => {
                fold!(Addition, true, |x, max| exp(x - finite_or_zero(max)))
            }
        }
        Ok(())
    }
}
