//! Operators as C describes them.

use crate::{onednn_rs_context, onednn_rs_tensor};

/// Which operator to run. `docs/operators.md` has the formulas.
pub type onednn_rs_kind = i32;

/// Softmax along `axis`. It takes `temperature`, and `mask` or `lengths`.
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

/// Which way to run an operator.
pub type onednn_rs_pass = i32;

/// The operator itself.
pub const ONEDNN_RS_FORWARD: onednn_rs_pass = 0;
/// Its gradients, from the forward input where they need a forward tensor.
pub const ONEDNN_RS_BACKWARD: onednn_rs_pass = 1;
/// Its gradient, from the forward output.
pub const ONEDNN_RS_BACKWARD_FROM_OUTPUT: onednn_rs_pass = 2;

/// An operator and its parameters. Start from `onednn_rs_op_init`. An operator ignores the numbers
/// that it has no use for.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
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
    /// Null, or bools that say which places a softmax keeps. Each dim is that of x, or 1.
    pub mask: *const onednn_rs_tensor,
    /// Null, or an i32 for each lane of a softmax: how many of its first places to keep.
    pub lengths: *const onednn_rs_tensor,
    /// The context to run on, or null for the global one.
    pub context: *const onednn_rs_context,
}
