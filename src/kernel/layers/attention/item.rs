//! One thread's item of the forward pass: some tiles of one group, and a range of its keys.

use std::iter::StepBy;
use std::ops::Range;

use super::BLOCK;
use super::problem::{Problem, Queries};
use crate::kernel::layers::matrix::{AnyTensor, Matrix};
use crate::kernel::layers::piece::chunks;
use crate::kernel::layers::prefetcher::Stripes;

pub(super) struct Item<'a> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) group: usize,
    pub(super) tiles: StepBy<Range<usize>>,
    pub(super) keys: Range<usize>,
}

impl Item<'_> {
    /// Yields each tile, with the first of its rows among those of the item.
    pub(super) fn tiles(&self) -> impl Iterator<Item = (usize, Queries)> {
        let tiles = self.tiles.clone().enumerate();
        tiles.map(|(index, tile)| {
            (index * self.problem.shape.height, self.problem.tile(self.group, tile))
        })
    }

    /// The memory that the item starts with, in the order of its use, and that of its results.
    pub(super) fn first_stripes(&self, y: AnyTensor<'_, true>) -> [Stripes; 4] {
        let (problem, Some((_, queries)), Some((_, k, v))) =
            (self.problem, self.tiles().next(), self.blocks().next())
        else {
            return Default::default();
        };
        // The rows of a whole group lie in one matrix only if it has one head.
        let is_whole = queries.heads == 1 && self.tiles.len() == problem.tile_count();
        let [q, y] = [problem.q, y.as_input()]
            .map(|it| is_whole.then(|| it.head(queries.batch, queries.first_head).stripes()));
        [q.unwrap_or_default(), k.stripes(), v.stripes(), y.unwrap_or_default()]
    }

    /// Yields each block of the keys, with its rows of k and of v.
    pub(super) fn blocks(&self) -> impl Iterator<Item = (Range<usize>, Matrix<'_>, Matrix<'_>)> {
        let [k, v] = [self.problem.k, self.problem.v]
            .map(|tensor| self.problem.of_group(tensor, self.group));
        chunks(self.keys.clone(), BLOCK)
            .map(move |keys| (keys.clone(), k.narrow_rows(keys.clone()), v.narrow_rows(keys)))
    }
}
