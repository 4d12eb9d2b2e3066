//! The layers of the Inception. Each keeps what its backward pass needs, beside its x and y.

use std::iter::zip;

use onednn::Activation::Relu;
use onednn::{
    BatchNorm, Convolution, Input, Linear, Output, Pooling, PoolingIndices, Result, Tensor,
};

use super::FORWARD_FIRST;
use crate::profile::lap;

const EPSILON: f64 = 1e-5;
/// Each batch moves the running statistics by this part of the way to its own.
const MOMENTUM: f32 = 0.1;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Training,
    Inference,
}

pub trait Layer: Send + Sync {
    fn forward(&mut self, x: &dyn Input, mode: Mode) -> Result<Tensor>;

    /// Writes dx and the gradients of the parameters. The layer may reuse the memory of y and dy.
    fn backward(&mut self, x: &dyn Input, y: Tensor, dy: Tensor, dx: Output) -> Result<()>;

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        Vec::new()
    }
}

/// The description of a layer. A unit's number is its channels, in multiples of the network's width.
#[derive(Clone, Copy)]
pub enum Part {
    Unit1x1(usize),
    Unit3x3(usize),
    /// A unit of stride 2.
    Halving3x3(usize),
    /// A pooling of stride 2.
    MaxPooling,
    AveragePooling,
}

impl Part {
    /// The channels of the layer's output.
    pub fn outputs(self, inputs: usize, width: usize) -> usize {
        match self {
            Self::Unit1x1(count) | Self::Unit3x3(count) | Self::Halving3x3(count) => count * width,
            Self::MaxPooling | Self::AveragePooling => inputs,
        }
    }

    pub fn build(
        self,
        inputs: usize,
        outputs: usize,
        random: &mut fastrand::Rng,
    ) -> Result<Box<dyn Layer>> {
        let mut weights = |kernel| Parameter::random(&[outputs, inputs, kernel, kernel], random);
        let padded = Convolution::new().padding(&[1]);
        Ok(match self {
            Self::Unit1x1(_) => Box::new(Unit::new(Convolution::new(), weights(1)?)?),
            Self::Unit3x3(_) => Box::new(Unit::new(padded, weights(3)?)?),
            Self::Halving3x3(_) => Box::new(Unit::new(padded.stride(&[2]), weights(3)?)?),
            Self::MaxPooling => Box::new(Pool::new(Pooling::max(&[3, 3]).stride(&[2]))),
            Self::AveragePooling => Box::new(Pool::new(Pooling::average(&[3, 3]).stride(&[1]))),
        })
    }
}

/// A convolution, a batch norm and a relu.
struct Unit {
    convolution: Convolution<'static>,
    weights: Parameter,
    scale: Parameter,
    shift: Parameter,
    last_batch: Statistics,
    running: Statistics,
    /// The convolution's output, from the forward pass until the backward pass.
    convolved: Option<Tensor>,
}

impl Unit {
    fn new(convolution: Convolution<'static>, weights: Parameter) -> Result<Self> {
        let channels = weights.value.dims()[0];
        Ok(Self {
            convolution,
            weights,
            scale: Parameter::new(vector(1.0, channels)?)?,
            shift: Parameter::new(vector(0.0, channels)?)?,
            last_batch: Statistics::new(channels)?,
            running: Statistics::new(channels)?,
            convolved: None,
        })
    }
}

impl Layer for Unit {
    fn forward(&mut self, x: &dyn Input, mode: Mode) -> Result<Tensor> {
        let convolved = &*self.convolved.insert(self.convolution.apply(x, &self.weights.value)?);
        lap("convolution");
        let norm = BatchNorm::new(EPSILON).scale(&self.scale.value).shift(&self.shift.value);
        let mut y = Tensor::zeros_like(convolved)?;
        if mode == Mode::Training {
            let batch = &mut self.last_batch;
            norm.forward_training(convolved, &mut y, &mut batch.mean, &mut batch.variance)?;
            self.running.move_towards(batch, y.layout().len() / y.dims()[1])?;
        } else {
            norm.forward(convolved, &self.running.mean, &self.running.variance, &mut y)?;
        }
        lap("batch norm");
        Relu.forward_in_place(&mut y)?;
        lap("relu");
        Ok(y)
    }

    fn backward(&mut self, x: &dyn Input, y: Tensor, mut dy: Tensor, dx: Output) -> Result<()> {
        Relu.backward_from_output_in_place(&y, &mut dy)?;
        lap("relu backward");
        let convolved = self.convolved.take().expect(FORWARD_FIRST);
        // y is not needed again, so its memory takes the next gradient.
        let mut d_convolved = y;
        BatchNorm::new(EPSILON).scale(&self.scale.value).backward(
            &convolved,
            &self.last_batch.mean,
            &self.last_batch.variance,
            &dy,
            &mut d_convolved,
            &mut self.scale.gradient,
            &mut self.shift.gradient,
        )?;
        lap("batch norm backward");
        let no_bias = Output::skip(&[]);
        self.convolution.backward_weights(x, &d_convolved, &mut self.weights.gradient, no_bias)?;
        lap("convolution backward weights");
        self.convolution.backward_data(&d_convolved, &self.weights.value, dx)?;
        lap("convolution backward data");
        Ok(())
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        vec![&mut self.weights, &mut self.scale, &mut self.shift]
    }
}

