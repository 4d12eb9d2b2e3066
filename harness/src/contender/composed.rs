//! Attention composed of this crate's matmul and softmax, on whole matrices that are allocated once.

use std::time::Duration;

use anyhow::{Context as _, Result};
use onednn::{Context, Matmul, Softmax, Tensor, TensorRef};
use onednn_catalog::name::*;

use super::{Contender, Turn, skip};
use crate::attention::Scores;
use crate::choices::Pass;
use crate::workload::{Views, Workload};

pub struct Composed {
    context: Context,
    /// The keys before the first query's own, if it is causal.
    causal: Option<usize>,
    /// `[N, H, Lq, Lk]`. A backward pass finds those of an untimed forward pass here.
    probabilities: Tensor,
    /// Their gradient, in a backward pass.
    gradients: Option<Tensor>,
}

/// The dims in which the heads of a group are further rows, so that each key is read once.
fn by_group(dims: &[usize], key_heads: usize) -> [usize; 4] {
    [dims[0], key_heads, dims[1] / key_heads * dims[2], dims[3]]
}

fn grouped(tensor: TensorRef<'_>, key_heads: usize) -> onednn::Result<TensorRef<'_>> {
    tensor.reshape(&by_group(tensor.dims(), key_heads))
}

fn softmax<'a>(
    inputs: &onednn_catalog::Views<'a>,
    causal: Option<usize>,
    context: &'a Context,
) -> onednn::Result<Softmax<'a>> {
    let temperature = (inputs[&X].dims()[3] as f64).sqrt();
    let mut softmax = Softmax::new(-1).temperature(temperature).context(context);
    softmax = causal.into_iter().fold(softmax, Softmax::causal);
    softmax = inputs.get(&BIAS).into_iter().fold(softmax, Softmax::bias);
    softmax = inputs.get(&MASK).into_iter().fold(softmax, Softmax::mask);
    if let Some(lengths) = inputs.get(&LENGTHS) {
        softmax = softmax.lengths(lengths.reshape(&[lengths.dims()[0], 1, 1])?);
    }
    Ok(softmax)
}

impl Composed {
    pub fn new(workload: &mut Workload) -> Result<Self> {
        let case = workload.case.clone();
        if case.pass == Pass::BackwardWeights {
            return skip("no gradient of the bias");
        }
        let (context, causal) = (case.context()?, case.cached_keys());
        let inputs = workload.views()?.inputs;
        let (q, k) = (grouped(inputs[&X], inputs[&K].dims()[1])?, inputs[&K].transpose(2, 3)?);
        let score_dims = Scores::of_queries_and_keys(&case).dims;
        let mut probabilities = Tensor::zeros(&score_dims, case.element.into())?;
        let by_group = by_group(&score_dims, k.dims()[1]);
        let scores = probabilities.view_mut().reshape(&by_group)?;
        Matmul::new().context(&context).forward(q, k, scores)?;
        softmax(&inputs, causal, &context)?.forward_in_place(&mut probabilities)?;
        let gradients = (case.pass == Pass::Backward).then(|| probabilities.clone());
        Ok(Self { context, causal, probabilities, gradients })
    }
}

impl Contender for Composed {
    fn implementation(&self) -> &str {
        "Matmul + Softmax + Matmul"
    }

    fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
        let Self { context, causal, probabilities, gradients } = self;
        let Views { inputs, outputs } = workload.views()?;
        let (matmul, softmax) =
            (Matmul::new().context(context), softmax(&inputs, *causal, context)?);
        let (k, v, key_heads) = (inputs[&K].transpose(2, 3)?, inputs[&V], inputs[&K].dims()[1]);
        let (q, scores) =
            (grouped(inputs[&X], key_heads)?, by_group(probabilities.dims(), key_heads));
        let mut outputs = outputs.into_iter();
        let mut next_output = || {
            let output = outputs.next().context("the pass lacks an output")?;
            let dims = by_group(output.dims(), key_heads);
            anyhow::Ok(output.reshape(&dims)?)
        };
        let Some(gradients) = gradients else {
            let mut y = next_output()?;
            return turn.time(|| {
                matmul.forward(q, k, probabilities.view_mut().reshape(&scores)?)?;
                softmax.forward_in_place(&mut *probabilities)?;
                Ok(matmul.forward(probabilities.reshape(&scores)?, v, &mut y)?)
            });
        };
        let dy = grouped(inputs[&DY], key_heads)?;
        let (mut dq, mut dk, mut dv) =
            (next_output()?, next_output()?.transpose(2, 3)?, next_output()?);
        turn.time(|| {
            let by_group = gradients.view_mut().reshape(&scores)?;
            matmul.backward(probabilities.reshape(&scores)?, v, dy, by_group, &mut dv)?;
            softmax.backward_from_output_in_place(&*probabilities, &mut *gradients)?;
            Ok(matmul.backward(q, k, gradients.reshape(&scores)?, &mut dq, &mut dk)?)
        })
    }
}
