//! The maxima of small windows over two axes, with their indices, in one pass. A pass for each axis would write and read both twice.

use super::indices::challenged;
use super::{SlideSettings, Taps};
use crate::Result;
use crate::kernel::layers::folds::{Greatest, Reducer};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::Row;
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::{WideVector, four};

/// The windows along one axis.
pub(crate) struct AxisWindows {
    pub(crate) settings: SlideSettings,
    pub(crate) windows: Vec<Taps>,
}

/// Outputs: y, and the number of each maximum's tap. Input: x. They have the dims `[images, rows, columns, channels]`.
/// The maxima are those of [`Sliding`](super::Sliding).
pub(crate) struct SearchingPlanes {
    pub(crate) rows: AxisWindows,
    pub(crate) columns: AxisWindows,
}

impl SearchingPlanes {
    /// The most taps in a window.
    pub(crate) const MAX_TAPS: usize = 9;
}

/// The maxima of the vectors that `load` takes from each tap's pixel, and their taps' numbers. A window with no taps has `first`.
#[inline(always)]
fn search<V: WideVector, const N: usize>(
    taps: &[(Row<'_>, u32)],
    first: u32,
    load: impl Fn(Row<'_>) -> [V; N],
) -> [[V; N]; 2] {
    let mut index = [V::from(f32::from_bits(first)); N];
    let Some((&(pixel, _), others)) = taps.split_first() else {
        return [[V::from(Greatest::IDLE); N], index];
    };
    let mut greatest = load(pixel);
    for &(pixel, number) in others {
        let (x, own) = (load(pixel), V::from(f32::from_bits(number)));
        for i in 0..N {
            (greatest[i], index[i]) = challenged((greatest[i], index[i]), (x[i], own));
        }
    }
    [greatest, index]
}

impl TileKernel for SearchingPlanes {
    const NAME: &'static str = "native:pooling";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[y, found, ..]: &Targets<'_>,
        &[x, ..]: &Sources<'_>,
    ) -> Result<()> {
        let ([images, _, _, channels], down, across) =
            (x.dims(), self.rows.settings, self.columns.settings);
        for image in 0..images {
            let mut taps = [(x.sheet_of::<f32>([image, 0]).row(0), 0); Self::MAX_TAPS];
            for (row, rows) in self.rows.windows.iter().enumerate() {
                let (y, found) =
                    (y.sheet_of::<f32>([image, row]), found.sheet_of::<f32>([image, row]));
                for (column, columns) in self.columns.windows.iter().enumerate() {
                    let mut count = 0;
                    for i in 0..rows.count {
                        let pixels =
                            x.sheet_of([image, rows.first as usize + i as usize * down.step]);
                        for j in 0..columns.count {
                            let number = rows.number
                                + i * down.number_step
                                + columns.number
                                + j * across.number_step;
                            taps[count] = (
                                pixels.row(columns.first as usize + j as usize * across.step),
                                number,
                            );
                            count += 1;
                        }
                    }
                    let (y, found, taps) = (y.row(column), found.row(column), &taps[..count]);
                    let (first, mut start) = (rows.number + columns.number, 0);
                    while channels - start >= 4 * V::WIDTH {
                        let [greatest, index] = search::<V, 4>(
                            taps,
                            first,
                            #[inline(always)]
                            |pixel| four!(|i| pixel.fetch_of_quad(start, i)),
                        );
                        four!(|i| {
                            y.store(Piece::whole::<V>(start + i * V::WIDTH), greatest[i]);
                            found.store(Piece::whole::<V>(start + i * V::WIDTH), index[i]);
                        });
                        start += 4 * V::WIDTH;
                    }
                    while start < channels {
                        let piece = Piece::within::<V>(start, channels);
                        let [[greatest], [index]] = search::<V, 1>(
                            taps,
                            first,
                            #[inline(always)]
                            |pixel| [pixel.fetch(piece)],
                        );
                        y.store(piece, greatest);
                        found.store(piece, index);
                        start += V::WIDTH;
                    }
                }
            }
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        size_of_val(&self.rows.windows[..]) + size_of_val(&self.columns.windows[..])
    }
}
