//! y = exp((x − max)/T) / Σ, and its logarithm. With a bias, x/T + bias takes the place of x, and T is 1.

use super::batch::{Outcome, Sweep, Sweeps};
use super::pattern::Statistic;
use super::slots::{BIAS, INPUT, OUTPUT};
use super::step::{Logits, MAXIMUM, QuadStep, SUM, Specialisation};
use crate::kernel::vector::math::{exp_of_bounded, ln};
use crate::kernel::vector::{Addition, Fill, Floats, Fold, Maximum, Quad, Vector};

pub(super) struct Normalise;

impl Sweeps for Normalise {
    const HAS_MAXIMUM: bool = true;
    type Sum = SumExponentials<true>;
    type Statistic = Reciprocal;
    type Write = Self;
}

pub(super) struct LogNormalise;

impl Sweeps for LogNormalise {
    const HAS_MAXIMUM: bool = true;
    type Sum = SumExponentials<false>;
    type Statistic = Logarithm;
    type Write = Self;
}

pub(super) struct FindMaximum;

impl Sweep for FindMaximum {
    const RESULT: Outcome = Outcome::Maximum;

    #[inline(always)]
    fn visit<V: Vector, K: Specialisation>(
        step: &QuadStep<V, K, impl Fill>,
        so_far: Quad<V>,
    ) -> Quad<V> {
        Maximum::combine(so_far, step.where_present(logits(step), f32::NEG_INFINITY))
    }
}

/// Softmax keeps the exponentials for its last pass; log_softmax needs only their sum.
pub(super) struct SumExponentials<const KEEPS: bool>;

impl<const KEEPS: bool> Sweep for SumExponentials<KEEPS> {
    const RESULT: Outcome = Outcome::Sum;

    #[inline(always)]
    fn visit<V: Vector, K: Specialisation>(
        step: &QuadStep<V, K, impl Fill>,
        sum: Quad<V>,
    ) -> Quad<V> {
        // The arithmetic leaves memory idle.
        step.prefetch(INPUT);
        step.prefetch(OUTPUT);
        if step.logits() == Logits::Biased {
            step.prefetch(BIAS);
        }
        let exponentials = step.where_present(exp_of_bounded(shifted(step)), 0.0);
        if KEEPS {
            step.keep(exponentials);
        }
        sum + exponentials
    }
}

/// Softmax's factor.
pub(super) struct Reciprocal;

impl Statistic for Reciprocal {
    type Fold = Addition;

    #[inline(always)]
    fn finish<F: Floats>(sum: F) -> F {
        F::from(1.0) / sum
    }
}

/// What log_softmax subtracts.
pub(super) struct Logarithm;

impl Statistic for Logarithm {
    type Fold = Addition;

    #[inline(always)]
    fn finish<F: Floats>(sum: F) -> F {
        ln(sum)
    }
}

impl Sweep for Normalise {
    const RESULT: Outcome = Outcome::Output;

    #[inline(always)]
    fn visit<V: Vector, K: Specialisation>(
        step: &QuadStep<V, K, impl Fill>,
        unused: Quad<V>,
    ) -> Quad<V> {
        let factor = step.statistic(SUM);
        let mut y = step.recall() * factor;
        // Masked exponentials are 0, and a finite factor leaves them so without a look at the mask.
        if const { K::IS_MASKED }
            && !(step.settings.masked.to_bits() == 0
                && V::all(Addition::of_four(factor).is_below(f32::INFINITY)))
        {
            y = step.unless_masked(y, step.settings.masked);
        }
        step.store_masked_too(y);
        unused
    }
}

impl Sweep for LogNormalise {
    const RESULT: Outcome = Outcome::Output;

    #[inline(always)]
    fn visit<V: Vector, K: Specialisation>(
        step: &QuadStep<V, K, impl Fill>,
        unused: Quad<V>,
    ) -> Quad<V> {
        step.store(shifted(step) - step.statistic(SUM));
        unused
    }
}

/// What the maximum is taken of.
#[inline(always)]
fn logits<V: Vector, K: Specialisation>(step: &QuadStep<V, K, impl Fill>) -> Quad<V> {
    let x = step.load(INPUT);
    if step.logits() == Logits::Biased { x.mul_add(step.scale(), step.load(BIAS)) } else { x }
}

/// (x − max)/T.
#[inline(always)]
fn shifted<V: Vector, K: Specialisation>(step: &QuadStep<V, K, impl Fill>) -> Quad<V> {
    let (x, max) = (logits(step), step.statistic(MAXIMUM));
    if step.logits() != Logits::Scaled {
        return x - max;
    }
    // In halves, since x − max may overflow where the quotient does not.
    x.mul_add(0.5, max * -0.5) * (step.scale() * 2.0)
}
