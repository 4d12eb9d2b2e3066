//! A small Inception-BN for grey images, with its backward pass written out.

use std::iter::zip;

use onednn::Activation::Relu;
use onednn::{
    BatchNorm, Concat, Convolution, CrossEntropy, Input, Linear, Output, Pooling, PoolingIndices,
    Result, Softmax, Tensor, TensorMut, TensorRef,
};

use crate::profile::lap;

pub const CLASSES: usize = 10;
const EPSILON: f64 = 1e-5;

/// A block's channels, in multiples of the network's width: those of a 1x1 unit, of a 3x3 one, of two
/// 3x3 ones, and of a 1x1 unit after a pooling. A block that lacks the first and last halves the image.
const BLOCKS: [[usize; 4]; 5] =
    [[1, 2, 1, 1], [0, 2, 1, 0], [2, 3, 2, 1], [0, 3, 2, 0], [4, 4, 2, 2]];

pub struct Parameter {
    pub value: Tensor,
    pub gradient: Tensor,
}

pub struct Inception {
    stem: Chain,
    blocks: Vec<Block>,
    classifier: [Parameter; 2],
}

/// Branches on one input, whose outputs are joined.
struct Block {
    branches: Vec<Chain>,
    joined: Option<Tensor>,
}

struct Chain {
    layers: Vec<Layer>,
    /// One for each layer, from the forward pass until the backward one.
    outputs: Vec<Tensor>,
}

enum Layer {
    Unit(Box<Unit>),
    Pooling(Box<(Pooling<'static>, PoolingIndices)>),
}

/// A convolution, a batch norm and a relu.
struct Unit {
    convolution: Convolution<'static>,
    /// The weights, the scale and the shift.
    parameters: [Parameter; 3],
    /// The mean and the variance of the last batch, and their running averages.
    statistics: [[Tensor; 2]; 2],
    convolved: Option<Tensor>,
}

impl Inception {
    pub fn new(width: usize, random: &mut fastrand::Rng) -> Result<Self> {
        let mut unit = |inputs, outputs, kernel, stride| {
            Unit::layer([inputs, outputs, kernel, stride], random)
        };
        let pooling = |pooling: Pooling<'static>, stride| {
            Layer::Pooling(Box::new((
                pooling.stride(&[stride]).padding(&[1]),
                PoolingIndices::new(),
            )))
        };
        let (mut inputs, mut blocks) = (2 * width, Vec::new());
        let stem = Chain::new(vec![unit(1, inputs, 3, 1)?, pooling(Pooling::max(&[3, 3]), 2)]);
        for [single, small, large, pooled] in
            BLOCKS.map(|block| block.map(|channels| channels * width))
        {
            let stride = if single == 0 { 2 } else { 1 };
            let mut branches = vec![
                vec![unit(inputs, small, 1, 1)?, unit(small, small, 3, stride)?],
                vec![
                    unit(inputs, large, 1, 1)?,
                    unit(large, large, 3, 1)?,
                    unit(large, large, 3, stride)?,
                ],
            ];
            if single == 0 {
                branches.push(vec![pooling(Pooling::max(&[3, 3]), 2)]);
                inputs += small + large;
            } else {
                branches.push(vec![unit(inputs, single, 1, 1)?]);
                branches
                    .push(vec![pooling(Pooling::average(&[3, 3]), 1), unit(inputs, pooled, 1, 1)?]);
                inputs = single + small + large + pooled;
            }
            blocks.push(Block {
                branches: branches.into_iter().map(Chain::new).collect(),
                joined: None,
            });
        }
        let classifier = [
            Parameter::random(&[CLASSES, inputs], random)?,
            Parameter::new(Tensor::from_slice(&[0.0_f32; CLASSES], &[CLASSES])?)?,
        ];
        Ok(Self { stem, blocks, classifier })
    }

    pub fn parameters(&mut self) -> impl Iterator<Item = &mut Parameter> {
        let chains = [&mut self.stem]
            .into_iter()
            .chain(self.blocks.iter_mut().flat_map(|block| &mut block.branches));
        let of_units = chains.flat_map(|chain| &mut chain.layers).flat_map(|layer| match layer {
            Layer::Unit(unit) => &mut unit.parameters[..],
            Layer::Pooling(_) => &mut [],
        });
        of_units.chain(&mut self.classifier)
    }

    /// The log-probabilities of channels-last images of dims `[N, 1, H, W]`, by the running statistics.
    pub fn predict(&mut self, images: &TensorRef) -> Result<Tensor> {
        Softmax::log(1).apply(self.forward(images, false)?.1)
    }

    /// Sets the gradient of each parameter, and returns the mean cross-entropy.
    pub fn learn(&mut self, images: &TensorRef, labels: &[u8]) -> Result<f32> {
        let ((pooled, mut d_logits), mut loss) = (self.forward(images, true)?, [0.0]);
        CrossEntropy::new(1).forward_training_in_place(
            &mut d_logits.view_mut(),
            &labels.tensor()?,
            TensorMut::new(&mut loss, &[])?,
        )?;
        let ([weights, bias], rows, mut d_pooled) =
            (&mut self.classifier, &pooled.dims()[..2], zeros_like(&pooled)?);
        Linear::new().backward_weights(
            &pooled.view().reshape(rows)?,
            &d_logits.view(),
            &mut weights.gradient,
            &mut bias.gradient,
        )?;
        Linear::new().backward_data(
            &d_logits.view(),
            weights.value.view(),
            d_pooled.view_mut().reshape(rows)?,
        )?;

        let mut dy = zeros_like(self.blocks[BLOCKS.len() - 1].output())?;
        Pooling::global_average().backward(&PoolingIndices::new(), &d_pooled.view(), &mut dy)?;
        lap("classifier");
        let mut blocks = &mut self.blocks[..];
        while let Some((block, earlier)) = blocks.split_last_mut() {
            dy = block.backward(earlier.last().map_or(self.stem.output(), Block::output), &dy)?;
            blocks = earlier;
        }
        self.stem.backward(images, dy, Output::skip(images.dims()))?;
        Ok(loss[0])
    }

    /// The average of the last block's output, and the logits.
    fn forward(&mut self, images: &TensorRef, is_training: bool) -> Result<(Tensor, Tensor)> {
        let mut x = self.stem.forward(images, is_training)?;
        for block in &mut self.blocks {
            let parts = block.branches.iter_mut().map(|branch| branch.forward(&x, is_training));
            x = block
                .joined
                .insert(Concat::new(1).apply(&parts.collect::<Result<Vec<_>>>()?)?)
                .view();
            lap("concat");
        }
        let pooled = Pooling::global_average().apply(&x)?;
        let [weights, bias] = self.classifier.each_ref().map(|parameter| &parameter.value);
        let logits =
            Linear::new().bias(bias).apply(pooled.view().reshape(&x.dims()[..2])?, weights)?;
        Ok((pooled, logits))
    }
}

impl Block {
    fn output(&self) -> &Tensor {
        self.joined.as_ref().expect("the forward pass came first")
    }

