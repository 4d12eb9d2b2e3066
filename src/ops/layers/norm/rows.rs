//! Layer and RMS norms on our kernels.

use super::NormTensors;
use crate::Result;
use crate::kernel::MAX_TERMS;
use crate::kernel::layers::normalise::{RowNorm, RowNormGradient};
use crate::ops::layers::reduce::reduce;
use crate::plan::{Shaped, TILE, Tiling, Whole};
use crate::primitive::Reduction;

/// A group has at least so many rows, if each thread has that many, so that its sums are small beside x.
const MIN_GROUP: usize = 16;

impl NormTensors {
    /// If dy `is_divided`, it has been divided by the deviation already.
    pub(super) fn by_rows(mut self, whole: &mut Whole<'_, '_>, is_divided: bool) -> Result<()> {
        let len = self.d_scale.len();
        let rows = self.x.len() / len;
        self.reshape(whole, &[rows, len])?;
        let or_skipped = |it: &Option<Shaped>, len| it.clone().unwrap_or(Shaped::skipped(&[len]));
        let [mean, variance] =
            [&self.mean, &self.variance].map(|it| or_skipped(it, rows).with_new_axis(1));
        // Each tile reads these, so they are converted once.
        let [scale, shift] = [&self.scale, &self.shift].map(|it| whole.dense(&or_skipped(it, len)));
        let (scale, shift, epsilon, is_rms) = (&scale?, &shift?, self.epsilon, self.is_rms);
        if self.is_backward {
            return self.backward_by_rows(
                whole,
                RowNormGradient { epsilon, is_divided },
                [&mean, &variance, scale],
            );
        }
        let (tensors, tiling) =
            ([&self.x, &self.result, &mean, &variance], Tiling { heads: 1, tail: 1, budget: None });
        whole.in_parallel(2 * self.x.len(), |whole| {
            whole.tiles(tensors, tiling, |tile, [x, y, mean, variance]| {
                let outputs = [&y, &mean.transposed(), &variance.transposed()];
                tile.run(RowNorm { epsilon, is_rms }, &outputs, &[&x, scale, shift])
            })
        })
    }

    /// Each group of rows gets sums of its own for dγ and dβ, and a reduction joins them.
    fn backward_by_rows(
        &self,
        whole: &mut Whole<'_, '_>,
        kernel: RowNormGradient,
        [mean, variance, scale]: [&Shaped; 3],
    ) -> Result<()> {
        let (dy, rows, len) =
            (self.dy.as_ref().expect("the pass reads it"), self.x.dims[0], self.x.dims[1]);
        let work = 2 * self.x.len();
        let (threads, most) =
            (whole.threads_for(work), (16 * TILE / len).clamp(MIN_GROUP, MAX_TERMS));
        let block = [&self.x, dy, &self.result, mean, variance]
            .map(|all| all.block(0))
            .into_iter()
            .fold(1, usize::max);
        let group = rows
            .div_ceil(rows.div_ceil(most).next_multiple_of(threads))
            .next_multiple_of(block)
            .min(rows);
        let dims = [rows.div_ceil(group), len];
        let [d_scale, d_shift] =
            [&self.d_scale, &self.d_shift].map(|sums| match sums.is_wanted() {
                true => whole.scratch(&dims),
                false => Ok(Shaped::skipped(&dims)),
            });
        let partial = [d_scale?, d_shift?];
        let parts = [(0, rows / group, group), (rows / group, 1, rows % group)];
        whole.in_parallel(work, |whole| {
            parts.into_iter().filter(|(.., size)| *size > 0).try_for_each(|(first, count, size)| {
                let [x, dy, dx, mean, variance] =
                    &[&self.x, dy, &self.result, mean, variance].map(|all| {
                        all.narrow(0, first * group, count * size).pieces(0, count, size, size)
                    });
                let [d_scale, d_shift] =
                    &partial.each_ref().map(|all| all.narrow(0, first, count).with_new_axis(1));
                let (tensors, tiling) = (
                    [x, dy, dx, mean, variance, d_scale, d_shift],
                    Tiling { heads: 1, tail: 2, budget: None },
                );
                whole.tiles(
                    tensors,
                    tiling,
                    |tile, [x, dy, dx, mean, variance, d_scale, d_shift]| {
                        let inputs = [&x, &dy, &mean.transposed(), &variance.transposed(), scale];
                        tile.run(kernel, &[&dx, &d_scale, &d_shift], &inputs)
                    },
                )
            })
        })?;
        reduce(whole, Reduction::Sum, &partial[0], &self.d_scale.with_rank(2))?;
        reduce(whole, Reduction::Sum, &partial[1], &self.d_shift.with_rank(2))
    }
}
