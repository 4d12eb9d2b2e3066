//! From the sums of each channel of each image to the tables of a group norm's [formulas](crate::kernel::layers::spread).
//!
//! The sums have the dims `[N, threads, sums, C]`, the tables `[N, tables, C]`, and the statistics `[N, groups]`.
//! All channels of a group have one pivot, so that their sums add up.

use std::array::from_fn;

use super::{GradientSums, GroupShape, Normaliser, get_or, set_each};
use crate::Result;
use crate::kernel::layers::row::Row;
use crate::kernel::layers::slab::Slab;
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::WideVector;

/// Adds the other threads' shares of two sums to those of the first, in a fixed order, so that a repeated call gives the same bits.
#[inline(always)]
fn totals<'a>(shares: Slab<'a, true>, image: usize, sums: [usize; 2]) -> [Row<'a, true, f64>; 2] {
    let share = |thread, sum| shares.sheet_of::<f64>([image, thread]).row(sum);
    for thread in 1..shares.dims()[1] {
        for sum in sums {
            let (total, share) = (share(0, sum), share(thread, sum));
            (0..total.len()).for_each(
                #[inline(always)]
                |index| total.set(index, total.get(index) + share.get(index)),
            );
        }
    }
    [share(0, sums[0]), share(0, sums[1])]
}

/// Outputs: the tables of `Normalised`, the mean, the variance, and the sums, which it spoils. Inputs: their pivots, γ and β.
pub(crate) struct GroupTables(pub(crate) GroupShape);

impl TileKernel for GroupTables {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([tables, means, variances, shares], [pivots, scale, shift, ..]) = (*outputs, *inputs);
        let ([_, images, _, channels], width) = (tables.dims(), self.0.width);
        let (scale, shift) = (scale.vector(), shift.vector());
        for image in 0..images {
            let (totals, pivots) = (totals(shares, image, [0, 1]), pivots.sheet(0).row(image));
            let tables = from_fn(|table| Some(tables.sheet(image).row(table)));
            let statistics = [means.row_if_any(image), variances.row_if_any(image)];
            for group in 0..channels / width {
                let (channels, mut sums) = (group * width..(group + 1) * width, [0.0; 2]);
                for channel in channels.clone() {
                    sums = [sums[0] + totals[0].get(channel), sums[1] + totals[1].get(channel)];
                }
                let own = Normaliser::new(self.0, pivots.get(channels.start), sums);
                set_each(statistics, group, [own.mean, own.variance]);
                for channel in channels {
                    set_each(
                        tables,
                        channel,
                        own.tables(get_or(scale, channel, 1.0), get_or(shift, channel, 0.0)),
                    );
                }
            }
        }
        Ok(())
    }
}

/// Outputs: the tables of `GroupGradient`, each image's part of dγ and of dβ, and the sums, which it spoils. Inputs: their
/// pivots, which are the means, the variance and γ.
pub(crate) struct GroupGradientTables(pub(crate) GroupShape);

impl TileKernel for GroupGradientTables {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([tables, d_scale, d_shift, shares], [means, variances, scale, ..]) =
            (*outputs, *inputs);
        let ([_, images, _, channels], width, scale) =
            (tables.dims(), self.0.width, scale.vector());
        for image in 0..images {
            let [dy, products] = totals(shares, image, [2, 3]);
            let (means, variances) = (means.sheet(0).row(image), variances.sheet(0).row(image));
            let tables = from_fn(|table| Some(tables.sheet(image).row(table)));
            let parts = [d_scale.row_if_any(image), d_shift.row_if_any(image)];
            for group in 0..channels / width {
                let channels = group * width..(group + 1) * width;
                let mut sums =
                    GradientSums::new(self.0, means.get(channels.start), variances.get(group));
                for channel in channels.clone() {
                    let own = sums
                        .add(get_or(scale, channel, 1.0), [dy.get(channel), products.get(channel)]);
                    set_each(parts, channel, own);
                }
                for channel in channels {
                    set_each(tables, channel, sums.tables(get_or(scale, channel, 1.0)));
                }
            }
        }
        Ok(())
    }
}
