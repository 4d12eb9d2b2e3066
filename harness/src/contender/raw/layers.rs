//! The primitives of a layer, and the tensors that each is given.

use std::iter::zip;

use anyhow::Result;
use onednn::Layout;
use onednn_catalog::name::*;
use onednn_sys::*;

use super::binding::{Argument, Form, Request, arguments};
use super::{Raw, Runs, describe, implementation};
use crate::case::Case;
use crate::choices::{Format, Op, Pass, Weights};
use crate::contender::skip;
use crate::layer::{Sizes, Window};
use crate::memory::Slot;
use crate::shapes::Shapes;
use crate::workload::Workload;

/// A slot under other dims with as many elements.
fn reshaped(slot: &Slot, dims: &[usize]) -> Result<Slot> {
    if slot.layout.dims() == dims {
        return Ok(slot.clone());
    }
    if slot.format != Format::Plain {
        return skip("only plain tensors are reshaped into matrices");
    }
    assert_eq!(slot.layout.len(), dims.iter().product::<usize>());
    Ok(Slot { layout: Layout::new(dims, onednn::Format::Plain)?, ..slot.clone() })
}

fn transposed(slot: Slot) -> Result<Slot> {
    let rows = slot.layout.dims().len() - 2;
    swapped(slot, rows)
}

/// The slot with an axis and the next one exchanged.
fn swapped(slot: Slot, axis: usize) -> Result<Slot> {
    let [dims, strides] = [slot.layout.dims(), slot.layout.strides()].map(|values| {
        let mut swapped = values.to_vec();
        swapped.swap(axis, axis + 1);
        swapped
    });
    Ok(Slot { layout: Layout::strided(&dims, &strides)?, ..slot })
}

