//! Dropout. Each element's fate follows from the seed and its row-major position alone.
#![allow(unsafe_code)]

use super::matrix::AnyTensor;
use super::piece::{chunks, runs};
use super::row::Row;
use super::team::{Room, Workload, in_ranges};
use super::work::vectorised;
use crate::Result;
use crate::runtime::threads::threads_for;

/// The elements that pass through the stack at a time.
const CHUNK: usize = 1024;

/// A random number takes about as long as copying this many elements.
const COST: usize = 4;

/// SplitMix64's step from one state to the next.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's output for a state.
#[inline(always)]
fn mix(state: u64) -> u64 {
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

pub(crate) struct Dropping<'a> {
    /// It may be y.
    pub(crate) x: AnyTensor<'a>,
    pub(crate) y: AnyTensor<'a, true>,
    pub(crate) probability: f64,
    pub(crate) seed: u64,
    pub(crate) max_threads: usize,
}

impl Dropping<'_> {
    /// The axis along which y is closest in memory.
    fn fastest_axis(&self) -> Option<usize> {
        let layout = &self.y.spec().layout;
        let is_blocked = |axis| layout.block().is_some_and(|block| block.axis() == axis);
        let long_axes = (0..layout.dims().len()).filter(|&axis| layout.dims()[axis] > 1);
        long_axes.min_by_key(|&axis| if is_blocked(axis) { 0 } else { layout.strides()[axis] })
    }

    /// Takes elements whose positions lie `step` apart.
    fn drop_some(&self, values: &mut [f32], first: usize, step: usize) {
        let threshold = (self.probability * (1_u64 << 32) as f64).round() as u64;
        let (scale, stride) =
            ((1.0 - self.probability).recip() as f32, GAMMA.wrapping_mul(step as u64));
        // The seed is mixed, so that neighbouring seeds give unrelated masks.
        let origin = mix(self.seed).wrapping_add(GAMMA.wrapping_mul(first as u64 + 1));
        // The compiler vectorises this loop for the instruction set.
        vectorised!(V => {
            let mut state = origin;
            for value in values {
                *value *= if mix(state) >> 32 >= threshold { scale } else { 0.0 };
                state = state.wrapping_add(stride);
            }
        });
    }
}

impl Workload for Dropping<'_> {
    fn threads(&self) -> usize {
        threads_for(self.y.spec().layout.len().saturating_mul(COST), self.max_threads)
    }

    fn run(&self, _: &mut Room<'_>) -> Result<()> {
        let (x, y, dims) = (self.x, self.y, self.y.dims());
        let (count, is_flat) = (dims.iter().product(), x.flat().is_some() && y.flat().is_some());
        let (axis, len, step) = match self.fastest_axis().filter(|_| !is_flat) {
            Some(axis) => (axis, dims[axis], dims[axis + 1..].iter().product()),
            None => (0, count, 1),
        };
        in_ranges(count, self.threads(), &|range| {
            let (mut buffer, flat) = ([0.0; CHUNK], x.flat().zip(y.flat()));
            for (lane, within) in runs(range, len) {
                let (x, y) = flat.unwrap_or_else(|| (x.lane(axis, lane), y.lane(axis, lane)));
                let origin = lane / step * step * len + lane % step;
                for chunk in chunks(within, CHUNK) {
                    let values = &mut buffer[..chunk.len()];
                    x.narrow_columns(chunk.clone()).load(Row::of_mut(values).as_sheet());
                    self.drop_some(values, origin + chunk.start * step, step);
                    // SAFETY: the threads' ranges are disjoint, and each position is one element of y.
                    unsafe { y.narrow_columns(chunk).store(Row::of(values).as_sheet()) };
                }
            }
        });
        Ok(())
    }
}
