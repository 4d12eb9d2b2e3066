//! The loss and its gradient in f64, for any types and strides.
#![allow(unsafe_code)]

use super::lane::{LossLanes, Moments};
use crate::kernel::{Addresses, Kernel};

pub(crate) struct ExactLoss(pub(crate) LossLanes);

impl ExactLoss {
    /// # Safety
    ///
    /// As for [`Kernel::run`], and the lane lies inside the dims.
    unsafe fn lane(&self, at: &Addresses, lane @ [outer, inner]: [usize; 2]) {
        let LossLanes { dims: [_, len, _], logits, gradient, .. } = &self.0;
        // SAFETY: every position is under `len`.
        unsafe {
            let x = |position| logits.strided.read(logits.at(at, [outer, position, inner]));
            let weights = self.0.spread_weights(at);
            let weight =
                |position| weights.map_or(1.0, |it| it.strided.read(it.at(at, [0, position, 0])));
            let max = (0..*len).map(x).fold(f64::MIN, f64::max);
            let shifted = || (0..*len).map(|position| x(position) - max);
            let moments = Moments {
                max,
                exponentials: shifted().map(f64::exp).sum(),
                logits: shifted().enumerate().map(|(position, x)| x * weight(position)).sum(),
            };
            let (own, Some(gradient)) = (self.0.settle(at, lane, moments), gradient) else {
                return;
            };
            for (position, shifted) in shifted().enumerate() {
                let value = own
                    .map_or(0.0, |own| shifted.exp() * own.factor - own.offset * weight(position));
                gradient.strided.write(gradient.at(at, [outer, position, inner]), value);
            }
            own.inspect(|own| own.write_at_label(gradient));
        }
    }
}

impl Kernel for ExactLoss {
    fn name(&self) -> &'static str {
        "native:f64"
    }

    unsafe fn run(&self, at: &Addresses) {
        for outer in 0..self.0.dims[0] {
            for inner in 0..self.0.dims[2] {
                // SAFETY: the lane lies inside the dims.
                unsafe { self.lane(at, [outer, inner]) };
            }
        }
    }
}
