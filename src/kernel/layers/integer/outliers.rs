//! The few weights that are far larger than the others. Each would leave the rest of its output only a few steps, so it
//! does not count for the scale, and its product is added apart from those of the bytes.

use std::ops::Range;

use super::byte_weights::ByteColumns;
use super::bytes::PANEL;
use crate::kernel::layers::row::Sheet;

/// The most outliers in a panel. Each takes as long as about a hundred products of bytes.
const MAX_PER_PANEL: usize = 8;

/// A weight is an outlier if it is this many times the largest weight of the panel's median output.
const MIN_RATIO: f32 = 2.0;

/// An outlier is at most this many times the largest byte, so that an i32 still holds the longest sum.
const MAX_RATIO: f32 = 64.0;

#[derive(Clone, Copy)]
struct Outlier {
    output: usize,
    input: usize,
    steps: i32,
}

/// They are in the order of their outputs, and their bytes are 0.
#[derive(Default)]
pub(super) struct Outliers(Vec<Outlier>);

/// Lowers the largest weight of some outputs to what they have without their outliers.
pub(super) fn leave_out(weights: &[ByteColumns], largest: &mut ByteColumns) -> Vec<[usize; 2]> {
    let mut sorted = Vec::from_iter(largest.iter().copied().filter(|&size| size > 0.0));
    sorted.sort_by(f32::total_cmp);
    let bound = sorted.get(sorted.len() / 2).map_or(0.0, |median| MIN_RATIO * median);
    let (floors, mut found) = (largest.map(|size| size / MAX_RATIO), Vec::new());
    for _ in 0..MAX_PER_PANEL {
        let coarse = (0..PANEL).filter(|&column| largest[column] > bound.max(floors[column]));
        let Some(column) = coarse.max_by(|&a, &b| largest[a].total_cmp(&largest[b])) else { break };
        let size = |input: usize| weights[input][column].abs();
        let others = |found: &[_]| {
            let rest = (0..weights.len()).filter(|&input| !found.contains(&[column, input]));
            rest.max_by(|&a, &b| size(a).total_cmp(&size(b)))
        };
        found.push([column, others(&found).expect("one of them is the largest")]);
        largest[column] = others(&found).map_or(0.0, size).max(floors[column]);
    }
    found.sort_unstable();
    found
}

impl Outliers {
    /// Adds one, of an output that is no earlier than the last.
    pub(super) fn push(&mut self, output: usize, input: usize, steps: f32) {
        self.0.push(Outlier { output, input, steps: steps as i32 });
    }

    pub(super) fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn of(&self, outputs: Range<usize>) -> &[Outlier] {
        let [start, end] =
            [outputs.start, outputs.end].map(|at| self.0.partition_point(|it| it.output < at));
        &self.0[start..end]
    }

    /// The input and the steps of each outlier of one output.
    pub(super) fn of_output(&self, output: usize) -> impl Iterator<Item = (usize, f32)> {
        self.of(output..output + 1).iter().map(|it| (it.input, it.steps as f32))
    }

    /// Adds their products with some rows of bytes to the sums of these outputs.
    pub(super) fn add_products(
        &self,
        sums: Sheet<'_, true, u32>,
        bytes: Sheet<'_, true, u8>,
        outputs: Range<usize>,
    ) {
        for &Outlier { output, input, steps } in self.of(outputs.clone()) {
            let sums = sums.narrow_columns(output - outputs.start, 1);
            let bytes = bytes.narrow_rows(0, sums.rows()).narrow_columns(input, 1);
            for row in 0..sums.rows() {
                let product = i32::from(bytes.row(row).get(0)).wrapping_mul(steps);
                sums.row(row).set(0, sums.row(row).get(0).wrapping_add_signed(product));
            }
        }
    }
}
