//! The primitives that make up a case, and the tensors that each is given.

use std::iter::zip;

use anyhow::Result;
use onednn::{DataType, Format, Layout};
use onednn_catalog::array::with_rank;
use onednn_catalog::name::{MASK, SLOPE, X};
use onednn_sys::*;

use super::algorithm::{Algorithm, is_pooling};
use super::binding::{Argument, arguments};
use super::{Raw, Runs, describe, layers};
use crate::choices::{Op, Pass, Request, SELU_SCALE};
use crate::contender::skip;
use crate::memory::Slot;
use crate::workload::Workload;

/// The reference prelu walks this many axes.
const MAX_PRELU_RANK: usize = 5;

/// An operator that is not named here is one that oneDNN lacks.
pub fn add(raw: &mut Raw, workload: &Workload) -> Result<()> {
    use Op::*;

    let Workload { case, inputs, outputs, .. } = workload;
    match (case.op, case.pass) {
        (Softmax | LogSoftmax, _) => unary(raw, workload),
        (op, _) if op.row().is_activation => unary(raw, workload),
        (Prelu, _) => prelu(raw, workload),
        (Add | Subtract | Multiply | Divide | Min | Max, _) => binary(raw, workload),
        (Concat | Sum, Pass::Forward) => {
            let mut arguments = arguments(workload);
            for (part, name) in zip(&mut arguments[..inputs.len()], DNNL_ARG_MULTIPLE_SRC..) {
                part.name = name;
            }
            raw.bind(case, arguments, if case.op == Sum { describe::sum } else { describe::concat })
        }
        (Concat, _) => split(raw, workload),
        (Reorder, _) if case.is_quantized() => {
            raw.bind(case, arguments(workload), describe::reorder)
        }
        (Sum | Reorder, _) => outputs.iter().try_for_each(|output| {
            raw.reorder(raw.tensor(&inputs[0])?, raw.tensor(output)?, Runs::InEachCall)
        }),
        (Matmul | Linear, _) => {
            outputs.iter().try_for_each(|output| layers::product(raw, workload, output))
        }
        (Convolution | TransposedConvolution, _) => layers::convolution(raw, workload),
        (op, _) if is_pooling(op) => layers::pooling(raw, workload, case),
        (
            AdaptiveAveragePool | AdaptiveMaxPool | ResizeNearest | ResizeNearestExact
            | ResizeLinear,
            _,
        ) => layers::resize(raw, workload),
        (Select, Pass::Forward) => select(raw, workload),
        (BatchNorm | InstanceNorm | GroupNorm | LayerNorm | RmsNorm, _) => {
            raw.bind(case, arguments(workload), describe::norm)
        }
        (ReduceSum | ReduceMean | ReduceMax | ReduceMin | ReduceL1 | ReduceL2, pass) => {
            match pass {
                Pass::Forward => layers::reduce(raw, case, case.op, &inputs[0], &outputs[0]),
                _ => skip("it has no gradient of a reduction"),
            }
        }
        (op, _) => skip(format!("no {op}")),
    }
}

/// oneDNN has neither a temperature nor selu, so those take a second primitive, which scales.
fn unary(raw: &mut Raw, workload: &Workload) -> Result<()> {
    let (case, mut arguments, output) = (&workload.case, arguments(workload), &workload.outputs[0]);
    let is_softmax = !case.op.row().is_activation;
    let operator = if is_softmax { describe::softmax } else { describe::activation };
    let factor = if case.op == Op::Selu { SELU_SCALE } else { case.temperature.recip() };
    let scale = |raw: &mut Raw, from: &Slot| {
        let ends = vec![Argument::named(DNNL_ARG_SRC, from), Argument::named(DNNL_ARG_DST, output)];
        raw.bind(case, ends, |request| {
            describe::forward_eltwise(request, Algorithm::scaling(factor))
        })
    };
    match case.pass {
        Pass::Backward if case.y_format() != case.format => {
            skip("its gradient can be wrong where y has another format than x")
        }
        _ if factor == 1.0 => raw.bind(case, arguments, operator),
        _ if case.converts() => skip("no temperature where y is stored unlike x"),
        Pass::Forward if is_softmax => {
            scale(raw, &arguments[0].slot)?;
            arguments[0].slot = output.clone();
            raw.bind(case, arguments, operator)
        }
        _ => raw.bind(case, arguments, operator).and_then(|()| scale(raw, output)),
    }
}

fn prelu(raw: &mut Raw, workload: &Workload) -> Result<()> {
    let (case, mut arguments) = (&workload.case, arguments(workload));
    let mut dims = vec![1; case.x_dims().len()];
    if case.request == Request::InPlace || dims.len() > MAX_PRELU_RANK {
        return skip("no prelu in place, or above rank 5");
    }
    // Its tuned code wants slopes in the rank and the format of x. They fill their slot as before,
    // since `tensor::as_stored` turns down a format that would pad them.
    dims[case.axis] = case.x_dims()[case.axis];
    for slopes in arguments.iter_mut().filter(|argument| argument.slot.name.primal() == SLOPE) {
        slopes.slot.layout = case.format.layout(&dims)?;
    }
    raw.bind(case, arguments, describe::prelu)
}

fn binary(raw: &mut Raw, workload: &Workload) -> Result<()> {
    let (case, mut arguments, dims) = (&workload.case, arguments(workload), workload.case.dims());
    if case.pass != Pass::Forward {
        return skip("no gradient of arithmetic");
    }
    if case.x_dims() != dims {
        return skip("only the second operand broadcasts");
    }
    let Argument { name, slot, .. } = &mut arguments[1];
    *name = DNNL_ARG_SRC_1;
    raise_rank(slot, &dims)?;
    raw.bind(case, arguments, describe::binary)
}

fn select(raw: &mut Raw, workload: &Workload) -> Result<()> {
    let (case, input) = (&workload.case, |name| workload.input(name).expect("the pass has it"));
    let (mut mask, mut b) = (input(MASK).clone(), input(X.nth(1)).clone());
    if mask.layout.dims() != case.x_dims() {
        return skip("its mask does not broadcast");
    }
    mask.data_type = DataType::I8;
    raise_rank(&mut b, case.x_dims())?;
    let arguments = vec![
        Argument::named(DNNL_ARG_SRC_0, input(X.nth(0))),
        Argument::named(DNNL_ARG_SRC_1, &b),
        Argument::named(DNNL_ARG_SRC_2, &mask),
        Argument::new(&workload.outputs[0]),
    ];
    raw.bind(case, arguments, describe::select)
}

/// Gives an operand that broadcasts to `dims`, and so is plain, as many axes.
fn raise_rank(slot: &mut Slot, dims: &[usize]) -> Result<()> {
    if slot.layout.dims() != dims {
        slot.layout = Layout::new(&with_rank(slot.layout.dims(), dims.len()), Format::Plain)?;
    }
    Ok(())
}

/// The gradient of a concat is a reorder from each part's window of dy.
fn split(raw: &mut Raw, workload: &Workload) -> Result<()> {
    let (dy, axis, mut start) = (raw.tensor(&workload.inputs[0])?, workload.case.axis, 0);
    for part in &workload.outputs {
        raw.reorder(dy.window(part, axis, start)?, raw.tensor(part)?, Runs::InEachCall)?;
        start += part.layout.dims()[axis];
    }
    Ok(())
}
