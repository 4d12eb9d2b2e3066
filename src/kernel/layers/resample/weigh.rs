//! The weighted sum of some sheets.

use std::convert::identity;

use super::map::Tap;
use crate::kernel::layers::folds::fold_terms;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::vector::{Addition, WideVector, four};

/// Writes the weighted sum of the sheets that `source` gives for some taps, or `fill` if there are none. None of
/// them overlaps `to`.
#[inline(always)]
pub(super) fn weigh<'r, V: WideVector, T: Float>(
    to: Sheet<'_, true>,
    taps: &[Tap],
    fill: f32,
    source: impl Fn(usize) -> Sheet<'r, false, T>,
) {
    macro_rules! write_each {
        (|$row:pat_param, $fetch:pat_param| $value:expr) => {
            match to.len().checked_sub(4 * V::WIDTH) {
                // The last quad overlaps the one before it, which is quicker than partial vectors.
                Some(last) => {
                    for index in 0..to.rows() {
                        let (to, $row, mut start) = (to.row(index), index, 0);
                        loop {
                            let quad = to.narrow(start, 4 * V::WIDTH);
                            four!(|i| {
                                let $fetch = identity(
                                    #[inline(always)]
                                    |from: Row<'_, false, T>| from.fetch_of_quad::<V>(start, i),
                                );
                                quad.prefetch_of_quad::<V>(i);
                                quad.store(Piece::whole::<V>(i * V::WIDTH), $value);
                            });
                            if start == last {
                                break;
                            }
                            start = last.min(start + 4 * V::WIDTH);
                        }
                    }
                }
                None => {
                    for index in 0..to.rows() {
                        let $row = index;
                        to.row(index).fill_in_order::<V>(
                            #[inline(always)]
                            |piece| {
                                let $fetch = identity(
                                    #[inline(always)]
                                    |from: Row<'_, false, T>| from.fetch::<V>(piece),
                                );
                                $value
                            },
                        );
                    }
                }
            }
        };
    }
    macro_rules! sheet {
        ($tap:expr) => {
            source($tap.source as usize).corner(to.rows(), to.len())
        };
    }
    match *taps {
        [] => write_each!(|_, _| V::from(fill)),
        [only] => {
            let sheet = sheet!(only);
            write_each!(|row, fetch| fetch(sheet.row(row)) * only.weight);
        }
        [first, second] => {
            let [a, b] = [sheet!(first), sheet!(second)];
            write_each!(|row, fetch| fetch(a.row(row))
                .mul_add(first.weight, fetch(b.row(row)) * second.weight));
        }
        _ => {
            let quads = to.len() / (4 * V::WIDTH) * (4 * V::WIDTH);
            for row in 0..to.rows() {
                for start in (0..quads).step_by(4 * V::WIDTH) {
                    let sums = fold_terms::<V, Addition, 4>(
                        taps.len(),
                        #[inline(always)]
                        |index| {
                            let source = sheet!(taps[index]).row(row);
                            four!(|i| source.fetch_of_quad::<V>(start, i) * taps[index].weight)
                        },
                    );
                    four!(|i| to.row(row).store(Piece::whole::<V>(start + i * V::WIDTH), sums[i]));
                }
                for start in (quads..to.len()).step_by(V::WIDTH) {
                    let piece = Piece::within::<V>(start, to.len());
                    let [sum] = fold_terms::<V, Addition, 1>(
                        taps.len(),
                        #[inline(always)]
                        |index| {
                            [sheet!(taps[index]).row(row).fetch::<V>(piece) * taps[index].weight]
                        },
                    );
                    to.row(row).store(piece, sum);
                }
            }
        }
    }
}

/// Copies a sheet bit for bit, or writes `fill` if there is none.
#[inline(always)]
pub(super) fn copy_or_fill<V: WideVector, T: Float>(
    to: Sheet<'_, true, T>,
    from: Option<Sheet<'_, false, T>>,
    fill: f32,
) {
    let rows = 0..to.rows();
    match from {
        Some(from) if to.len() == 1 => {
            rows.for_each(|row| to.row(row).set(0, from.row(row).get(0)))
        }
        Some(from) => rows.for_each(|row| to.row(row).copy_from(from.row(row))),
        None => {
            for row in rows {
                Piece::for_each::<V>(
                    to.len(),
                    #[inline(always)]
                    |piece| to.row(row).store(piece, V::from(fill)),
                );
            }
        }
    }
}
