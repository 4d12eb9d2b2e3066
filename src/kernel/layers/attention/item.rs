//! One thread's item of the forward pass: some tiles of one group, and a range of its keys.

use std::iter::StepBy;
use std::ops::Range;

use super::non_finite::{add_non_finite_keys, clear_non_finite, is_finite};
use super::problem::{Problem, Queries, TileShape};
use super::products::{ColumnProduct, Maker, TermPanels, TermProduct, scratchpad};
use super::running::Running;
use super::softmax::add_multiple;
use super::window::Window;
use super::{BLOCK, PITCH};
use crate::kernel::layers::few_rows::{add_products, dot_products};
use crate::kernel::layers::matrix::Matrix;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::chunks;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::kernel::layers::work::vectorised;
use crate::{DataType, Result};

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

    /// Yields each block of the keys, with its rows of k and of v.
    fn blocks(&self) -> impl Iterator<Item = (Range<usize>, Matrix<'_>, Matrix<'_>)> {
        let [k, v] = [self.problem.k, self.problem.v]
            .map(|tensor| self.problem.of_group(tensor, self.group));
        chunks(self.keys.clone(), BLOCK)
            .map(move |keys| (keys.clone(), k.narrow_rows(keys.clone()), v.narrow_rows(keys)))
    }
}

/// The primitives of the forward pass.
pub(crate) struct ForwardProducts {
    scores: ColumnProduct,
    pub(super) outputs: TermProduct,
    /// The type of the factors, which is f32 or bf16.
    pub(super) data_type: DataType,
}

impl ForwardProducts {
    pub(crate) fn new(shape: TileShape, data_type: DataType, make: Maker<'_>) -> Result<Self> {
        Ok(Self {
            scores: ColumnProduct::new(shape.height, shape.depth, data_type, make)?,
            outputs: TermProduct::new(shape.height, shape.value_depth, data_type, make)?,
            data_type,
        })
    }
}

/// The workspace in which oneDNN multiplies factors of the type `T`. Each block is packed once for all tiles.
pub(super) struct Packed<'a, T> {
    products: &'a ForwardProducts,
    window: Window<'a>,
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
            window: Window::new(room, problem),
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
            scratchpad: scratchpad(room, &[&products.scores.widths, &products.outputs.widths]),
        }
    }

    pub(super) fn run(&self, item: &Item<'_>, running: Running<'_>) -> Result<()> {
        let (&Item { problem, .. }, ForwardProducts { scores, outputs, .. }) =
            (item, self.products);
        let height = problem.shape.height;
        for (first, queries) in item.tiles() {
            queries.load(problem.q, self.queries.narrow_rows(first, height));
        }
        for (keys, k, v) in item.blocks() {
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
                let (queries, running) =
                    (self.queries.narrow_rows(first, height), running.narrow(first, height));
                let weights = self.weights.narrow_columns(0, outputs.widths.covered(count));
                scores.multiply(queries, self.keys, self.scores, count, self.scratchpad)?;
                running.weigh(&self.window, self.scores, weights);
                outputs.multiply(
                    self.weights,
                    self.values,
                    running.outputs,
                    count,
                    self.scratchpad,
                )?;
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

/// The workspace in which our kernels read the keys and values where they lie.
pub(super) struct Unpacked<'a> {
    window: Window<'a>,
    queries: Sheet<'a, true>,
    /// Keys or values whose layout the kernels cannot read pass through here.
    staging: Sheet<'a, true>,
    scores: Sheet<'a, true>,
    /// One block's share of the outputs.
    terms: Sheet<'a, true>,
    spare: Row<'a, true>,
}

impl<'a> Unpacked<'a> {
    pub(super) fn new(room: &mut Room<'a>, problem: &Problem<'_>) -> Self {
        let TileShape { height, depth, value_depth } = problem.shape;
        Self {
            window: Window::new(room, problem),
            queries: room.sheet(height, depth),
            scores: room.sheet(height, PITCH),
            terms: room.sheet(height, value_depth),
            spare: room.row(value_depth),
            staging: room.sheet(BLOCK, depth.max(value_depth)),
        }
    }

    pub(super) fn run(&self, item: &Item<'_>, running: Running<'_>) {
        for (first, queries) in item.tiles() {
            let running = running.narrow(first, queries.len());
            let [q, scores] =
                [self.queries, self.scores].map(|sheet| sheet.narrow_rows(0, queries.len()));
            queries.load(item.problem.q, q);
            for (keys, k, v) in item.blocks() {
                let count = self.window.open(item.problem, &queries, keys);
                if count > 0 {
                    let (k, data_type) = self.readable(k.narrow_rows(0..count));
                    dot_products(scores, q.read_only(), k, data_type);
                    running.weigh(
                        &self.window,
                        scores,
                        scores.narrow_columns(0, count.next_multiple_of(16)),
                    );
                    self.add_values(
                        scores.narrow_columns(0, count),
                        v.narrow_rows(0..count),
                        running.outputs,
                    );
                }
            }
        }
    }

    fn staged(&self, matrix: Matrix<'_>) -> Sheet<'a, true> {
        let staging = self.staging.narrow_rows(0, matrix.rows()).narrow_columns(0, matrix.len());
        matrix.load(staging);
        staging
    }

    fn readable<'m>(&self, matrix: Matrix<'m>) -> (Sheet<'m, false, u8>, DataType)
    where
        'a: 'm,
    {
        match matrix.bytes() {
            Some(bytes) => (bytes, matrix.data_type),
            None => (self.staged(matrix).read_only().cast(), DataType::F32),
        }
    }

    /// Looks for NaN and infinity in the product and not in the values, so that those are read only once.
    fn add_values(&self, weights: Sheet<'_, true>, v: Matrix<'_>, outputs: Sheet<'_, true>) {
        let (terms, (values, data_type)) =
            (self.terms.narrow_rows(0, weights.rows()), self.readable(v));
        terms.clear();
        add_products(terms, weights.read_only(), values, data_type);
        if !is_finite(terms) {
            let values = self.staged(v);
            clear_non_finite(values);
            terms.clear();
            add_products(terms, weights.read_only(), values.read_only().cast(), DataType::F32);
            add_non_finite_keys(&self.window, weights, v, terms, self.spare);
        }
        vectorised!(V => for row in 0..terms.rows() {
            add_multiple::<V>(outputs.row(row), terms.row(row), 1.0);
        });
    }
}
