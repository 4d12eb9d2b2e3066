//! A group norm of channels-last images, of which each stays with one thread. No sums or tables then pass between the cores.

use super::group_rows::is_even;
use super::groups::{TABLE_COST, Tabulate};
use super::tensors::{NormTensors, or_skipped};
use crate::kernel::layers::spread::{Clearing, GroupGradient, Spread, TableFormula};
use crate::kernel::layers::totals::{ChannelSums, sum_count};
use crate::plan::{Shaped, TILE, Tiling, Whole};
use crate::{DataType, Result};

/// Beside a larger image, the sums and tables that pass between the cores cost nothing.
const MAX_ELEMENTS: usize = 1 << 20;
/// A thread has f32 copies of up to three whole images, which must fit the scratch that it keeps.
const MAX_STAGED_ELEMENTS: usize = 1 << 17;

const BY_IMAGE: Tiling = Tiling { heads: 1, tail: 2, budget: Some(TILE) };

/// x, dy and the result, with the dims `[N, positions, C]`.
pub(super) struct WholeImages {
    threads: usize,
    x: Shaped,
    dy: Shaped,
    result: Shaped,
}

impl WholeImages {
    /// Returns `None` if the tensors have no such view, or if whole images would not keep the threads busy.
    pub(super) fn of(norm: &NormTensors, whole: &Whole<'_, '_>) -> Option<Self> {
        let (images, channels) = (norm.x.dims[0], norm.x.dims[1]);
        let dims = [images, norm.x.len() / (images * channels), channels];
        let view = |tensor: &Shaped| match tensor.is_skipped {
            true => Some(Shaped::skipped(&dims)),
            false => tensor
                .moved(1, tensor.rank() - 1)
                .reshaped(&dims)
                .filter(|view| view.stride(2) == 1),
        };
        let is_staged = |tensor: &Shaped| tensor.is_16_bit() || tensor.accumulates();
        let stages = [&norm.x, &norm.result].into_iter().chain(&norm.dy).any(is_staged);
        let most = if stages { MAX_STAGED_ELEMENTS } else { MAX_ELEMENTS };
        let threads = whole.threads_for(norm.x.len().max(images * channels * TABLE_COST));
        if norm.x.len() / images > most || !is_even(images, threads) {
            return None;
        }
        Some(Self {
            threads,
            x: view(&norm.x)?,
            dy: view(&or_skipped(&norm.dy, &dims))?,
            result: view(&norm.result)?,
        })
    }

    /// Sums around pivots of the dims `[N, groups, 1]`, makes the tables, and applies them. `others` have a row for each image.
    pub(super) fn by_tables<F: TableFormula>(
        &self,
        whole: &mut Whole<'_, '_>,
        formula: F,
        of_groups: &Shaped,
        others: [&Shaped; 3],
        tabulate: &Tabulate<'_>,
    ) -> Result<()> {
        let [first, second, third] = &others.map(|tensor| tensor.with_new_axis(1));
        let tensors = [&self.x, &self.dy, &self.result, of_groups, first, second, third];
        whole.on_threads(self.threads, |whole| {
            whole.tiles(tensors, BY_IMAGE, |tile, [x, dy, result, of_groups, others @ ..]| {
                let (x, dy) = (&tile.read(&x)?, &tile.read(&dy)?);
                let (images, channels, groups) = (x.dims[0], x.dims[2], of_groups.dims[1]);
                let of_rows = |all: &Shaped, index| all.narrow(1, index, 1).broadcast(&x.dims);

                let pivots = tile.local(DataType::F32, &[images, groups, channels / groups]);
                tile.copy(&pivots, &of_groups.broadcast(&pivots.dims))?;
                let pivots = pivots.reshaped(&[images, 1, channels]).expect("it is dense");
                let sums =
                    tile.local(DataType::F64, &[images, sum_count(!dy.is_skipped), channels]);
                tile.run(Clearing, &[&sums.reshaped(&[sums.len()]).expect("it is dense")], &[])?;
                let each = Vec::from_iter((0..sums.dims[1]).map(|index| of_rows(&sums, index)));
                tile.run(ChannelSums, &Vec::from_iter(&each), &[x, dy, &of_rows(&pivots, 0)])?;

                let tables = &tile.local(DataType::F32, &[images, GroupGradient::TABLES, channels]);
                let [first, second, third] = &others.map(|tensor| tensor.moved(0, 1));
                tabulate(
                    tile,
                    [tables, &sums.with_new_axis(1), &pivots.moved(0, 1), first, second, third],
                )?;
                if !result.is_wanted() {
                    return Ok(());
                }
                let tables = Vec::from_iter((0..F::TABLES).map(|index| of_rows(tables, index)));
                let inputs = [x, dy].into_iter().take(F::TENSORS).chain(&tables);
                tile.run(Spread(formula), &[&result], &Vec::from_iter(inputs))
            })
        })
    }
}
