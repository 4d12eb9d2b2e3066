//! Looks up rows of a table, and sums their gradients. The indices have been checked.
#![allow(unsafe_code)]

use std::iter::zip;
use std::ops::Range;

use super::integer::QuantizedWeights;
use super::matrix::{AnyTensor, Matrix};
use super::piece::{chunks, runs};
use super::row::Row;
use super::team::{Room, Workload, in_ranges};
use crate::Result;
use crate::runtime::threads::threads_for;

/// The elements that pass through the stack at a time.
const CHUNK: usize = 1024;

/// The time that the rows of y or dy take, as a number of elements that could be copied in it.
fn cost_of_rows<const WRITES: bool>(indices: AnyTensor<'_>, rows: AnyTensor<'_, WRITES>) -> usize {
    const COST_OF_FINDING_A_ROW: usize = 64;
    indices
        .spec()
        .layout
        .len()
        .saturating_mul(COST_OF_FINDING_A_ROW)
        .saturating_add(rows.spec().layout.len())
}

/// The length of the last axis of the indices, which has the rows of each of y's matrices.
fn run_len(indices: AnyTensor<'_>) -> usize {
    indices.dims().last().map_or(1, |&len| len)
}

/// Visits some of the indices, in row-major order. Each comes after the number of its matrix in y, and its row there.
fn for_each_index(
    indices: AnyTensor<'_>,
    positions: Range<usize>,
    mut visit: impl FnMut(usize, usize, usize),
) {
    for (matrix, rows) in runs(positions, run_len(indices)) {
        let lane = indices.lane(indices.dims().len().saturating_sub(1), matrix);
        rows.for_each(|row| visit(matrix, row, lane.get(0, row) as usize));
    }
}

fn part<const WRITES: bool>(
    matrix: Matrix<'_, WRITES>,
    row: usize,
    columns: Range<usize>,
) -> Matrix<'_, WRITES> {
    matrix.narrow_rows(row..row + 1).narrow_columns(columns)
}

pub(crate) enum Table<'a> {
    Floats(AnyTensor<'a>),
    Quantized(&'a QuantizedWeights),
}

pub(crate) struct Lookup<'a> {
    pub(crate) indices: AnyTensor<'a>,
    pub(crate) table: Table<'a>,
    pub(crate) y: AnyTensor<'a, true>,
    pub(crate) max_threads: usize,
}

impl Workload for Lookup<'_> {
    fn threads(&self) -> usize {
        threads_for(cost_of_rows(self.indices, self.y), self.max_threads)
    }

    fn run(&self, _: &mut Room<'_>) -> Result<()> {
        let (count, len) =
            (self.indices.spec().layout.len(), self.y.dims()[self.indices.dims().len()]);
        in_ranges(count, self.threads(), &|positions| {
            let mut buffer = [0.0; CHUNK];
            for_each_index(self.indices, positions, |matrix, row, index| {
                for columns in chunks(0..len, CHUNK) {
                    let values = &mut buffer[..columns.len()];
                    match self.table {
                        Table::Floats(table) => part(table.matrix(0), index, columns.clone())
                            .load(Row::of_mut(values).as_sheet()),
                        Table::Quantized(table) => table.dequantize(index, columns.start, values),
                    }
                    // SAFETY: the threads' positions are disjoint, and each has a row of y to itself.
                    unsafe {
                        part(self.y.matrix(matrix), row, columns).store(Row::of(values).as_sheet())
                    };
                }
            });
        });
        Ok(())
    }
}

/// The gradient of a table. The indices are sorted, so that one thread sums each row, in f64 and in a fixed order.
pub(crate) struct TableGradient<'a> {
    pub(crate) indices: AnyTensor<'a>,
    pub(crate) dy: AnyTensor<'a>,
    pub(crate) d_table: AnyTensor<'a, true>,
    pub(crate) max_threads: usize,
}

impl Workload for TableGradient<'_> {
    fn threads(&self) -> usize {
        let cleared = if self.d_table.accumulates() { 0 } else { self.d_table.spec().layout.len() };
        threads_for(cost_of_rows(self.indices, self.dy).max(cleared), self.max_threads)
    }

    fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn run(&self, room: &mut Room<'_>) -> Result<()> {
        let (words, run_len) = (self.furnish(room), run_len(self.indices));
        words.clear();
        // SAFETY: the row has just been initialised, and is not used again.
        let (lookups, _) = unsafe { words.into_slice() }.as_chunks_mut();
        for_each_index(self.indices, 0..lookups.len(), |matrix, row, index| {
            let position = matrix * run_len + row;
            lookups[position] = [index as u64, position as u64];
        });
        lookups.sort_unstable();
        if !self.d_table.accumulates() {
            self.clear();
        }
        let starts_row = |at: &usize| *at == 0 || lookups[*at - 1][0] != lookups[*at][0];
        let row_start =
            |from: usize| (from..lookups.len()).find(starts_row).unwrap_or(lookups.len());
        in_ranges(lookups.len(), self.threads(), &|range| {
            let own = &lookups[row_start(range.start)..row_start(range.end)];
            let mut buffers = ([0.0; CHUNK], [0.0; CHUNK]);
            own.chunk_by(|a, b| a[0] == b[0])
                .for_each(|lookups| self.sum_row(lookups, &mut buffers));
        });
        Ok(())
    }
}

impl TableGradient<'_> {
    /// Takes the room for an index and a position for each lookup.
    fn furnish<'r>(&self, room: &mut Room<'r>) -> Row<'r, true, u64> {
        room.row(self.indices.spec().layout.len().saturating_mul(2))
    }

    fn clear(&self) {
        static ZEROS: [f32; CHUNK] = [0.0; _];
        let &[rows, len] = self.d_table.dims() else { unreachable!("a table is a matrix") };
        in_ranges(rows, self.threads(), &|rows| {
            let d_table = self.d_table.matrix(0);
            for (row, columns) in
                rows.flat_map(|row| chunks(0..len, CHUNK).map(move |chunk| (row, chunk)))
            {
                // SAFETY: the threads' rows are disjoint.
                unsafe { part(d_table, row, columns).store(Row::of(&ZEROS).as_sheet()) };
            }
        });
    }

    /// Takes all lookups of one index.
    fn sum_row(&self, lookups: &[[u64; 2]], (values, sums): &mut ([f32; CHUNK], [f64; CHUNK])) {
        let (d_table, run_len) = (self.d_table.matrix(0), run_len(self.indices));
        for columns in chunks(0..d_table.len(), CHUNK) {
            let (values, sums) = (&mut values[..columns.len()], &mut sums[..columns.len()]);
            sums.fill(0.0);
            for &[_, position] in lookups {
                let (matrix, row) = (position as usize / run_len, position as usize % run_len);
                part(self.dy.matrix(matrix), row, columns.clone())
                    .load(Row::of_mut(values).as_sheet());
                zip(&mut *sums, &*values).for_each(|(sum, &value)| *sum += f64::from(value));
            }
            zip(&mut *values, &*sums).for_each(|(value, &sum)| *value = sum as f32);
            let sums = Row::of(values).as_sheet();
            // SAFETY: the threads' ranges are cut between indices, so no other thread has this row.
            unsafe { part(d_table, lookups[0][0] as usize, columns).store(sums) };
        }
    }
}
