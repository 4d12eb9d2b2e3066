//! The activations and their derivatives, with the special values of `docs/operators.md`.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use crate::choices::{ELU_ALPHA, LEAKY_SLOPE, Op, SELU_ALPHA, SELU_SCALE};

pub fn value(op: Op, x: f64) -> f64 {
    if x.is_nan() { x } else { branch(op, x > 0.0, x) }
}

/// A central difference is good to about 1e-10, and cannot share a wrong formula with a contender.
pub fn slope(op: Op, x: f64) -> f64 {
    const STEP: f64 = 1e-5;
    /// Every slope is constant from here on, and further out a step would be lost to rounding.
    const FLAT: f64 = 50.0;

    let x = match op {
        Op::Relu | Op::LeakyRelu if x.is_nan() => -FLAT,
        Op::Gelu | Op::GeluTanh | Op::Mish | Op::Silu if x.is_infinite() => f64::NAN,
        _ => x.clamp(-FLAT, FLAT),
    };
    // Both steps stay on the branch of x, however close it lies to the kink at 0.
    (branch(op, x > 0.0, x + STEP) - branch(op, x > 0.0, x - STEP)) / (2.0 * STEP)
}

/// An x that gives `y`, so that the gradient from y shares no formula with a contender either.
pub fn inverse(op: Op, y: f64) -> f64 {
    match op {
        Op::Relu => y,
        Op::LeakyRelu | Op::Elu if y > 0.0 => y,
        Op::LeakyRelu => y / LEAKY_SLOPE,
        Op::Elu => (y / ELU_ALPHA).ln_1p(),
        Op::Sigmoid => (y / (1.0 - y)).ln(),
        Op::Tanh => y.atanh(),
        _ => unreachable!("{op} has no gradient from y"),
    }
}

fn branch(op: Op, is_positive: bool, x: f64) -> f64 {
    let softplus = |x: f64| x.max(0.0) + (-x.abs()).exp().ln_1p();
    let sigmoid = || 1.0 / (1.0 + (-x).exp());
    match op {
        Op::Relu | Op::LeakyRelu | Op::Elu if is_positive => x,
        Op::Relu => 0.0,
        Op::LeakyRelu => LEAKY_SLOPE * x,
        Op::Elu => ELU_ALPHA * x.exp_m1(),
        Op::Selu if is_positive => SELU_SCALE * x,
        Op::Selu => SELU_SCALE * SELU_ALPHA * x.exp_m1(),
        Op::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Op::GeluTanh => 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Op::Sigmoid => sigmoid(),
        Op::LogSigmoid => -softplus(-x),
        Op::Tanh => x.tanh(),
        Op::Softplus => softplus(x),
        Op::Mish => x * softplus(x).tanh(),
        Op::Silu => x * sigmoid(),
        _ => unreachable!("{op} is not an activation"),
    }
}
