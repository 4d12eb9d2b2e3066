//! dx = y·(dy − Σ dy·y)/T for softmax, and (dy − exp(y)·Σ dy)/T for log_softmax.

use super::batch::{Outcome, Sweep, Sweeps};
use super::slots::{DY, INPUT, OUTPUT};
use super::step::{Logits, QuadStep, SUM, Specialisation};
use crate::kernel::vector::math::exp;
use crate::kernel::vector::{Addition, Fill, Floats, Quad, Vector};

pub(super) struct Gradient<const IS_LOG: bool>;

impl<const IS_LOG: bool> Sweeps for Gradient<IS_LOG> {
    const HAS_MAXIMUM: bool = false;
    type Sum = SumGradients<IS_LOG>;
    type Statistic = Addition;
    type Write = Self;
}

pub(super) struct SumGradients<const IS_LOG: bool>;

impl<const IS_LOG: bool> Sweep for SumGradients<IS_LOG> {
    const RESULT: Outcome = Outcome::Sum;

    #[inline(always)]
    fn visit<V: Vector, K: Specialisation>(
        step: &QuadStep<V, K, impl Fill>,
        sum: Quad<V>,
    ) -> Quad<V> {
        step.prefetch(OUTPUT);
        let dy = step.load(DY);
        step.unless_masked(if IS_LOG { sum + dy } else { step.load(INPUT).mul_add(dy, sum) }, sum)
    }
}

impl<const IS_LOG: bool> Sweep for Gradient<IS_LOG> {
    const RESULT: Outcome = Outcome::Output;

    #[inline(always)]
    fn visit<V: Vector, K: Specialisation>(
        step: &QuadStep<V, K, impl Fill>,
        unused: Quad<V>,
    ) -> Quad<V> {
        step.prefetch(INPUT);
        step.prefetch(DY);
        let (y, dy, sum) = (step.load(INPUT), step.load(DY), step.statistic(SUM));
        let dx = if IS_LOG { exp(y).mul_add(sum * -1.0, dy) } else { y * (dy - sum) };
        step.store(if step.logits() == Logits::Raw { dx } else { dx * step.scale() });
        unused
    }
}
