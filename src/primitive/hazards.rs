//! Operations that make sense, but that oneDNN would get wrong without saying so.

use super::copy_faults::Transfer;
use super::layout::Layout;
use super::operation::Kind;
use super::validate::{Tensor, each_like};
use super::{MemoryDesc, Operation, PostOp, Role};
use crate::{DataType, Error, Result};

/// The reference eltwise walks this many axes, and ignores the rest.
const MAX_REFERENCE_RANK: usize = 5;

/// Creating a reorder tries each number up to an axis's length as a divisor.
const MAX_REORDER_AXIS: usize = u32::MAX as usize;

/// From this many elements on, an offset in bytes of `f32` overflows an `int`.
const INT_LIMIT: usize = 1 << 29;

/// The library adds terms one by one in `f32`. With this many, a sum can be off by 1/16.
pub(super) const MAX_SUMMED_TERMS: usize = 1 << 20;

/// Checks a valid operation. Layouts that are empty or still open pass.
pub(super) fn check(operation: &Operation) -> Result<()> {
    let (kind, tensors) = (&operation.kind, &operation.tensors[..]);
    for (role, desc) in operation.all_tensors() {
        if let Some((what, instead)) = tensor_hazard(operation, role, desc) {
            let what = format_args!("{} where {role} ({desc:?}) {what}", kind.name());
            return Err(Error::unsupported(what, instead));
        }
    }
    match kind {
        Kind::SoftmaxForward(_, axis) => {
            each_like(&tensors[0], tensors, same_layout)?;
            softmax_operands(operation, *axis)
        }
        Kind::SoftmaxBackward(..) => {
            each_like(&tensors[0], tensors, same_layout)?;
            padded_gradients(&tensors[1].1, &tensors[2].1)
        }
        Kind::EltwiseForward(_) => each_like(&tensors[0], tensors, same_layout),
        Kind::EltwiseBackward(_) | Kind::EltwiseBackwardFromDst(_) => {
            let walks_each_layout = tensors[0].1.dims().len() <= MAX_REFERENCE_RANK;
            let alike = &tensors[usize::from(walks_each_layout)..];
            each_like(&alike[0], alike, same_layout)
        }
        Kind::PreluForward => same_layout(&tensors[0], &tensors[2]),
        Kind::PreluBackward => {
            each_like(&tensors[0], &tensors[2..4], same_layout)?;
            same_layout(&tensors[1], &tensors[4])?;
            prelu_sharing(tensors[0].1.dims(), tensors[1].1.dims())
        }
        Kind::Concat(_) | Kind::Sum(_) | Kind::Reorder => {
            copies(operation)?;
            scaled_sum(operation)
        }
        Kind::Binary(_) | Kind::Select => Ok(()),
    }
}

/// The outputs that may be left with -0 or NaN in their padding, which kernels treat as data.
pub(super) fn dirtied_outputs(operation: &Operation) -> Vec<usize> {
    let is_padded =
        |&index: &usize| operation.tensors[index].1.layout().is_some_and(Layout::has_padding);
    match operation.only_copies() {
        true => Vec::new(),
        false => operation.outputs().filter(is_padded).collect(),
    }
}

/// What is wrong with one tensor, and what would work.
fn tensor_hazard(
    operation: &Operation,
    role: Role,
    desc: &MemoryDesc,
) -> Option<(&'static str, &'static str)> {
    use Kind::*;

    let kind = &operation.kind;
    if desc.data_type() == DataType::F64 {
        return Some(("is f64", "oneDNN has no f64 on a CPU, so convert it to f32"));
    }
    let layout = desc.layout().filter(|layout| !layout.is_empty())?;
    let ignores_gaps = matches!(role, Role::PostOp(_))
        || matches!(kind, SoftmaxForward(..) | SoftmaxBackward(..) | PreluForward | PreluBackward);
    let is_deep_eltwise = kind.is_eltwise() && layout.dims.len() > MAX_REFERENCE_RANK;
    let is_one_run =
        !layout.has_gaps() && !layout.has_padding() && operation.attributes.post_ops.is_empty();

    if layout.broadcasts() && (kind, role) != (&Reorder, Role::Src(0)) {
        Some(("has a stride of 0", "only the source of a reorder may have one"))
    } else if ignores_gaps && layout.has_gaps() {
        Some(("has gaps", "reorder it to a layout without gaps first"))
    } else if is_deep_eltwise && !is_one_run {
        let what = "has a rank above 5, along with gaps, padding or post-ops";
        Some((what, "merge axes, or reorder it to a plain layout first"))
    } else if kind.is_copy() && layout.dims.iter().any(|&dim| dim > MAX_REORDER_AXIS) {
        Some(("has an axis of 2^32 elements or more", "split that axis"))
    } else if let SoftmaxForward(_, axis) | SoftmaxBackward(_, axis) = *kind
        && layout.dims[axis] > MAX_SUMMED_TERMS
    {
        let what = "has lanes of more than 2^20 elements, whose sums would drift,";
        Some((what, "`onednn::Softmax` takes any length"))
    } else if overflows_int(operation, layout) {
        let instead = "split it into parts below 2^29 elements";
        Some(("is too large for 32-bit offsets", instead))
    } else {
        None
    }
}

