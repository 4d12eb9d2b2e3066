//! Joins the statistics of a lane's chunks, in f64, so that the sum of a long lane does not drift.

use super::Function;
use crate::kernel::{Addresses, Kernel};

/// A maximum and a sum.
type Statistics = [f32; 2];

pub(crate) const STATISTICS_SIZE: usize = size_of::<Statistics>();

/// Its one operand holds `chunks × lanes` statistics. Each chunk's sum is replaced by what its last
/// pass needs: a factor for softmax, an addend for log_softmax, and the lane's sum if backward.
pub(crate) struct Combine {
    pub(crate) function: Function,
    pub(crate) chunks: usize,
    pub(crate) lanes: usize,
}

impl Kernel for Combine {
    fn name(&self) -> &'static str {
        "native:softmax"
    }

    unsafe fn run(&self, at: &Addresses, temperature: f64) {
        // SAFETY: the operand is this many statistics, which the previous phase wrote.
        let table = unsafe {
            std::slice::from_raw_parts_mut(at[0].cast::<Statistics>(), self.chunks * self.lanes)
        };
        for lane in 0..self.lanes {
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
                    Function { is_log: true, .. } => log_share,
                    _ => log_share.exp(),
                } as f32;
            }
        }
    }
}
