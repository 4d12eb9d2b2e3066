//! Whether an operation makes sense. oneDNN checks only some of this, and never says what failed.

use super::operation::Kind;
use super::{Eltwise, MemoryDesc, Operation, PostOp, Role};
use crate::{DataType, Error, Result};

/// Past this, oneDNN takes an input's index for a flag, and fails at execution.
const MAX_INPUTS: usize = 512;
const MAX_POST_OPS: usize = 32;
const MAX_PRELU_RANK: usize = 5;

pub(super) type Tensor = (Role, MemoryDesc);

pub(super) fn check(operation: &Operation) -> Result<()> {
    let (inputs, outputs) = operation.tensors.split_at(operation.input_count());
    if !(1..=MAX_INPUTS).contains(&inputs.len()) {
        let expected = format_args!("1 to {MAX_INPUTS} (take more in groups)");
        return Err(Error::invalid("number of sources", expected, inputs.len()));
    }
    for (role, desc) in inputs {
        has_layout(*role, desc)?;
    }
    let (first, output) = (&inputs[0], &outputs[0]);
    match &operation.kind {
        Kind::SoftmaxForward(_, axis) | Kind::SoftmaxBackward(_, axis) => {
            has_axis(first, *axis)?;
            each_like(first, &operation.tensors, same_dims)?;
        }
        Kind::EltwiseForward(function) => eltwise(*function, &operation.tensors)?,
        Kind::EltwiseBackward(function) => {
            has_gradient(*function)?;
            eltwise(*function, &operation.tensors)?;
        }
        Kind::EltwiseBackwardFromDst(function) => {
            has_gradient_from_dst(*function)?;
            eltwise(*function, &operation.tensors)?;
        }
        Kind::PreluForward | Kind::PreluBackward => prelu(&operation.tensors)?,
        Kind::Binary(_) => binary(inputs, output)?,
        Kind::Select => {
            binary(inputs, output)?;
            has_type(&inputs[2], DataType::I8)?;
        }
        Kind::Concat(axis) => concat(inputs, output, *axis)?,
        Kind::Sum(scales) if scales.len() != inputs.len() => {
            let expected = format!("{}, one for each source", inputs.len());
            return Err(Error::invalid("number of scales", expected, scales.len()));
        }
        Kind::Sum(_) | Kind::Reorder => each_like(first, &operation.tensors, same_dims)?,
    }
    post_ops(operation)?;
    scales(operation)
}

fn eltwise(function: Eltwise, tensors: &[Tensor]) -> Result<()> {
    use Eltwise::{Clip, Linear, Relu};

    parameters(function)?;
    let first @ (role, desc) = &tensors[0];
    if function == Eltwise::Round {
        has_type(first, DataType::F32)?;
    }
    let takes_integers = matches!(function, Relu { .. } | Linear { .. } | Clip { .. });
    if !desc.data_type().is_float() && !takes_integers {
        let expected = format_args!("a float type for {function:?}");
        return Err(Error::data_type(role, expected, desc.data_type()));
    }
    each_like(first, tensors, same_dims_and_type)
}

fn parameters(function: Eltwise) -> Result<()> {
    let (_, alpha, beta) = function.to_raw();
    let expected = match function {
        _ if alpha.is_nan() || beta.is_nan() => "parameters that are not NaN",
        Eltwise::Clip { .. } | Eltwise::ClipV2 { .. } if alpha > beta => "low <= high",
        Eltwise::SoftRelu { alpha: 0.0 } => "an alpha other than 0",
        _ => return Ok(()),
    };
    Err(bad_function(expected, function))
}

fn has_gradient(function: Eltwise) -> Result<()> {
    match function {
        Eltwise::Round => Err(bad_function("one that has a gradient", function)),
        _ => Ok(()),
    }
}

fn has_gradient_from_dst(function: Eltwise) -> Result<()> {
    let expected = "one whose result determines its gradient (`eltwise_backward` takes the others)";
    match function.to_raw_from_dst() {
        Some(_) => Ok(()),
        None => Err(bad_function(expected, function)),
    }
}

fn bad_function(expected: &str, function: Eltwise) -> Error {
    Error::invalid("eltwise function", expected, format_args!("{function:?}"))
}

fn prelu(tensors: &[Tensor]) -> Result<()> {
    let (src, weights) = (&tensors[0], &tensors[1]);
    let (rank, limit) = (src.1.dims().len(), MAX_PRELU_RANK);
    if rank > limit {
        return Err(Error::Rank { rank, limit });
    }
    broadcasts_to(weights.0, &weights.1, src.1.dims())?;
    tensors[2..].iter().try_for_each(|tensor| match tensor.0 {
        Role::DiffWeights => same_dims_and_type(weights, tensor),
        _ => same_dims_and_type(src, tensor),
    })
}

fn binary(inputs: &[Tensor], (role, dst): &Tensor) -> Result<()> {
    for (role, src) in inputs {
        broadcasts_to(*role, src, dst.dims())?;
    }
    let pairs = inputs[0].1.dims().iter().zip(inputs[1].1.dims());
    let joint: Vec<_> = pairs.map(|(&x, &y)| if x == 1 { y } else { x }).collect();
    has_dims(*role, dst, &joint)
}

