//! A batch norm on our kernels: sums over each channel, tables from those, and one pass that applies them.

use super::tensors::{NormTensors, or_skipped};
use crate::kernel::layers::channels::{BackwardTables, ForwardTables};
use crate::kernel::layers::spread::{
    Clearing, FrozenGradient, Normalised, TableFormula, TrainingGradient,
};
use crate::kernel::layers::totals::{ChannelSums, sum_count};
use crate::ops::layers::reduce::side_by_side;
use crate::ops::layers::spread::{WITH_TABLES, by_row_if_possible, spread};
use crate::plan::{Shaped, Whole};
use crate::{DataType, Result};

/// A thread adds at least this many terms to each of its sums, so that those are small beside its part of x.
const MIN_TERMS_PER_THREAD: usize = 16;
/// Only a row of about this length streams well in a buffer that starts within a cache line.
const STREAMED_ROW: usize = 1024;
/// The indices of the first two tables, in the forward and the backward pass alike.
const MEANS: usize = 0;
const FACTORS: usize = 1;

/// x, dy and the result with their channels last, or a part of them.
struct ChannelRows {
    x: Shaped,
    dy: Shaped,
    result: Shaped,
    /// How many rows lie side by side, along the last axis but one, so that few channels fill a vector.
    copies: usize,
}

impl ChannelRows {
    /// Covers the tensors with one part, or with two if the rows do not divide into groups that lie side by side.
    fn of(norm: &NormTensors) -> Vec<Self> {
        let (rows, channels) = (norm.x.len() / norm.features(), norm.features());
        let copies = match norm.result.streams() && channels < STREAMED_ROW / 2 {
            true => (STREAMED_ROW / channels).min(rows),
            false => side_by_side(rows, channels),
        };
        let dy = or_skipped(&norm.dy, &norm.x.dims);
        let tensors = [&norm.x, &dy, &norm.result].map(|all| all.moved(1, all.rank() - 1));
        let part = |[x, dy, result]: [Shaped; 3], copies| Self { x, dy, result, copies };
        let is_dense = tensors.iter().all(|all| all.is_row_major() || all.is_skipped);
        if copies == 1 || channels == 1 || !is_dense {
            return vec![part(tensors.map(|all| all.with_rank(all.rank().max(3))), 1)];
        }
        let matrices = tensors.map(|all| all.reshaped(&[rows, channels]).expect("it is dense"));
        let (groups, rest) = (rows / copies, rows % copies);
        let full = matrices.each_ref().map(|all| all.pieces(0, groups, copies, copies));
        let mut parts = vec![part(full, copies)];
        if rest > 0 {
            parts.push(part(
                matrices.map(|all| all.narrow(0, rows - rest, rest).with_rank(3)),
                rest,
            ));
        }
        parts
    }

    /// One of some tables of the dims `[tables, copies, C]`, as it broadcasts to these rows.
    fn table(&self, tables: &Shaped, index: usize) -> Shaped {
        tables.narrow(0, index, 1).narrow(1, 0, self.copies).with_rank(self.x.rank())
    }
}

/// Sums over each channel. They add up the distances of x from a pivot, so that a large mean costs no digits.
struct PivotedSums {
    /// The share of each thread, in f64.
    shares: Shaped,
    pivots: Shaped,
}

/// A pass of a batch norm. The vectors that it lacks are skipped tensors here.
struct ChannelPass<'a> {
    norm: &'a NormTensors,
    parts: Vec<ChannelRows>,
    /// The numbers of each channel that the last step applies, with the dims `[tables, copies, C]`.
    tables: Shaped,
    mean: Shaped,
    variance: Shaped,
    scale: Shaped,
    shift: Shaped,
}

impl NormTensors {
    pub(super) fn by_channels(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let parts = ChannelRows::of(self);
        let tables =
            whole.scratch(&[TrainingGradient::TABLES, parts[0].copies, self.features()])?;
        let [mean, variance, scale, shift] =
            [&self.mean, &self.variance, &self.scale, &self.shift].map(|it| or_skipped(it, &[1]));
        let pass = ChannelPass { norm: self, parts, tables, mean, variance, scale, shift };
        if self.is_backward() { pass.backward(whole) } else { pass.forward(whole) }
    }
}

