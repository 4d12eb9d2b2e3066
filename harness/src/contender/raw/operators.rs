//! The primitives that make up a case, and the tensors that each is given.

use std::iter::zip;

use anyhow::Result;
use onednn::{DataType, Format, Layout};
use onednn_catalog::array::with_rank;
use onednn_catalog::name::{MASK, SLOPE, X};
use onednn_sys::*;

use super::algorithm::Algorithm;
use super::binding::{Argument, arguments};
use super::{Raw, Runs, describe, layers};
use crate::choices::{Family, Op, Pass, Request, SELU_SCALE};
use crate::contender::skip;
use crate::layer::Layer;
use crate::memory::Slot;
use crate::workload::Workload;

/// The reference prelu walks this many axes.
const MAX_PRELU_RANK: usize = 5;

pub fn add(raw: &mut Raw, workload: &Workload) -> Result<()> {
    let Workload { case, inputs, outputs, .. } = workload;
    match (case.op.family(), case.pass) {
        (Family::Softmax | Family::Activation, _) => unary(raw, workload),
        (Family::Prelu, _) => prelu(raw, workload),
        (Family::Arithmetic, Pass::Forward) => binary(raw, workload),
        (Family::Arithmetic, _) => skip("no gradient of arithmetic"),
        (Family::Loss, _) => skip("no loss"),
        (Family::Concat | Family::Sum, Pass::Forward) => {
            let mut arguments = arguments(workload);
            for (part, name) in zip(&mut arguments[..inputs.len()], DNNL_ARG_MULTIPLE_SRC..) {
                part.name = name;
            }
            raw.bind(
                case,
                arguments,
                if case.op == Op::Sum { describe::sum } else { describe::concat },
            )
        }
        (Family::Concat, _) => split(raw, workload),
        (Family::Reorder, _) if case.is_quantized() => {
            raw.bind(case, arguments(workload), describe::reorder)
        }
        (Family::Sum | Family::Reorder, _) => outputs.iter().try_for_each(|output| {
            raw.reorder(raw.tensor(&inputs[0])?, raw.tensor(output)?, Runs::InEachCall)
        }),
        (Family::Layer(Layer::Matmul | Layer::Linear), _) => {
            outputs.iter().try_for_each(|output| layers::product(raw, workload, output))
        }
        (Family::Layer(Layer::Convolution | Layer::TransposedConvolution), _) => {
            layers::convolution(raw, workload)
        }
        (Family::Layer(Layer::Pooling), _) => layers::pooling(raw, workload, case),
        (Family::Layer(Layer::Resize), _) => layers::resize(raw, workload),
        (Family::Layer(Layer::Select), Pass::Forward) => select(raw, workload),
        (Family::Layer(Layer::Norm | Layer::GroupNorm), _) => {
            raw.bind(case, arguments(workload), describe::norm)
        }
        (Family::Layer(Layer::Reduce), Pass::Backward) => skip("it has no gradient of a reduction"),
        (Family::Layer(Layer::Reduce), _) => {
            layers::reduce(raw, case, case.op, &inputs[0], &outputs[0])
        }
        (Family::Layer(_), _) => skip(format!("no {}", case.op)),
    }
}

/// oneDNN has neither a temperature nor selu, so those take a second primitive, which scales.
fn unary(raw: &mut Raw, workload: &Workload) -> Result<()> {
    let (case, mut arguments, output) = (&workload.case, arguments(workload), &workload.outputs[0]);
    let operator = if case.op.is_softmax() { describe::softmax } else { describe::activation };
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
        Pass::Forward if case.op.is_softmax() => {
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
