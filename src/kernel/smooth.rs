//! The smooth activations and their gradients. No formula branches, so no input is slower than another.
//!
//! Those of the form x·p(x) are NaN at -inf, and their gradients at both infinities, as in PyTorch.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::elementwise::formulas;
use super::vector::Floats;
use super::vector::math::{exp, exp_m1, exp_of_bounded, ln_1p};

pub(crate) const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
pub(crate) const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
pub(crate) const GELU_CUBIC: f64 = 0.044_715;

const SELU: [f32; 2] = [SELU_SCALE as f32, (SELU_SCALE * SELU_ALPHA) as f32];
/// (1 + tanh u)/2 is σ(2u). These are the factors of x³ and x in -2u.
const GELU_LOGIT: [f32; 2] = {
    let linear = -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    [linear * GELU_CUBIC as f32, linear]
};

/// From here on, tanh and mish's factor round to 1, and gelu's tails are 0.
const SATURATED: f32 = 15.0;

// Minimax fits for a ≥ 0, weighted by their effect on the result, highest power first.
/// ln Φ(-a), up to `SATURATED`.
const LN_NORMAL_TAIL: [f32; 7] =
    [1.9e-5, -0.0004975813, 0.005479871, -0.036827385, -0.3181472, -0.7979014, -0.6931474];
/// Gelu's derivative at -a is (`GELU_TROUGH` − a) times the exponential of this.
const LN_GELU_SLOPE: [f32; 8] = [
    -1.3321804e-5,
    0.00023952092,
    -0.001970925,
    0.010156654,
    -0.037931837,
    -0.3886595,
    -0.26560313,
    -0.40785113,
];
const GELU_TROUGH: f32 = 0.75179154;

formulas! { Smooth:
    Elu = |x, _, alpha| F::select(x.is_above(0.0), x, exp_m1(x) * alpha);
    EluGradient(TAKES_DY) = |x, dy, alpha| dy * F::select(is_positive(x), 1.0, exp_of_bounded(x) * alpha);
    EluGradientFromOutput(TAKES_DY) = |y, dy, alpha| dy * F::select(is_positive(y), 1.0, y + alpha);

    Selu = |x, _, _| F::select(x.is_above(0.0), x * SELU[0], exp_m1(x) * SELU[1]);
    SeluGradient(TAKES_DY) = |x, dy, _| dy * F::select(is_positive(x), SELU[0], exp_of_bounded(x) * SELU[1]);

    Gelu = |x, _, _| {
        x * mirrored(x, exp_of_bounded(x.abs().at_most(SATURATED).polynomial(LN_NORMAL_TAIL)))
    };
    GeluGradient(TAKES_DY) = |x, dy, _| {
        let decay = exp_of_bounded(x.abs().polynomial(LN_GELU_SLOPE));
        dy * mirrored(x, (F::from(GELU_TROUGH) - x.abs()) * decay)
    };

    GeluTanh = |x, _, _| x / (exp(x * (x * x).polynomial(GELU_LOGIT)) + 1.0);
    GeluTanhGradient(TAKES_DY) = |x, dy, _| {
        let (a, square) = (x.abs(), (x * x).at_most(SATURATED * SATURATED));
        let logit_slope = square.polynomial([3.0 * GELU_LOGIT[0], GELU_LOGIT[1]]);
        dy * mirrored(x, gated_slope(a, a * square.polynomial(GELU_LOGIT), logit_slope))
    };

    Sigmoid = |x, _, _| sigmoid_of_minus(x * -1.0);
    SigmoidGradient(TAKES_DY) = |x, dy, _| dy * sigmoid_slope(minus_abs(x));
    SigmoidGradientFromOutput(TAKES_DY) = |y, dy, _| dy * (y * (F::from(1.0) - y));

    Tanh = |x, _, _| {
        let grown = exp_m1(x.abs().at_most(SATURATED) * 2.0);
        (grown / (grown + 2.0)).add_bits(x.and_bits(-0.0))
    };
    TanhGradient(TAKES_DY) = |x, dy, _| dy * (sigmoid_slope(x.abs() * -2.0) * 4.0);
    TanhGradientFromOutput(TAKES_DY) = |y, dy, _| dy * (y * -1.0).mul_add(y, 1.0);

    Softplus = |x, _, _| x.at_least(0.0) + ln_1p(exp_of_bounded(minus_abs(x)));
    SoftplusGradient(TAKES_DY) = |x, dy, _| dy * sigmoid_of_minus(x * -1.0);

    LogSigmoid = |x, _, _| x.at_most(0.0) - ln_1p(exp_of_bounded(minus_abs(x)));
    LogSigmoidGradient(TAKES_DY) = |x, dy, _| dy * sigmoid_of_minus(x);

    /// tanh(softplus x) is n/(n + 2), with n = eˣ·(eˣ + 2).
    Mish = |x, _, _| {
        let e = exp_of_bounded(x.at_most(SATURATED));
        let n = e * (e + 2.0);
        x * (n / (n + 2.0))
    };
    MishGradient(TAKES_DY) = |x, dy, _| {
        let bounded = x.at_most(SATURATED);
        let e = exp_of_bounded(bounded);
        let n = e * (e + 2.0);
        let inverse = F::from(1.0) / (n + 2.0);
        let slope = (e.mul_add(e, e) * inverse * bounded).mul_add(4.0, n) * inverse;
        // x·0 is the NaN of +inf, which the bound lost.
        dy * x.mul_add(0.0, slope)
    };

    Silu = |x, _, _| x / (exp(x * -1.0) + 1.0);
    SiluGradient(TAKES_DY) = |x, dy, _| dy * mirrored(x, gated_slope(x.abs(), minus_abs(x), F::from(-1.0)));
}

/// x > 0, for a gradient that jumps there. It goes by the bits, since a denormal x compares as 0 here.
#[inline(always)]
fn is_positive<F: Floats>(x: F) -> F::Mask {
    // Subtracting 1 puts +0 last, and the shift leaves a positive number that keeps the order.
    let rank = x.add_bits(f32::from_bits(u32::MAX)).shift_right(2);
    rank.is_below(f32::from_bits(f32::INFINITY.to_bits() >> 2))
}

#[inline(always)]
fn minus_abs<F: Floats>(x: F) -> F {
    x.abs().add_bits(-0.0)
}

/// f(x) from f(-|x|), for an f with f(x) + f(-x) = 1.
#[inline(always)]
fn mirrored<F: Floats>(x: F, on_the_left: F) -> F {
    F::select(x.is_above(0.0), F::from(1.0) - on_the_left, on_the_left)
}

#[inline(always)]
fn sigmoid_of_minus<F: Floats>(x: F) -> F {
    F::from(1.0) / (exp(x) + 1.0)
}

/// σ′(x) for x ≤ 0.
#[inline(always)]
fn sigmoid_slope<F: Floats>(x: F) -> F {
    let e = exp_of_bounded(x);
    e / e.mul_add(e + 2.0, 1.0)
}

/// The derivative of x·σ(u(x)) at -a, given u there and minus its derivative.
#[inline(always)]
fn gated_slope<F: Floats>(a: F, logit: F, minus_slope: F) -> F {
    let e = exp_of_bounded(logit);
    let complement = F::from(1.0) / (e + 1.0);
    let gate = e * complement;
    (gate * a).mul_add(complement * minus_slope, gate)
}
