//! The backward pass. A job is one group, whose tiles add up the gradients of its keys and values.
#![allow(unsafe_code)]

use super::factors::{Staging, product, transposed_product};
use super::softmax::TileGradient;
use super::{KeyHead, Turns};
use crate::kernel::layers::attention::problem::{Problem, TileShape};
use crate::kernel::layers::matrix::AnyTensor;
use crate::kernel::layers::number::{Float, QuickBf16};
use crate::kernel::layers::prefetcher::{Prefetcher, Stripes};
use crate::kernel::layers::row::Sheet;
use crate::kernel::layers::team::{Room, Rooms, Workload};
use crate::kernel::layers::tile_product::Writing::{self, Add, Overwrite};
use crate::kernel::vector::MAX_WIDTH;
use crate::{DataType, Result};

pub(crate) struct UnmaskedBackward<'a> {
    pub(crate) problem: Problem<'a>,
    /// The type of the factors, which is f32 or bf16.
    pub(crate) data_type: DataType,
    pub(crate) dy: AnyTensor<'a>,
    pub(crate) dq: Option<AnyTensor<'a, true>>,
    pub(crate) dk: Option<AnyTensor<'a, true>>,
    pub(crate) dv: Option<AnyTensor<'a, true>>,
}

/// The sheets for k and q, or those for v and dy. Each pair meets in two products.
struct Side<'a, T> {
    /// That of k or v.
    staging: Staging<'a, T>,
    /// A tile of q or dy, in its two layouts.
    columns: Sheet<'a, true>,
    terms: Sheet<'a, true>,
    /// dk or dv.
    sums: Sheet<'a, true>,
}

struct BackwardSheets<'a, T> {
    keys: Side<'a, T>,
    values: Side<'a, T>,
    gradient: TileGradient<'a, T>,
    /// The keys as the terms of dq.
    key_terms: Sheet<'a, true>,
    dq: Sheet<'a, true>,
    passing: Staging<'a, T>,
    prefetcher: Prefetcher,
}

impl<'a, T: Float> Side<'a, T> {
    fn new(room: &mut Room<'a>, problem: &Problem<'_>, depth: usize) -> Self {
        let (keys, width) = (problem.key_count(), problem.tile_width());
        Self {
            columns: Staging::<T>::columns(room, width, depth),
            terms: Staging::<T>::terms(room, width, depth),
            sums: room.sheet(keys, depth.next_multiple_of(MAX_WIDTH)),
            staging: Staging::new(room, keys, depth),
        }
    }
}

