//! Attention in which every query of a head keeps the same few hundred keys, as in an encoder.
//!
//! A tile's scores are transposed: they have a row for each key, and a column for each query. The `softmax` then runs
//! down the columns with no work across a vector, and the `factors` are mostly read where they lie.

mod backward;
mod factors;
mod forward;
mod softmax;

use std::ops::Range;

pub(crate) use backward::UnmaskedBackward;
pub(crate) use forward::UnmaskedForward;

use super::problem::{Problem, TileShape};
use crate::kernel::layers::matrix::{AnyTensor, Matrix};
use crate::kernel::layers::piece::chunks;
use crate::kernel::layers::prefetcher::{Prefetcher, Stripes};
use crate::kernel::vector::MAX_WIDTH;

/// Up to these sizes, a head and a tile of its scores stay in the second-level cache.
const MAX_KEYS: usize = 512;
const MAX_DEPTH: usize = 256;

/// The queries in a tile.
const TILE: usize = 48;

/// A thread takes several short heads at a time, so that it gets about this many turns.
const TURNS: usize = 8;

impl Problem<'_> {
    /// Whether this module takes the forward pass.
    pub(crate) fn is_unmasked(&self) -> bool {
        let TileShape { depth, value_depth, .. } = self.shape;
        self.mask.is_none()
            && self.bias.is_none()
            && self.horizon(0) >= self.key_count()
            && self.scale > 0.0
            && self.q.dims()[2] > TileShape::FEW_ROWS
            && self.group_size() > 0
            && (1..=MAX_KEYS).contains(&self.key_count())
            && [depth, value_depth].iter().all(|depth| (1..=MAX_DEPTH).contains(depth))
    }

    /// Whether it takes the backward pass, in which a thread sums the gradients of a whole head of keys.
    pub(crate) fn has_unmasked_gradient(&self) -> bool {
        self.is_unmasked() && self.groups() >= self.threads()
    }

    /// The columns in a tile of scores.
    fn tile_width(&self) -> usize {
        self.q.dims()[2].next_multiple_of(MAX_WIDTH).min(TILE)
    }

    /// A short head would cost more to prefetch than to wait for.
    fn repays_prefetching(&self) -> bool {
        self.q.dims()[2] > TILE
    }
}

/// One head of keys, with the heads of queries that share it.
#[derive(Clone, Copy)]
struct KeyHead {
    batch: usize,
    key_head: usize,
    size: usize,
    /// The keys that its queries keep.
    keys: usize,
}

/// Some queries of one head.
struct QueryTile {
    batch: usize,
    head: usize,
    queries: Range<usize>,
}

impl KeyHead {
    #[inline]
    fn new(problem: &Problem<'_>, index: usize) -> Self {
        let key_heads = problem.k.dims()[1];
        let (batch, key_head) = (index / key_heads, index % key_heads);
        Self { batch, key_head, size: problem.group_size(), keys: problem.length(batch) }
    }

    /// The kept rows of k or v.
    #[inline]
    fn kept<'a>(self, tensor: AnyTensor<'a>) -> Matrix<'a> {
        tensor.head(self.batch, self.key_head).narrow_rows(0..self.keys)
    }

    #[inline]
    fn tiles(self, queries: Range<usize>) -> impl Iterator<Item = QueryTile> {
        (self.key_head * self.size..(self.key_head + 1) * self.size).flat_map(move |head| {
            let tile = move |queries| QueryTile { batch: self.batch, head, queries };
            chunks(queries.clone(), TILE).map(tile)
        })
    }

    /// Aims at the group's k and v, and at its first head of two tensors with the rows of q.
    fn prefetch(self, problem: &Problem<'_>, others: [AnyTensor<'_>; 2], prefetcher: &Prefetcher) {
        let [first, second]: [Stripes; 2] =
            others.map(|tensor| tensor.head(self.batch, self.key_head * self.size).stripes());
        let [k, v] = [problem.k, problem.v].map(|tensor| self.kept(tensor).stripes());
        prefetcher.aim_at([k, v, first, second]);
    }
}

impl QueryTile {
    /// Its rows of q, y or one of their gradients.
    #[inline]
    fn of<'a, const WRITES: bool>(&self, tensor: AnyTensor<'a, WRITES>) -> Matrix<'a, WRITES> {
        tensor.head(self.batch, self.head).narrow_rows(self.queries.clone())
    }
}

/// Cuts some equal jobs into the turns that the threads take.
#[derive(Clone, Copy)]
struct Turns {
    jobs: usize,
    count: usize,
}

impl Turns {
    fn new(jobs: usize, threads: usize) -> Self {
        Self { jobs, count: if threads == 1 { 1 } else { jobs.min(threads * TURNS) } }
    }

    /// Yields the jobs of the turns that a thread is dealt.
    fn jobs(self, dealt: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        let Self { jobs, count } = self;
        dealt.flat_map(move |turn| jobs * turn / count..jobs * (turn + 1) / count)
    }
}
