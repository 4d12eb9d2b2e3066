//! Operators as C describes them.

use std::mem::offset_of;

use onednn::{Operator, Pass, Signature};

use crate::status::{Failure, Result};
use crate::{onednn_rs_context, onednn_rs_kind, onednn_rs_op_setting, onednn_rs_tensor};

/// Which way to run an operator.
pub type onednn_rs_pass = i32;

/// The operator itself.
pub const ONEDNN_RS_FORWARD: onednn_rs_pass = 0;
/// Its gradients, from the forward input where they need a forward tensor.
pub const ONEDNN_RS_BACKWARD: onednn_rs_pass = 1;
/// Its gradient, from the forward output.
pub const ONEDNN_RS_BACKWARD_FROM_OUTPUT: onednn_rs_pass = 2;
/// A loss together with its gradient, or a layer together with what its backward pass needs.
pub const ONEDNN_RS_FORWARD_TRAINING: onednn_rs_pass = 3;
/// The gradient of a layer's input.
pub const ONEDNN_RS_BACKWARD_DATA: onednn_rs_pass = 4;
/// The gradients of a layer's weights and bias.
pub const ONEDNN_RS_BACKWARD_WEIGHTS: onednn_rs_pass = 5;

/// The passes, in the order of their numbers.
const PASSES: [(Pass, &str); 6] = [
    (Pass::Forward, "ONEDNN_RS_FORWARD"),
    (Pass::Backward, "ONEDNN_RS_BACKWARD"),
    (Pass::BackwardFromOutput, "ONEDNN_RS_BACKWARD_FROM_OUTPUT"),
    (Pass::ForwardTraining, "ONEDNN_RS_FORWARD_TRAINING"),
    (Pass::BackwardData, "ONEDNN_RS_BACKWARD_DATA"),
    (Pass::BackwardWeights, "ONEDNN_RS_BACKWARD_WEIGHTS"),
];

/// What a loss makes of its lanes.
pub type onednn_rs_reduction = i32;

/// One element: the mean of the lanes that are not ignored.
pub const ONEDNN_RS_REDUCE_MEAN: onednn_rs_reduction = 0;
/// One element: their sum.
pub const ONEDNN_RS_REDUCE_SUM: onednn_rs_reduction = 1;
/// A loss for each label.
pub const ONEDNN_RS_REDUCE_NONE: onednn_rs_reduction = 2;

/// An operator and its settings. Start from `onednn_rs_op_init`.
///
/// Any setting may be given in `settings`, and a few have a field too. A number's field is the
/// default of the setting of its name, and is ignored by an operator that has no such setting. A
/// tensor's field stands for an item of the list.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct onednn_rs_op {
    /// The size of this struct in the caller's header, which lets later versions add fields.
    pub struct_size: usize,
    /// The operator.
    pub kind: onednn_rs_kind,
    /// The axis to work along. A negative one counts from the end.
    pub axis: i32,
    /// The slope of leaky relu, or the scale of elu, on its own or fused into a layer. In a layer,
    /// NaN stands for the usual one.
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
    /// Settings by name, in any order. One that the operator does not take is an error.
    pub settings: *const onednn_rs_op_setting,
    /// How many there are, up to 32.
    pub setting_count: usize,
}

impl onednn_rs_op {
    /// A program that was built with the first header passes only the fields before `bias`.
    pub(crate) const FIRST_SIZE: usize = offset_of!(Self, bias);
}

/// What a pass takes. It is an error if the operator has no such pass.
#[inline]
pub(crate) fn signature(
    operator: &dyn Operator,
    pass: onednn_rs_pass,
) -> Result<&'static Signature> {
    let Some(&(pass, name)) = PASSES.get(pass as usize) else {
        return Err(Failure::invalid("pass", format_args!("0 to {}", PASSES.len() - 1), pass));
    };
    let find = |pass| operator.signatures().iter().find(|signature| signature.pass == pass);
    find(pass).ok_or_else(|| {
        let known = PASSES.iter().filter_map(|&(pass, name)| find(pass).map(|_| name));
        let instead = format!("use {}", Vec::from_iter(known).join(" or "));
        Failure::unsupported(format_args!("{name} of this operator"), instead)
    })
}
