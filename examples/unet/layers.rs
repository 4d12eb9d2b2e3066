//! The layers. Each computes its output, and records on a tape how to go back through it.

use fastrand::Rng;
use onednn::{
    Activation, Convolution, DataType, GroupNorm, Output, Pooling, PoolingIndices, Result, Tensor,
    TransposedConvolution,
};

use crate::parameter::Parameter;

/// The axis of the channels, in dims of `[N, C, H, W]`.
pub const CHANNELS: isize = 1;

/// Takes the gradient of a layer's output and a learning rate, improves the layer's parameters, and returns
/// the gradient of its input.
type Backward<'a> = Box<dyn FnOnce(Tensor, f32) -> Result<Tensor> + 'a>;

/// The way back through some layers.
#[derive(Default)]
pub struct Tape<'a>(Vec<Backward<'a>>);

impl<'a> Tape<'a> {
    pub fn record(&mut self, backward: impl FnOnce(Tensor, f32) -> Result<Tensor> + 'a) {
        self.0.push(Box::new(backward));
    }

    /// Goes back through the layers, from the last to the first.
    pub fn learn(self, dy: Tensor, rate: f32) -> Result<Tensor> {
        self.0.into_iter().try_rfold(dy, |dy, backward| backward(dy, rate))
    }
}

/// A convolution that keeps the size of its images.
pub struct Conv {
    operator: Convolution<'static>,
    weights: Parameter,
    bias: Parameter,
}

impl Conv {
    pub fn new(inputs: usize, outputs: usize, side: usize, rng: &mut Rng) -> Result<Self> {
        Ok(Self {
            operator: Convolution::new().padding(&[side / 2]),
            weights: Parameter::random(&[outputs, inputs, side, side], inputs * side * side, rng)?,
            bias: Parameter::filled(outputs, 0.0)?,
        })
    }

    pub fn forward<'a>(&'a mut self, x: Tensor, tape: &mut Tape<'a>) -> Result<Tensor> {
        let Self { operator, weights, bias } = self;
        let y = operator.bias(&bias.value).apply(&x, &weights.value)?;
        tape.record(move |dy, rate| {
            let mut dx = Tensor::zeros_like(&x)?;
            operator.backward_data(&dy, &weights.value, &mut dx)?;
            operator.backward_weights(&x, &dy, &mut weights.gradient, &mut bias.gradient)?;
            weights.descend(rate)?;
            bias.descend(rate)?;
            Ok(dx)
        });
        Ok(y)
    }
}

/// A transposed convolution that turns each pixel into four.
pub struct Enlargement {
    weights: Parameter,
}

impl Enlargement {
    pub fn new(inputs: usize, outputs: usize, rng: &mut Rng) -> Result<Self> {
        Ok(Self { weights: Parameter::random(&[inputs, outputs, 2, 2], inputs, rng)? })
    }

    pub fn forward<'a>(&'a mut self, x: Tensor, tape: &mut Tape<'a>) -> Result<Tensor> {
        let (operator, weights) = (TransposedConvolution::new().stride(&[2]), &mut self.weights);
        let y = operator.apply(&x, &weights.value)?;
        tape.record(move |dy, rate| {
            let mut dx = Tensor::zeros_like(&x)?;
            operator.backward_data(&dy, &weights.value, &mut dx)?;
            operator.backward_weights(&x, &dy, &mut weights.gradient, Output::skip(&[]))?;
            weights.descend(rate)?;
            Ok(dx)
        });
        Ok(y)
    }
}

/// A group norm. Unlike a batch norm, it works on small batches, and is the same in training and in use.
pub struct Norm {
    scale: Parameter,
    shift: Parameter,
}

impl Norm {
    const GROUPS: usize = 4;

    pub fn new(channels: usize) -> Result<Self> {
        Ok(Self {
            scale: Parameter::filled(channels, 1.0)?,
            shift: Parameter::filled(channels, 0.0)?,
        })
    }

    pub fn forward<'a>(&'a mut self, x: Tensor, tape: &mut Tape<'a>) -> Result<Tensor> {
        let Self { scale, shift } = self;
        let operator = GroupNorm::new(Self::GROUPS, 1e-5);
        let per_group = || Tensor::zeros(&[x.dims()[0], Self::GROUPS], DataType::F32);
        let (mut y, mut mean, mut variance) = (Tensor::zeros_like(&x)?, per_group()?, per_group()?);
        let affine = operator.scale(&scale.value).shift(&shift.value);
        affine.forward_training(&x, &mut y, &mut mean, &mut variance)?;
        tape.record(move |dy, rate| {
            let mut dx = Tensor::zeros_like(&x)?;
            let (d_scale, d_shift) = (&mut scale.gradient, &mut shift.gradient);
            let scaled = operator.scale(&scale.value);
            scaled.backward(x, mean, variance, dy, &mut dx, d_scale, d_shift)?;
            scale.descend(rate)?;
            shift.descend(rate)?;
            Ok(dx)
        });
        Ok(y)
    }
}

pub fn hardswish(x: Tensor, tape: &mut Tape<'_>) -> Result<Tensor> {
    let y = Activation::Hardswish.apply(&x)?;
    tape.record(move |mut gradient, _| {
        Activation::Hardswish.backward_in_place(x, &mut gradient)?;
        Ok(gradient)
    });
    Ok(y)
}

/// Keeps the largest of each 2x2 pixels.
pub fn max_pool(x: &Tensor, tape: &mut Tape<'_>) -> Result<Tensor> {
    let (operator, mut indices) = (Pooling::max(&[2, 2]), PoolingIndices::new());
    let y = operator.apply_training(x, &mut indices)?;
    let mut dx = Tensor::zeros_like(x)?;
    tape.record(move |dy, _| {
        operator.backward(&indices, dy, &mut dx)?;
        Ok(dx)
    });
    Ok(y)
}