impl UnmaskedBackward<'_> {
    fn sheets<'r, T: Float>(&self, room: &mut Room<'r>) -> BackwardSheets<'r, T> {
        let (problem, TileShape { depth, value_depth, .. }) = (&self.problem, self.problem.shape);
        let (keys, width) = (problem.key_count(), problem.tile_width());
        BackwardSheets {
            keys: Side::new(room, problem, depth),
            values: Side::new(room, problem, value_depth),
            gradient: TileGradient::new(room, keys, width),
            key_terms: Staging::<T>::terms(room, keys, depth),
            dq: room.sheet(width, depth.next_multiple_of(MAX_WIDTH)),
            passing: Staging::new(room, keys.max(width), depth.max(value_depth)),
            prefetcher: Prefetcher::default(),
        }
    }

    fn furnish<'r>(&self, room: &mut Room<'r>) -> Rooms<'r> {
        let size = match self.data_type {
            DataType::F32 => Room::size_for(|room| self.sheets::<f32>(room)),
            _ => Room::size_for(|room| self.sheets::<QuickBf16>(room)),
        };
        room.rooms(self.threads(), size)
    }

    /// # Safety
    ///
    /// No other thread has any of the groups.
    unsafe fn run_groups<T: Float>(&self, room: &mut Room<'_>, jobs: impl Iterator<Item = usize>) {
        let (problem, sheets) = (&self.problem, self.sheets::<T>(room));
        let mut groups = jobs.map(|job| KeyHead::new(problem, job)).peekable();
        while let Some(group) = groups.next() {
            let next = problem.repays_prefetching().then(|| groups.peek().copied()).flatten();
            // SAFETY: the caller vouches for the group.
            unsafe { self.run_group(group, next, &sheets) };
        }
    }

    /// The memory that a group's gradients start at.
    fn output_stripes(&self, group: KeyHead) -> [Stripes; 4] {
        let of = |tensor: Option<AnyTensor<'_, true>>, head| {
            tensor.map(|tensor| tensor.head(group.batch, head).stripes()).unwrap_or_default()
        };
        let head = group.key_head;
        [of(self.dq, head * group.size), of(self.dk, head), of(self.dv, head), Stripes::default()]
    }

    /// Prefetches the group's outputs during its first tile, and the inputs of the `next` during the others.
    ///
    /// # Safety
    ///
    /// No other thread has this group.
    unsafe fn run_group<T: Float>(
        &self,
        group: KeyHead,
        next: Option<KeyHead>,
        sheets: &BackwardSheets<'_, T>,
    ) {
        let (problem, BackwardSheets { keys, values, passing, prefetcher, .. }) =
            (&self.problem, sheets);
        let (k, v) = (group.kept(problem.k), group.kept(problem.v));
        let (key_rows, value_rows) = (keys.staging.as_rows(k), values.staging.as_rows(v));
        let dq = self.dq.map(|dq| (dq, passing.as_terms(k, sheets.key_terms)));
        for (index, tile) in group.tiles(0..problem.q.dims()[2]).enumerate() {
            match (index, next) {
                (0, _) if problem.repays_prefetching() => {
                    prefetcher.aim_at(self.output_stripes(group))
                }
                (1, Some(next)) => next.prefetch(problem, [problem.q, self.dy], prefetcher),
                _ => {}
            }
            let (q, dy, count) = (tile.of(problem.q), tile.of(self.dy), tile.queries.len());
            let gradient = sheets.gradient.narrow(group.keys, count);
            let factors = [key_rows, passing.as_columns(q, keys.columns)];
            product::<T>(gradient.products.rows(), factors, Overwrite, prefetcher);
            let factors = [value_rows, passing.as_columns(dy, values.columns)];
            product::<T>(gradient.d_weights.rows(), factors, Overwrite, prefetcher);
            gradient.compute(count, problem.scale);

            let writing: Writing = if index == 0 { Overwrite } else { Add };
            let add_to = |side: &Side<'_, T>, weights: Sheet<'_, true, T>, rows| {
                let factors = [weights.cast().read_only(), passing.as_terms(rows, side.terms)];
                product::<T>(side.sums.narrow_rows(0, group.keys), factors, writing, prefetcher);
            };
            if self.dv.is_some() {
                add_to(values, gradient.weights, dy);
            }
            if self.dk.is_some() {
                add_to(keys, gradient.d_products, q);
            }
            if let Some((dq, key_terms)) = dq {
                let factors = [gradient.d_weights.rows().read_only(), key_terms];
                transposed_product::<T>(sheets.dq.narrow_rows(0, count), factors, prefetcher);
                // SAFETY: each group has heads of its own.
                unsafe { tile.of(dq).store(sheets.dq.read_only()) };
            }
        }
        for (tensor, sums) in [(self.dk, keys.sums), (self.dv, values.sums)] {
            if let Some(tensor) = tensor {
                sums.narrow_rows(group.keys, sums.rows() - group.keys).clear();
                // SAFETY: the caller vouches for the group.
                unsafe { tensor.head(group.batch, group.key_head).store(sums.read_only()) };
            }
        }
    }
}

impl Workload for UnmaskedBackward<'_> {
    fn threads(&self) -> usize {
        self.problem.threads()
    }

    fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn run(&self, room: &mut Room<'_>) -> Result<()> {
        let turns = Turns::new(self.problem.groups(), self.threads());
        // SAFETY: each turn is dealt once, and has groups of its own.
        self.furnish(room).deal(turns.count, &|room, dealt| unsafe {
            match self.data_type {
                DataType::F32 => self.run_groups::<f32>(room, turns.jobs(dealt)),
                _ => self.run_groups::<QuickBf16>(room, turns.jobs(dealt)),
            }
            Ok(())
        })
    }
}
