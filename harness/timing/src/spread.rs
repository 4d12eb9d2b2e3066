//! The statistics of times that were taken in rounds.

use std::iter::zip;

use serde::{Deserialize, Serialize};

/// The median and the quartiles of values above 0.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| quantile(&values, share));
        Some(Self { low: low?, median: median?, high: high? })
    }

    pub(crate) fn is_valid(self) -> bool {
        0.0 < self.low && self.low <= self.median && self.median <= self.high
    }
}

/// The value below which a `share` of sorted values lie, unless there are none.
pub fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let rank = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

/// The median of no values is NaN.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    Spread::of(values).map_or(f64::NAN, |spread| spread.median)
}

/// One contender's time over another's in each round. A machine's drift cancels in these ratios.
pub fn ratios(times: &[f64], others: &[f64]) -> impl Iterator<Item = f64> {
    zip(times, others).map(|(time, other)| time / other)
}
