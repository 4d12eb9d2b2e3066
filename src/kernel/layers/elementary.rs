//! The piecewise and the elementary activations, and their gradients.

use std::f32::consts::LN_2;

use crate::kernel::elementwise::{Constants, formulas};
use crate::kernel::vector::Floats;
use crate::kernel::vector::math::{full_exp, ln};

const SIXTH: f32 = 1.0 / 6.0;

formulas! { Elementary:
    Hardsigmoid = |x, _, _| hardsigmoid(x);
    HardsigmoidGradient(TAKES_DY) = |x, dy, _| F::select(x.abs().is_below(3.0), dy * SIXTH, 0.0);

    Hardswish = |x, _, _| x * hardsigmoid(x);
    HardswishGradient(TAKES_DY) = |x, dy, _| {
        let slope = F::select(F::from(3.0).is_at_most(x), 1.0, x.mul_add(1.0 / 3.0, 0.5));
        F::select(x.is_at_most(-3.0), 0.0, dy * slope)
    };

    Clip = |x, _, min, Constants { second: max, .. }| x.at_least(min).at_most(max);
    ClipGradient(TAKES_DY) = |x, dy, min, Constants { second: max, .. }| {
        F::select(x.is_above(min), F::select(x.is_below(max), dy, 0.0), 0.0)
    };

    Exp = |x, _, _| full_exp(x);
    ExpGradient(TAKES_DY) = |x, dy, _| dy * full_exp(x);
    ExpGradientFromOutput(TAKES_DY) = |y, dy, _| dy * y;

    Log = |x, _, _| full_ln(x);
    LogGradient(TAKES_DY) = |x, dy, _| dy / x;

    Sqrt = |x, _, _| x.sqrt();
    SqrtGradient(TAKES_DY) = |x, dy, _| dy / (x.sqrt() * 2.0);
    SqrtGradientFromOutput(TAKES_DY) = |y, dy, _| dy / (y * 2.0);

    Abs = |x, _, _| x.abs();
    AbsGradient(TAKES_DY) = |x, dy, _| dy * sign(x);
}

#[inline(always)]
fn hardsigmoid<F: Floats>(x: F) -> F {
    (x + 3.0).at_least(0.0).at_most(6.0) * SIXTH
}

/// -1 or 1, but 0 for 0 and for NaN.
#[inline(always)]
pub(super) fn sign<F: Floats>(x: F) -> F {
    F::select(x.is_above(0.0), 1.0, F::select(x.is_below(0.0), -1.0, 0.0))
}

/// ln x for any x.
#[inline(always)]
pub(super) fn full_ln<F: Floats>(x: F) -> F {
    const LIFT: i32 = 24;
    let is_denormal = x.is_below(f32::MIN_POSITIVE);
    let lifted = x * F::select(is_denormal, (1 << LIFT) as f32, 1.0);
    let finite = ln(lifted) - F::select(is_denormal, LIFT as f32 * LN_2, 0.0);
    F::select(x.equals(0.0), f32::NEG_INFINITY, F::select(x.equals(f32::INFINITY), x, finite))
}
