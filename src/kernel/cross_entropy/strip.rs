//! The labels and the losses of neighbouring lanes, and the numbers that their gradients are made from, in vectors.
//!
//! These are the formulas of [`LossLanes::settle`], which would take most of the time of a lane of few classes.
#![allow(unsafe_code)]

use super::lane::{IGNORED_LABEL, LossLanes, SHARE, SMOOTHING, TOTAL_WEIGHT};
use crate::DataType;
use crate::kernel::Addresses;
use crate::kernel::vector::math::ln;
use crate::kernel::vector::{Addition, Floats, Fold, MAX_WIDTH, Quad, Vector};

/// A strip's labels are f32s, which hold this many classes exactly.
pub(crate) const MAX_STRIP_CLASSES: usize = 1 << 24;

pub(super) const MOST_LANES: usize = 4 * MAX_WIDTH;

/// The sums of [`Moments`](super::lane::Moments), for each lane.
pub(super) struct LaneSums {
    pub(super) exponentials: [f64; MOST_LANES],
    pub(super) logits: [f64; MOST_LANES],
}

/// What lies at each lane's label.
#[derive(Clone, Copy)]
pub(super) struct AtLabels<V> {
    /// It is -1 for a lane that is ignored, or absent.
    pub(super) label: Quad<V>,
    /// x − max.
    pub(super) logit: Quad<V>,
    pub(super) weight: Quad<V>,
}

/// A lane's gradient is exp(x − max)·`factor` − `offset`·weight, less `at_label` there. It is 0 if the label is -1.
#[derive(Clone, Copy)]
pub(super) struct StripGradient<V> {
    pub(super) factor: Quad<V>,
    pub(super) offset: Quad<V>,
    pub(super) label: Quad<V>,
    pub(super) at_label: Quad<V>,
}

/// The methods are safe as [`Kernel::run`](crate::kernel::Kernel::run) is, for `lanes` lanes from the `first` on that lie inside `dims`.
impl LossLanes {
    #[inline(always)]
    pub(super) unsafe fn labels<V: Vector>(
        &self,
        at: &Addresses,
        [outer, first]: [usize; 2],
        lanes: usize,
    ) -> Quad<V> {
        let mut labels = Quad::<V>::from(-1.0);
        macro_rules! read_as {
            ($type:ty) => {
                for (lane, label) in labels.as_mut_slice()[..lanes].iter_mut().enumerate() {
                    // SAFETY: each arm reads the labels' own type, and the ignored one is an i64.
                    unsafe {
                        let own = i64::from(
                            self.labels.at(at, [outer, 0, first + lane]).cast::<$type>().read(),
                        );
                        *label = if own == self.scalar(at, IGNORED_LABEL) { -1 } else { own as i32 }
                            as f32;
                    }
                }
            };
        }
        match self.labels.strided.data_type {
            DataType::I64 => read_as!(i64),
            DataType::I32 => read_as!(i32),
            DataType::U32 => read_as!(u32),
            _ => read_as!(u8),
        }
        labels
    }

    /// Writes the lanes' losses.
    #[inline(always)]
    pub(super) unsafe fn settle_strip<V: Vector>(
        &self,
        at: &Addresses,
        [outer, first]: [usize; 2],
        lanes: usize,
        sums: &LaneSums,
        AtLabels { label, logit, weight }: AtLabels<V>,
    ) -> StripGradient<V> {
        // SAFETY: the lanes lie inside the dims, and each scalar is read in its own type.
        unsafe {
            let (smoothing, share) =
                (self.scalar::<f64>(at, SMOOTHING), self.scalar::<f64>(at, SHARE));
            let (spread, kept) =
                (smoothing / self.dims[1] as f64, weight * (1.0 - smoothing) as f32);
            let sum = narrowed::<V>(&sums.exponentials, 1.0);
            let (mass, others) = match smoothing > 0.0 {
                true => (
                    kept + (spread * self.scalar::<f64>(at, TOTAL_WEIGHT)) as f32,
                    narrowed(&sums.logits, spread),
                ),
                false => (kept, Quad::from(0.0)),
            };
            if let Some(losses) = &self.losses {
                let all =
                    Quad::select(label.is_below(0.0), 0.0, mass * ln(sum) - kept * logit - others);
                let address = |lane| losses.at(at, [outer, 0, first + lane]);
                if losses.strided.strides[2] == 0 {
                    // The mean of the lanes cannot overflow, though their sum might.
                    let mean = Addition::across(
                        Addition::of_four(all * (1.0 / MOST_LANES as f32)),
                        1..V::WIDTH,
                    );
                    losses
                        .strided
                        .write(address(0), f64::from(mean.elements()[0]) * MOST_LANES as f64);
                } else {
                    for (lane, &loss) in all.as_slice()[..lanes].iter().enumerate() {
                        losses.strided.write(address(lane), loss.into());
                    }
                }
            }
            let mut scale = Quad::<V>::from(share as f32);
            if let Some(d_losses) = &self.d_losses {
                let of_lane = |lane| {
                    (d_losses.strided.read(d_losses.at(at, [outer, 0, first + lane])) * share)
                        as f32
                };
                scale = Quad::from(of_lane(0));
                if d_losses.strided.strides[2] != 0 {
                    (1..lanes).for_each(|lane| scale.as_mut_slice()[lane] = of_lane(lane));
                }
            }
            StripGradient {
                factor: scale * mass / sum,
                offset: scale * spread as f32,
                label,
                at_label: scale * kept,
            }
        }
    }
}

#[inline(always)]
fn narrowed<V: Vector>(sums: &[f64; MOST_LANES], factor: f64) -> Quad<V> {
    let mut quad = Quad::<V>::from(0.0);
    for (narrow, &sum) in quad.as_mut_slice().iter_mut().zip(sums) {
        *narrow = (sum * factor) as f32;
    }
    quad
}
