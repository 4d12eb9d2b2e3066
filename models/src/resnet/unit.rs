//! One convolution of the network, on floats or on bytes.

use anyhow::Result;
use onednn::{Activation, Convolution, DataType, PackedWeights, Pooling, Quantize, Scale, Tensor};

use super::Mode;
use super::filters::Filters;

/// A tensor between two layers. One of bytes has a scale.
pub struct Features {
    pub tensor: Tensor,
    pub scale: Option<Scale<'static>>,
}

impl Features {
    /// A maximum is one of its inputs, so bytes keep their scale.
    pub fn max_pooled(&self, pooling: Pooling) -> onednn::Result<Self> {
        let tensor = match self.scale {
            Some(scale) => pooling.quantized(scale).output(scale).apply(&self.tensor)?,
            None => pooling.apply(&self.tensor)?,
        };
        Ok(Self { tensor, scale: self.scale })
    }
}

/// A convolution, with the batch norm and the relu after it.
pub struct Unit {
    pub name: String,
    convolution: Convolution<'static>,
    weights: PackedWeights,
    bias: Vec<f32>,
    quantized: Option<Quantized>,
}

struct Quantized {
    weight_steps: Vec<f32>,
    output: Scale<'static>,
}

impl Unit {
    pub fn new(filters: Filters, mode: Mode) -> Result<Self> {
        let offsets = vec![0.0; filters.shape.inputs];
        Self::with_offsets(filters, mode, &offsets)
    }

    /// For an input that has its border already.
    pub fn unpadded(self) -> Self {
        Self { convolution: self.convolution.padding(&[0]), ..self }
    }

    /// For an input that, in int8, has an offset added to each channel.
    pub fn with_offsets(mut filters: Filters, mode: Mode, offsets: &[f32]) -> Result<Self> {
        let quantized = match mode {
            Mode::Int8(scales) => Some(Quantized {
                weight_steps: filters.round(offsets),
                output: Scale::for_range(0.0, scales.limit(&filters.name)?),
            }),
            Mode::F32 | Mode::Bf16 | Mode::Balanced => None,
        };
        let Filters { name, shape, weights, bias, .. } = filters;
        let weights = Tensor::from_vec(weights, &shape.dims())?;
        let weights = match (&quantized, mode) {
            (Some(it), _) => {
                Quantize::new(Scale::symmetric(&it.weight_steps)).axis(0).apply(weights)?
            }
            (None, Mode::Bf16) => weights.to_type(DataType::Bf16)?,
            (None, _) => weights,
        };
        let convolution = Convolution::new()
            .stride(&[shape.stride])
            .padding(&[shape.kernel / 2])
            .activation(Activation::Relu)
            .winograd();
        Ok(Self { name, convolution, weights: PackedWeights::new(weights)?, bias, quantized })
    }

    pub fn apply(&self, x: &Features, residual: Option<&Features>) -> onednn::Result<Features> {
        let mut layer = self.convolution.bias(&self.bias[..]);
        if let Some(Features { tensor, scale: None }) = residual {
            layer = layer.residual(tensor);
        }
        let Some((quantized, x_scale)) = self.quantized.as_ref().zip(x.scale) else {
            return Ok(Features { tensor: layer.apply(&x.tensor, &self.weights)?, scale: None });
        };
        let mut layer = layer.quantized(x_scale, Scale::symmetric(&quantized.weight_steps));
        if let Some(Features { tensor, scale: Some(scale) }) = residual {
            layer = layer.residual(tensor, *scale);
        }
        let tensor = layer.output(quantized.output).apply(&x.tensor, &self.weights)?;
        Ok(Features { tensor, scale: Some(quantized.output) })
    }
}
