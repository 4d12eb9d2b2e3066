//! The weighted sum of some sheets.

use super::map::Tap;
use crate::kernel::layers::folds::fold_terms;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::Sheet;
use crate::kernel::vector::{Addition, WideVector, four};

/// Writes the weighted sum of the sheets that `source` gives for some taps, or `fill` if there are none.
#[inline(always)]
pub(super) fn weigh<'r, V: WideVector, T: Float>(
    to: Sheet<'_, true>,
    taps: &[Tap],
    fill: f32,
    source: impl Fn(usize) -> Sheet<'r, false, T>,
) {
    macro_rules! write_each {
        (|$row:pat_param, $piece:ident| $value:expr) => {
            for index in 0..to.rows() {
                let (to, $row) = (to.row(index), index);
                Piece::for_each::<V>(
                    to.len(),
                    #[inline(always)]
                    |$piece| {
                        to.prefetch($piece);
                        to.store($piece, $value);
                    },
                );
            }
        };
    }
    macro_rules! sheet {
        ($tap:expr) => {
            source($tap.source as usize).corner(to.rows(), to.len())
        };
    }
    match *taps {
        [] => write_each!(|_, piece| V::from(fill)),
        [only] => {
            let sheet = sheet!(only);
            write_each!(|row, piece| sheet.row(row).fetch::<V>(piece) * only.weight);
        }
        [first, second] => {
            let [a, b] = [sheet!(first), sheet!(second)];
            write_each!(|row, piece| a
                .row(row)
                .fetch::<V>(piece)
                .mul_add(first.weight, b.row(row).fetch::<V>(piece) * second.weight));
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
