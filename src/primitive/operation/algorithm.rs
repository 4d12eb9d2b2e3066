//! The functions that primitives compute.

use onednn_sys::dnnl_alg_kind_t as Raw;

use crate::by_key::compared_by_key;
use crate::{Error, Result};

/// A float that is compared and hashed by its bits, so that it can be part of a key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bits(pub(crate) f32);

impl Bits {
    fn key(self) -> u32 {
        self.0.to_bits()
    }
}

compared_by_key!(Bits);

/// The variants of softmax.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SoftmaxAlgorithm {
    /// `exp(x) / Σ exp(x)`, with the maximum subtracted first.
    Accurate,
    /// `x - ln Σ exp(x)`, likewise.
    Log,
}

impl SoftmaxAlgorithm {
    pub(crate) fn to_raw(self) -> Raw {
        match self {
            Self::Accurate => Raw::dnnl_softmax_accurate,
            Self::Log => Raw::dnnl_softmax_log,
        }
    }
}

/// A function of one element `x`. Parameters are compared and hashed by their bits.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Eltwise {
    /// `|x|`.
    Abs,
    /// `x` clamped to `low..=high`. The gradient passes where `low < x <= high`.
    Clip {
        /// The least result.
        low: f32,
        /// The greatest result.
        high: f32,
    },
    /// As [`Clip`](Self::Clip), but the gradient passes where `low < x < high`.
    ClipV2 {
        /// The least result.
        low: f32,
        /// The greatest result.
        high: f32,
    },
    /// `x` if positive, else `alpha * (exp(x) - 1)`.
    Elu {
        /// Minus the limit towards negative infinity.
        alpha: f32,
    },
    /// `exp(x)`.
    Exp,
    /// `x * (1 + erf(x / √2)) / 2`.
    GeluErf,
    /// `x * (1 + tanh(√(2/π) * (x + 0.044715 * x³))) / 2`.
    GeluTanh,
    /// `scale * x + shift`, clamped to `0..=1`.
    HardSigmoid {
        /// The slope; usually 1/6.
        scale: f32,
        /// The value at 0; usually 1/2.
        shift: f32,
    },
    /// `x` times its [`HardSigmoid`](Self::HardSigmoid).
    HardSwish {
        /// The slope of the hard sigmoid.
        scale: f32,
        /// The hard sigmoid's value at 0.
        shift: f32,
    },
    /// `scale * x + shift`.
    Linear {
        /// The slope.
        scale: f32,
        /// The value at 0.
        shift: f32,
    },
    /// `ln(x)`.
    Log,
    /// `1 / (1 + exp(-x))`, the sigmoid.
    Logistic,
    /// `x * tanh(ln(1 + exp(x)))`.
    Mish,
    /// `scale * x^exponent`.
    Pow {
        /// The factor.
        scale: f32,
        /// The power.
        exponent: f32,
    },
    /// `x` if positive, else `slope * x`.
    Relu {
        /// 0 for plain relu.
        slope: f32,
    },
    /// The nearest integer, with ties to even. It has no gradient.
    Round,
    /// `ln(1 + exp(alpha * x)) / alpha`.
    SoftRelu {
        /// 1 for softplus, -1 for log-sigmoid.
        alpha: f32,
    },
    /// `√x`.
    Sqrt,
    /// `x²`.
    Square,
    /// `x / (1 + exp(-alpha * x))`.
    Swish {
        /// 1 for SiLU.
        alpha: f32,
    },
    /// `tanh(x)`.
    Tanh,
}

