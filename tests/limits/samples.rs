//! Input data that recurs, and its softmax.

use onednn_catalog::name::{X, Y};
use onednn_catalog::{Array, Arrays, Op};

/// A prime, so that an offset that wraps at a power of two lands on another value.
pub const PERIOD: usize = 251;

/// Values within ±2 that every float type holds exactly. They recur after [`PERIOD`] and no sooner.
pub fn sample(index: usize) -> f64 {
    (index % PERIOD * 97 % PERIOD) as f64 / 64.0 - 2.0
}

/// The softmax of `x`, were each element there `repeats` times in the lane.
pub fn softmax(x: impl Iterator<Item = f64>, repeats: usize) -> Vec<f64> {
    let values = Vec::from_iter(x);
    let dims = [values.len()];
    let inputs = Arrays::from([(X, Array { dims: dims.to_vec(), values })]);
    Op::softmax(0, false)
        .reference(&dims, Y, &inputs)
        .into_iter()
        .map(|y| y / repeats as f64)
        .collect()
}
