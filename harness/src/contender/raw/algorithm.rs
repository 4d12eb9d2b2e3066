//! oneDNN's name for each operator.

use anyhow::Result;
use onednn_sys::dnnl_alg_kind_t as Kind;

use crate::choices::{CLIP_BOUNDS, ELU_ALPHA, LEAKY_SLOPE, Op, SELU_ALPHA};
use crate::contender::skip;

/// An algorithm with its two parameters, which a reduction calls p and eps.
#[derive(Clone, Copy)]
pub struct Algorithm {
    pub kind: Kind,
    pub alpha: f32,
    pub beta: f32,
}

impl Algorithm {
    pub fn scaling(factor: f64) -> Self {
        with(Kind::dnnl_eltwise_linear, [factor, 0.0])
    }
}

fn plain(kind: Kind) -> Algorithm {
    with(kind, [0.0; 2])
}

fn with(kind: Kind, [alpha, beta]: [f64; 2]) -> Algorithm {
    Algorithm { kind, alpha: alpha as f32, beta: beta as f32 }
}

/// Whether oneDNN's pooling does its work.
pub fn is_pooling(op: Op) -> bool {
    matches!(
        op,
        Op::MaxPool | Op::AveragePool | Op::AveragePoolExcludePadding | Op::GlobalAveragePool
    )
}

/// Selu's result is still to be scaled.
pub fn algorithm(op: Op, from_y: bool) -> Result<Algorithm> {
    Ok(match op {
        Op::Softmax => plain(Kind::dnnl_softmax_accurate),
        Op::LogSoftmax => plain(Kind::dnnl_softmax_log),
        Op::Relu if from_y => plain(Kind::dnnl_eltwise_relu_use_dst_for_bwd),
        Op::Relu => plain(Kind::dnnl_eltwise_relu),
        Op::LeakyRelu if from_y => {
            with(Kind::dnnl_eltwise_relu_use_dst_for_bwd, [LEAKY_SLOPE, 0.0])
        }
        Op::LeakyRelu => with(Kind::dnnl_eltwise_relu, [LEAKY_SLOPE, 0.0]),
        Op::Elu if from_y => with(Kind::dnnl_eltwise_elu_use_dst_for_bwd, [ELU_ALPHA, 0.0]),
        Op::Elu => with(Kind::dnnl_eltwise_elu, [ELU_ALPHA, 0.0]),
        Op::Gelu => plain(Kind::dnnl_eltwise_gelu_erf),
        Op::GeluTanh => plain(Kind::dnnl_eltwise_gelu_tanh),
        Op::Sigmoid if from_y => plain(Kind::dnnl_eltwise_logistic_use_dst_for_bwd),
        Op::Sigmoid => plain(Kind::dnnl_eltwise_logistic),
        Op::LogSigmoid => with(Kind::dnnl_eltwise_soft_relu, [-1.0, 0.0]),
        Op::Tanh if from_y => plain(Kind::dnnl_eltwise_tanh_use_dst_for_bwd),
        Op::Tanh => plain(Kind::dnnl_eltwise_tanh),
        Op::Softplus => with(Kind::dnnl_eltwise_soft_relu, [1.0, 0.0]),
        Op::Mish => plain(Kind::dnnl_eltwise_mish),
        Op::Silu => with(Kind::dnnl_eltwise_swish, [1.0, 0.0]),
        Op::Selu => with(Kind::dnnl_eltwise_elu, [SELU_ALPHA, 0.0]),
        Op::Hardswish => with(Kind::dnnl_eltwise_hardswish, [1.0 / 6.0, 0.5]),
        Op::Hardsigmoid => with(Kind::dnnl_eltwise_hardsigmoid, [1.0 / 6.0, 0.5]),
        Op::Clip => with(Kind::dnnl_eltwise_clip_v2, CLIP_BOUNDS),
        Op::Exp if from_y => plain(Kind::dnnl_eltwise_exp_use_dst_for_bwd),
        Op::Exp => plain(Kind::dnnl_eltwise_exp),
        Op::Log => plain(Kind::dnnl_eltwise_log),
        Op::Sqrt if from_y => plain(Kind::dnnl_eltwise_sqrt_use_dst_for_bwd),
        Op::Sqrt => plain(Kind::dnnl_eltwise_sqrt),
        Op::Abs => plain(Kind::dnnl_eltwise_abs),
        Op::Add => plain(Kind::dnnl_binary_add),
        Op::Subtract => plain(Kind::dnnl_binary_sub),
        Op::Multiply => plain(Kind::dnnl_binary_mul),
        Op::Divide => plain(Kind::dnnl_binary_div),
        Op::Min => plain(Kind::dnnl_binary_min),
        Op::Max => plain(Kind::dnnl_binary_max),
        Op::MaxPool => plain(Kind::dnnl_pooling_max),
        Op::AveragePool | Op::GlobalAveragePool => plain(Kind::dnnl_pooling_avg_include_padding),
        Op::AveragePoolExcludePadding => plain(Kind::dnnl_pooling_avg_exclude_padding),
        Op::ReduceMin => plain(Kind::dnnl_reduction_min),
        Op::ReduceSum => plain(Kind::dnnl_reduction_sum),
        Op::ReduceMean => plain(Kind::dnnl_reduction_mean),
        Op::ReduceMax => plain(Kind::dnnl_reduction_max),
        Op::ReduceL1 => with(Kind::dnnl_reduction_norm_lp_sum, [1.0, 0.0]),
        Op::ReduceL2 => with(Kind::dnnl_reduction_norm_lp_sum, [2.0, 0.0]),
        Op::ResizeNearest | Op::ResizeNearestExact => plain(Kind::dnnl_resampling_nearest),
        Op::ResizeLinear => plain(Kind::dnnl_resampling_linear),
        _ => return skip(format!("no {op}")),
    })
}
