//! A batch norm on our kernels: sums over each channel, tables from those, and one pass that applies them.

use super::NormTensors;
use crate::kernel::layers::channels::{BackwardTables, ForwardTables};
use crate::kernel::layers::spread::{
    Clearing, FrozenGradient, Normalised, TableFormula, TrainingGradient,
};
use crate::kernel::layers::totals::{ChannelSums, sum_count};
use crate::ops::layers::reduce::side_by_side;
use crate::ops::layers::spread::{WITH_TABLES, by_row_if_possible, spread};
use crate::plan::{Shaped, TILE, Whole};
use crate::{DataType, Result};

const MIN_TERMS_PER_THREAD: usize = 16;
const STREAMED_ROW: usize = 1024;

/// x, dy and the result with their channels last, or a part of them.
struct ChannelRows {
    x: Shaped,
    dy: Shaped,
    result: Shaped,
    /// How many rows lie side by side, along the last axis but one.
    copies: usize,
}

impl ChannelRows {
    /// One of some tables of the dims `[tables, copies, C]`, as it broadcasts to these rows.
    fn table(&self, tables: &Shaped, index: usize) -> Shaped {
        tables.narrow(0, index, 1).narrow(1, 0, self.copies).with_rank(self.x.rank())
    }
}

impl NormTensors {
    pub(super) fn by_channels(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (parts, channels) = (self.channel_rows(), self.x.dims[1]);
        let (epsilon, share) = (self.epsilon, 1.0 / (self.x.len() / channels) as f64);
        let tables = &whole.scratch(&[4, parts[0].copies, channels])?;
        let absent = &Shaped::skipped(&[1]);
        let [mean, variance, scale, shift] = [&self.mean, &self.variance, &self.scale, &self.shift]
            .map(|it| it.as_ref().unwrap_or(absent));
        if !self.is_backward {
            let kernel = ForwardTables { epsilon, share };
            if self.has_given_statistics {
                whole.serially(|tile| {
                    tile.run(kernel, &[tables], &[absent, mean, variance, scale, shift])
                })?;
            } else {
                let first = &parts[0].x;
                let first =
                    (0..first.rank() - 1).fold(first.clone(), |all, axis| all.narrow(axis, 0, 1));
                let [sums, pivots] = &self.sums(whole, &parts, &first)?;
                whole.serially(|tile| {
                    tile.run(
                        kernel,
                        &[tables, mean, variance],
                        &[sums, pivots, absent, scale, shift],
                    )
                })?;
            }
            return self.apply(whole, &parts, Normalised, tables, 0);
        }

        let is_training = !self.has_given_statistics && self.result.is_wanted();
        let sums = &match is_training || self.d_scale.is_wanted() || self.d_shift.is_wanted() {
            true => self.sums(whole, &parts, mean)?[0].clone(),
            false => absent.clone(),
        };
        let rounding_of_x = is_training.then_some(match self.x.data_type() {
            DataType::Bf16 => 1.0 / 128.0,
            DataType::F16 => 1.0 / 1024.0,
            _ => f32::EPSILON.into(),
        });
        let (kernel, outputs) = (
            BackwardTables { epsilon, share, rounding_of_x },
            [tables, &self.d_scale, &self.d_shift],
        );
        whole.serially(|tile| tile.run(kernel, &outputs, &[sums, mean, variance, scale]))?;
        match is_training {
            true => self.apply(whole, &parts, TrainingGradient, tables, 0),
            false => self.apply(whole, &parts, FrozenGradient, tables, 1),
        }
    }

    fn channel_rows(&self) -> Vec<ChannelRows> {
        let (channels, dy) =
            (self.x.dims[1], self.dy.clone().unwrap_or(Shaped::skipped(&self.x.dims)));
        let tensors = [&self.x, &dy, &self.result].map(|all| all.moved(1, all.rank() - 1));
        let part = |[x, dy, result]: [Shaped; 3], copies| ChannelRows { x, dy, result, copies };
        let rows = self.x.len() / channels;
        // Only a long row streams in a buffer that starts within a cache line.
        let copies = match self.result.streams() && channels < STREAMED_ROW / 2 {
            true => (STREAMED_ROW / channels).min(rows),
            false => side_by_side(rows, channels),
        };
        let is_dense = tensors.iter().all(|all| all.is_row_major() || all.is_skipped);
        if copies == 1 || channels == 1 || !is_dense {
            return vec![part(tensors.map(|all| all.with_rank(all.rank().max(3))), 1)];
        }
        let flat = tensors.map(|all| all.reshaped(&[rows, channels]).expect("it is dense"));
        let rest = rows % copies;
        let mut parts = vec![part(
            flat.each_ref().map(|all| all.pieces(0, rows / copies, copies, copies)),
            copies,
        )];
        parts
            .extend((rest > 0).then(|| {
                part(flat.map(|all| all.narrow(0, rows - rest, rest).with_rank(3)), rest)
            }));
        parts
    }

    /// Each thread's sums around some pivots, and the table of those.
    fn sums(
        &self,
        whole: &mut Whole<'_, '_>,
        parts: &[ChannelRows],
        pivots: &Shaped,
    ) -> Result<[Shaped; 2]> {
        let (count, copies, channels) =
            (sum_count(self.is_backward), parts[0].copies, self.x.dims[1]);
        // A thread's sums must be small beside its part of x.
        let work =
            self.x.len().min((self.x.len() / channels).saturating_mul(TILE / MIN_TERMS_PER_THREAD));
        let [shares, own] = whole.shares(work, &[count, copies, channels])?;
        let table = whole.scratch(&[1, copies, channels])?;
        let rank = pivots.rank().max(3);
        whole.serially(|tile| {
            let table = table.with_rank(rank);
            tile.copy(&table, &pivots.with_rank(rank).broadcast(&table.dims))?;
            let rows = shares.reshaped(&[shares.dims[0], own.len()]).expect("each share is dense");
            tile.run(Clearing, &[&rows], &[])
        })?;
        whole.in_parallel(work, |whole| {
            parts.iter().try_for_each(|part| {
                let mut tensors = vec![part.x.clone(), part.dy.clone(), part.table(&table, 0)];
                tensors.extend((0..count).map(|index| part.table(&own, index)));
                whole.tiles_of(&Vec::from_iter(&tensors), WITH_TABLES, &|tile, mut tensors| {
                    by_row_if_possible(&mut tensors[2..]);
                    tile.run(
                        ChannelSums,
                        &Vec::from_iter(&tensors[3..]),
                        &Vec::from_iter(&tensors[..3]),
                    )
                })
            })
        })?;
        Ok([shares, table])
    }

    /// Writes the result. The formula's tables start at `first`.
    fn apply<F: TableFormula>(
        &self,
        whole: &mut Whole<'_, '_>,
        parts: &[ChannelRows],
        formula: F,
        tables: &Shaped,
        first: usize,
    ) -> Result<()> {
        whole.in_parallel(self.x.len(), |whole| {
            parts.iter().filter(|part| part.result.is_wanted()).try_for_each(|part| {
                let both = [&part.x, &part.dy];
                let tensors = if self.is_backward { &both[2 - F::TENSORS..] } else { &both[..1] };
                let tables = Vec::from_iter(
                    (first..first + F::TABLES).map(|index| part.table(tables, index)),
                );
                spread(
                    whole,
                    formula,
                    &part.result,
                    &Vec::from_iter(tensors.iter().copied().chain(&tables)),
                )
            })
        })
    }
}
