//! What each activation means, in f64, special values included.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Activation;
use crate::Pass;
use crate::kernel::exact::Arguments;
use crate::kernel::smooth::{GELU_CUBIC, SELU_ALPHA, SELU_SCALE};

const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// Above this, softplus is x itself, as in PyTorch.
const SOFTPLUS_THRESHOLD: f64 = 20.0;

impl Activation {
    /// The result of a pass, as a function of its inputs.
    pub(super) fn formula(
        self,
        pass: Pass,
    ) -> impl Fn(Arguments) -> f64 + Copy + Send + Sync + 'static {
        #[cfg(feature = "layers")]
        let elementary = self.elementary().map(|function| function.pass(pass).formula);
        move |[value, dy, _]| {
            #[cfg(feature = "layers")]
            if let Some(formula) = elementary {
                return formula(value, dy, self.parameters());
            }
            match self.slope() {
                Some(slope) => rectify(value, slope, pass.is_backward().then_some(dy)),
                None if pass.is_from_output() => dy * self.derivative_from_output(value),
                None if pass.is_backward() => dy * self.derivative(value),
                None => self.value(value),
            }
        }
    }

    fn value(self, x: f64) -> f64 {
        match self {
            Self::Relu => rectify(x, 0.0, None),
            Self::LeakyRelu(slope) => rectify(x, slope, None),
            Self::Elu(_) if x > 0.0 => x,
            Self::Elu(a) => a * x.exp_m1(),
            Self::Selu => SELU_SCALE * Self::Elu(SELU_ALPHA).value(x),
            Self::Gelu => x * normal_cdf(x),
            Self::GeluTanh => x * sigmoid(gelu_logit(x)),
            Self::Sigmoid => sigmoid(x),
            Self::LogSigmoid => -softplus(-x),
            Self::Tanh => x.tanh(),
            Self::Softplus if x > SOFTPLUS_THRESHOLD => x,
            Self::Softplus => softplus(x),
            Self::Mish => x * softplus(x).tanh(),
            Self::Silu => x * sigmoid(x),
            #[cfg(feature = "layers")]
            _ => unreachable!("{self:?} is elementary"),
        }
    }

    fn derivative(self, x: f64) -> f64 {
        match self {
            Self::Relu => rectify(x, 0.0, Some(1.0)),
            Self::LeakyRelu(slope) => rectify(x, slope, Some(1.0)),
            Self::Elu(_) if x > 0.0 => 1.0,
            Self::Elu(a) => a * x.exp(),
            Self::Selu => SELU_SCALE * Self::Elu(SELU_ALPHA).derivative(x),
            Self::Gelu => normal_cdf(x) + x * (-0.5 * x * x).exp() * SQRT_2_OVER_PI / 2.0,
            Self::GeluTanh => {
                let logit_slope = 2.0 * SQRT_2_OVER_PI * (1.0 + 3.0 * GELU_CUBIC * x * x);
                sigmoid(gelu_logit(x)) + x * Self::Sigmoid.derivative(gelu_logit(x)) * logit_slope
            }
            Self::Sigmoid => sigmoid(x) * sigmoid(-x),
            Self::LogSigmoid => sigmoid(-x),
            Self::Tanh => 4.0 * Self::Sigmoid.derivative(2.0 * x),
            Self::Softplus if x > SOFTPLUS_THRESHOLD => 1.0,
            Self::Softplus => sigmoid(x),
            Self::Mish => softplus(x).tanh() + x * sigmoid(x) * Self::Tanh.derivative(softplus(x)),
            Self::Silu => sigmoid(x) * (1.0 + x * sigmoid(-x)),
            #[cfg(feature = "layers")]
            _ => unreachable!("{self:?} is elementary"),
        }
    }

    fn derivative_from_output(self, y: f64) -> f64 {
        match self {
            Self::Elu(_) if y > 0.0 => 1.0,
            Self::Elu(a) => y + a,
            Self::Sigmoid => y * (1.0 - y),
            Self::Tanh => 1.0 - y * y,
            _ => unreachable!(
                "`output_gives_gradient` was checked, and the relu family has its own formula"
            ),
        }
    }
}

/// The relu family's output or, given dy, its gradient. A slope of 0 gives 0 even for an infinity.
pub(in crate::ops) fn rectify(x: f64, slope: f64, dy: Option<f64>) -> f64 {
    let value = dy.unwrap_or(x);
    match slope {
        _ if x > 0.0 || (x.is_nan() && dy.is_none()) => value,
        0.0 => 0.0,
        _ => slope * value,
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

/// (1 + tanh u)/2 is sigmoid(2u), which does not cancel for a negative u.
fn gelu_logit(x: f64) -> f64 {
    2.0 * SQRT_2_OVER_PI * (x + GELU_CUBIC * x * x * x)
}
