//! An item of the forward pass with a few rows, as in decoding. Memory bounds it, so nothing is packed.

use super::item::Item;
use super::non_finite::{add_non_finite_keys, clear_non_finite, is_finite};
use super::problem::{Problem, TileShape};
use super::running::Running;
use super::softmax::add_multiple;
use super::window::ScoreWindow;
use super::{BLOCK, PITCH};
use crate::DataType;
use crate::kernel::layers::few_rows::{add_products, dot_products, dot_products_of_pairs};
use crate::kernel::layers::matrix::Matrix;
use crate::kernel::layers::number::QuickBf16;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::kernel::layers::work::vectorised;
use crate::runtime::cpu::has_bf16_products;

/// The workspace in which our kernels read the keys and values where they lie.
pub(super) struct Unpacked<'a> {
    window: ScoreWindow<'a>,
    queries: Sheet<'a, true>,
    /// The same queries, if they and the keys are bf16 and the CPU multiplies pairs of those.
    pairs: Option<Sheet<'a, true, QuickBf16>>,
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
        let is_bf16 = [problem.q, problem.k].iter().all(|it| it.spec().data_type == DataType::Bf16);
        let has_pairs = is_bf16 && depth.is_multiple_of(2) && has_bf16_products();
        Self {
            window: ScoreWindow::new(room, problem),
            queries: room.sheet(height, depth),
            pairs: has_pairs.then(|| room.sheet(height, depth)),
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
            if let Some(pairs) = self.pairs {
                queries.load(item.problem.q, pairs.narrow_rows(0, queries.len()));
            }
            for (keys, k, v) in item.blocks() {
                let count = self.window.open(item.problem, &queries, keys);
                if count > 0 {
                    let (k, data_type) = self.readable(k.narrow_rows(0..count));
                    match self.pairs.zip(k.try_cast().filter(|_| data_type == DataType::Bf16)) {
                        Some((q, k)) => dot_products_of_pairs(scores, q.read_only().cast(), k),
                        None => dot_products(scores, q.read_only(), k, data_type),
                    }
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
        let staging = self.staging.corner(matrix.rows(), matrix.len());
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
