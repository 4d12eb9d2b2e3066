//! Softmax and its gradient as their definitions state them, in f64.

use crate::array::Array;

pub struct Reference {
    pub axis: usize,
    pub is_log: bool,
    pub temperature: f64,
    /// Has the dims of the input, and 0 at the places that are masked out.
    pub keep: Option<Array>,
}

impl Reference {
    pub fn new(axis: usize, is_log: bool) -> Self {
        Self { axis, is_log, temperature: 1.0, keep: None }
    }

    pub fn forward(&self, x: &Array) -> Array {
        let mut y = x.map(|_| if self.is_log { f64::NEG_INFINITY } else { 0.0 });
        self.for_each_lane(x, |lane| {
            let (x, y) = (&x.values, &mut y.values);
            let max = lane.iter().map(|&i| x[i]).fold(f64::MIN, f64::max);
            let logit = |i: usize| (x[i] - max) / self.temperature;
            lane.iter().for_each(|&i| y[i] = logit(i).exp());
            let sum: f64 = lane.iter().map(|&i| y[i]).sum();
            let log_sum = sum.ln();
            for &i in lane {
                y[i] = if self.is_log { logit(i) - log_sum } else { y[i] / sum };
            }
        });
        y
    }

    pub fn backward(&self, y: &Array, dy: &Array) -> Array {
        let mut dx = y.map(|_| 0.0);
        self.for_each_lane(y, |lane| {
            let (y, dy, is_log) = (&y.values, &dy.values, self.is_log);
            let sum: f64 = lane.iter().map(|&i| if is_log { dy[i] } else { dy[i] * y[i] }).sum();
            for &i in lane {
                let gradient = if is_log { dy[i] - y[i].exp() * sum } else { y[i] * (dy[i] - sum) };
                dx.values[i] = gradient / self.temperature;
            }
        });
        dx
    }

    /// Visits the flat positions of each lane's kept elements.
    fn for_each_lane(&self, array: &Array, mut visit: impl FnMut(&[usize])) {
        let (len, stride) = (*array.dims.get(self.axis).unwrap_or(&1), array.stride(self.axis));
        let is_kept = |&i: &usize| self.keep.as_ref().is_none_or(|keep| keep.values[i] != 0.0);
        let mut positions = Vec::new();
        for lane in 0..array.values.len().checked_div(len).unwrap_or(0) {
            let first = lane / stride * len * stride + lane % stride;
            positions.clear();
            positions.extend((0..len).map(|i| first + i * stride).filter(is_kept));
            visit(&positions);
        }
    }
}
