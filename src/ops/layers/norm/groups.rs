//! A group norm on our kernels: sums over each channel of each image, tables from those, and one pass that applies them.

use std::iter::zip;

use super::channels::{add_sums, threads_of_sums};
use super::group_images::WholeImages;
use super::group_rows::ChannelGroups;
use super::tensors::{NormTensors, or_skipped};
use crate::Result;
use crate::kernel::layers::groups::{GroupGradientTables, GroupShape, GroupTables};
use crate::kernel::layers::spread::{Clearing, GroupGradient, Normalised, TableFormula};
use crate::kernel::layers::totals::sum_count;
use crate::ops::layers::reduce::reduce;
use crate::ops::layers::spread::spread_alone;
use crate::plan::{Shaped, Tile, Tiling, Whole};
use crate::primitive::Reduction;

/// The tables of one channel of one image take as long as copying this many elements.
pub(super) const TABLE_COST: usize = 32;

/// The step that makes the tables of some images. It takes those tables, the shares of the sums, their pivots, and three
/// further tensors that have a row for each image.
pub(super) type Tabulate<'a> = dyn Fn(&mut Tile<'_, '_>, [&Shaped; 6]) -> Result<()> + 'a;

/// A pass of a group norm. The tensors that it lacks are skipped ones here.
struct GroupPass<'a> {
    norm: &'a NormTensors,
    shape: GroupShape,
    /// The images and the channels.
    dims: [usize; 2],
    dy: Shaped,
    mean: Shaped,
    variance: Shaped,
    /// γ, as dense f32.
    scale: Shaped,
}

impl NormTensors {
    pub(super) fn by_groups(&self, whole: &mut Whole<'_, '_>, groups: usize) -> Result<()> {
        let (images, channels) = (self.x.dims[0], self.x.dims[1]);
        let share = (images * groups) as f64 / self.x.len() as f64;
        let pass = GroupPass {
            norm: self,
            shape: GroupShape { epsilon: self.epsilon, width: channels / groups, share },
            dims: [images, channels],
            dy: or_skipped(&self.dy, &self.x.dims),
            mean: or_skipped(&self.mean, &[images, groups]),
            variance: or_skipped(&self.variance, &[images, groups]),
            scale: whole.dense(&or_skipped(&self.scale, &[1]))?,
        };
        if self.is_backward() { pass.backward(whole) } else { pass.forward(whole) }
    }
}

