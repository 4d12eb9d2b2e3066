//! Where oneDNN's generated code can be trusted. Elsewhere its reference code is asked for.
//!
//! The binary, prelu and softmax kernels guess a layout from a few strides, and accept some that
//! they then misread. So this lists what they get right, rather than what they get wrong.

use super::hazards::MAX_SUMMED_TERMS;
use super::layout::Layout;
use super::operation::Kind;
use super::{Operation, PostOp};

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
                && operands.all(|operand| operand.len == 1 || (has_rows && operand == output))
        }
        _ => true,
    }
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