impl Eltwise {
    /// The algorithm, and the parameters that oneDNN calls alpha and beta.
    pub(crate) fn to_raw(self) -> (Raw, f32, f32) {
        match self {
            Self::Abs => (Raw::dnnl_eltwise_abs, 0.0, 0.0),
            Self::Clip { low, high } => (Raw::dnnl_eltwise_clip, low, high),
            Self::ClipV2 { low, high } => (Raw::dnnl_eltwise_clip_v2, low, high),
            Self::Elu { alpha } => (Raw::dnnl_eltwise_elu, alpha, 0.0),
            Self::Exp => (Raw::dnnl_eltwise_exp, 0.0, 0.0),
            Self::GeluErf => (Raw::dnnl_eltwise_gelu_erf, 0.0, 0.0),
            Self::GeluTanh => (Raw::dnnl_eltwise_gelu_tanh, 0.0, 0.0),
            Self::HardSigmoid { scale, shift } => (Raw::dnnl_eltwise_hardsigmoid, scale, shift),
            Self::HardSwish { scale, shift } => (Raw::dnnl_eltwise_hardswish, scale, shift),
            Self::Linear { scale, shift } => (Raw::dnnl_eltwise_linear, scale, shift),
            Self::Log => (Raw::dnnl_eltwise_log, 0.0, 0.0),
            Self::Logistic => (Raw::dnnl_eltwise_logistic, 0.0, 0.0),
            Self::Mish => (Raw::dnnl_eltwise_mish, 0.0, 0.0),
            Self::Pow { scale, exponent } => (Raw::dnnl_eltwise_pow, scale, exponent),
            Self::Relu { slope } => (Raw::dnnl_eltwise_relu, slope, 0.0),
            Self::Round => (Raw::dnnl_eltwise_round, 0.0, 0.0),
            Self::SoftRelu { alpha } => (Raw::dnnl_eltwise_soft_relu, alpha, 0.0),
            Self::Sqrt => (Raw::dnnl_eltwise_sqrt, 0.0, 0.0),
            Self::Square => (Raw::dnnl_eltwise_square, 0.0, 0.0),
            Self::Swish { alpha } => (Raw::dnnl_eltwise_swish, alpha, 0.0),
            Self::Tanh => (Raw::dnnl_eltwise_tanh, 0.0, 0.0),
        }
    }

    /// The algorithm that finds the gradient from the output, if the output determines it.
    pub(crate) fn to_raw_from_dst(self) -> Option<Raw> {
        Some(match self {
            Self::ClipV2 { .. } => Raw::dnnl_eltwise_clip_v2_use_dst_for_bwd,
            Self::Elu { alpha } if alpha >= 0.0 => Raw::dnnl_eltwise_elu_use_dst_for_bwd,
            Self::Exp => Raw::dnnl_eltwise_exp_use_dst_for_bwd,
            Self::Logistic => Raw::dnnl_eltwise_logistic_use_dst_for_bwd,
            Self::Relu { slope } if slope >= 0.0 => Raw::dnnl_eltwise_relu_use_dst_for_bwd,
            Self::Sqrt => Raw::dnnl_eltwise_sqrt_use_dst_for_bwd,
            Self::Tanh => Raw::dnnl_eltwise_tanh_use_dst_for_bwd,
            _ => return None,
        })
    }

    pub(super) fn check_parameters(self) -> Result<()> {
        let (_, alpha, beta) = self.to_raw();
        Err(self.refusal(match self {
            _ if alpha.is_nan() || beta.is_nan() => "parameters that are not NaN",
            Self::Clip { .. } | Self::ClipV2 { .. } if alpha > beta => "low <= high",
            Self::SoftRelu { alpha: 0.0 } => "an alpha other than 0",
            _ => return Ok(()),
        }))
    }

    pub(super) fn refusal(self, expected: &str) -> Error {
        Error::invalid("eltwise function", expected, format_args!("{self:?}"))
    }

    fn key(self) -> (Raw, Bits, Bits) {
        let (algorithm, alpha, beta) = self.to_raw();
        (algorithm, Bits(alpha), Bits(beta))
    }
}

compared_by_key!(Eltwise);

/// A function of two elements `x` and `y`. A comparison gives 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binary {
    /// `x + y`.
    Add,
    /// `x - y`.
    Sub,
    /// `x * y`.
    Mul,
    /// `x / y`.
    Div,
    /// The greater of the two.
    Max,
    /// The lesser of the two.
    Min,
    /// `x == y`.
    Eq,
    /// `x != y`.
    Ne,
    /// `x < y`.
    Lt,
    /// `x <= y`.
    Le,
    /// `x > y`.
    Gt,
    /// `x >= y`.
    Ge,
}

impl Binary {
    pub(crate) fn to_raw(self) -> Raw {
        match self {
            Self::Add => Raw::dnnl_binary_add,
            Self::Sub => Raw::dnnl_binary_sub,
            Self::Mul => Raw::dnnl_binary_mul,
            Self::Div => Raw::dnnl_binary_div,
            Self::Max => Raw::dnnl_binary_max,
            Self::Min => Raw::dnnl_binary_min,
            Self::Eq => Raw::dnnl_binary_eq,
            Self::Ne => Raw::dnnl_binary_ne,
            Self::Lt => Raw::dnnl_binary_lt,
            Self::Le => Raw::dnnl_binary_le,
            Self::Gt => Raw::dnnl_binary_gt,
            Self::Ge => Raw::dnnl_binary_ge,
        }
    }
}