    fn backward(&mut self, x: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let parts = self.branches.iter().map(|branch| zeros_like(branch.output()));
        let (mut parts, mut dx) = (parts.collect::<Result<Vec<_>>>()?, zeros_like(x)?);
        Concat::new(1).backward(&dy.view(), &mut parts)?;
        lap("concat backward");
        for (index, (branch, dy)) in zip(&mut self.branches, parts).enumerate() {
            branch.backward(
                &x.view(),
                dy,
                if index == 0 { dx.overwrite() } else { dx.accumulate() },
            )?;
        }
        Ok(dx)
    }
}

impl Chain {
    fn new(layers: Vec<Layer>) -> Self {
        Self { layers, outputs: Vec::new() }
    }

    fn output(&self) -> &Tensor {
        self.outputs.last().expect("the forward pass came first")
    }

    fn forward(&mut self, x: &TensorRef, is_training: bool) -> Result<TensorRef<'_>> {
        self.outputs.clear();
        for layer in &mut self.layers {
            let y = layer.forward(&self.outputs.last().map_or(*x, Tensor::view), is_training)?;
            self.outputs.push(y);
        }
        Ok(self.output().view())
    }

    fn backward(&mut self, x: &TensorRef, mut dy: Tensor, dx: Output) -> Result<()> {
        let mut y = self.outputs.pop().expect("the forward pass came first");
        for (layer, x) in zip(&mut self.layers[1..], self.outputs.drain(..)).rev() {
            let mut dx = zeros_like(&x)?;
            layer.backward(&x.view(), y, dy, dx.overwrite())?;
            (y, dy) = (x, dx);
        }
        self.layers[0].backward(x, y, dy, dx)
    }
}

impl Layer {
    fn forward(&mut self, x: &TensorRef, is_training: bool) -> Result<Tensor> {
        match self {
            Self::Unit(unit) => unit.forward(x, is_training),
            Self::Pooling(pooling) => {
                pooling.0.apply_training(x, &mut pooling.1).inspect(|_| lap("pooling"))
            }
        }
    }

