//! The operators and their gradients, on views.

use onednn::{
    Activation, Convolution, LayerNorm, Matmul, Operator, Output, Pass, Result, Softmax, Tensor,
    TensorRef,
};

/// An operator of `onednn`, under the name that candle's errors show.
pub(crate) struct Operation {
    pub(crate) name: &'static str,
    kind: Kind,
}

/// Operators differ here only in what their gradients need.
enum Kind {
    /// One backward pass gives all gradients, from the inputs or from the result.
    Simple(Box<dyn Operator>),
    /// The second and third inputs are its scale and shift.
    LayerNorm(Box<LayerNorm<'static>>),
    /// Each input has a backward pass of its own.
    Convolution(Box<Convolution<'static>>),
}

impl Operation {
    pub(crate) fn softmax(softmax: Softmax<'static>) -> Self {
        Self { name: "onednn-softmax", kind: Kind::Simple(Box::new(softmax)) }
    }

    pub(crate) fn gelu(gelu: Activation) -> Self {
        Self { name: "onednn-gelu", kind: Kind::Simple(Box::new(gelu)) }
    }

    pub(crate) fn matmul() -> Self {
        Self { name: "onednn-matmul", kind: Kind::Simple(Box::new(Matmul::new())) }
    }

    pub(crate) fn layer_norm(norm: LayerNorm<'static>) -> Self {
        Self { name: "onednn-layer-norm", kind: Kind::LayerNorm(norm.into()) }
    }

    pub(crate) fn conv2d(convolution: Convolution<'static>) -> Self {
        Self { name: "onednn-conv2d", kind: Kind::Convolution(convolution.into()) }
    }

    /// Lends the operator, and the inputs that it does not hold.
    fn with_operator<R>(
        &self,
        inputs: &[TensorRef<'_>],
        work: impl FnOnce(&dyn Operator, &[TensorRef<'_>]) -> R,
    ) -> R {
        match &self.kind {
            Kind::Simple(operator) => work(&**operator, inputs),
            Kind::LayerNorm(norm) => work(&norm.scale(inputs[1]).shift(inputs[2]), &inputs[..1]),
            Kind::Convolution(convolution) => work(&**convolution, inputs),
        }
    }

    pub(crate) fn result_dims(&self, inputs: &[TensorRef<'_>]) -> Result<Vec<usize>> {
        self.with_operator(inputs, |operator, inputs| {
            Ok(operator.output_layouts(Pass::Forward, inputs)?[0].0.dims().to_vec())
        })
    }

    pub(crate) fn forward(&self, inputs: &[TensorRef<'_>], y: &mut [Output<'_>]) -> Result<()> {
        self.with_operator(inputs, |operator, inputs| operator.run(Pass::Forward, inputs, y))
    }

    /// Writes each of the gradients, of which there is one for each input.
    pub(crate) fn backward(
        &self,
        inputs: &[TensorRef<'_>],
        &[y, dy]: &[TensorRef<'_>; 2],
        mut gradients: Vec<Output<'_>>,
    ) -> Result<()> {
        let x = inputs[0];
        self.with_operator(inputs, |operator, inputs| match self.kind {
            Kind::Simple(_) if operator.signature(Pass::Backward).is_ok() => {
                operator.run(Pass::Backward, &[inputs, &[dy]].concat(), &mut gradients)
            }
            Kind::Simple(_) => operator.run(Pass::BackwardFromOutput, &[y, dy], &mut gradients),
            Kind::LayerNorm(_) => {
                // candle keeps nothing of a forward pass but its result, so the statistics are found again.
                let (layout, data_type) =
                    operator.output_layouts(Pass::ForwardTraining, inputs)?[1];
                let mut mean = Tensor::zeros(layout, data_type)?;
                let mut variance = Tensor::zeros_like(&mean)?;
                let outputs = &mut [Output::skip(x.dims()), mean.overwrite(), variance.overwrite()];
                operator.run(Pass::ForwardTraining, inputs, outputs)?;
                operator.run(Pass::Backward, &[x, mean.view(), variance.view(), dy], &mut gradients)
            }
            Kind::Convolution(_) => {
                gradients.push(Output::skip(&[]));
                let (dx, dw_and_db) = gradients.split_at_mut(1);
                operator.run(Pass::BackwardData, &[dy, inputs[1]], dx)?;
                operator.run(Pass::BackwardWeights, &[x, dy], dw_and_db)
            }
        })
    }
}
