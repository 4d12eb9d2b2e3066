//! Softmax and log_softmax.

use crate::choices::Mask;
use crate::workload::Workload;

/// The softmax of the first input.
pub fn forward(workload: &Workload, is_log: bool) -> Vec<f64> {
    let x: Vec<_> = workload.values(&workload.inputs[0]).collect();
    let mut y = vec![if is_log { f64::NEG_INFINITY } else { 0.0 }; x.len()];
    for_each_lane(workload, |lane| {
        let max = lane.iter().map(|&i| x[i]).fold(f64::NEG_INFINITY, f64::max);
        let shifted = |i: usize| (x[i] - max) / workload.case.temperature;
        let log_sum = lane.iter().map(|&i| shifted(i).exp()).sum::<f64>().ln();
        for &i in lane {
            y[i] = if is_log { shifted(i) - log_sum } else { (shifted(i) - log_sum).exp() };
        }
    });
    y
}

pub fn backward(workload: &Workload, is_log: bool) -> Vec<f64> {
    let [y, dy] = [0, 1].map(|index| workload.values(&workload.inputs[index]).collect::<Vec<_>>());
    let mut dx = vec![0.0; y.len()];
    for_each_lane(workload, |lane| {
        let sum: f64 = lane.iter().map(|&i| if is_log { dy[i] } else { dy[i] * y[i] }).sum();
        for &i in lane {
            dx[i] = if is_log { dy[i] - y[i].exp() * sum } else { y[i] * (dy[i] - sum) };
            dx[i] /= workload.case.temperature;
        }
    });
    dx
}

/// Visits, lane by lane, the row-major indices of the places that the mask keeps.
pub fn for_each_lane(workload: &Workload, mut visit: impl FnMut(&[usize])) {
    let [outer, len, inner] = workload.case.extents();
    let mask: Vec<_> = workload.mask.iter().flat_map(|slot| workload.values(slot)).collect();
    let mut kept = Vec::with_capacity(len);
    for lane in 0..outer * inner {
        let first = lane / inner * len * inner + lane % inner;
        let is_kept = |&place: &usize| match workload.case.mask {
            Mask::None => true,
            Mask::Full => mask[first + place * inner] != 0.0,
            Mask::Broadcast => mask[place] != 0.0,
            Mask::Lengths => place < mask[lane] as usize,
        };
        kept.clear();
        kept.extend((0..len).filter(is_kept).map(|place| first + place * inner));
        visit(&kept);
    }
}
