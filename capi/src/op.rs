//! Operators as C describes them.

use std::mem::offset_of;

use crate::{onednn_rs_context, onednn_rs_tensor};

/// Which operator to run. `docs/operators.md` has the formulas.
pub type onednn_rs_kind = i32;

/// Softmax along `axis`. It takes `temperature`, `mask`, `lengths`, and the fields from `bias` to
/// `is_causal`.
pub const ONEDNN_RS_SOFTMAX: onednn_rs_kind = 1;
/// The logarithm of softmax, with the same parameters.
pub const ONEDNN_RS_LOG_SOFTMAX: onednn_rs_kind = 2;
/// x if x > 0, else slope * x, where the slope is a tensor.
pub const ONEDNN_RS_PRELU: onednn_rs_kind = 3;
/// Joins parts along `axis`.
pub const ONEDNN_RS_CONCAT: onednn_rs_kind = 4;
/// Joins equal parts along a new `axis`.
pub const ONEDNN_RS_STACK: onednn_rs_kind = 5;
/// Copies into parts along `axis`. Their dims say where to cut.
pub const ONEDNN_RS_SPLIT: onednn_rs_kind = 6;
/// Adds tensors of equal dims.
pub const ONEDNN_RS_SUM: onednn_rs_kind = 7;
/// Copies into another layout or element type.
pub const ONEDNN_RS_REORDER: onednn_rs_kind = 8;
/// x if x > 0, else 0.
pub const ONEDNN_RS_RELU: onednn_rs_kind = 100;
/// x if x > 0, else `alpha` * x.
pub const ONEDNN_RS_LEAKY_RELU: onednn_rs_kind = 101;
/// x if x > 0, else `alpha` * (exp(x) - 1).
pub const ONEDNN_RS_ELU: onednn_rs_kind = 102;
/// The scaled elu.
pub const ONEDNN_RS_SELU: onednn_rs_kind = 103;
/// x times the normal distribution function of x.
pub const ONEDNN_RS_GELU: onednn_rs_kind = 104;
/// Gelu, approximated by tanh.
pub const ONEDNN_RS_GELU_TANH: onednn_rs_kind = 105;
/// 1 / (1 + exp(-x)).
pub const ONEDNN_RS_SIGMOID: onednn_rs_kind = 106;
/// log(sigmoid(x)).
pub const ONEDNN_RS_LOG_SIGMOID: onednn_rs_kind = 107;
/// The hyperbolic tangent.
pub const ONEDNN_RS_TANH: onednn_rs_kind = 108;
/// log(1 + exp(x)).
pub const ONEDNN_RS_SOFTPLUS: onednn_rs_kind = 109;
/// x * tanh(softplus(x)).
pub const ONEDNN_RS_MISH: onednn_rs_kind = 110;
/// x * sigmoid(x).
pub const ONEDNN_RS_SILU: onednn_rs_kind = 111;
/// a + b. As in NumPy, dims are matched from the last, and a 1 or a missing dim repeats.
pub const ONEDNN_RS_ADD: onednn_rs_kind = 200;
/// a - b.
pub const ONEDNN_RS_SUBTRACT: onednn_rs_kind = 201;
/// a * b.
pub const ONEDNN_RS_MULTIPLY: onednn_rs_kind = 202;
/// a / b.
pub const ONEDNN_RS_DIVIDE: onednn_rs_kind = 203;
/// The smaller of a and b, or NaN if either is.
pub const ONEDNN_RS_MIN: onednn_rs_kind = 204;
/// The larger of a and b, or NaN if either is.
pub const ONEDNN_RS_MAX: onednn_rs_kind = 205;
/// The loss of logits whose classes lie along `axis`. It takes the fields from `reduction` on.
pub const ONEDNN_RS_CROSS_ENTROPY: onednn_rs_kind = 300;

/// Which way to run an operator.
pub type onednn_rs_pass = i32;

/// The operator itself.
pub const ONEDNN_RS_FORWARD: onednn_rs_pass = 0;
/// Its gradients, from the forward input where they need a forward tensor.
pub const ONEDNN_RS_BACKWARD: onednn_rs_pass = 1;
/// Its gradient, from the forward output.
pub const ONEDNN_RS_BACKWARD_FROM_OUTPUT: onednn_rs_pass = 2;
/// A loss together with its gradient.
pub const ONEDNN_RS_FORWARD_TRAINING: onednn_rs_pass = 3;

/// What a loss makes of its lanes.
pub type onednn_rs_reduction = i32;

/// One element: the mean of the lanes that are not ignored.
pub const ONEDNN_RS_REDUCE_MEAN: onednn_rs_reduction = 0;
/// One element: their sum.
pub const ONEDNN_RS_REDUCE_SUM: onednn_rs_reduction = 1;
/// A loss for each label.
pub const ONEDNN_RS_REDUCE_NONE: onednn_rs_reduction = 2;

/// An operator and its parameters. Start from `onednn_rs_op_init`. An operator ignores the numbers
/// that it has no use for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct onednn_rs_op {
    /// The size of this struct in the caller's header, which lets later versions add fields.
    pub struct_size: usize,
    /// The operator.
    pub kind: onednn_rs_kind,
    /// The axis to work along. A negative one counts from the end.
    pub axis: i32,
    /// The slope of leaky relu, or the scale of elu.
    pub alpha: f64,
    /// What softmax divides x by: finite and above 0.
    pub temperature: f64,
    /// Null, or bools or u8s that say which places a softmax keeps. Each dim is that of x, or 1.
    pub mask: *const onednn_rs_tensor,
    /// Null, or an i32, u32 or i64 for each lane of a softmax: how many of its first places to keep.
    pub lengths: *const onednn_rs_tensor,
    /// The context to run on, or null for the global one.
    pub context: *const onednn_rs_context,
    /// Null, or floats that a softmax adds after the temperature. Each dim is that of x, or 1.
    pub bias: *const onednn_rs_tensor,
    /// Null, or a float for each lane of a softmax, which multiplies its temperature.
    pub temperatures: *const onednn_rs_tensor,
    /// The number of cached keys that come before the first query's own. It needs `is_causal`.
    pub causal_offset: usize,
    /// Not 0 if query i of a softmax, along the axis before `axis`, keeps only the places up to
    /// i + `causal_offset`.
    pub is_causal: i32,
    /// What a loss makes of its lanes.
    pub reduction: onednn_rs_reduction,
    /// The share of each target, from 0 to 1, that a loss spreads over all the classes.
    pub smoothing: f64,
    /// The label whose lanes a loss ignores, or null for -100.
    pub ignored_label: *const i64,
}

impl onednn_rs_op {
    /// A program that was built with the first header passes only the fields before `bias`.
    pub(crate) const FIRST_SIZE: usize = offset_of!(Self, bias);
}
