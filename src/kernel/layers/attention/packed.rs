//! An item of the forward pass on packed keys and values, which repay their packing in many rows.

use super::PITCH;
use super::item::Item;
use super::non_finite::add_non_finite_keys;
use super::primitives::{Maker, Primitives};
use super::problem::{Problem, Queries, TileShape};
use super::products::{ColumnProduct, Extent, TermPanels, TermProduct};
use super::running::Running;
use super::window::ScoreWindow;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::prefetcher::{Prefetcher, Stripes};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::{DataType, Result};

/// The products of the forward pass on packed keys.
pub(crate) struct ForwardProducts {
    scores: ColumnProduct,
    pub(super) outputs: TermProduct,
    /// The type of the factors, which is f32 or bf16.
    pub(super) data_type: DataType,
}

impl ForwardProducts {
    /// Without a maker of primitives, our kernel multiplies.
    pub(crate) fn new(
        shape: TileShape,
        data_type: DataType,
        mut make: Option<&mut Maker<'_>>,
    ) -> Result<Self> {
        Ok(Self {
            scores: ColumnProduct::new(shape.height, shape.depth, data_type, &mut make)?,
            outputs: TermProduct::new(shape.height, shape.value_depth, data_type, &mut make)?,
            data_type,
        })
    }

    /// The type of the factors, if our kernel multiplies them.
    pub(crate) fn type_on_kernel(&self) -> Option<DataType> {
        self.scores.primitives.is_none().then_some(self.data_type)
    }

    /// Whether the products take every row of a tile, even of the last.
    pub(super) fn needs_whole_tiles(&self) -> bool {
        self.scores.primitives.is_some()
    }
}

/// The workspace for products of factors of the type `T`. Each block is packed once for all tiles.
pub(super) struct Packed<'a, T> {
    products: &'a ForwardProducts,
    window: ScoreWindow<'a>,
    queries: Sheet<'a, true, T>,
    staging: Sheet<'a, true, T>,
    keys: Sheet<'a, true>,
    values: TermPanels<'a>,
    scores: Sheet<'a, true>,
    weights: Sheet<'a, true, T>,
    spare: Row<'a, true>,
    scratchpad: Row<'a, true, u8>,
}

impl<'a, T: Float> Packed<'a, T> {
    pub(super) fn new<'r: 'a>(
        room: &mut Room<'r>,
        problem: &Problem<'_>,
        products: &'a ForwardProducts,
        rows: usize,
    ) -> Self {
        let height = problem.shape.height;
        let scores = room.sheet(height, PITCH);
        Self {
            products,
            window: ScoreWindow::new(room, problem),
            queries: room.sheet(rows, products.scores.depth),
            staging: products.scores.staging(room),
            keys: products.scores.panels(room),
            values: products.outputs.panels(room),
            scores,
            weights: if products.data_type == DataType::F32 {
                scores.cast()
            } else {
                room.sheet(height, PITCH)
            },
            spare: room.row(problem.shape.value_depth),
            scratchpad: room.row(Primitives::scratchpad_size(&[
                &products.scores.primitives,
                &products.outputs.primitives,
            ])),
        }
    }

    /// `next` is the memory that the thread needs after this item.
    pub(super) fn run(
        &self,
        item: &Item<'_>,
        running: Running<'_>,
        next: [Stripes; 4],
    ) -> Result<()> {
        let (&Item { problem, .. }, ForwardProducts { scores, outputs, .. }) =
            (item, self.products);
        let rows_of = |queries: &Queries| {
            if self.products.needs_whole_tiles() { problem.shape.height } else { queries.len() }
        };
        for (first, queries) in item.tiles() {
            queries.load(problem.q, self.queries.narrow_rows(first, rows_of(&queries)));
        }
        let (prefetcher, mut blocks) = (Prefetcher::default(), item.blocks().peekable());
        while let Some((keys, k, v)) = blocks.next() {
            prefetcher.aim_at(blocks.peek().map_or(next, |(_, k, v)| {
                [k.stripes(), v.stripes(), Stripes::default(), Stripes::default()]
            }));
            // The block is packed when the first tile needs it.
            let mut has_non_finite = None;
            for (first, queries) in item.tiles() {
                let count = self.window.open(problem, &queries, keys.clone());
                if count == 0 {
                    continue;
                }
                let has_non_finite = *has_non_finite.get_or_insert_with(|| {
                    scores.pack(k, self.staging, self.keys);
                    outputs.pack(v, self.values)
                });
                let extent = Extent {
                    rows: queries.len(),
                    keys: count,
                    scratchpad: self.scratchpad,
                    prefetcher: &prefetcher,
                };
                let height = rows_of(&queries);
                let (queries, running) =
                    (self.queries.narrow_rows(first, height), running.narrow(first, height));
                let weights = self
                    .weights
                    .narrow_rows(0, extent.rows)
                    .narrow_columns(0, outputs.covered(count));
                scores.multiply(queries, self.keys, self.scores, extent)?;
                running.weigh(&self.window, self.scores, weights);
                outputs.multiply(self.weights, self.values, running.outputs, extent)?;
                if has_non_finite {
                    add_non_finite_keys(
                        &self.window,
                        weights,
                        v.narrow_rows(0..count),
                        running.outputs,
                        self.spare,
                    );
                }
            }
        }
        Ok(())
    }
}
