//! Rotary embeddings: pairs of a row's elements turn by angles of their own.

use super::piece::Piece;
use super::row::Row;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{TWICE_EACH, WideVector, flipping};

/// Output: y. Inputs: x, which may be y, and the cosines and sines of each row's pairs.
#[derive(Clone, Copy)]
pub(crate) struct Rotation {
    pub(crate) is_interleaved: bool,
    /// Whether it turns the other way, which gives the gradient.
    pub(crate) is_reversed: bool,
}

impl Rotation {
    #[inline(always)]
    fn turn<V: WideVector>(self, y: Row<'_, true>, [x, cos, sin]: [Row<'_>; 3]) {
        let (pairs, sign) = (cos.len(), if self.is_reversed { -1.0 } else { 1.0 });
        if self.is_interleaved {
            let signs = V::select(V::mask_of(0x5555), -sign, sign);
            Piece::for_each::<V>(
                2 * pairs,
                #[inline(always)]
                |piece| {
                    let angles = Piece { start: piece.start / 2, count: piece.count / 2 };
                    let cos = cos.load::<V>(angles).permute(&TWICE_EACH);
                    let sin = sin.load::<V>(angles).permute(&TWICE_EACH) * signs;
                    let x = x.load::<V>(piece);
                    y.store(piece, x.mul_add(cos, x.permute(const { &flipping(1) }) * sin));
                },
            );
        } else {
            Piece::for_each::<V>(
                pairs,
                #[inline(always)]
                |low| {
                    let high = Piece { start: pairs + low.start, ..low };
                    let (cos, sin) = (cos.load::<V>(low), sin.load::<V>(low) * sign);
                    let (a, b) = (x.load::<V>(low), x.load::<V>(high));
                    y.store(low, a.mul_add(cos, b * (sin * -1.0)));
                    y.store(high, b.mul_add(cos, a * sin));
                },
            );
        }
        let rest = x.len() - 2 * pairs;
        if rest > 0 {
            y.narrow(2 * pairs, rest).copy_from(x.narrow(2 * pairs, rest));
        }
    }
}

impl TileKernel for Rotation {
    const NAME: &'static str = "native:rotary";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[y, ..]: &Targets<'_>,
        &[x, cos, sin, ..]: &Sources<'_>,
    ) -> Result<()> {
        let [outer, sheets, rows, _] = y.dims();
        for at in (0..outer).flat_map(|outer| (0..sheets).map(move |sheet| [outer, sheet])) {
            let (y, x, cos, sin) =
                (y.sheet_of(at), x.sheet_of(at), cos.sheet_of(at), sin.sheet_of(at));
            for row in 0..rows {
                self.turn::<V>(y.row(row), [x.row(row), cos.row(row), sin.row(row)]);
            }
        }
        Ok(())
    }
}
