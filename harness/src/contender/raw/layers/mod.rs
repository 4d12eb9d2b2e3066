//! The primitives of a layer, and the tensors that each is given.

mod binding;
mod describe;

use std::ffi::c_int;

use anyhow::Result;
use onednn::Layout;
use onednn_catalog::name::*;
use onednn_sys::*;

use binding::{Argument, Form, bind};

use super::describe::Engine;
use super::steps::{Step, Tensor};
use crate::choices::{Format, Op, Pass, Weights};
use crate::contender::skip;
use crate::layer::{Layer, Product};
use crate::memory::Slot;
use crate::workload::Workload;

pub fn steps(engine: &Engine, workload: &Workload, layer: Layer) -> Result<Vec<Step>> {
    let case = &workload.case;
    match layer {
        Layer::Matmul | Layer::Linear => {
            let products = workload.outputs.iter().map(|output| product(engine, workload, output));
            Ok(products.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        }
        Layer::Convolution => convolution(engine, workload),
        Layer::Pooling => pooling(engine, workload),
        Layer::Norm => {
            bind(engine, arguments(workload), |descs| describe::norm(engine, case, descs))
        }
        Layer::Reduce if case.pass == Pass::Backward => skip("it has no gradient of a reduction"),
        Layer::Reduce => reduce(engine, case.op, &workload.inputs[0], &workload.outputs[0]),
    }
}

/// All the tensors of a pass as they are, each under oneDNN's name for its role.
fn arguments(workload: &Workload) -> Vec<Argument> {
    let argument = |slot: &Slot| Argument::given(name(slot.name), slot.clone());
    workload.inputs.iter().chain(&workload.outputs).map(argument).collect()
}

fn name(role: Name) -> c_int {
    match role {
        X => DNNL_ARG_SRC,
        W => DNNL_ARG_WEIGHTS,
        Y => DNNL_ARG_DST,
        BIAS => DNNL_ARG_BIAS,
        RESIDUAL => binding::RESIDUAL,
        MEAN => DNNL_ARG_MEAN,
        VARIANCE | MEAN_SQUARE => DNNL_ARG_VARIANCE,
        SCALE => DNNL_ARG_SCALE,
        SHIFT => DNNL_ARG_SHIFT,
        DX => DNNL_ARG_DIFF_SRC,
        DW => DNNL_ARG_DIFF_WEIGHTS,
        DY => DNNL_ARG_DIFF_DST,
        D_BIAS => DNNL_ARG_DIFF_BIAS,
        D_SCALE => DNNL_ARG_DIFF_SCALE,
        D_SHIFT => DNNL_ARG_DIFF_SHIFT,
        other => unreachable!("no layer that oneDNN runs has {other}"),
    }
}

/// A plain slot under other dims with as many elements.
fn reshaped(slot: &Slot, dims: &[usize]) -> Result<Slot> {
    assert_eq!(slot.layout.len(), dims.iter().product::<usize>());
    Ok(Slot { layout: Layout::new(dims, onednn::Format::Plain)?, ..slot.clone() })
}

fn transposed(slot: Slot) -> Result<Slot> {
    let [dims, strides] = [slot.layout.dims(), slot.layout.strides()].map(|values| {
        let mut swapped = values.to_vec();
        swapped.swap(values.len() - 2, values.len() - 1);
        swapped
    });
    Ok(Slot { layout: Layout::strided(&dims, &strides)?, ..slot })
}

/// One output of a matmul or a linear layer.
fn product(engine: &Engine, workload: &Workload, output: &Slot) -> Result<Vec<Step>> {
    let case = &workload.case;
    let Product { batch, rows, terms, columns } = case.product();
    let is_linear = case.op == Op::Linear;
    let matrix = |slot: &Slot| {
        let dims = match slot.name {
            X | DX => [batch, rows, terms],
            W | DW if is_linear => [batch, columns, terms],
            W | DW => [batch, terms, columns],
            BIAS | D_BIAS => [batch, 1, columns],
            _ => [batch, rows, columns],
        };
        reshaped(slot, &dims[usize::from(batch == 1)..])
    };
    let input =
        |role| matrix(workload.input(role).expect("the pass has the factors of its outputs"));
    // Each factor, and whether it is transposed.
    let factors = match output.name {
        Y => [(X, false), (W, is_linear)],
        DX => [(DY, false), (W, !is_linear)],
        DW if is_linear => [(DY, true), (X, false)],
        DW => [(X, true), (DY, false)],
        _ => return reduce(engine, Op::ReduceSum, &input(DY)?, &matrix(output)?),
    };
    let mut arguments = vec![Argument::given(DNNL_ARG_DST, matrix(output)?)];
    for (name, (role, is_transposed)) in [DNNL_ARG_SRC, DNNL_ARG_WEIGHTS].into_iter().zip(factors) {
        let slot = if is_transposed { transposed(input(role)?) } else { input(role) }?;
        let is_packed = (role, case.weights) == (W, Weights::Packed);
        let form = if is_packed { Form::Packed } else { Form::Given };
        arguments.push(Argument { name, slot, form });
    }
    for role in [BIAS, RESIDUAL].into_iter().filter(|&role| workload.input(role).is_some()) {
        arguments.push(Argument::given(name(role), input(role)?));
    }
    bind(engine, arguments, |descs| describe::matmul(engine, case, descs))
}

/// oneDNN chooses the layout of the weights, and of x and y unless they are channels-last.
fn convolution(engine: &Engine, workload: &Workload) -> Result<Vec<Step>> {
    let (case, mut arguments) = (&workload.case, arguments(workload));
    let (groups, w) = (case.groups(), case.weight_dims());
    for Argument { slot, form, .. } in &mut arguments {
        let is_weights = matches!(slot.name, W | DW);
        if is_weights && groups > 1 {
            *slot = reshaped(slot, &[&[groups, w[0] / groups], &w[1..]].concat())?;
        }
        *form = match slot.name {
            W if case.weights == Weights::Packed => Form::Packed,
            BIAS | D_BIAS => Form::Given,
            _ if !is_weights && case.format == Format::ChannelsLast => Form::Given,
            Y | DX | DW => Form::ChosenOutput,
            _ => Form::ChosenInput,
        };
    }
    bind(engine, arguments, |descs| describe::convolution(engine, case, descs))
}

fn pooling(engine: &Engine, workload: &Workload) -> Result<Vec<Step>> {
    let Workload { case, inputs, outputs, .. } = workload;
    let (input, output) = (Tensor::new(&inputs[inputs.len() - 1])?, Tensor::new(&outputs[0])?);
    if case.pass == Pass::Forward {
        let desc = describe::pooling(engine, case, [&input.desc, &output.desc], None)?;
        return Ok(vec![Step::timed(desc, vec![(DNNL_ARG_SRC, input), (DNNL_ARG_DST, output)])]);
    }
    let forward = describe::pooling(engine, case, [&output.desc, &input.desc], None)?;
    let desc = describe::pooling(engine, case, [&output.desc, &input.desc], Some(&forward))?;
    let mut backward =
        Step::timed(desc, vec![(DNNL_ARG_DIFF_DST, input), (DNNL_ARG_DIFF_SRC, output)]);
    if case.op != Op::MaxPool {
        return Ok(vec![backward]);
    }
    let indices = binding::buffer(&forward, DNNL_ARG_WORKSPACE)?;
    backward.tensors.push((DNNL_ARG_WORKSPACE, indices.clone()));
    let tensors = vec![
        (DNNL_ARG_SRC, Tensor::new(&inputs[0])?),
        (DNNL_ARG_DST, binding::buffer(&forward, DNNL_ARG_DST)?),
        (DNNL_ARG_WORKSPACE, indices),
    ];
    Ok(vec![Step { desc: forward, tensors, is_timed: false }, backward])
}

fn reduce(engine: &Engine, op: Op, x: &Slot, y: &Slot) -> Result<Vec<Step>> {
    if x.layout.len() == y.layout.len() {
        return skip("no reduction of one element");
    }
    let arguments = [(DNNL_ARG_SRC, x), (DNNL_ARG_DST, y)];
    let arguments = arguments.map(|(name, slot)| Argument::given(name, slot.clone()));
    bind(engine, arguments.into(), |descs| describe::reduction(engine, op, descs))
}
