//! Softmax and log_softmax.

use super::stretched;
use crate::choices::Mask;
use crate::workload::Workload;

/// The softmax of the first input.
pub fn forward(workload: &Workload, is_log: bool) -> Vec<f64> {
    let mut x = cooled(workload, workload.values(&workload.inputs[0]));
    if let [_, Some(bias), _] = &workload.held {
        x.iter_mut().zip(stretched(workload, bias)).for_each(|(x, bias)| *x += bias);
    }
    let mut y = vec![if is_log { f64::NEG_INFINITY } else { 0.0 }; x.len()];
    for_each_lane(workload, |lane| {
        let max = lane.iter().map(|&i| x[i]).fold(f64::NEG_INFINITY, f64::max);
        let shifted = |i: usize| x[i] - max;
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
        }
    });
    cooled(workload, dx.into_iter())
}

/// Each value over the whole temperature of its lane.
fn cooled(workload: &Workload, values: impl Iterator<Item = f64>) -> Vec<f64> {
    let [_, len, inner] = workload.case.extents();
    let own = Vec::from_iter(workload.held[2].iter().flat_map(|slot| workload.values(slot)));
    let factor =
        |index: usize| *own.get(index / inner / len * inner + index % inner).unwrap_or(&1.0);
    values
        .enumerate()
        .map(|(index, value)| value / workload.case.temperature / factor(index))
        .collect()
}

/// Visits, lane by lane, the row-major indices of the places that are kept.
pub fn for_each_lane(workload: &Workload, mut visit: impl FnMut(&[usize])) {
    let (case, [outer, len, inner]) = (&workload.case, workload.case.extents());
    let mask = Vec::from_iter(workload.held[0].iter().flat_map(|slot| workload.values(slot)));
    let causal = case.causal_offset().map(|offset| (offset, case.dims()[case.axis - 1]));
    let mut kept = Vec::with_capacity(len);
    for lane in 0..outer * inner {
        let first = lane / inner * len * inner + lane % inner;
        let seen = causal.map_or(len, |(offset, queries)| lane / inner % queries + offset + 1);
        let is_kept = |&place: &usize| match case.mask {
            Mask::None => true,
            Mask::Full => mask[first + place * inner] != 0.0,
            Mask::Broadcast => mask[place] != 0.0,
            Mask::Lengths => place < mask[lane] as usize,
        };
        kept.clear();
        kept.extend((0..len.min(seen)).filter(is_kept).map(|place| first + place * inner));
        visit(&kept);
    }
}

/// The mean cross-entropy's gradient for a `d_loss`, and the loss.
pub fn cross_entropy(workload: &Workload, d_loss: f64) -> [Vec<f64>; 2] {
    let (logs, labels) = (forward(workload, true), &workload.inputs[1]);
    let (lanes, mut labels) = (labels.layout.len() as f64, workload.values(labels));
    let (mut gradient, mut loss) =
        (Vec::from_iter(logs.iter().map(|log| log.exp() * d_loss / lanes)), 0.0);
    for_each_lane(workload, |lane| {
        let right = lane[labels.next().expect("each lane has a label") as usize];
        gradient[right] -= d_loss / lanes;
        loss -= logs[right] / lanes;
    });
    [gradient, vec![loss]]
}
