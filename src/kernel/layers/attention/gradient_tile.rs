//! The weights of one tile and the gradient of its scores, for all the keys that it keeps.
//!
//! A tile's rows are held whole, so the backward pass needs nothing saved from the forward pass.

use std::ops::Range;

use super::primitives::Maker;
use super::problem::{Problem, Queries, TileShape};
use super::products::{ColumnProduct, Extent};
use super::softmax::{exponentiate, in_groups, score, vectors_of};
use super::window::{KeptKeys, ScoreWindow};
use super::{BLOCK, PITCH};
use crate::kernel::layers::matrix::AnyTensor;
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::prefetcher::Prefetcher;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::{Room, Shelves};
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::{Addition, Fold, Vector, four};
use crate::{DataType, Result};

/// The products that give the scores, and the gradient of the weights.
pub(crate) struct ScoreProducts {
    pub(super) scores: ColumnProduct,
    pub(super) d_weights: ColumnProduct,
}

impl ScoreProducts {
    pub(crate) fn new(shape: TileShape, make: &mut Option<&mut Maker<'_>>) -> Result<Self> {
        Ok(Self {
            scores: ColumnProduct::new(shape.height, shape.depth, DataType::F32, make)?,
            d_weights: ColumnProduct::new(shape.height, shape.value_depth, DataType::F32, make)?,
        })
    }
}

/// What a tile holds for one block of keys.
#[derive(Clone, Copy)]
pub(super) struct TileBlock<'a> {
    pub(super) window: ScoreWindow<'a>,
    pub(super) weights: Sheet<'a, true>,
    pub(super) d_scores: Sheet<'a, true>,
    keys: Sheet<'a, true>,
    values: Sheet<'a, true>,
}

/// The passes over the rows of a block, in their order.
#[derive(Clone, Copy)]
enum RowStep {
    Score,
    Sum,
    Finish { factor: f32, covered: usize },
}

pub(super) struct GradientTile<'a> {
    problem: &'a Problem<'a>,
    products: &'a ScoreProducts,
    pub(super) q: Sheet<'a, true>,
    pub(super) dy: Sheet<'a, true>,
    key_staging: Sheet<'a, true>,
    value_staging: Sheet<'a, true>,
    blocks: Shelves<'a>,
    /// How many keys the tile needs of each block.
    counts: Row<'a, true, u32>,
    highest: Row<'a, true>,
    /// For each row, the sum of the exponentials, and that of their products with the gradient of the weights.
    sums: Sheet<'a, true, f64>,
}

impl<'a> GradientTile<'a> {
    pub(super) fn new<'r: 'a>(
        room: &mut Room<'r>,
        problem: &'a Problem<'a>,
        products: &'a ScoreProducts,
    ) -> Self {
        let (height, blocks) = (problem.shape.height, problem.key_count().div_ceil(BLOCK));
        Self {
            problem,
            products,
            q: room.sheet(height, products.scores.depth),
            dy: room.sheet(height, products.d_weights.depth),
            key_staging: products.scores.staging(room),
            value_staging: products.d_weights.staging(room),
            blocks: room.shelves(blocks, |room| Self::furnish_block(room, problem, products)),
            counts: room.row(blocks),
            highest: room.row(height),
            sums: room.sheet(height, 2),
        }
    }