    fn backward(&mut self, x: &TensorRef, y: Tensor, dy: Tensor, dx: Output) -> Result<()> {
        match self {
            Self::Unit(unit) => unit.backward(x, y, dy, dx),
            Self::Pooling(pooling) => {
                pooling.0.backward(&pooling.1, &dy.view(), dx).inspect(|()| lap("pooling backward"))
            }
        }
    }
}

impl Unit {
    fn layer(
        [inputs, outputs, kernel, stride]: [usize; 4],
        random: &mut fastrand::Rng,
    ) -> Result<Layer> {
        let vector = |value: f32| Tensor::from_slice(&vec![value; outputs], &[outputs]);
        Ok(Layer::Unit(Box::new(Self {
            convolution: Convolution::new().stride(&[stride]).padding(&[kernel / 2]),
            parameters: [
                Parameter::random(&[outputs, inputs, kernel, kernel], random)?,
                Parameter::new(vector(1.0)?)?,
                Parameter::new(vector(0.0)?)?,
            ],
            statistics: [[vector(0.0)?, vector(1.0)?], [vector(0.0)?, vector(1.0)?]],
            convolved: None,
        })))
    }

    fn forward(&mut self, x: &TensorRef, is_training: bool) -> Result<Tensor> {
        let [weights, scale, shift] =
            self.parameters.each_ref().map(|parameter| parameter.value.view());
        let convolved = self.convolved.insert(self.convolution.apply(x, weights)?);
        lap("convolution");
        let (norm, [[mean, variance], running]) =
            (BatchNorm::new(EPSILON).scale(scale).shift(shift), &mut self.statistics);
        let mut y = zeros_like(convolved)?;
        if is_training {
            norm.forward_training(&convolved.view(), &mut y, &mut *mean, &mut *variance)?;
            let count = (y.layout().len() / y.dims()[1]) as f32;
            let unbiasing = count / (count - 1.0).max(1.0);
            for (running, (batch, factor)) in zip(running, [(mean, 1.0), (variance, unbiasing)]) {
                for (running, batch) in
                    zip(running.as_mut_slice::<f32>()?, batch.as_slice::<f32>()?)
                {
                    *running += 0.1 * (batch * factor - *running);
                }
            }
        } else {
            norm.forward(&convolved.view(), &running[0].view(), &running[1].view(), &mut y)?;
        }
        lap("batch norm");
        Relu.forward_in_place(&mut y.view_mut())?;
        lap("relu");
        Ok(y)
    }

    fn backward(&mut self, x: &TensorRef, y: Tensor, mut dy: Tensor, dx: Output) -> Result<()> {
        Relu.backward_from_output_in_place(&y.view(), &mut dy.view_mut())?;
        lap("relu backward");
        let ([weights, scale, shift], [mean, variance]) =
            (&mut self.parameters, &self.statistics[0]);
        // y is not needed again, so its memory takes the next gradient.
        let (convolved, mut d_convolved) =
            (self.convolved.take().expect("the forward pass came first"), y);
        BatchNorm::new(EPSILON).scale(&scale.value).backward(
            &convolved.view(),
            &mean.view(),
            &variance.view(),
            &dy.view(),
            &mut d_convolved,
            &mut scale.gradient,
            &mut shift.gradient,
        )?;
        lap("batch norm backward");
        self.convolution.backward_weights(
            x,
            &d_convolved.view(),
            &mut weights.gradient,
            Output::skip(&[]),
        )?;
        lap("convolution backward weights");
        self.convolution
            .backward_data(&d_convolved.view(), weights.value.view(), dx)
            .inspect(|()| lap("convolution backward data"))
    }
}

impl Parameter {
    fn new(value: Tensor) -> Result<Self> {
        Ok(Self { gradient: zeros_like(&value)?, value })
    }

    /// Uniform within 1 / √inputs, as PyTorch starts its layers.
    fn random(dims: &[usize], random: &mut fastrand::Rng) -> Result<Self> {
        let inputs: usize = dims[1..].iter().product();
        let values =
            (0..dims[0] * inputs).map(|_| (2.0 * random.f32() - 1.0) / (inputs as f32).sqrt());
        Self::new(Tensor::from_slice(&Vec::from_iter(values), dims)?)
    }
}

fn zeros_like(model: &Tensor) -> Result<Tensor> {
    Tensor::zeros(*model.layout(), model.data_type())
}
