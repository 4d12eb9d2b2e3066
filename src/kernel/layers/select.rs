//! Takes each element from one of two tensors, as a mask says.

use super::piece::Piece;
use super::row::Row;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::WideVector;

/// Output: y, of the dims `[outer, rows, len]`. Inputs: the mask, a and b, each with those dims or with one column.
pub(crate) struct Choosing;

impl TileKernel for Choosing {
    const NAME: &'static str = "native:select";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[y, ..]: &Targets<'_>,
        &[mask, a, b, ..]: &Sources<'_>,
    ) -> Result<()> {
        let [_, outers, rows, _] = y.dims();
        for outer in 0..outers {
            let (y, mask) = (y.sheet(outer), mask.sheet_of::<u8>([0, outer]));
            let (a, b) = (a.sheet(outer), b.sheet(outer));
            for row in 0..rows {
                let (mask, a, b) = (mask.row(row), a.row(row), b.row(row));
                y.row(row).fill::<V>(
                    #[inline(always)]
                    |piece| match mask.len() {
                        1 => load(if mask.get(0) != 0 { a } else { b }, piece),
                        _ => V::select(
                            mask.load_mask::<V>(piece),
                            load::<V>(a, piece),
                            load::<V>(b, piece),
                        ),
                    },
                );
            }
        }
        Ok(())
    }
}

/// A row of one element repeats it.
#[inline(always)]
fn load<V: WideVector>(row: Row<'_>, piece: Piece) -> V {
    if row.len() == 1 { row.get(0).into() } else { row.fetch(piece) }
}
