//! The sum or the maximum of each window, where no indices are wanted.

use std::iter::repeat;

use super::{Across, Sliding, vector};
use crate::kernel::layers::folds::{Reducer, fold_along, fold_down, fold_each, fold_terms};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::slab::Slab;
use crate::kernel::vector::{Vector, WideVector, four};

impl Sliding {
    #[inline(always)]
    fn divided<V: Vector>(&self, sum: V, divisor: V) -> V {
        if self.divides { sum / divisor } else { sum }
    }

    /// Folds all the sheets of one outer position.
    #[inline(always)]
    pub(super) fn fold<V: WideVector, R: Reducer>(
        &self,
        y: Slab<'_, true>,
        x: Slab<'_>,
        outer: usize,
    ) {
        let (step, [_, sheets, _, inner]) = (self.settings.step, x.dims());
        // Where each sheet has little work, four share the overhead. The last sheet is repeated to fill a four.
        let fours = (0..sheets).step_by(4).map(
            #[inline(always)]
            |first| four!(|i| (first + i).min(sheets - 1)),
        );
        match &self.across {
            Across::Inner if inner < 4 * V::WIDTH && sheets > 2 => {
                for four in fours {
                    let x = four!(|i| x.sheet_of::<f32>([outer, four[i]]));
                    let y = four!(|i| y.sheet_of::<f32>([outer, four[i]]));
                    for (position, taps) in self.windows.iter().enumerate() {
                        for start in (0..inner).step_by(V::WIDTH) {
                            let piece = Piece::within::<V>(start, inner);
                            let folded = fold_terms::<V, R, 4>(
                                taps.count as usize,
                                #[inline(always)]
                                |tap| {
                                    four!(|i| x[i]
                                        .row(taps.first as usize + tap * step)
                                        .fetch(piece))
                                },
                            );
                            four!(|i| y[i]
                                .row(position)
                                .store(piece, self.divided(folded[i], taps.divisor.into())));
                        }
                    }
                }
            }
            Across::Inner => {
                for sheet in 0..sheets {
                    let (y, x) = (y.sheet_of::<f32>([outer, sheet]), x.sheet_of([outer, sheet]));
                    let mut position = 0;
                    // In a gradient, the neighbours that lie in the same windows are equal.
                    for alike in self.windows.chunk_by(PartialEq::eq) {
                        let (taps, y) = (alike[0], y.narrow_rows(position, alike.len()));
                        fold_down::<V, R>(
                            y.row(0),
                            x.every(taps.first as usize, taps.count as usize, step),
                            #[inline(always)]
                            |_| V::from(0.0),
                            #[inline(always)]
                            |x, _| x,
                            #[inline(always)]
                            |folded| self.divided(folded, taps.divisor.into()),
                        );
                        let others = y.narrow_rows(1, y.rows() - 1);
                        others.store::<V>(y.row(0).read_only().as_rows(others.rows()), false);
                        position += alike.len();
                    }
                }
            }
            Across::Results(bundles) => {
                let (x, y) = (x.flat_sheets(outer), y.flat_sheets(outer));
                for four in fours {
                    let (x, y) = (four!(|i| x.row(four[i])), four!(|i| y.row(four[i])));
                    for bundle in bundles {
                        let folded = fold_terms::<V, R, 4>(
                            bundle.most_taps,
                            #[inline(always)]
                            |tap| bundle.tap(x, tap, step * inner, R::IDLE),
                        );
                        four!(|i| y[i].store(
                            bundle.written,
                            self.divided(folded[i], vector(&bundle.divisors))
                        ));
                    }
                }
            }
            Across::Taps => {
                let chunks = self.windows.chunks(V::WIDTH).enumerate();
                for (sheet, (index, windows)) in
                    (0..sheets).flat_map(|sheet| repeat(sheet).zip(chunks.clone()))
                {
                    let (x, y) = (x.flat_sheets(outer).row(sheet), y.flat_sheets(outer).row(sheet));
                    let folded = fold_each::<V, R>(
                        windows.len(),
                        #[inline(always)]
                        |index| {
                            fold_along::<V, R>(
                                windows[index].of(x),
                                #[inline(always)]
                                |x| x,
                            )
                        },
                    );
                    let divisors = std::array::from_fn(|index| {
                        windows.get(index).map_or(1.0, |it| it.divisor)
                    });
                    let piece = Piece { start: index * V::WIDTH, count: windows.len() };
                    y.store(piece, self.divided(folded, vector(&divisors)));
                }
            }
        }
    }
}
