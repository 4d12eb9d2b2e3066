//! Relu, leaky relu and prelu, forward and backward.
//!
//! The tests of the two directions differ for a NaN, which passes forward but gets no gradient.

use super::elementwise::formulas;
use super::vector::Floats;

formulas! { Rectifier:
    Relu(ONLY_SELECTS) = |x, _, _| x.at_least(0.0);
    ReluGradient(TAKES_DY, ONLY_SELECTS) = |x, dy, _| F::select(x.is_above(0.0), dy, 0.0);

    LeakyRelu = |x, _, slope| F::select(x.is_at_most(0.0), x * slope, x);
    LeakyReluGradient(TAKES_DY) = |x, dy, slope| F::select(x.is_above(0.0), dy, dy * slope);

    PreluValue(TAKES_SLOPES) = |x, _, slope| F::select(x.is_at_most(0.0), times(slope, x), x);
    PreluGradient(TAKES_DY, TAKES_SLOPES) = |x, dy, slope| F::select(x.is_above(0.0), dy, times(slope, dy));
}

/// A slope of 0 is relu, so it gives 0 even for an infinite value.
#[inline(always)]
fn times<F: Floats>(slope: F, value: F) -> F {
    F::select(slope.equals(0.0), 0.0, slope * value)
}