impl ChannelPass<'_> {
    fn elements_per_channel(&self) -> usize {
        self.norm.x.len() / self.norm.features()
    }

    fn forward(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let Self { norm, tables, mean, variance, scale, shift, .. } = self;
        let (absent, share) = (&Shaped::skipped(&[1]), 1.0 / self.elements_per_channel() as f64);
        let kernel = ForwardTables { epsilon: norm.epsilon, share };
        if norm.has_given_statistics {
            let inputs = [absent, mean, variance, scale, shift];
            whole.serially(|tile| tile.run(kernel, &[tables], &inputs))?;
        } else {
            // The mean is not known yet, so each channel's first element serves as its pivot.
            let x = &self.parts[0].x;
            let first_row = (0..x.rank() - 1).fold(x.clone(), |all, axis| all.narrow(axis, 0, 1));
            let PivotedSums { shares, pivots } = &self.sums(whole, &first_row)?;
            let inputs = [shares, pivots, absent, scale, shift];
            whole.serially(|tile| tile.run(kernel, &[tables, mean, variance], &inputs))?;
        }
        self.apply(whole, Normalised, |part| vec![&part.x], MEANS)
    }

    fn backward(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let Self { norm, tables, mean, variance, scale, .. } = self;
        let dx_needs_sums = !norm.has_given_statistics && norm.result.is_wanted();
        let sums = &match dx_needs_sums || norm.d_scale.is_wanted() || norm.d_shift.is_wanted() {
            true => self.sums(whole, mean)?.shares,
            false => Shaped::skipped(&[1]),
        };
        let kernel = BackwardTables {
            epsilon: norm.epsilon,
            share: 1.0 / self.elements_per_channel() as f64,
            rounding_of_x: dx_needs_sums.then_some(match norm.x.data_type() {
                DataType::Bf16 => 1.0 / 128.0,
                DataType::F16 => 1.0 / 1024.0,
                _ => f32::EPSILON.into(),
            }),
        };
        let outputs = [tables, &norm.d_scale, &norm.d_shift];
        whole.serially(|tile| tile.run(kernel, &outputs, &[sums, mean, variance, scale]))?;
        match dx_needs_sums {
            true => self.apply(whole, TrainingGradient, |part| vec![&part.x, &part.dy], MEANS),
            false => self.apply(whole, FrozenGradient, |part| vec![&part.dy], FACTORS),
        }
    }

    fn sums(&self, whole: &mut Whole<'_, '_>, pivots: &Shaped) -> Result<PivotedSums> {
        let (count, copies) = (sum_count(self.norm.is_backward()), self.parts[0].copies);
        let channels = self.norm.features();
        let threads = threads_of_sums(whole, self.norm.x.len(), channels);
        let [shares, own] = whole.shares(threads, &[count, copies, channels])?;
        let table = whole.scratch(&[1, copies, channels])?;
        whole.serially(|tile| {
            let table = table.with_rank(pivots.rank().max(3));
            tile.copy(&table, &pivots.with_rank(table.rank()).broadcast(&table.dims))?;
            let rows = shares.reshaped(&[shares.dims[0], own.len()]).expect("each share is dense");
            tile.run(Clearing, &[&rows], &[])
        })?;
        whole.on_threads(threads, |whole| {
            self.parts.iter().try_for_each(|part| {
                let inputs = [part.x.clone(), part.dy.clone(), part.table(&table, 0)];
                add_sums(whole, inputs, (0..count).map(|index| part.table(&own, index)))
            })
        })?;
        Ok(PivotedSums { shares, pivots: table })
    }

    /// Writes the result, as a formula of the `tensors` of each part and of the tables from `first_table` on.
    fn apply<F: TableFormula>(
        &self,
        whole: &mut Whole<'_, '_>,
        formula: F,
        tensors: fn(&ChannelRows) -> Vec<&Shaped>,
        first_table: usize,
    ) -> Result<()> {
        whole.in_parallel(self.norm.x.len(), |whole| {
            self.parts.iter().filter(|part| part.result.is_wanted()).try_for_each(|part| {
                let table = |index| part.table(&self.tables, first_table + index);
                let tables = Vec::from_iter((0..F::TABLES).map(table));
                let inputs = Vec::from_iter(tensors(part).into_iter().chain(&tables));
                spread(whole, formula, &part.result, &inputs)
            })
        })
    }
}

/// The threads that add `elements` up to some `sums`, each in a share of its own.
pub(super) fn threads_of_sums(whole: &Whole<'_, '_>, elements: usize, sums: usize) -> usize {
    let terms = elements / sums.max(1);
    // One thread clears and joins all the shares, which must take no longer than adding to one of them.
    let most = (terms / MIN_TERMS_PER_THREAD).min((terms / 4).isqrt());
    whole.threads_for(elements).min(most).max(1)
}

/// Adds to the open phase the tiles that add x and dy, around some pivots, to a thread's own sums.
pub(super) fn add_sums(
    whole: &mut Whole<'_, '_>,
    inputs: [Shaped; 3],
    sums: impl Iterator<Item = Shaped>,
) -> Result<()> {
    let tensors = Vec::from_iter(inputs.into_iter().chain(sums));
    whole.tiles_of(&Vec::from_iter(&tensors), WITH_TABLES, &|tile, mut tensors| {
        by_row_if_possible(&mut tensors[2..]);
        let [x, dy, pivots, sums @ ..] = &tensors[..] else { unreachable!() };
        tile.run(ChannelSums, &Vec::from_iter(sums), &[x, dy, pivots])
    })
}
