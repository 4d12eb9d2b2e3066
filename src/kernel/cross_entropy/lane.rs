//! A lane's label, its loss, and the numbers that its gradient is made from.
#![allow(unsafe_code)]

use crate::DataType;
use crate::kernel::{Addresses, Strided};

/// Among a call's scalars: an i64.
pub(crate) const IGNORED_LABEL: usize = 0;
/// An f64.
pub(crate) const SMOOTHING: usize = 1;
/// An f64: what each lane counts for in the loss.
pub(crate) const SHARE: usize = 2;
/// An f64: the sum of the classes' weights, which are 1 unless they are given.
pub(crate) const TOTAL_WEIGHT: usize = 3;

/// An operand, and its index among the kernel's.
#[derive(Clone, Copy)]
pub(super) struct LossOperand {
    index: usize,
    pub(super) strided: Strided<3>,
}

impl LossOperand {
    #[inline(always)]
    pub(super) fn at(&self, at: &Addresses, [outer, position, inner]: [usize; 3]) -> *mut u8 {
        let strides = self.strided.strides;
        at[self.index].wrapping_add(outer * strides[0] + position * strides[1] + inner * strides[2])
    }
}

/// A tile of lanes, none of them blocked. Each label is ignored or names a position of its lane.
pub(crate) struct LossLanes {
    /// Outer, along the lane, and inner.
    pub(super) dims: [usize; 3],
    pub(super) gradient: Option<LossOperand>,
    pub(super) logits: LossOperand,
    pub(super) labels: LossOperand,
    pub(super) losses: Option<LossOperand>,
    pub(super) d_losses: Option<LossOperand>,
    pub(super) weights: Option<LossOperand>,
    scalars: usize,
}

/// What a sweep finds in a lane.
#[derive(Clone, Copy)]
pub(super) struct Moments {
    pub(super) max: f64,
    /// Σ exp(x − max).
    pub(super) exponentials: f64,
    /// Σ (x − max)·weight, with the weights of [`LossLanes::spread_weights`].
    pub(super) logits: f64,
}

/// A lane's gradient is exp(x − max)·`factor` − `offset`·weight, but for the element at its label.
#[derive(Clone, Copy)]
pub(super) struct LaneGradient {
    pub(super) factor: f64,
    pub(super) offset: f64,
    at_label: *mut u8,
    /// With the old value added, if the gradient accumulates.
    for_label: f64,
}

/// The methods are safe as [`Kernel::run`](crate::kernel::Kernel::run) is, for lanes inside `dims`.
impl LossLanes {
    /// Operands: the gradient, the logits, the labels, the losses, their gradient, the weights, and the
    /// call's scalars. `has` tells which of the four optional ones there are.
    pub(crate) fn new(dims: [usize; 3], operands: &[Strided<3>], has: [bool; 4]) -> Self {
        let mut operands = operands.iter().enumerate();
        let mut next = || {
            let (index, &strided) = operands.next().expect("`has` counts the operands");
            LossOperand { index, strided }
        };
        Self {
            dims,
            gradient: has[0].then(&mut next),
            logits: next(),
            labels: next(),
            losses: has[1].then(&mut next),
            d_losses: has[2].then(&mut next),
            weights: has[3].then(&mut next),
            scalars: next().index,
        }
    }

    #[inline(always)]
    pub(super) unsafe fn scalar<T>(&self, at: &Addresses, index: usize) -> T {
        // SAFETY: the scalars have 8 bytes each, and every caller names the type of its own.
        unsafe { at[self.scalars].cast::<u64>().add(index).cast::<T>().read() }
    }

    /// The weights by which smoothing spreads a target over the classes, unless all classes count alike. They are contiguous.
    #[inline(always)]
    pub(super) unsafe fn spread_weights(&self, at: &Addresses) -> Option<LossOperand> {
        // SAFETY: the smoothing is an f64.
        self.weights.filter(|_| unsafe { self.scalar::<f64>(at, SMOOTHING) } > 0.0)
    }

    /// `None` if the lane is ignored.
    #[inline(always)]
    pub(super) unsafe fn label(&self, at: &Addresses, [outer, inner]: [usize; 2]) -> Option<usize> {
        let from = self.labels.at(at, [outer, 0, inner]);
        // SAFETY: each arm reads the labels' own type.
        unsafe {
            let label = match self.labels.strided.data_type {
                DataType::I64 => from.cast::<i64>().read(),
                DataType::I32 => from.cast::<i32>().read().into(),
                DataType::U32 => from.cast::<u32>().read().into(),
                _ => from.read().into(),
            };
            // The range was checked before the run. A slip there must not become a stray write.
            let position = usize::try_from(label).ok().filter(|&position| position < self.dims[1]);
            position.filter(|_| label != self.scalar(at, IGNORED_LABEL))
        }
    }

    /// Writes a lane's loss, and returns its gradient unless that is 0 or not wanted. The moments of
    /// an ignored lane may be anything.
    #[inline(always)]
    pub(super) unsafe fn settle(
        &self,
        at: &Addresses,
        lane @ [outer, inner]: [usize; 2],
        moments: Moments,
    ) -> Option<LaneGradient> {
        // SAFETY: `label` gives only positions of the lane.
        unsafe {
            let read = |operand: &LossOperand, position| {
                operand.strided.read(operand.at(at, [outer, position, inner]))
            };
            let write_loss = |loss: &dyn Fn() -> f64| {
                if let Some(losses) = &self.losses {
                    losses.strided.write(losses.at(at, [outer, 0, inner]), loss());
                }
            };
            let Some(label) = self.label(at, lane) else {
                write_loss(&|| 0.0);
                return None;
            };
            let smoothing: f64 = self.scalar(at, SMOOTHING);
            let (own, spread) =
                (read(&self.logits, label) - moments.max, smoothing / self.dims[1] as f64);
            let of_class = self.weights.as_ref().map_or(1.0, |weights| read(weights, label));
            // The target gives the label `kept`, and all classes together `mass`. With no smoothing, a logit of -inf
            // elsewhere does not count.
            let kept = (1.0 - smoothing) * of_class;
            let (mass, others) = match smoothing > 0.0 {
                true => {
                    (kept + spread * self.scalar::<f64>(at, TOTAL_WEIGHT), spread * moments.logits)
                }
                false => (kept, 0.0),
            };
            write_loss(&|| mass * moments.exponentials.ln() - kept * own - others);

            let gradient = self.gradient.as_ref()?;
            let d_loss = self.d_losses.as_ref().map_or(1.0, |d_losses| read(d_losses, 0));
            let weight = d_loss * self.scalar::<f64>(at, SHARE);
            let at_label =
                weight * (mass * own.exp() / moments.exponentials - spread * of_class - kept);
            Some(LaneGradient {
                factor: weight * mass / moments.exponentials,
                offset: weight * spread,
                at_label: gradient.at(at, [outer, label, inner]),
                for_label: if gradient.strided.accumulate {
                    read(gradient, label) + at_label
                } else {
                    at_label
                },
            })
        }
    }
}

impl LaneGradient {
    /// Replaces what a sweep has written at the label, so that this element too is rounded once.
    ///
    /// # Safety
    ///
    /// It came from `settle` in this run, and `gradient` is that kernel's.
    #[inline(always)]
    pub(super) unsafe fn write_at_label(&self, gradient: &LossOperand) {
        let overwriting = Strided { accumulate: false, ..gradient.strided };
        // SAFETY: `settle` took the address of an element.
        unsafe { overwriting.write(self.at_label, self.for_label) };
    }
}