/// One output of a matmul or a linear layer.
pub fn product(raw: &mut Raw, workload: &Workload, output: &Slot) -> Result<()> {
    let case = &workload.case;
    let (x, w, is_linear) = (case.x_dims(), case.weight_dims(), case.op == Op::Linear);
    if case.weights == Weights::Int4 {
        return skip("no weights of 4 bits");
    }
    if case.has_broadcast_batch() && case.pass != Pass::Forward {
        return skip("no gradient of batches that broadcast");
    }
    // oneDNN takes the batches as they are, unless all are plain and can be merged into one.
    let formats = [case.format, case.y_format(), case.weight_format];
    let keeps_batches =
        case.has_broadcast_batch() || (w.len() > 2 && formats != [Format::Plain; 3]);
    // Weights of rank 2 make one matrix of all the rows of x.
    let (batch, terms) = (w[..w.len() - 2].iter().product(), x[x.len() - 1]);
    let rows = x.iter().product::<usize>() / batch / terms;
    let columns = if is_linear { w[0] } else { w[w.len() - 1] };
    let matrix = |slot: &Slot| {
        let dims = match slot.name {
            _ if keeps_batches => return Ok(slot.clone()),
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
        _ => return reduce(raw, case, Op::ReduceSum, &input(DY)?, &matrix(output)?),
    };
    let mut arguments = vec![Argument::named(DNNL_ARG_DST, &matrix(output)?)];
    for (name, (role, is_transposed)) in [DNNL_ARG_SRC, DNNL_ARG_WEIGHTS].into_iter().zip(factors) {
        let slot = if is_transposed { transposed(input(role)?) } else { input(role) }?;
        let is_packed = role == W && case.weights != Weights::Plain;
        let form = if is_packed { Form::Packed } else { Form::Given };
        arguments.push(Argument { name, slot, form });
    }
    for role in [BIAS, RESIDUAL].into_iter().filter(|&role| workload.input(role).is_some()) {
        arguments.push(Argument::new(&input(role)?));
    }
    raw.bind(case, arguments, describe::matmul)
}

/// oneDNN chooses the layout of the weights. It chooses that of x and y too if both are plain, or if
/// it has no generated code for a blocked one.
pub fn convolution(raw: &mut Raw, workload: &Workload) -> Result<()> {
    let case = &workload.case;
    let given = convolution_arguments(workload, true)?;
    let takes_images = match (case.format, case.y_format()) {
        (Format::Plain, Format::Plain) => false,
        (Format::ChannelsLast, Format::ChannelsLast) => true,
        _ => describe::convolution(&Request::new(&raw.engine, case, &given)?)
            .and_then(|primitive| implementation(&primitive))
            .is_ok_and(|name| !name.contains("ref") && !name.contains("gemm:")),
    };
    let arguments = if takes_images { given } else { convolution_arguments(workload, false)? };
    raw.bind(case, arguments, describe::convolution)
}

fn convolution_arguments(workload: &Workload, takes_images: bool) -> Result<Vec<Argument>> {
    let (case, mut arguments) = (&workload.case, arguments(workload));
    let (groups, w) = (case.groups(), case.weight_dims());
    for Argument { slot, form, .. } in &mut arguments {
        let is_weights = matches!(slot.name, W | DW);
        if is_weights && groups > 1 {
            *slot = reshaped(slot, &[&[groups, w[0] / groups], &w[1..]].concat())?;
        }
        if is_weights && case.op == Op::TransposedConvolution {
            // oneDNN has the output's channels first, as in a convolution.
            *slot = swapped(slot.clone(), usize::from(groups > 1))?;
        }
        *form = match slot.name {
            W if case.weights == Weights::Packed => Form::Packed,
            BIAS | D_BIAS => Form::Given,
            _ if !is_weights && takes_images => Form::Given,
            Y | DX | DW => Form::ChosenOutput,
            _ => Form::ChosenInput,
        };
    }
    Ok(arguments)
}

/// An adaptive pooling whose windows are all alike is an ordinary one.
pub fn resize(raw: &mut Raw, workload: &Workload) -> Result<()> {
    let (case, x) = (&workload.case, workload.case.x_dims());
    let sizes = || zip(&x[2..], &case.parts()[1]);
    let op = match case.op {
        Op::AdaptiveAveragePool => Op::AveragePool,
        Op::AdaptiveMaxPool => Op::MaxPool,
        Op::ResizeNearest if !sizes().all(|(&from, to)| to.is_multiple_of(from)) => {
            return skip("its nearest is resize_nearest_exact, which differs at these sizes");
        }
        _ => return raw.bind(case, arguments(workload), describe::resampling),
    };
    if !sizes().all(|(from, &to)| from.is_multiple_of(to)) {
        return skip("no windows of unequal sizes");
    }
    let Ok(kernel) = Sizes::of_each_axis(sizes().map(|(from, to)| from / to).collect()) else {
        return skip("its pooling is given no window of over a million positions along an axis");
    };
    let window = Window { kernel: Some(kernel), ..Window::default() };
    pooling(raw, workload, &Case { op, shapes: Shapes::new(&[x])?, window, ..case.clone() })
}

pub fn pooling(raw: &mut Raw, workload: &Workload, case: &Case) -> Result<()> {
    let arguments = arguments(workload);
    let forward = describe::pooling(&Request::new(&raw.engine, case, &arguments)?, None)?;
    if case.pass == Pass::Forward {
        return raw.bind(case, arguments, |_| Ok(forward));
    }
    if case.pass == Pass::ForwardTraining {
        let (x, y) = (raw.tensor(&workload.inputs[0])?, raw.tensor(&workload.outputs[0])?);
        let indices = (DNNL_ARG_WORKSPACE, raw.buffer(&forward, DNNL_ARG_WORKSPACE)?);
        return raw.add_step(
            &forward,
            &[(DNNL_ARG_SRC, x), (DNNL_ARG_DST, y), indices],
            Runs::InEachCall,
        );
    }
    let backward =
        describe::pooling(&Request::new(&raw.engine, case, &arguments)?, Some(&forward))?;
    let dy = raw.tensor(workload.input(DY).expect("a gradient starts from dy"))?;
    let mut tensors =
        vec![(DNNL_ARG_DIFF_DST, dy), (DNNL_ARG_DIFF_SRC, raw.tensor(&workload.outputs[0])?)];
    // Only the gradient of a maximum reads x, through the indices that a forward pass finds.
    if let Some(x) = workload.input(X) {
        let indices = (DNNL_ARG_WORKSPACE, raw.buffer(&forward, DNNL_ARG_WORKSPACE)?);
        let y = (DNNL_ARG_DST, raw.buffer(&forward, DNNL_ARG_DST)?);
        raw.add_step(&forward, &[(DNNL_ARG_SRC, raw.tensor(x)?), y, indices.clone()], Runs::Once)?;
        tensors.push(indices);
    }
    raw.add_step(&backward, &tensors, Runs::InEachCall)
}

pub fn reduce(raw: &mut Raw, case: &Case, op: Op, x: &Slot, y: &Slot) -> Result<()> {
    if x.layout.len() == y.layout.len() {
        return skip("no reduction of one element");
    }
    let arguments = vec![Argument::named(DNNL_ARG_SRC, x), Argument::named(DNNL_ARG_DST, y)];
    raw.bind(case, arguments, |request| describe::reduction(request, op))
}
