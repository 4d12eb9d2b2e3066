//! Operations that make sense, but that oneDNN would get wrong without saying so.

use super::layout::Layout;
use super::operation::Kind;
use super::validate::{Tensor, each_like};
use super::{MemoryDesc, Operation, Role};
use crate::{DataType, Error, Result};

/// The reference eltwise walks this many axes, and ignores the rest.
const MAX_REFERENCE_RANK: usize = 5;

/// From this many elements on, an offset in bytes of `f32` overflows an `int`.
const INT_LIMIT: usize = 1 << 29;

const REORDER_FIRST: &str = "reorder it to a layout without gaps first";

/// Checks a valid operation. Layouts that are empty or still open pass.
pub(super) fn check(operation: &Operation) -> Result<()> {
    let (kind, tensors) = (&operation.kind, &operation.tensors[..]);
    let own = tensors.iter().map(|(role, desc)| (*role, desc));
    for (role, desc) in own.chain(operation.attributes.operands()) {
        if let Some((what, instead)) = tensor_hazard(operation, role, desc) {
            let what = format_args!("{} where {role} ({desc:?}) {what}", kind.name());
            return Err(Error::unsupported(what, instead));
        }
    }
    match kind {
        Kind::SoftmaxForward(..) | Kind::SoftmaxBackward(..) | Kind::EltwiseForward(_) => {
            each_like(&tensors[0], tensors, same_layout)
        }
        Kind::EltwiseBackward(_) | Kind::EltwiseBackwardFromDst(_) => {
            let walks_each_layout = tensors[0].1.dims().len() <= MAX_REFERENCE_RANK;
            let alike = &tensors[usize::from(walks_each_layout)..];
            each_like(&alike[0], alike, same_layout)
        }
        Kind::PreluForward | Kind::PreluBackward => {
            tensors[2..].iter().try_for_each(|tensor| match tensor.0 {
                Role::DiffWeights => same_layout(&tensors[1], tensor),
                _ => same_layout(&tensors[0], tensor),
            })
        }
        Kind::Binary(_) | Kind::Select | Kind::Concat(_) | Kind::Sum(_) | Kind::Reorder => Ok(()),
    }
}

/// What is wrong with one tensor, and what would work.
fn tensor_hazard(
    operation: &Operation,
    role: Role,
    desc: &MemoryDesc,
) -> Option<(&'static str, &'static str)> {
    let kind = &operation.kind;
    if desc.data_type() == DataType::F64 {
        return Some(("is f64", "oneDNN has no f64 on a CPU, so convert it to f32"));
    }
    let layout = desc.layout().filter(|layout| !layout.is_empty())?;
    if layout.broadcasts() && (kind, role) != (&Kind::Reorder, Role::Src(0)) {
        return Some((
            "has a stride of 0",
            "only the source of a reorder may have one",
        ));
    }
    if layout.has_gaps() && !allows_gaps(kind, role) {
        return Some(("has gaps", REORDER_FIRST));
    }
    let is_eltwise = matches!(
        kind,
        Kind::EltwiseForward(_) | Kind::EltwiseBackward(_) | Kind::EltwiseBackwardFromDst(_)
    );
    let is_flat = !layout.has_gaps() && !layout.has_padding();
    if is_eltwise
        && layout.dims.len() > MAX_REFERENCE_RANK
        && !(is_flat && operation.attributes.post_ops.is_empty())
    {
        let what = "has a rank above 5, along with gaps, padding or post-ops";
        return Some((what, "merge axes, or reorder it to a plain layout first"));
    }
    if overflows_int(operation, layout) {
        return Some((
            "is too large for 32-bit offsets",
            "split it into parts below 2^29 elements",
        ));
    }
    None
}

fn allows_gaps(kind: &Kind, role: Role) -> bool {
    let needs_none = matches!(
        kind,
        Kind::SoftmaxForward(..)
            | Kind::SoftmaxBackward(..)
            | Kind::PreluForward
            | Kind::PreluBackward
    );
    !needs_none && !matches!(role, Role::PostOp(_))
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
            let is_simple = |desc: &MemoryDesc| {
                desc.layout()
                    .is_none_or(|other| other.len == 1 || other == layout)
            };
            let own = operation.tensors.iter().map(|(_, desc)| desc);
            let operands = operation.attributes.operands().map(|(_, desc)| desc);
            !own.chain(operands).all(is_simple)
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