impl GroupPass<'_> {
    fn forward(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (Self { norm, shape, mean, variance, scale, .. }, [images, channels]) =
            (self, self.dims);
        let shift = &whole.dense(&or_skipped(&norm.shift, &[1]))?;
        if let Some(rows) = ChannelGroups::of(norm, whole, shape.width) {
            return rows.forward(whole, *shape, [mean, variance], [scale, shift]);
        }
        // The mean is not known yet, so each group's first element serves as its pivot.
        let firsts = (2..norm.x.rank()).fold(norm.x.clone(), |all, axis| all.narrow(axis, 0, 1));
        let firsts = whole.input(&firsts, &[images, channels / shape.width, shape.width])?;
        let tabulate =
            |tile: &mut Tile<'_, '_>, [tables, shares, pivots, mean, variance, _]: [&Shaped; 6]| {
                tile.run(
                    GroupTables(*shape),
                    &[tables, mean, variance, shares],
                    &[pivots, scale, shift],
                )
            };
        let absent = &Shaped::skipped(&[images, 1]);
        self.by_tables(
            whole,
            Normalised,
            &firsts.narrow(2, 0, 1),
            [mean, variance, absent],
            &tabulate,
        )
    }

    fn backward(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let Self { norm, shape, mean, variance, scale, .. } = self;
        let mut parts_of = |sum: &Shaped| match sum.is_wanted() {
            true => whole.scratch(&self.dims),
            false => Ok(Shaped::skipped(&self.dims)),
        };
        let (d_scale, d_shift) = (&parts_of(&norm.d_scale)?, &parts_of(&norm.d_shift)?);
        if let Some(rows) = ChannelGroups::of(norm, whole, shape.width) {
            rows.backward(whole, *shape, [mean, variance], scale, [d_scale, d_shift])?;
        } else {
            let tabulate = |tile: &mut Tile<'_, '_>, tensors: [&Shaped; 6]| {
                let [tables, shares, means, d_scale, d_shift, variance] = tensors;
                let outputs = [tables, d_scale, d_shift, shares];
                tile.run(GroupGradientTables(*shape), &outputs, &[means, variance, scale])
            };
            self.by_tables(
                whole,
                GroupGradient,
                &mean.with_new_axis(2),
                [d_scale, d_shift, variance],
                &tabulate,
            )?;
        }
        reduce(whole, Reduction::Sum, d_scale, &norm.d_scale.with_rank(2))?;
        reduce(whole, Reduction::Sum, d_shift, &norm.d_shift.with_rank(2))
    }

    /// Sums around pivots of the dims `[N, groups, 1]`, makes the tables, and applies them. `others` have a row for each image.
    fn by_tables<F: TableFormula>(
        &self,
        whole: &mut Whole<'_, '_>,
        formula: F,
        of_groups: &Shaped,
        others: [&Shaped; 3],
        tabulate: &Tabulate<'_>,
    ) -> Result<()> {
        if let Some(images) = WholeImages::of(self.norm, whole) {
            return images.by_tables(whole, formula, of_groups, others, tabulate);
        }
        let [shares, pivots] = &self.sums(whole, of_groups)?;
        let tables = &whole.scratch(&[self.dims[0], GroupGradient::TABLES, self.dims[1]])?;
        let [first, second, third] = others;
        self.for_images(whole, [tables, shares, pivots, first, second, third], tabulate)?;
        self.apply(whole, formula, &[&self.norm.x, &self.dy][..F::TENSORS], tables)
    }

    /// Takes pivots of the dims `[N, groups, 1]`. Returns each thread's share of the sums, and the pivot of each channel.
    fn sums(&self, whole: &mut Whole<'_, '_>, of_groups: &Shaped) -> Result<[Shaped; 2]> {
        let (x, [images, channels]) = (&self.norm.x, self.dims);
        let pivots = whole.scratch(&[images, of_groups.dims[1], self.shape.width])?;
        whole.copy(&pivots, of_groups)?;
        let pivots = whole.input(&pivots, &self.dims)?;

        let (count, threads) = (
            sum_count(self.norm.is_backward()),
            threads_of_sums(whole, x.len(), images * channels),
        );
        let [shares, own] = whole.shares(threads, &[count, images, channels])?;
        let rows = shares.reshaped(&[shares.dims[0], own.len()]).expect("each share is dense");
        whole.serially(|tile| tile.run(Clearing, &[&rows], &[]))?;
        let sums = (0..count).map(|index| self.table(&own.moved(0, 1), index));
        let inputs = [x.clone(), self.dy.clone(), self.table(&pivots.with_new_axis(1), 0)];
        whole.on_threads(threads, |whole| add_sums(whole, inputs, sums))?;
        Ok([shares.moved(2, 0), pivots])
    }

    /// One of some tables of the dims `[N, tables, C]`, as it broadcasts to x.
    fn table(&self, tables: &Shaped, index: usize) -> Shaped {
        let mut dims = vec![1; self.norm.x.rank()];
        dims[..2].copy_from_slice(&self.dims);
        tables.narrow(1, index, 1).reshaped(&dims).expect("only axes of length 1 differ")
    }

    /// Adds a phase that gives `body` some images of each tensor. Their first axis counts the images.
    fn for_images<const N: usize>(
        &self,
        whole: &mut Whole<'_, '_>,
        tensors: [&Shaped; N],
        body: impl Fn(&mut Tile<'_, '_>, [&Shaped; N]) -> Result<()>,
    ) -> Result<()> {
        const RANK: usize = 4;
        let widened =
            tensors.map(|it| (it.rank()..RANK).fold(it.clone(), |wider, _| wider.with_new_axis(1)));
        let tiling = Tiling { heads: 1, tail: RANK - 1, budget: None };
        whole.in_parallel(self.dims[0] * self.dims[1] * TABLE_COST, |whole| {
            whole.tiles(widened.each_ref(), tiling, |tile, mut parts| {
                for (part, tensor) in zip(&mut parts, tensors) {
                    // The images move back behind the axes that were added.
                    *part = part.moved(0, RANK - tensor.rank());
                }
                body(tile, parts.each_ref())
            })
        })
    }

    /// Writes the result, as a formula of some tensors and of the tables.
    fn apply<F: TableFormula>(
        &self,
        whole: &mut Whole<'_, '_>,
        formula: F,
        tensors: &[&Shaped],
        tables: &Shaped,
    ) -> Result<()> {
        if !self.norm.result.is_wanted() {
            return Ok(());
        }
        let tables = Vec::from_iter((0..F::TABLES).map(|index| self.table(tables, index)));
        let inputs = Vec::from_iter(tensors.iter().copied().chain(&tables));
        spread_alone(whole, formula, &self.norm.result, &inputs)
    }
}