fn concat(inputs: &[Tensor], (role, dst): &Tensor, axis: usize) -> Result<()> {
    let first = &inputs[0];
    has_axis(first, axis)?;
    let (mut dims, mut total) = (first.1.dims().to_vec(), 0_usize);
    for tensor @ (role, src) in inputs {
        dims[axis] = src.dims().get(axis).copied().unwrap_or(1);
        has_dims(*role, src, &dims)?;
        has_type(tensor, first.1.data_type())?;
        total = total.saturating_add(dims[axis]);
    }
    dims[axis] = total;
    has_dims(*role, dst, &dims)
}

fn post_ops(operation: &Operation) -> Result<()> {
    let (kind, post_ops) = (&operation.kind, &operation.attributes.post_ops);
    if post_ops.len() > MAX_POST_OPS {
        let expected = format_args!("at most {MAX_POST_OPS}");
        return Err(Error::invalid("number of post-ops", expected, post_ops.len()));
    }
    let is_sum = |post_op: &PostOp| matches!(post_op, PostOp::Sum { .. });
    let is_binary = |post_op: &PostOp| matches!(post_op, PostOp::Binary(..));
    let sums = post_ops.iter().filter(|post_op| is_sum(post_op)).count();
    let (supported, instead) = match kind {
        Kind::Binary(_) | Kind::Select => (sums <= 1, "it takes one sum, and any others"),
        Kind::SoftmaxForward(..) => (sums == 0, "it takes eltwise and binary post-ops"),
        Kind::EltwiseForward(_) => (post_ops.iter().all(is_binary), "it takes binary post-ops"),
        Kind::Reorder => (post_ops.len() == sums && sums <= 1, "it takes one sum"),
        _ => (post_ops.is_empty(), "it takes no post-ops"),
    };
    if !supported {
        let what = format_args!("{} with the post-ops {post_ops:?}", kind.name());
        return Err(Error::unsupported(what, instead));
    }
    for post_op in post_ops {
        if let PostOp::Eltwise(function) = post_op {
            parameters(*function)?;
        }
    }
    for (role, desc) in operation.attributes.operands() {
        has_layout(role, desc)?;
        broadcasts_to(role, desc, operation.output().1.dims())?;
    }
    Ok(())
}

fn scales(operation: &Operation) -> Result<()> {
    let is_quantized = |(_, desc): &Tensor| desc.data_type().size() == 1;
    let (sources, destination, instead) = match operation.kind {
        Kind::Reorder => (1, true, "it has one source"),
        Kind::Binary(_) | Kind::Select => (2, false, "only its first two sources take scales"),
        Kind::Concat(_) => (operation.input_count(), false, "only its sources take scales"),
        Kind::SoftmaxForward(..) if operation.tensors.iter().any(is_quantized) => {
            (1, true, "it has one source")
        }
        Kind::SoftmaxForward(..) => (0, false, "it takes scales only with an i8 or u8 tensor"),
        _ => (0, false, "it takes no scales"),
    };
    let is_supported = |role: &Role| match role {
        Role::SrcScale(index) => *index < sources,
        _ => destination,
    };
    let unsupported = operation.attributes.scales().find(|r| !is_supported(r));
    unsupported.map_or(Ok(()), |role| {
        let what = format_args!("{} with {role}", operation.kind.name());
        Err(Error::unsupported(what, instead))
    })
}

pub(super) fn each_like(
    model: &Tensor,
    tensors: &[Tensor],
    compare: fn(&Tensor, &Tensor) -> Result<()>,
) -> Result<()> {
    tensors.iter().try_for_each(|tensor| compare(model, tensor))
}

fn same_dims(model: &Tensor, (role, desc): &Tensor) -> Result<()> {
    has_dims(*role, desc, model.1.dims())
}

fn same_dims_and_type(model: &Tensor, tensor: &Tensor) -> Result<()> {
    same_dims(model, tensor)?;
    has_type(tensor, model.1.data_type())
}

pub(super) fn has_dims(role: Role, desc: &MemoryDesc, dims: &[usize]) -> Result<()> {
    if desc.dims() == dims {
        return Ok(());
    }
    Err(Error::shape(role, dims, desc.dims()))
}

fn has_type((role, desc): &Tensor, data_type: DataType) -> Result<()> {
    if desc.data_type() == data_type {
        return Ok(());
    }
    Err(Error::data_type(role, data_type, desc.data_type()))
}

fn has_axis((_, desc): &Tensor, axis: usize) -> Result<()> {
    let rank = desc.dims().len();
    if axis < rank {
        return Ok(());
    }
    let axis = axis.try_into().unwrap_or(isize::MAX);
    Err(Error::Axis { axis, rank })
}

fn has_layout(role: Role, desc: &MemoryDesc) -> Result<()> {
    let expected = "a layout, since only an output's can be left open";
    match desc.layout() {
        Some(_) => Ok(()),
        None => Err(Error::invalid(role, expected, "FormatTag::ANY")),
    }
}

fn broadcasts_to(role: Role, desc: &MemoryDesc, dims: &[usize]) -> Result<()> {
    let nearest_fit = |(axis, &dim)| match desc.dims().get(axis) {
        Some(1) => 1,
        _ => dim,
    };
    let expected: Vec<_> = dims.iter().enumerate().map(nearest_fit).collect();
    has_dims(role, desc, &expected)
}
