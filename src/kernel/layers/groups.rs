//! From the sums of each channel of each image to the tables of a group norm's [formulas](super::spread).
//!
//! The sums have the dims `[N, threads, sums, C]`, the tables `[N, tables, C]`, and the statistics `[N, groups]`.
//! All channels of a group have one pivot, so that their sums add up.

use std::ops::Range;

use super::slab::Slab;
use super::totals::MeanAndVariance;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::WideVector;

#[derive(Clone, Copy)]
pub(crate) struct GroupShape {
    pub(crate) epsilon: f64,
    /// The channels in a group.
    pub(crate) width: usize,
    /// One over the elements in a group.
    pub(crate) share: f64,
}

impl GroupShape {
    #[inline(always)]
    fn groups(self, channels: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        (0..channels / self.width)
            .map(move |group| (group, group * self.width..(group + 1) * self.width))
    }
}

/// Adds up the threads' shares of a sum in a fixed order, so that a repeated call gives the same bits.
#[inline(always)]
fn total(shares: Slab<'_>, image: usize, sum: usize, channel: usize) -> f64 {
    (0..shares.dims()[1])
        .map(|thread| shares.sheet_of::<f64>([image, thread]).row(sum).get(channel))
        .sum()
}

#[inline(always)]
fn parameter(vector: Slab<'_>, channel: usize, default: f64) -> f64 {
    vector.vector().map_or(default, |vector| vector.get(channel).into())
}

/// Writes an element of a matrix, unless that is absent.
#[inline(always)]
fn set(matrix: Slab<'_, true>, image: usize, column: usize, value: f64) {
    if let Some(matrix) = matrix.present() {
        matrix.sheet(0).row(image).set(column, value as f32);
    }
}

/// Outputs: the tables of `Normalised`, the mean and the variance. Inputs: the sums, their pivots, γ and β.
pub(crate) struct GroupTables(pub(crate) GroupShape);

impl TileKernel for GroupTables {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([tables, means, variances, _], [shares, pivots, scale, shift, ..]) =
            (*outputs, *inputs);
        let ([_, images, _, channels], GroupShape { epsilon, share, .. }) = (tables.dims(), self.0);
        for image in 0..images {
            let tables = tables.sheet(image);
            for (group, channels) in self.0.groups(channels) {
                let sums = [0, 1]
                    .map(|sum| channels.clone().map(|it| total(shares, image, sum, it)).sum());
                let own = MeanAndVariance::new(
                    pivots.sheet(0).row(image).get(channels.start),
                    sums,
                    share,
                );
                let (inverse, (mean, rest)) =
                    (1.0 / (own.variance + epsilon).sqrt(), own.split_mean());
                set(means, image, group, mean.into());
                set(variances, image, group, own.variance);
                for channel in channels {
                    let factor = parameter(scale, channel, 1.0) * inverse;
                    let shift = parameter(shift, channel, 0.0)
                        - if rest == 0.0 { 0.0 } else { rest * factor };
                    for (table, value) in
                        [mean, factor as f32, shift as f32].into_iter().enumerate()
                    {
                        tables.row(table).set(channel, value);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Outputs: the tables of `GroupGradient`, and each image's part of dγ and of dβ. Inputs: the sums, their pivots, which
/// are the means, the variance and γ.
pub(crate) struct GroupGradientTables(pub(crate) GroupShape);

impl TileKernel for GroupGradientTables {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([tables, d_scale, d_shift, _], [shares, means, variances, scale, ..]) =
            (*outputs, *inputs);
        let ([_, images, _, channels], GroupShape { epsilon, share, .. }) = (tables.dims(), self.0);
        for image in 0..images {
            let tables = tables.sheet(image);
            for (group, channels) in self.0.groups(channels) {
                let mean = means.sheet(0).row(image).get(channels.start);
                let inverse =
                    1.0 / (f64::from(variances.sheet(0).row(image).get(group)) + epsilon).sqrt();
                let (mut scaled_dy, mut scaled_products) = (0.0, 0.0);
                for channel in channels.clone() {
                    let [dy, products] = [2, 3].map(|sum| total(shares, image, sum, channel));
                    // The sums are around 0 where the mean is not finite.
                    let products =
                        products - if mean.is_finite() { 0.0 } else { f64::from(mean) * dy };
                    set(d_scale, image, channel, products * inverse);
                    set(d_shift, image, channel, dy);
                    scaled_dy += parameter(scale, channel, 1.0) * dy;
                    scaled_products += parameter(scale, channel, 1.0) * products;
                }
                let (offset, slope) =
                    (-scaled_dy * inverse * share, -scaled_products * inverse.powi(3) * share);
                for channel in channels {
                    let values =
                        [mean.into(), parameter(scale, channel, 1.0) * inverse, offset, slope];
                    for (table, value) in values.into_iter().enumerate() {
                        tables.row(table).set(channel, value as f32);
                    }
                }
            }
        }
        Ok(())
    }
}
