//! The maxima of small windows over two axes, with their indices, in one pass. A pass for each axis would write and read both twice.

use super::{SlideSettings, Taps};
use crate::Result;
use crate::kernel::layers::folds::{Greatest, Reducer};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::{Fold, WideVector};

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
                    let first = V::from(f32::from_bits(rows.number + columns.number));
                    Piece::for_each::<V>(
                        channels,
                        #[inline(always)]
                        |piece| {
                            let (mut greatest, mut index) = (V::from(Greatest::IDLE), first);
                            for &(pixel, number) in taps {
                                let (x, own) = (pixel.fetch::<V>(piece), f32::from_bits(number));
                                index = V::select(
                                    x.equals(x),
                                    V::select(x.is_above(greatest), own, index),
                                    own,
                                );
                                greatest = Greatest::combine(greatest, x);
                            }
                            y.store(piece, greatest);
                            found.store(piece, index);
                        },
                    );
                }
            }
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        size_of_val(&self.rows.windows[..]) + size_of_val(&self.columns.windows[..])
    }
}
