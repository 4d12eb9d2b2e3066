//! Products of tiny matrices, for which oneDNN's cost for each would exceed the arithmetic.

use super::piece::Piece;
use super::row::Sheet;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{Addition, Fold, WideVector, four};

/// Output: c. Inputs: a and b. Each has the dims `[outer, matrices, rows, len]`.
#[derive(Clone, Copy)]
pub(crate) enum TinyProducts {
    Plain,
    /// a comes transposed.
    TransposedLeft,
    /// b and c are columns, and come transposed.
    Column,
}

/// Four rows of c at a time. The last is repeated where there are fewer.
#[inline(always)]
fn by_rows<V: WideVector>(c: Sheet<'_, true>, b: Sheet<'_>, a: impl Fn(usize, usize) -> f32) {
    for first in (0..c.rows()).step_by(4) {
        let rows = four!(|i| (first + i).min(c.rows() - 1));
        for start in (0..c.len()).step_by(V::WIDTH) {
            let (piece, mut sums) = (Piece::within::<V>(start, c.len()), [V::from(0.0); 4]);
            for term in 0..b.rows() {
                let b = b.row(term).load::<V>(piece);
                sums = four!(|i| b.mul_add(a(rows[i], term), sums[i]));
            }
            four!(|i| c.row(rows[i]).store(piece, sums[i]));
        }
    }
}

impl TileKernel for TinyProducts {
    const NAME: &'static str = "native:matmul";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[c, ..]: &Targets<'_>,
        &[a, b, ..]: &Sources<'_>,
    ) -> Result<()> {
        for outer in 0..c.dims()[0] {
            for matrix in 0..c.dims()[1] {
                let at = [outer, matrix];
                let (c, a, b) =
                    (c.sheet_of::<f32>(at), a.sheet_of::<f32>(at), b.sheet_of::<f32>(at));
                match self {
                    Self::Plain => by_rows::<V>(
                        c,
                        b,
                        #[inline(always)]
                        |row, term| a.row(row).get(term),
                    ),
                    Self::TransposedLeft => by_rows::<V>(
                        c,
                        b,
                        #[inline(always)]
                        |row, term| a.row(term).get(row),
                    ),
                    Self::Column => {
                        for row in 0..a.rows() {
                            let (a, b, mut sum) = (a.row(row), b.row(0), V::from(0.0));
                            Piece::for_each::<V>(
                                a.len(),
                                #[inline(always)]
                                |piece| sum = a.load::<V>(piece).mul_add(b.load::<V>(piece), sum),
                            );
                            c.row(0).set(row, Addition::across(sum, 1..V::WIDTH).elements()[0]);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
