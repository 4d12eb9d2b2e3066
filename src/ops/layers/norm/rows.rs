//! A norm over the last axes on our kernels, which take x one row at a time.

use super::tensors::{NormTensors, or_skipped};
use crate::Result;
use crate::kernel::MAX_TERMS;
use crate::kernel::layers::normalise::{RowNorm, RowNormGradient};
use crate::ops::layers::reduce::reduce;
use crate::plan::{Shaped, TILE, Tiling, Whole};
use crate::primitive::Reduction;

/// A group has at least this many rows, if each thread has that many, so that its sums are small beside x.
const MIN_GROUP: usize = 16;

/// A pass whose x, dy and result are matrices, and whose parameters are dense f32 vectors.
pub(super) struct RowTensors {
    norm: NormTensors,
    /// The statistics are columns, so that they are cut into tiles together with the rows.
    mean: Shaped,
    variance: Shaped,
    scale: Shaped,
    shift: Shaped,
}

/// Neighbouring groups that have the same number of rows.
struct RowGroups {
    first: usize,
    count: usize,
    rows: usize,
}

impl NormTensors {
    pub(super) fn by_rows(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let Self { epsilon, is_centred, .. } = self;
        let rows = RowTensors::new(whole, self)?;
        match rows.norm.is_backward() {
            true => rows.backward(whole, RowNormGradient { epsilon, is_divided: false }),
            false => rows.forward(whole, RowNorm { epsilon, is_centred }),
        }
    }
}

impl RowTensors {
    pub(super) fn new(whole: &mut Whole<'_, '_>, mut norm: NormTensors) -> Result<Self> {
        let (rows, len) = (norm.x.len() / norm.features(), norm.features());
        norm.reshape(whole, &[rows, len])?;
        Ok(Self {
            mean: or_skipped(&norm.mean, &[rows]).with_new_axis(1),
            variance: or_skipped(&norm.variance, &[rows]).with_new_axis(1),
            // Every tile reads the parameters, so they are converted once for all.
            scale: whole.dense(&or_skipped(&norm.scale, &[len]))?,
            shift: whole.dense(&or_skipped(&norm.shift, &[len]))?,
            norm,
        })
    }

    /// Both kernels go through each row twice.
    fn work(&self) -> usize {
        2 * self.norm.x.len()
    }

    fn forward(&self, whole: &mut Whole<'_, '_>, kernel: RowNorm) -> Result<()> {
        let tensors = [&self.norm.x, &self.norm.result, &self.mean, &self.variance];
        let tiling = Tiling { heads: 1, tail: 1, budget: None };
        whole.in_parallel(self.work(), |whole| {
            whole.tiles(tensors, tiling, |tile, [x, y, mean, variance]| {
                let outputs = [&y, &mean.transposed(), &variance.transposed()];
                tile.run(kernel, &outputs, &[&x, &self.scale, &self.shift])
            })
        })
    }

    /// Each group of rows gets partial sums of its own for dγ and dβ, and a reduction joins them.
    pub(super) fn backward(
        &self,
        whole: &mut Whole<'_, '_>,
        kernel: RowNormGradient,
    ) -> Result<()> {
        let NormTensors { x, result: dx, d_scale, d_shift, .. } = &self.norm;
        let dy = self.norm.dy.as_ref().expect("a backward pass has a dy");
        let by_row = [x, dy, dx, &self.mean, &self.variance];
        let block = by_row.iter().map(|tensor| tensor.block(0)).fold(1, usize::max);
        let (rows, group) = (x.dims[0], self.group_len(whole.threads_for(self.work()), block));

        let dims = [rows.div_ceil(group), x.dims[1]];
        let mut partial_sums = |sum: &Shaped| match sum.is_wanted() {
            true => whole.scratch(&dims),
            false => Ok(Shaped::skipped(&dims)),
        };
        let (scale_sums, shift_sums) = (partial_sums(d_scale)?, partial_sums(d_shift)?);

        let full = RowGroups { first: 0, count: rows / group, rows: group };
        let last = RowGroups { first: rows / group, count: 1, rows: rows % group };
        let tiling = Tiling { heads: 1, tail: 2, budget: None };
        whole.in_parallel(self.work(), |whole| {
            for RowGroups { first, count, rows } in
                [full, last].into_iter().filter(|it| it.rows > 0)
            {
                let rows_of = |all: &Shaped| {
                    all.narrow(0, first * group, count * rows).pieces(0, count, rows, rows)
                };
                let sums_of = |all: &Shaped| all.narrow(0, first, count).with_new_axis(1);
                let [x, dy, dx, mean, variance] = &by_row.map(rows_of);
                let tensors =
                    [x, dy, dx, mean, variance, &sums_of(&scale_sums), &sums_of(&shift_sums)];
                whole.tiles(
                    tensors,
                    tiling,
                    |tile, [x, dy, dx, mean, variance, d_scale, d_shift]| {
                        let inputs =
                            [&x, &dy, &mean.transposed(), &variance.transposed(), &self.scale];
                        tile.run(kernel, &[&dx, &d_scale, &d_shift], &inputs)
                    },
                )?;
            }
            Ok(())
        })?;
        reduce(whole, Reduction::Sum, &scale_sums, &d_scale.with_rank(2))?;
        reduce(whole, Reduction::Sum, &shift_sums, &d_shift.with_rank(2))
    }

    /// The rows in a group. They are few enough that their f32 sums do not drift, every thread gets as
    /// many groups, and no group starts within a block.
    fn group_len(&self, threads: usize, block: usize) -> usize {
        let (rows, len) = (self.norm.x.dims[0], self.norm.x.dims[1]);
        let most_rows = (16 * TILE / len).clamp(MIN_GROUP, MAX_TERMS);
        let groups = rows.div_ceil(most_rows).next_multiple_of(threads);
        rows.div_ceil(groups).next_multiple_of(block).min(rows)
    }
}
