//! The gradient of the bias. An item is a part of it, and sums the tiles of every head that repeats that part.
#![allow(unsafe_code)]

use std::ops::Range;

use super::BLOCK;
use super::gradient_tile::{GradientTile, ScoreProducts};
use super::primitives::Primitives;
use super::problem::{Problem, Queries};
use crate::Result;
use crate::kernel::layers::matrix::AnyTensor;
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::{Room, Rooms, Workload};
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::WideVector;

pub(crate) struct BiasGradient<'a> {
    pub(crate) problem: Problem<'a>,
    pub(crate) products: &'a ScoreProducts,
    pub(crate) dy: AnyTensor<'a>,
    pub(crate) d_bias: AnyTensor<'a, true>,
}

struct BiasWorkspace<'a> {
    tile: GradientTile<'a>,
    /// The item's rows, with a column for each key.
    sums: Sheet<'a, true, f64>,
    /// A piece of a row on its way out.
    staging: Row<'a, true>,
    scratchpad: Row<'a, true, u8>,
}

impl BiasGradient<'_> {
    /// The items along the batch, the heads and the queries of the bias.
    fn grid(&self) -> [usize; 3] {
        let dims = self.d_bias.dims();
        [dims[0], dims[1], dims[2].div_ceil(self.problem.shape.height)]
    }

    fn workspace<'w, 'r: 'w>(&'w self, room: &mut Room<'r>) -> BiasWorkspace<'w> {
        let (problem, products) = (&self.problem, self.products);
        BiasWorkspace {
            tile: GradientTile::new(room, problem, products),
            sums: room.sheet(problem.shape.height.min(self.d_bias.dims()[2]), problem.key_count()),
            staging: room.row(BLOCK),
            scratchpad: room.row(Primitives::scratchpad_size(&[
                &products.scores.primitives,
                &products.d_weights.primitives,
            ])),
        }
    }

    fn furnish<'r>(&self, room: &mut Room<'r>) -> Rooms<'r> {
        room.rooms(self.threads(), Room::size_for(|room| self.workspace(room)))
    }

    /// Adds the gradient of one head's scores to the sums.
    fn add_head(
        &self,
        workspace: &BiasWorkspace<'_>,
        batch: usize,
        head: usize,
        queries: Range<usize>,
    ) -> Result<()> {
        let (problem, BiasWorkspace { tile, sums, .. }) = (&self.problem, workspace);
        let of_head = |rows| Queries { batch, first_head: head, heads: 1, rows };
        let Some(last) = queries.clone().last() else { return Ok(()) };
        let group = batch * problem.k.dims()[1] + head / problem.group_size();
        tile.pack(group, problem.end_of_keys(&of_head(last..last + 1)));
        for queries in chunks(queries, problem.shape.height).map(of_head) {
            tile.start(&queries, self.dy, workspace.scratchpad)?;
            for (keys, block) in tile.blocks() {
                tile.finish(&block, 1.0, keys.len());
                vectorised!(V => for row in 0..queries.len() {
                    let sums = sums.row(row.min(sums.rows() - 1)).narrow(keys.start, keys.len());
                    Piece::for_each::<V>(
                        keys.len(),
                        #[inline(always)]
                        |piece| sums.add(piece, block.d_scores.row(row).load::<V>(piece).widen()),
                    );
                });
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// No other thread has the same item.
    unsafe fn run_item(&self, item: usize, workspace: &BiasWorkspace<'_>) -> Result<()> {
        let ([_, heads, tiles], dims, height) =
            (self.grid(), self.d_bias.dims(), self.problem.shape.height);
        let (batch, head, first) =
            (item / tiles / heads, item / tiles % heads, item % tiles * height);
        let rows = first..dims[2].min(first + height);
        let sharing =
            |axis: usize, own| if dims[axis] == 1 { 0..self.problem.q.dims()[axis] } else { own };
        workspace.sums.clear();
        for batch in sharing(0, batch..batch + 1) {
            for head in sharing(1, head..head + 1) {
                self.add_head(workspace, batch, head, sharing(2, rows.clone()))?;
            }
        }
        for (index, row) in rows.enumerate() {
            let (sums, staging) = (workspace.sums.row(index), workspace.staging);
            for keys in chunks(0..dims[3], BLOCK) {
                match dims[3] {
                    1 => staging.set(
                        0,
                        (0..sums.len()).map(|key| sums.get(key)).fold(0.0, |a, b| a + b) as f32,
                    ),
                    _ => keys
                        .clone()
                        .for_each(|key| staging.set(key - keys.start, sums.get(key) as f32)),
                }
                let part =
                    self.d_bias.head(batch, head).narrow_rows(row..row + 1).narrow_columns(keys);
                // SAFETY: each item has rows of its own.
                unsafe { part.store(staging.read_only().as_sheet()) };
            }
        }
        Ok(())
    }
}

impl Workload for BiasGradient<'_> {
    fn threads(&self) -> usize {
        self.problem.threads().min(self.grid().iter().product())
    }

    fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn run(&self, room: &mut Room<'_>) -> Result<()> {
        self.furnish(room).deal(self.grid().iter().product(), &|room, mut dealt| {
            let workspace = self.workspace(room);
            // SAFETY: each item is dealt once.
            (&mut dealt).try_for_each(|item| unsafe { self.run_item(item, &workspace) })
        })
    }
}
