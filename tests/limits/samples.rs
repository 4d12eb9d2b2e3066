//! Input data that recurs, and its softmax.

use onednn_test_support::array::Array;
use onednn_test_support::softmax::Reference;

/// A prime, so that an offset that wraps at a power of two lands on another value.
pub const PERIOD: usize = 251;

/// Values within ±2 that every float type holds exactly. They recur after [`PERIOD`] and no sooner.
pub fn sample(index: usize) -> f64 {
    (index % PERIOD * 97 % PERIOD) as f64 / 64.0 - 2.0
}

/// The softmax of `x`, were each element there `repeats` times in the lane.
pub fn softmax(x: impl Iterator<Item = f64>, repeats: usize) -> Vec<f64> {
    let values = Vec::from_iter(x);
    let y = Reference::new(0, false).forward(&Array { dims: vec![values.len()], values });
    y.values.into_iter().map(|y| y / repeats as f64).collect()
}
