//! The inputs of one call, and the tiles that its queries form.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::kernel::layers::matrix::{AnyTensor, Matrix};
use crate::kernel::layers::number::{Float, Number};
use crate::kernel::layers::row::Sheet;
use crate::runtime::threads::threads_for;

/// What the generated code of a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TileShape {
    /// The rows of queries in a tile.
    pub(crate) height: usize,
    /// The length of a query or a key.
    pub(crate) depth: usize,
    pub(crate) value_depth: usize,
}

impl TileShape {
    /// Up to this many rows use each key so little that packing it for oneDNN does not pay.
    pub(crate) const FEW_ROWS: usize = 8;

    /// The height for our kernel, whose scores then stay near the first-level cache.
    pub(crate) const SHORT: usize = 48;

    /// The height of the tiles for this many rows. There are few heights, since each needs a plan.
    pub(crate) fn height_for(rows: usize) -> usize {
        /// oneDNN's cost for each product needs tall tiles, and fewer rows than this would fill those badly.
        const MANY_ROWS: usize = 512;
        const TALL: usize = 128;
        match rows {
            _ if rows <= Self::FEW_ROWS => Self::FEW_ROWS,
            _ if rows <= MANY_ROWS => Self::SHORT,
            _ => TALL,
        }
    }
}

/// The tensors have been checked against each other.
#[derive(Clone, Copy)]
pub(crate) struct Problem<'a> {
    pub(crate) q: AnyTensor<'a>,
    pub(crate) k: AnyTensor<'a>,
    pub(crate) v: AnyTensor<'a>,
    pub(crate) bias: Option<AnyTensor<'a>>,
    pub(crate) mask: Option<AnyTensor<'a>>,
    pub(crate) lengths: Option<AnyTensor<'a>>,
    pub(crate) scale: f32,
    /// Query i keeps the keys up to i + `cached`. It is `usize::MAX` unless the attention is causal.
    pub(crate) cached: usize,
    pub(crate) shape: TileShape,
    pub(crate) max_threads: usize,
}

impl<'a> Problem<'a> {
    pub(super) fn key_count(&self) -> usize {
        self.k.dims()[2]
    }

    /// The heads that share one head of keys.
    pub(super) fn group_size(&self) -> usize {
        self.q.dims()[1] / self.k.dims()[1].max(1)
    }

    /// The heads of keys in the whole batch.
    pub(super) fn groups(&self) -> usize {
        self.k.dims()[0] * self.k.dims()[1]
    }

    /// The tiles that the queries of one group form.
    pub(super) fn tile_count(&self) -> usize {
        (self.group_size() * self.q.dims()[2]).div_ceil(self.shape.height)
    }

    /// The threads that one product with the keys and one with the values deserve.
    pub(super) fn threads(&self) -> usize {
        /// This many multiplications take as long as copying an element.
        const PER_ELEMENT: usize = 8;
        let uses = (self.group_size() * self.q.dims()[2]).div_ceil(PER_ELEMENT);
        let factors =
            [self.key_count().max(1), self.shape.depth + self.shape.value_depth + 1, uses];
        threads_for(
            factors.into_iter().fold(self.groups(), usize::saturating_mul),
            self.max_threads,
        )
    }

    /// The part of k, v or one of their gradients that a group has.
    pub(super) fn of_group<const WRITES: bool>(
        &self,
        tensor: AnyTensor<'a, WRITES>,
        group: usize,
    ) -> Matrix<'a, WRITES> {
        tensor.head(group / self.k.dims()[1], group % self.k.dims()[1])
    }

    pub(super) fn tile(&self, group: usize, tile: usize) -> Queries {
        let (key_heads, heads, height) = (self.k.dims()[1], self.group_size(), self.shape.height);
        let rows = tile * height..(heads * self.q.dims()[2]).min((tile + 1) * height);
        Queries { batch: group / key_heads, first_head: group % key_heads * heads, heads, rows }
    }

    /// How many keys an item of the batch has.
    pub(super) fn length(&self, batch: usize) -> usize {
        self.lengths.map_or(self.key_count(), |lengths| {
            lengths.lane(0, 0).broadcast(1, batch + 1).get(0, batch) as usize
        })
    }

    /// The end of the keys that a query keeps, as far as the future goes.
    pub(super) fn horizon(&self, query: usize) -> usize {
        self.cached.saturating_add(query + 1)
    }

    /// The end of the keys that any of these queries may keep.
    pub(super) fn end_of_keys(&self, queries: &Queries) -> usize {
        self.length(queries.batch).min(self.horizon((queries.rows.end - 1) / queries.heads))
    }
}

/// The rows of a tile. They take the heads of a group in turn, so that the positions in a tile stay close together.
pub(super) struct Queries {
    pub(super) batch: usize,
    pub(super) first_head: usize,
    pub(super) heads: usize,
    /// Row r is query r / `heads` of head `first_head` + r % `heads`.
    pub(super) rows: Range<usize>,
}

impl Queries {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Yields each head with its queries, and with their rows of `sheet`.
    pub(super) fn by_head<'s, const WRITES: bool, T: Number>(
        &self,
        sheet: Sheet<'s, WRITES, T>,
    ) -> impl Iterator<Item = (usize, Range<usize>, Sheet<'s, WRITES, T>)> {
        (0..self.heads.min(self.len())).map(move |first| {
            let (row, count) = (self.rows.start + first, (self.len() - first).div_ceil(self.heads));
            let queries = row / self.heads..row / self.heads + count;
            (self.first_head + row % self.heads, queries, sheet.every(first, count, self.heads))
        })
    }

    /// Some columns of one head's queries, in a tensor that may repeat along any axis.
    pub(super) fn part<'a>(
        &self,
        tensor: AnyTensor<'a>,
        head: usize,
        queries: Range<usize>,
        columns: Range<usize>,
    ) -> Matrix<'a> {
        tensor
            .head(self.batch, head)
            .broadcast(queries.end, columns.end)
            .narrow_rows(queries)
            .narrow_columns(columns)
    }

    /// Copies the tile's rows of q or dy to a sheet, and fills that up with zeros.
    pub(super) fn load<T: Float>(&self, tensor: AnyTensor<'_>, to: Sheet<'_, true, T>) {
        for (head, queries, to) in self.by_head(to) {
            tensor.head(self.batch, head).narrow_rows(queries).load(to);
        }
        to.narrow_rows(self.len(), to.rows() - self.len()).clear();
    }

    /// Writes the tile's rows of y or dq.
    ///
    /// # Safety
    ///
    /// No other thread has this tile.
    pub(super) unsafe fn store(&self, tensor: AnyTensor<'_, true>, from: Sheet<'_>) {
        for (head, queries, from) in self.by_head(from) {
            // SAFETY: these rows belong to this tile alone.
            unsafe { tensor.head(self.batch, head).narrow_rows(queries).store(from) };
        }
    }
}