fn overflows_int(operation: &Operation, layout: &Layout) -> bool {
    if layout.len < INT_LIMIT {
        return false;
    }
    if !layout.blocks.is_empty() {
        return true;
    }
    let has_operands = operation.attributes.operands().next().is_some();
    match operation.kind {
        Kind::SoftmaxForward(_, axis) | Kind::SoftmaxBackward(_, axis) => {
            has_operands || layout.dims[axis] * layout.strides[axis] >= INT_LIMIT
        }
        Kind::PreluForward | Kind::PreluBackward => true,
        Kind::Binary(_) | Kind::Select => {
            let mut others = operation.all_tensors().filter_map(|(_, desc)| desc.layout());
            others.any(|other| other.len > 1 && other != layout)
        }
        _ => false,
    }
}

fn same_layout((model_role, model): &Tensor, (role, desc): &Tensor) -> Result<()> {
    match (model.layout(), desc.layout()) {
        (Some(expected), Some(found)) if expected != found && !found.is_empty() => {
            Err(Error::unsupported(
                format_args!("{role} laid out as {found}, unlike {model_role},"),
                format_args!("lay it out as {expected}, and reorder where needed"),
            ))
        }
        _ => Ok(()),
    }
}

/// Along a last axis, the reference softmax finds a post-op's element as if all were row-major.
fn softmax_operands(operation: &Operation, axis: usize) -> Result<()> {
    let src = &operation.tensors[0].1;
    let is_last = src.dims()[axis + 1..].iter().all(|&dim| dim == 1);
    let is_row_major = src.layout() == Some(&Layout::row_major(src.dims())?);
    let is_scalar = |desc: &MemoryDesc| desc.dims().iter().all(|&dim| dim == 1);
    if !is_last || is_row_major || operation.attributes.operands().all(|(_, t)| is_scalar(t)) {
        return Ok(());
    }
    Err(Error::unsupported(
        format_args!("a binary post-op on softmax along the last axis of {src:?}"),
        "use a row-major layout, a scalar operand, or a binary primitive of its own",
    ))
}

/// The reference gradient has no case for this one way of sharing slopes, and writes nothing.
fn prelu_sharing(src: &[usize], weights: &[usize]) -> Result<()> {
    match *weights {
        [1, channels, rows, 1] if rows > 1 && [channels, rows] == src[1..3] && weights != src => {
            Err(Error::unsupported(
                format_args!("prelu backward with weights of dims {weights:?}"),
                "merge axes 1 and 2, or append an axis of size 1",
            ))
        }
        _ => Ok(()),
    }
}

/// To clear the padding, the reference code zeroes as many bytes of `diff_src` as `diff_dst` has.
fn padded_gradients(diff_dst: &MemoryDesc, diff_src: &MemoryDesc) -> Result<()> {
    let has_padding = diff_dst.layout().is_some_and(Layout::has_padding);
    if has_padding && diff_dst.data_type() != diff_src.data_type() {
        let what = format_args!(
            "softmax backward from {diff_dst:?}, with padding, to {}",
            diff_src.data_type()
        );
        return Err(Error::unsupported(what, "give both gradients one type"));
    }
    Ok(())
}

/// Checks each reorder that the operation may be made of.
fn copies(operation: &Operation) -> Result<()> {
    let (sources, dst) = (&operation.tensors[..operation.input_count()], &operation.output().1);
    let Some(to) = dst.layout().filter(|layout| !layout.is_empty()) else {
        return Ok(());
    };
    // Parts that do not start on a block are joined row-major first.
    let is_joined_aside = matches!(operation.kind, Kind::Concat(_)) && !to.blocks.is_empty();
    let aside = is_joined_aside.then(|| Layout::row_major(dst.dims())).transpose()?;
    let check = |role: Role, from: &Layout, from_type, to: &Layout, computes| {
        let transfer = Transfer { from, to, types: [from_type, dst.data_type()], computes };
        transfer.fault().map_or(Ok(()), |fault| {
            let (how, instead) = fault.describe();
            Err(Error::unsupported(format_args!("copying {role} ({from}) to {to} {how}"), instead))
        })
    };
    let (is_sum, attributes) = (matches!(operation.kind, Kind::Sum(_)), &operation.attributes);
    let adds = |post_op: &PostOp| !matches!(post_op, PostOp::Sum { scale: 0.0 });
    let all_compute = is_sum || attributes.post_ops.iter().any(adds);
    for (index, (role, src)) in sources.iter().enumerate() {
        let Some(from) = src.layout().filter(|layout| !layout.is_empty()) else { continue };
        let applies = |scale: Role| scale == Role::SrcScale(index) || scale == Role::DstScale;
        let computes = all_compute || attributes.scales().any(applies);
        for to in aside.iter().chain([to]) {
            check(*role, from, src.data_type(), to, computes)?;
        }
    }
    match (&aside, dst.data_type()) {
        (Some(aside), data_type) => check(Role::Dst, aside, data_type, to, false),
        // A sum is added up in f32, in its destination's layout, and then converted.
        (None, data_type) if is_sum && data_type != DataType::F32 => {
            check(Role::Dst, to, DataType::F32, to, false)
        }
        _ => Ok(()),
    }
}

/// Some reorders divide the old value by the destination's scale, and some do not.
fn scaled_sum(operation: &Operation) -> Result<()> {
    let attributes = &operation.attributes;
    let has_sum = matches!(attributes.post_ops[..], [PostOp::Sum { .. }]);
    if has_sum && attributes.scales().any(|role| role == Role::DstScale) {
        let instead = "fold the scale into that of the source";
        return Err(Error::unsupported("a reorder with both a sum and DstScale", instead));
    }
    Ok(())
}
