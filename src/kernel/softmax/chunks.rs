//! Joins the statistics of a lane's chunks, in f64, so that the sum of a long lane does not drift.
#![allow(unsafe_code)]

use super::Function;
use super::batch::Batch;
use super::slots::TABLE;
use crate::kernel::{Addresses, Kernel};

/// A maximum and a sum.
type ChunkStatistics = [f32; 2];

pub(crate) const STATISTICS_SIZE: usize = size_of::<ChunkStatistics>();

/// Operands: `chunks × lanes` statistics, and as f64s the temperature and any that the lanes have. Each
/// chunk's sum is replaced by what its last pass needs: a factor for softmax, what log_softmax subtracts, and the lane's sum if backward.
pub(crate) struct Combine {
    pub(crate) function: Function,
    pub(crate) chunks: usize,
    pub(crate) lanes: usize,
}

impl Kernel for Combine {
    fn name(&self) -> &'static str {
        "native:softmax"
    }

    unsafe fn run(&self, at: &Addresses) {
        let (table, len) = (at[0].cast::<ChunkStatistics>(), self.chunks * self.lanes);
        // SAFETY: the operands are as above, and the previous phase wrote the statistics.
        let (table, temperature) =
            unsafe { (std::slice::from_raw_parts_mut(table, len), at[1].cast::<f64>().read()) };
        for lane in 0..self.lanes {
            let temperature = match self.function {
                Function { has_bias: true, .. } => 1.0,
                Function { has_temperatures: true, .. } => {
                    // SAFETY: the operand has an f64 for each lane.
                    temperature * unsafe { at[2].cast::<f64>().add(lane).read() }
                }
                _ => temperature,
            };
            let chunks =
                || table[lane..].iter().step_by(self.lanes).map(|pair| pair.map(f64::from));
            let max = chunks().map(|[max, _]| max).fold(f64::NEG_INFINITY, f64::max);
            let sum: f64 =
                chunks().map(|[own_max, sum]| sum * ((own_max - max) / temperature).exp()).sum();
            // A lane of nothing but -inf has no softmax.
            let log_sum = if sum == 0.0 { f64::NAN } else { sum.ln() };
            for pair in table[lane..].iter_mut().step_by(self.lanes) {
                let log_share = (f64::from(pair[0]) - max) / temperature - log_sum;
                pair[1] = match self.function {
                    Function { is_backward: true, .. } => sum,
                    Function { is_log: true, .. } => -log_share,
                    _ => log_share.exp(),
                } as f32;
            }
        }
    }
}

/// Visits each element of each group's quad with its first statistic, and with the table's pair for
/// its lane if that exists.
#[inline(always)]
fn for_each_element(batch: &Batch<'_>, visit: impl Fn(*mut f32, Option<*mut ChunkStatistics>)) {
    for (index, &lane) in batch.walk.lanes_of_elements.iter().enumerate() {
        let exists = batch.has_element(index);
        for group in 0..batch.groups {
            let pair = batch.of_lane(TABLE, group, lane).cast();
            visit(batch.statistics_of(group).wrapping_add(index), exists.then_some(pair));
        }
    }
}

/// A [`BatchLoop`](super::batch::BatchLoop) that copies each lane's statistics to the table. A gradient has no maximum.
pub(super) unsafe fn to_table<const HAS_MAXIMUM: bool>(batch: &Batch<'_>) {
    let quad = 4 * batch.walk.width;
    for_each_element(batch, |own, pair| {
        if let Some(pair) = pair {
            // SAFETY: the loops before wrote these statistics, and the table has a pair for each lane.
            unsafe {
                pair.write([if HAS_MAXIMUM { own.read() } else { 0.0 }, own.add(quad).read()])
            };
        }
    });
}

/// A [`BatchLoop`](super::batch::BatchLoop) that copies each lane's statistics from the table.
pub(super) unsafe fn from_table(batch: &Batch<'_>) {
    let quad = 4 * batch.walk.width;
    // SAFETY: each group has its statistics, and `Combine` left a pair for each lane.
    for_each_element(batch, |own, pair| unsafe {
        let [maximum, sum] = pair.map_or([0.0; 2], |pair| pair.read());
        own.write(maximum);
        own.add(quad).write(sum);
    });
}