/// The mean and the variance of each channel.
struct Statistics {
    mean: Tensor,
    variance: Tensor,
}

impl Statistics {
    fn new(channels: usize) -> Result<Self> {
        Ok(Self { mean: vector(0.0, channels)?, variance: vector(1.0, channels)? })
    }

    /// Each channel of the batch had `count` elements. As in PyTorch, the running variance is unbiased.
    fn move_towards(&mut self, batch: &Self, count: usize) -> Result<()> {
        let update = |running: &mut Tensor, batch: &Tensor, factor: f32| {
            for (running, batch) in zip(running.as_mut_slice::<f32>()?, batch.as_slice::<f32>()?) {
                *running += MOMENTUM * (batch * factor - *running);
            }
            Ok(())
        };
        update(&mut self.mean, &batch.mean, 1.0)?;
        update(&mut self.variance, &batch.variance, count as f32 / (count as f32 - 1.0).max(1.0))
    }
}

struct Pool {
    pooling: Pooling<'static>,
    indices: PoolingIndices,
}

impl Pool {
    fn new(pooling: Pooling<'static>) -> Self {
        Self { pooling: pooling.padding(&[1]), indices: PoolingIndices::new() }
    }
}

impl Layer for Pool {
    fn forward(&mut self, x: &dyn Input, _: Mode) -> Result<Tensor> {
        self.pooling.apply_training(x, &mut self.indices).inspect(|_| lap("pooling"))
    }

    fn backward(&mut self, _x: &dyn Input, _y: Tensor, dy: Tensor, dx: Output) -> Result<()> {
        self.pooling.backward(&self.indices, &dy, dx).inspect(|()| lap("pooling backward"))
    }
}

/// The average of each channel, and a linear layer that makes logits of them.
pub struct Classifier {
    weights: Parameter,
    bias: Parameter,
    /// The averages, of dims `[N, C, 1, 1]`, from the forward pass until the backward pass.
    pooled: Option<Tensor>,
}

impl Classifier {
    pub fn new(channels: usize, classes: usize, random: &mut fastrand::Rng) -> Result<Self> {
        let weights = Parameter::random(&[classes, channels], random)?;
        Ok(Self { weights, bias: Parameter::new(vector(0.0, classes)?)?, pooled: None })
    }

    pub fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let pooled = self.pooled.insert(Pooling::global_average().apply(x)?);
        let rows = pooled.reshape(&x.dims()[..2])?;
        Linear::new().bias(&self.bias.value).apply(rows, &self.weights.value)
    }

    /// Writes the gradients of the parameters, and returns dx.
    pub fn backward(&mut self, x: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let pooled = self.pooled.take().expect(FORWARD_FIRST);
        let rows = pooled.reshape(&x.dims()[..2])?;
        let linear = Linear::new();
        linear.backward_weights(rows, dy, &mut self.weights.gradient, &mut self.bias.gradient)?;
        let mut d_pooled = Tensor::zeros_like(&pooled)?;
        linear.backward_data(dy, &self.weights.value, d_pooled.view_mut().reshape(rows.dims())?)?;
        let mut dx = Tensor::zeros_like(x)?;
        Pooling::global_average().backward(&PoolingIndices::new(), &d_pooled, &mut dx)?;
        lap("classifier");
        Ok(dx)
    }

    pub fn parameters(&mut self) -> [&mut Parameter; 2] {
        [&mut self.weights, &mut self.bias]
    }
}

pub struct Parameter {
    pub value: Tensor,
    pub gradient: Tensor,
}

impl Parameter {
    fn new(value: Tensor) -> Result<Self> {
        Ok(Self { gradient: Tensor::zeros_like(&value)?, value })
    }

    /// The values are uniform within 1 / √inputs, as PyTorch starts its layers.
    fn random(dims: &[usize], random: &mut fastrand::Rng) -> Result<Self> {
        let inputs: usize = dims[1..].iter().product();
        let value = |_| (2.0 * random.f32() - 1.0) / (inputs as f32).sqrt();
        Self::new(Tensor::from_slice(&Vec::from_iter((0..dims[0] * inputs).map(value)), dims)?)
    }
}

fn vector(value: f32, len: usize) -> Result<Tensor> {
    Tensor::from_slice(&vec![value; len], &[len])
}
