//! Keeps NaN and infinity away from the places that are masked out.
//!
//! A product would spread them even through a weight of 0. So it gets zeros in their place, and they are then added
//! for the kept places alone. That gives a masked NaN the same bits as any number.

use super::softmax::add_multiple;
use super::window::ScoreWindow;
use crate::kernel::layers::matrix::Matrix;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::{Floats, Vector, four};

#[inline(always)]
fn finite_part<V: Vector>(value: V) -> V {
    V::select(value.abs().is_at_most(f32::MAX), value, 0.0)
}

pub(super) fn is_finite(sheet: Sheet<'_, true>) -> bool {
    let sheet = if sheet.rows() > 0 && sheet.is_flat() { sheet.flat().as_sheet() } else { sheet };
    vectorised!(V => {
        // A product with 0 is NaN unless the element is finite.
        let mut zeros = [V::from(0.0); 4];
        for row in (0..sheet.rows()).map(|row| sheet.row(row)) {
            let quads = row.len() / (4 * V::WIDTH);
            for quad in 0..quads {
                zeros = four!(|i| row.load::<V>(Piece::whole::<V>((4 * quad + i) * V::WIDTH)).mul_add(0.0, zeros[i]));
            }
            for start in (4 * quads * V::WIDTH..row.len()).step_by(V::WIDTH) {
                zeros[0] = row.load::<V>(Piece::within::<V>(start, row.len())).mul_add(0.0, zeros[0]);
            }
        }
        V::all((zeros[0] + zeros[1] + (zeros[2] + zeros[3])).equals(0.0))
    })
}

/// Replaces NaN and infinity by 0, and returns whether there were any.
pub(super) fn clear_non_finite(sheet: Sheet<'_, true>) -> bool {
    if is_finite(sheet) {
        return false;
    }
    vectorised!(V => for row in (0..sheet.rows()).map(|row| sheet.row(row)) {
        Piece::for_each::<V>(
            row.len(),
            #[inline(always)]
            |piece| row.store(piece, finite_part(row.load::<V>(piece))),
        );
    });
    true
}

/// Adds weights·keys to c, for the kept places and the elements of the keys that are not finite. `spare` has room
/// for one key.
#[cold]
pub(super) fn add_non_finite_keys<T: Float>(
    window: &ScoreWindow<'_>,
    weights: Sheet<'_, true, T>,
    keys: Matrix<'_>,
    c: Sheet<'_, true>,
    spare: Row<'_, true>,
) {
    let one_key = spare.as_sheet();
    for key in 0..keys.rows() {
        keys.narrow_rows(key..key + 1).load(one_key);
        if !is_finite(one_key) {
            (0..spare.len())
                .filter(|&at| spare.get(at).is_finite())
                .for_each(|at| spare.set(at, 0.0));
            vectorised!(V => for row in (0..weights.rows()).filter(|&row| window.row(row).contains(key)) {
                add_multiple::<V>(c.row(row), spare, weights.row(row).get(key).into());
            });
        }
    }
}

/// Adds aᵀ·weights to c, for the kept places and the elements of a that are not finite.
#[cold]
pub(super) fn add_non_finite_rows(
    window: &ScoreWindow<'_>,
    weights: Sheet<'_, true>,
    a: Sheet<'_, true>,
    c: Sheet<'_, true>,
) {
    vectorised!(V => for row in 0..a.rows() {
        for column in (0..a.len()).filter(|&column| !a.row(row).get(column).is_finite()) {
            let (kept, factor, c) = (window.row(row), a.row(row).get(column), c.row(column));
            Piece::for_each::<V>(
                kept.end,
                #[inline(always)]
                |piece| {
                    let terms = kept.or(piece, weights.row(row).load::<V>(piece) * factor, 0.0);
                    c.store(piece, c.load::<V>(piece) + terms);
                },
            );
        }
    });
}
