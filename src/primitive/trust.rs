//! Where oneDNN's generated code can be trusted. Elsewhere its reference code is asked for, except
//! in a copy, whose implementation cannot be chosen.
//!
//! The binary, prelu and softmax kernels guess a layout from a few strides, and accept some that
//! they then misread. So this lists what they get right, rather than what they get wrong.

use super::hazards::MAX_SUMMED_TERMS;
use super::layout::Layout;
use super::operation::Kind;
use super::{Eltwise, Operation, PostOp, Role};
use crate::DataType;

/// For an operation that has passed `hazards::check`, is not empty, and has no open layout.
pub(super) fn generated_code_is_right(operation: &Operation) -> bool {
    let tensors = Vec::from_iter(operation.tensors.iter().map(|(_, desc)| desc));
    let layouts = Vec::from_iter(tensors.iter().filter_map(|desc| desc.layout()));
    let (first, second, output) = (layouts[0], layouts[1], layouts[operation.input_count()]);
    let mut operands = (operation.attributes.operands()).filter_map(|(_, desc)| desc.layout());
    let is_plain = output.blocks.is_empty();
    let is_float = tensors.iter().all(|desc| desc.data_type().is_float());
    match operation.kind {
        // A comparison overwrites a register in which the kernel keeps its tail mask or its zero.
        _ if operation.attributes.post_ops.iter().any(is_comparison) => false,
        Kind::Binary(_) | Kind::Select => {
            (is_plain || (is_float && is_conventional(output)))
                && first == output
                && (second.len == 1 || second == output || share_convention(output, second))
                && operands.all(|operand| is_post_op_operand_of(output, operand))
        }
        Kind::PreluForward | Kind::PreluBackward => {
            let reads_weights = match first == second {
                true => !first.has_padding(),
                false => share_convention(first, second),
            };
            // Only the reference code sums a slope's gradient in groups.
            let drifts =
                operation.kind == Kind::PreluBackward && first.len / second.len > MAX_SUMMED_TERMS;
            reads_weights && !drifts && tensors[0].data_type() == tensors[1].data_type()
        }
        Kind::SoftmaxForward(_, axis) => {
            let has_rows = is_plain && output.strides[axis] == 1;
            (is_plain || is_float)
                && has_one_block_at_most(output, axis)
                && operands.all(|operand| operand.len == 1 || (has_rows && operand == output))
        }
        Kind::SoftmaxBackward(_, axis) => has_one_block_at_most(output, axis),
        Kind::EltwiseForward(function) => is_float || saturates(function, tensors[0].data_type()),
        Kind::EltwiseBackward(_) | Kind::EltwiseBackwardFromDst(_) => true,
        Kind::Concat(_) | Kind::Sum(_) | Kind::Reorder => true,
    }
}

/// Whether the implementation `name` would spoil a copy within one type by taking it through `f32`.
/// That rounds `i32` from 2^24 on, flushes the denormals of `bf16`, and changes NaNs and -0.
pub(super) fn spoils_copy(operation: &Operation, name: &str) -> bool {
    let data_type = operation.output().1.data_type();
    let has_one_type = operation.tensors.iter().all(|(_, desc)| desc.data_type() == data_type);
    let is_at_risk = matches!(data_type, DataType::I32 | DataType::Bf16 | DataType::F16);
    if !(operation.only_copies() && has_one_type && is_at_risk) {
        return false;
    }
    if operation.kind != Kind::Reorder {
        return !name.starts_with("simple");
    }
    // Only this kernel moves bits, and even it transposes in floats.
    let [from, to] =
        [0, 1].map(|at| operation.tensors[at].1.layout().and_then(Layout::contiguous_axis));
    name != "jit:uni" || from.zip(to).is_some_and(|(from, to)| from != to)
}

/// The scales that the library is given although the operation has none, each with the value 1.
///
/// From `bf16` or `f16` to bytes, the generated reorder saturates only if it has something to compute.
pub(super) fn unit_scales(operation: &Operation) -> impl Iterator<Item = Role> {
    let narrows = matches!(operation.kind, Kind::Reorder | Kind::Concat(_))
        && matches!(operation.tensors[0].1.data_type(), DataType::Bf16 | DataType::F16)
        && matches!(operation.output().1.data_type(), DataType::I8 | DataType::U8);
    let sources = if narrows { operation.input_count() } else { 0 };
    let is_missing = |scale: &Role| operation.attributes.scales().all(|given| given != *scale);
    (0..sources).map(Role::SrcScale).filter(is_missing)
}

/// The softmax kernels take the innermost block of their axis for its only one.
fn has_one_block_at_most(layout: &Layout, axis: usize) -> bool {
    layout.periods(axis).count() <= 1
}

/// The kernel for integers does not clamp relu or clip. A result of 2^31 or more turns negative, and
/// with AVX-512 a negative one turns into 255 in `u8`.
fn saturates(function: Eltwise, data_type: DataType) -> bool {
    let ends = match data_type {
        DataType::I8 => [i8::MIN, i8::MAX].map(f32::from),
        DataType::U8 => [u8::MIN, u8::MAX].map(f32::from),
        _ => [i32::MIN as f32, i32::MAX as f32],
    };
    let results = match function {
        Eltwise::Relu { slope } => [ends[0] * slope, ends[1]],
        Eltwise::Clip { low, high } => ends.map(|end| end.max(low).min(high)),
        _ => return true,
    };
    let lowest = if data_type == DataType::U8 { 0.0 } else { f32::NEG_INFINITY };
    results.iter().all(|result| (lowest..i32::MAX as f32).contains(result))
}

fn is_comparison(post_op: &PostOp) -> bool {
    use super::Binary::{Eq, Ge, Gt, Le, Lt, Ne};
    matches!(post_op, PostOp::Binary(Eq | Ne | Lt | Le | Gt | Ge, _))
}

fn is_post_op_operand_of(output: &Layout, operand: &Layout) -> bool {
    if operand.len == 1 || operand == output {
        return true;
    }
    let is_per_channel = operand.dims.get(1) == Some(&operand.len);
    // With one element in each channel, kernel and post-op disagree on which layout it is.
    let is_ambiguous = output.dims.len() > 2 && output.dims[2..].iter().all(|&dim| dim == 1);
    is_per_channel && is_conventional(output) && !is_ambiguous
}

fn is_conventional(layout: &Layout) -> bool {
    share_convention(layout, layout)
}

/// Whether both are channels-first, both channels-last, or both in the same blocks of channels.
fn share_convention(first: &Layout, second: &Layout) -> bool {
    let rank = first.dims.len();
    let channels_first = Vec::from_iter(0..rank);
    let mut channels_last = channels_first.clone();
    channels_last[1..].rotate_left(usize::from(rank > 1));
    let follow = |order| first.is_packed_in(order) && second.is_packed_in(order);
    match first.blocks[..] {
        _ if first.blocks != second.blocks => false,
        [] => follow(&channels_first) || follow(&channels_last),
        [block] if block.axis() == 1 => follow(&channels_first),
        _ => false,
    }
}
