//! The forward pass. A job is one group, or where those are few, a range of its queries.
#![allow(unsafe_code)]

use super::factors::{Staging, product, transposed_product};
use super::softmax::{KeyRows, weigh};
use super::{KeyHead, Turns};
use crate::kernel::layers::attention::problem::{Problem, TileShape};
use crate::kernel::layers::attention::softmax::multiply;
use crate::kernel::layers::matrix::AnyTensor;
use crate::kernel::layers::number::{Float, QuickBf16};
use crate::kernel::layers::prefetcher::Prefetcher;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::{Room, Rooms, Workload, pieces_for};
use crate::kernel::layers::tile_product::Writing::Overwrite;
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::MAX_WIDTH;
use crate::{DataType, Result};

pub(crate) struct UnmaskedForward<'a> {
    problem: Problem<'a>,
    y: AnyTensor<'a, true>,
    /// The type of the factors, which is f32 or bf16.
    data_type: DataType,
    threads: usize,
    /// The jobs of each group.
    pieces: usize,
}

struct ForwardSheets<'a, T> {
    keys: Staging<'a, T>,
    passing: Staging<'a, T>,
    values: Sheet<'a, true>,
    queries: Sheet<'a, true>,
    scores: KeyRows<'a>,
    reciprocals: Row<'a, true>,
    outputs: Sheet<'a, true>,
    prefetcher: Prefetcher,
}

impl<'a> UnmaskedForward<'a> {
    pub(crate) fn new(problem: Problem<'a>, y: AnyTensor<'a, true>, data_type: DataType) -> Self {
        let (groups, threads) = (problem.groups(), problem.threads());
        let pieces = pieces_for(groups, threads, problem.q.dims()[2] / MAX_WIDTH);
        Self { problem, y, data_type, threads: threads.min(groups * pieces), pieces }
    }

    fn sheets<'r, T: Float>(&self, room: &mut Room<'r>) -> ForwardSheets<'r, T> {
        let TileShape { depth, value_depth, .. } = self.problem.shape;
        let (keys, width) = (self.problem.key_count(), self.problem.tile_width());
        ForwardSheets {
            values: Staging::<T>::terms(room, keys, value_depth),
            queries: Staging::<T>::columns(room, width, depth),
            scores: KeyRows::new(room, keys, width),
            reciprocals: room.row(width),
            outputs: room.sheet(width, value_depth.next_multiple_of(MAX_WIDTH)),
            keys: Staging::new(room, keys, depth),
            passing: Staging::new(room, keys.max(width), depth.max(value_depth)),
            prefetcher: Prefetcher::default(),
        }
    }

    fn furnish<'r>(&self, room: &mut Room<'r>) -> Rooms<'r> {
        let size = match self.data_type {
            DataType::F32 => Room::size_for(|room| self.sheets::<f32>(room)),
            _ => Room::size_for(|room| self.sheets::<QuickBf16>(room)),
        };
        room.rooms(self.threads, size)
    }

    /// # Safety
    ///
    /// No other thread has any of the jobs.
    unsafe fn run_jobs<T: Float>(&self, room: &mut Room<'_>, jobs: impl Iterator<Item = usize>) {
        let (problem, sheets) = (&self.problem, self.sheets::<T>(room));
        let mut jobs = jobs.peekable();
        while let Some(job) = jobs.next() {
            if let Some(next) = problem.repays_prefetching().then(|| jobs.peek()).flatten() {
                let others = [problem.q, self.y.as_input()];
                KeyHead::new(problem, next / self.pieces).prefetch(
                    problem,
                    others,
                    &sheets.prefetcher,
                );
            }
            // SAFETY: the caller vouches for the job.
            unsafe { self.run_job(job, &sheets) };
        }
    }

    /// # Safety
    ///
    /// No other thread has this job.
    unsafe fn run_job<T: Float>(&self, job: usize, sheets: &ForwardSheets<'_, T>) {
        let (problem, group) = (&self.problem, KeyHead::new(&self.problem, job / self.pieces));
        let keys = sheets.keys.as_rows(group.kept(problem.k));
        let values = sheets.passing.as_terms(group.kept(problem.v), sheets.values);
        let (len, piece) = (problem.q.dims()[2], job % self.pieces);
        let share = len.div_ceil(self.pieces).next_multiple_of(MAX_WIDTH);
        for tile in group.tiles(len.min(piece * share)..len.min((piece + 1) * share)) {
            let count = tile.queries.len();
            let queries = sheets.passing.as_columns(tile.of(problem.q), sheets.queries);
            let scores = sheets.scores.narrow(group.keys, count);
            let (reciprocals, outputs) =
                (sheets.reciprocals.narrow(0, count), sheets.outputs.narrow_rows(0, count));
            product::<T>(scores.rows(), [keys, queries], Overwrite, &sheets.prefetcher);
            weigh::<T>(scores, problem.scale, reciprocals);
            transposed_product::<T>(
                outputs,
                [scores.rows().read_only(), values],
                &sheets.prefetcher,
            );
            vectorised!(V => for row in 0..count {
                multiply::<V>(outputs.row(row), reciprocals.get(row));
            });
            // SAFETY: each job has tiles of its own.
            unsafe { tile.of(self.y).store(outputs.read_only()) };
        }
    }
}

impl Workload for UnmaskedForward<'_> {
    fn threads(&self) -> usize {
        self.threads
    }

    fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn run(&self, room: &mut Room<'_>) -> Result<()> {
        let turns = Turns::new(self.problem.groups() * self.pieces, self.threads);
        // SAFETY: each turn is dealt once, and has jobs of its own.
        self.furnish(room).deal(turns.count, &|room, dealt| unsafe {
            match self.data_type {
                DataType::F32 => self.run_jobs::<f32>(room, turns.jobs(dealt)),
                _ => self.run_jobs::<QuickBf16>(room, turns.jobs(dealt)),
            }
            Ok(())
        })
    }
}
