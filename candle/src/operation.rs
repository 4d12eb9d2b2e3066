//! The operators and their gradients, on views.

use std::iter::zip;

use onednn::{
    Activation, Convolution, DataType, Format, LayerNorm, Layout, Matmul, Output, Result, Softmax,
    Tensor, TensorRef,
};

pub(crate) enum Operation {
    Softmax(Softmax<'static>),
    Gelu(Activation),
    /// With its ε.
    LayerNorm(f64),
    Matmul,
    Conv2d(Window),
}

pub(crate) struct Window {
    pub(crate) padding: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) groups: usize,
}

impl Operation {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Softmax(_) => "onednn-softmax",
            Self::Gelu(_) => "onednn-gelu",
            Self::LayerNorm(_) => "onednn-layer-norm",
            Self::Matmul => "onednn-matmul",
            Self::Conv2d(_) => "onednn-conv2d",
        }
    }

    /// The dims of the result. Inputs that do not fit each other get some dims, and `forward` then names the cause.
    pub(crate) fn result_dims(&self, inputs: &[TensorRef<'_>]) -> candle_core::Result<Vec<usize>> {
        let (first, last) = (inputs[0].dims(), inputs[inputs.len() - 1].dims());
        Ok(match (self, first, last) {
            (Self::Matmul, [a @ .., rows, _], [b @ .., _, columns]) => {
                let mut dims = if a.len() > b.len() { a } else { b }.to_vec();
                for (dim, (&a, &b)) in
                    zip(dims.iter_mut().rev(), zip(a.iter().rev(), b.iter().rev()))
                {
                    *dim = if a == 1 { b } else { a };
                }
                [dims, vec![*rows, *columns]].concat()
            }
            (Self::Matmul, ..) => candle_core::bail!(
                "expected two factors of rank 2 or more, got {first:?} and {last:?}"
            ),
            (Self::Conv2d(window), &[batch, _, height, width], &[channels, _, rows, columns]) => {
                vec![
                    batch,
                    channels,
                    window.positions(height, rows),
                    window.positions(width, columns),
                ]
            }
            (Self::Conv2d(_), ..) => {
                candle_core::bail!("expected x and a kernel of rank 4, got {first:?} and {last:?}")
            }
            _ => first.to_vec(),
        })
    }

    pub(crate) fn forward(&self, inputs: &[TensorRef<'_>], y: Output<'_>) -> Result<()> {
        let x = &inputs[0];
        match self {
            Self::Softmax(softmax) => softmax.forward(x, y),
            Self::Gelu(gelu) => gelu.forward(x, y),
            Self::LayerNorm(epsilon) => {
                LayerNorm::new(*epsilon).scale(inputs[1]).shift(inputs[2]).forward(x, y)
            }
            Self::Matmul => Matmul::new().forward(x, inputs[1], y),
            Self::Conv2d(window) => window.convolution().forward(x, inputs[1], y),
        }
    }

    /// Writes each of the gradients, of which there is one for each input.
    pub(crate) fn backward(
        &self,
        inputs: &[TensorRef<'_>],
        [y, dy]: &[TensorRef<'_>; 2],
        gradients: Vec<Output<'_>>,
    ) -> Result<()> {
        let (x, mut gradients) = (&inputs[0], gradients.into_iter());
        let mut next = || gradients.next().expect("each input has a gradient");
        match self {
            Self::Softmax(softmax) => softmax.backward_from_output(y, dy, next()),
            Self::Gelu(gelu) => gelu.backward(x, dy, next()),
            Self::LayerNorm(epsilon) => {
                // candle keeps nothing of a forward pass but its result.
                let lanes = Layout::new(&x.dims()[..x.dims().len() - 1], Format::Plain)?;
                let (mut mean, norm) =
                    (Tensor::zeros(lanes, DataType::F32)?, LayerNorm::new(*epsilon));
                let mut variance = Tensor::zeros(lanes, DataType::F32)?;
                norm.forward_training(x, Output::skip(x.dims()), &mut mean, &mut variance)?;
                norm.scale(inputs[1]).backward(
                    x,
                    &mean.view(),
                    &variance.view(),
                    dy,
                    next(),
                    next(),
                    next(),
                )
            }
            Self::Matmul => Matmul::new().backward(x, inputs[1], dy, next(), next()),
            Self::Conv2d(window) => {
                window.convolution().backward_data(dy, inputs[1], next())?;
                window.convolution().backward_weights(x, dy, next(), Output::skip(&[]))
            }
        }
    }
}

impl Window {
    fn convolution(&self) -> Convolution<'static> {
        let Self { padding, stride, dilation, groups } = *self;
        Convolution::new()
            .padding(&[padding])
            .stride(&[stride])
            .dilation(&[dilation])
            .groups(groups)
    }

    /// How often a kernel fits along an axis, or 0 if the settings make no sense.
    fn positions(&self, len: usize, taps: usize) -> usize {
        let count = || {
            let padded = self.padding.checked_mul(2)?.checked_add(len)?.checked_sub(1)?;
            let room = padded.checked_sub(taps.checked_sub(1)?.checked_mul(self.dilation)?)?;
            Some(room.checked_div(self.stride)? + 1)
        };
        count().unwrap_or(0)
    }
}
