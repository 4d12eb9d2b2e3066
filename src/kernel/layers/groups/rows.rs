//! A group norm in which each channel is a row. Each group is read twice, the second time from the cache.
//!
//! x, dy and the result have the dims `[groups, channels, positions]`, the statistics `[groups]`, and γ, β and the parts of their
//! gradients `[groups, channels]`.

use super::{GradientSums, GroupShape, Normaliser, get_or, set_each};
use crate::Result;
use crate::kernel::layers::spread::{GroupGradient, Normalised, TableFormula};
use crate::kernel::layers::totals::{RunningSums, sum_count};
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::{WideVector, four};

/// Outputs: y, the mean and the variance. Inputs: x, γ and β.
pub(crate) struct GroupRows(pub(crate) GroupShape);

impl TileKernel for GroupRows {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([y, means, variances, _], [x, scale, shift, ..]) = (*outputs, *inputs);
        for group in 0..x.dims()[1] {
            let x = x.sheet(group);
            let (pivot, runs) =
                (x.row(0).get(0), if x.is_flat() { x.flat().as_sheet() } else { x });
            let mut sums = RunningSums::<V, { sum_count(false) }>::new(pivot.into());
            for run in 0..runs.rows() {
                sums.add_row([runs.row(run); 2]);
            }
            let own = Normaliser::new(self.0, pivot, [sums.total(0), sums.total(1)]);
            set_each([means.vector(), variances.vector()], group, [own.mean, own.variance]);

            let Some(y) = y.present() else { continue };
            let (y, scale, shift) =
                (y.sheet(group), scale.row_if_any(group), shift.row_if_any(group));
            for channel in 0..x.rows() {
                let tables = own.tables(get_or(scale, channel, 1.0), get_or(shift, channel, 0.0));
                let (x, tables) =
                    (x.row(channel).narrow(0, y.len()), four!(|i| V::from(tables[i])));
                y.row(channel).fill::<V>(
                    #[inline(always)]
                    |piece| Normalised.apply([x.load(piece); 2], tables),
                );
            }
        }
        Ok(())
    }
}

/// Outputs: dx, and each group's part of dγ and of dβ. Inputs: x, dy, the mean, the variance and γ.
pub(crate) struct GroupRowsGradient(pub(crate) GroupShape);

impl TileKernel for GroupRowsGradient {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([dx, d_scale, d_shift, _], [x, dy, means, variances, scale, _]) = (*outputs, *inputs);
        let (means, variances) = (means.sheet(0).row(0), variances.sheet(0).row(0));
        for group in 0..x.dims()[1] {
            let (x, dy, scale) = (x.sheet(group), dy.sheet(group), scale.row_if_any(group));
            let parts = [d_scale.row_if_any(group), d_shift.row_if_any(group)];
            let mut sums = GradientSums::new(self.0, means.get(group), variances.get(group));
            for channel in 0..x.rows() {
                let mut own = RunningSums::<V, { sum_count(true) }>::new(sums.mean.into());
                own.add_row([x.row(channel), dy.row(channel)]);
                set_each(
                    parts,
                    channel,
                    sums.add(get_or(scale, channel, 1.0), [own.total(2), own.total(3)]),
                );
            }

            let Some(dx) = dx.present() else { continue };
            let dx = dx.sheet(group);
            for channel in 0..x.rows() {
                let tables = sums.tables(get_or(scale, channel, 1.0));
                let (x, dy) =
                    (x.row(channel).narrow(0, dx.len()), dy.row(channel).narrow(0, dx.len()));
                let tables = four!(|i| V::from(tables[i]));
                dx.row(channel).fill::<V>(
                    #[inline(always)]
                    |piece| GroupGradient.apply([x.load(piece), dy.load(piece)], tables),
                );
            }
        }
        Ok(())
    }
}
