//! A depthwise convolution with strides of 1, one channel at a time.
//!
//! A channel of x is one row, with its padding. Each tap lies a fixed distance from its window's start.

use super::piece::Piece;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{Addition, Fold, WideVector, four};

/// Output: y, for every position of a padded row at which a window may start. Inputs: x, the weights,
/// and the bias if there is one. Each has the dims `[outer, channels, len]`.
pub(crate) struct Correlating {
    pub(crate) offsets: Vec<usize>,
}

impl TileKernel for Correlating {
    const NAME: &'static str = "native:depthwise";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[y, ..]: &Targets<'_>,
        &[x, w, bias, ..]: &Sources<'_>,
    ) -> Result<()> {
        let [_, outers, channels, len] = y.dims();
        for (outer, channel) in (0..outers).flat_map(|outer| (0..channels).map(move |c| (outer, c)))
        {
            let (y, x) = (y.sheet(outer).row(channel), x.sheet(outer).row(channel));
            let w = w.sheet(outer).row(channel).narrow(0, self.offsets.len());
            let bias = bias.present().map_or(0.0, |bias| bias.sheet(outer).row(channel).get(0));
            for start in (0..len).step_by(4 * V::WIDTH) {
                let mut sums = [V::from(bias); 4];
                for (tap, offset) in self.offsets.iter().enumerate() {
                    let (x, w) = (x.narrow(start + offset, 4 * V::WIDTH), w.get(tap));
                    sums =
                        four!(|i| x.load::<V>(Piece::whole::<V>(i * V::WIDTH)).mul_add(w, sums[i]));
                }
                four!(|i| y.store(Piece::within::<V>(start + i * V::WIDTH, len), sums[i]));
            }
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        size_of_val(&self.offsets[..])
    }
}

/// The elements that a row of x must have after its end, so that these kernels read whole vectors.
pub(crate) const SLACK: usize = 4 * crate::kernel::vector::MAX_WIDTH;

/// Output: dw of each image, `[outer, channels, taps]`. Inputs: x as above, and dy, `[outer, channels, rows, len]`.
pub(crate) struct TapSums {
    pub(crate) offsets: Vec<usize>,
    /// Where in x the first window of each row of dy starts.
    pub(crate) starts: Vec<usize>,
}

impl TileKernel for TapSums {
    const NAME: &'static str = "native:depthwise";

    #[inline(always)]
    fn compute<V: WideVector>(
        &self,
        &[dw, ..]: &Targets<'_>,
        &[x, dy, ..]: &Sources<'_>,
    ) -> Result<()> {
        let ([outers, channels, _, len], last) = (dy.dims(), self.offsets.len() - 1);
        for (outer, channel) in (0..outers).flat_map(|outer| (0..channels).map(move |c| (outer, c)))
        {
            let (dw, x) = (dw.sheet(outer).row(channel), x.sheet(outer).row(channel));
            let dy = dy.sheet_of::<f32>([outer, channel]);
            for first in (0..=last).step_by(4) {
                let (taps, mut sums) = (four!(|i| last.min(first + i)), [V::from(0.0); 4]);
                for (row, start) in self.starts.iter().enumerate() {
                    let (x, dy) =
                        (four!(|i| x.narrow(start + self.offsets[taps[i]], len)), dy.row(row));
                    Piece::for_each::<V>(
                        len,
                        #[inline(always)]
                        |piece| {
                            let dy = dy.load::<V>(piece);
                            sums = four!(|i| dy.mul_add(x[i].load::<V>(piece), sums[i]));
                        },
                    );
                }
                four!(|i| dw.set(taps[i], Addition::across(sums[i], 1..V::WIDTH).elements()[0]));
            }
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        size_of_val(&self.offsets[..]) + size_of_val(&self.starts[..])
    }
}