    fn furnish_block<'r>(
        room: &mut Room<'r>,
        problem: &Problem<'_>,
        products: &ScoreProducts,
    ) -> TileBlock<'r> {
        TileBlock {
            window: ScoreWindow::new(room, problem),
            weights: room.sheet(problem.shape.height, PITCH),
            d_scores: room.sheet(problem.shape.height, PITCH),
            keys: products.scores.panels(room),
            values: products.d_weights.panels(room),
        }
    }

    fn block(&self, index: usize) -> TileBlock<'a> {
        Self::furnish_block(&mut self.blocks.get(index), self.problem, self.products)
    }

    /// Packs the keys and values of a group, up to `end`.
    pub(super) fn pack(&self, group: usize, end: usize) {
        let [k, v] =
            [self.problem.k, self.problem.v].map(|tensor| self.problem.of_group(tensor, group));
        for (index, keys) in chunks(0..end, BLOCK).enumerate() {
            let block = self.block(index);
            self.products.scores.pack(k.narrow_rows(keys.clone()), self.key_staging, block.keys);
            self.products.d_weights.pack(v.narrow_rows(keys), self.value_staging, block.values);
        }
    }

    /// Computes the scores of some queries, whose keys have been packed, and the sums that their gradient needs.
    pub(super) fn start(
        &self,
        queries: &Queries,
        dy: AnyTensor<'_>,
        scratchpad: Row<'_, true, u8>,
    ) -> Result<()> {
        let prefetcher = &Prefetcher::default();
        let extent = |keys| Extent { rows: queries.len(), keys, scratchpad, prefetcher };
        queries.load(self.problem.q, self.q);
        queries.load(dy, self.dy);
        (0..self.highest.len()).for_each(|row| self.highest.set(row, f32::MIN));
        self.counts.clear();
        self.sums.clear();
        for (index, keys) in chunks(0..self.problem.end_of_keys(queries), BLOCK).enumerate() {
            let block = self.block(index);
            let count = block.window.open(self.problem, queries, keys);
            if count > 0 {
                self.counts.set(index, count as u32);
                self.products.scores.multiply(self.q, block.keys, block.weights, extent(count))?;
                self.on_rows(&block, queries.len(), RowStep::Score);
            }
        }
        for (keys, block) in self.blocks() {
            self.products.d_weights.multiply(
                self.dy,
                block.values,
                block.d_scores,
                extent(keys.len()),
            )?;
            self.on_rows(&block, queries.len(), RowStep::Sum);
        }
        Ok(())
    }

    /// Yields the blocks that the tile needs, each with its keys.
    pub(super) fn blocks(&self) -> impl Iterator<Item = (Range<usize>, TileBlock<'a>)> {
        let needed = (0..self.counts.len()).filter(|&index| self.counts.get(index) > 0);
        needed.map(|index| {
            (index * BLOCK..index * BLOCK + self.counts.get(index) as usize, self.block(index))
        })
    }

    /// Completes a block's weights, and the gradient of its scores times `factor`. Both are 0 wherever a place is not
    /// kept, up to `covered` keys.
    pub(super) fn finish(&self, block: &TileBlock<'_>, factor: f32, covered: usize) {
        self.on_rows(block, self.sums.rows(), RowStep::Finish { factor, covered });
    }

    fn on_rows(&self, block: &TileBlock<'_>, rows: usize, step: RowStep) {
        macro_rules! step_with {
            ($window:expr) => {
                vectorised!(V => in_groups!(rows, first, ROWS => {
                    let kept = $window.rows::<ROWS>(first);
                    match step {
                        RowStep::Score => self.score::<V, ROWS>(block, &kept, first),
                        RowStep::Sum => self.add_to_sums::<V, ROWS>(block, &kept, first),
                        RowStep::Finish { factor, covered } => {
                            for (index, &kept) in kept.iter().enumerate() {
                                self.finish_row::<V>(block, kept, first + index, factor, covered);
                            }
                        }
                    }
                }))
            };
        }
        if block.window.is_plain() {
            step_with!(block.window.assuming_plain())
        } else {
            step_with!(block.window)
        }
    }

    #[inline(always)]
    fn score<V: Vector, const ROWS: usize>(
        &self,
        block: &TileBlock<'_>,
        kept: &[KeptKeys<'_>; ROWS],
        first: usize,
    ) {
        let (rows, found) = (
            Piece { start: first, count: ROWS },
            score::<V, ROWS>(kept, block.weights.narrow_rows(first, ROWS)),
        );
        self.highest.store(rows, found.at_least(self.highest.load::<V>(rows)));
    }

    #[inline(always)]
    fn add_to_sums<V: Vector, const ROWS: usize>(
        &self,
        block: &TileBlock<'_>,
        kept: &[KeptKeys<'_>; ROWS],
        first: usize,
    ) {
        let vectors = vectors_of::<V>(kept);
        let [weights, d_weights] = [block.weights, block.d_scores];
        let weights = weights.narrow_rows(first, ROWS).narrow_columns(0, vectors * V::WIDTH);
        let shifts = self.highest.load::<V>(Piece { start: first, count: ROWS }).elements();
        let sums = exponentiate::<V, f32, ROWS>(vectors, weights, &shifts, weights).elements();
        let mut products = [V::from(0.0); ROWS];
        for (row, products) in products.iter_mut().enumerate() {
            let (kept, weights, d_weights) =
                (kept[row], weights.row(row), d_weights.row(first + row));
            Piece::for_each::<V>(
                kept.end,
                #[inline(always)]
                |piece| {
                    let whole = Piece::whole::<V>(piece.start);
                    *products = weights
                        .load::<V>(whole)
                        .mul_add(kept.or(piece, d_weights.load::<V>(whole), 0.0), *products);
                },
            );
        }
        let products = Addition::across_four(four!(|i| products[i % ROWS])).elements();
        for row in 0..ROWS {
            let totals = self.sums.row(first + row);
            totals.set(0, totals.get(0) + f64::from(sums[row]));
            totals.set(1, totals.get(1) + f64::from(products[row]));
        }
    }

    #[inline(always)]
    fn finish_row<V: Vector>(
        &self,
        block: &TileBlock<'_>,
        kept: KeptKeys<'_>,
        row: usize,
        factor: f32,
        covered: usize,
    ) {
        let (weights, d_scores, sums) =
            (block.weights.row(row), block.d_scores.row(row), self.sums.row(row));
        let reciprocal = sums.get(0).recip();
        let (mean, reciprocal) = ((sums.get(1) * reciprocal) as f32, reciprocal as f32);
        Piece::for_each::<V>(
            kept.end,
            #[inline(always)]
            |piece| {
                let whole = Piece::whole::<V>(piece.start);
                let weight = weights.load::<V>(whole) * reciprocal;
                weights.store(whole, kept.or(piece, weight, 0.0));
                d_scores.store(
                    whole,
                    kept.or(piece, (d_scores.load::<V>(whole) - mean) * weight * factor, 0.0),
                );
            },
        );
        for vector in kept.end.div_ceil(V::WIDTH)..covered.div_ceil(V::WIDTH) {
            weights.store(Piece::whole::<V>(vector * V::WIDTH), V::from(0.0));
            d_scores.store(Piece::whole::<V>(vector * V::WIDTH), V::from(0.0));
        }
    }
}
