//! Cross-entropy and its gradient as their definitions state them, in f64.

use fastrand::Rng;
use onednn::{CrossEntropy, DataType, Pass};

use super::dims::without;
use crate::array::{Array, with_dim};
use crate::softmax::Reference;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Mean,
    Sum,
    PerLane,
}

impl Reduction {
    pub const ALL: [Self; 3] = [Self::Mean, Self::Sum, Self::PerLane];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossOp {
    pub axis: usize,
    pub reduction: Reduction,
    pub smoothing: f64,
    /// It must fit the type of the labels.
    pub ignored: i64,
    pub labels: DataType,
}

impl LossOp {
    pub const fn new(axis: usize, reduction: Reduction) -> Self {
        Self { axis, reduction, smoothing: 0.0, ignored: -100, labels: DataType::I64 }
    }

    pub(super) fn operator<'a>(&self) -> CrossEntropy<'a> {
        let loss = CrossEntropy::new(self.axis as isize);
        let loss = loss.smoothing(self.smoothing).ignoring(self.ignored);
        match self.reduction {
            Reduction::Mean => loss,
            Reduction::Sum => loss.sum(),
            Reduction::PerLane => loss.per_lane(),
        }
    }

    pub(super) fn inputs(&self, pass: Pass, dims: &[usize], rng: &mut Rng) -> Vec<Array> {
        let lanes = without(dims, self.axis);
        let classes = dims[self.axis].min(if self.labels == DataType::U8 { 256 } else { !0 });
        let labels = Array::from_fn(&lanes, |_| match classes == 0 || rng.u8(..5) == 0 {
            true => self.ignored as f64,
            false => rng.usize(..classes) as f64,
        });
        let mut random = |dims: &[usize]| Array::from_fn(dims, |_| 6.0 * rng.f64() - 3.0);
        let mut inputs = vec![random(dims), labels];
        if matches!(pass, Pass::Backward | Pass::BackwardInPlace) {
            inputs.push(random(if self.reduction == Reduction::PerLane { &lanes } else { &[] }));
        }
        inputs
    }

    pub(super) fn expected(&self, pass: Pass, dims: &[usize], inputs: &[Array]) -> Vec<Array> {
        let (lanes, classes) = (with_dim(dims, self.axis, 1), dims[self.axis] as f64);
        let labels = inputs[1].reshaped(&lanes);
        let counts = labels.map(|label| f64::from(label != self.ignored as f64));
        let targets = Array::from_fn(dims, |at| {
            let is_label = labels.at(at) == at[self.axis] as f64;
            counts.at(at)
                * (f64::from(is_label) * (1.0 - self.smoothing) + self.smoothing / classes)
        });
        let logs = Reference::new(self.axis, true).forward(&inputs[0]);
        let losses = targets.zip(&logs, |target, log| -target * log).sum_to(&lanes);
        let divisor =
            if self.reduction == Reduction::Mean { counts.values.iter().sum() } else { 1.0 };
        let (loss, loss_dims) = match self.reduction {
            Reduction::PerLane => (losses.reshaped(&inputs[1].dims), lanes),
            _ => (losses.sum_to(&[]).map(|sum| sum / divisor), Vec::new()),
        };
        let d_loss = inputs.get(2).cloned().unwrap_or(loss.map(|_| 1.0)).reshaped(&loss_dims);
        let gradient = Array::from_fn(dims, |at| match counts.at(at) {
            0.0 => 0.0,
            _ => (logs.at(at).exp() - targets.at(at)) * d_loss.at(at) / divisor,
        });
        match pass {
            Pass::Forward => vec![loss],
            Pass::Backward | Pass::BackwardInPlace => vec![gradient],
            _ => vec![gradient, loss],
        }
    }
}
