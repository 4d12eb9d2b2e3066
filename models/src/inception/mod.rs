//! A small Inception-BN for grey images, with its backward pass written out.
//!
//! The forward pass keeps each layer's output, and the backward pass uses them up in reverse. As
//! usual, x is a layer's input, y is its output, and dx and dy are their gradients.

mod layers;

use std::iter::zip;

pub use layers::Parameter;
use layers::Part::{self, AveragePooling, Halving3x3, MaxPooling, Unit1x1, Unit3x3};
use layers::{Classifier, Layer, Mode};
use onednn::{Concat, CrossEntropy, Input, Output, Result, Softmax, Tensor, TensorRef};

use crate::profile::lap;

pub const CLASSES: usize = 10;

const STEM: &[Part] = &[Unit3x3(2), MaxPooling];

/// The branches of each block. The numbers are channels, in multiples of the network's width.
const BLOCKS: [&[&[Part]]; 5] = [
    &[
        &[Unit1x1(2), Unit3x3(2)],
        &[Unit1x1(1), Unit3x3(1), Unit3x3(1)],
        &[Unit1x1(1)],
        &[AveragePooling, Unit1x1(1)],
    ],
    &[&[Unit1x1(2), Halving3x3(2)], &[Unit1x1(1), Unit3x3(1), Halving3x3(1)], &[MaxPooling]],
    &[
        &[Unit1x1(3), Unit3x3(3)],
        &[Unit1x1(2), Unit3x3(2), Unit3x3(2)],
        &[Unit1x1(2)],
        &[AveragePooling, Unit1x1(1)],
    ],
    &[&[Unit1x1(3), Halving3x3(3)], &[Unit1x1(2), Unit3x3(2), Halving3x3(2)], &[MaxPooling]],
    &[
        &[Unit1x1(4), Unit3x3(4)],
        &[Unit1x1(2), Unit3x3(2), Unit3x3(2)],
        &[Unit1x1(4)],
        &[AveragePooling, Unit1x1(2)],
    ],
];

const FORWARD_FIRST: &str = "the forward pass comes before the backward pass";

pub struct Inception {
    stem: Chain,
    blocks: Vec<Block>,
    classifier: Classifier,
}

impl Inception {
    pub fn new(width: usize, random: &mut fastrand::Rng) -> Result<Self> {
        let stem = Chain::new(STEM, 1, width, random)?;
        let mut channels = stem.channels;
        let mut blocks = Vec::new();
        for branches in BLOCKS {
            let branches = branches.iter().map(|parts| Chain::new(parts, channels, width, random));
            let branches = branches.collect::<Result<Vec<_>>>()?;
            channels = branches.iter().map(|branch| branch.channels).sum();
            blocks.push(Block { branches, output: None });
        }
        Ok(Self { stem, blocks, classifier: Classifier::new(channels, CLASSES, random)? })
    }

    pub fn parameters(&mut self) -> impl Iterator<Item = &mut Parameter> {
        let branches = self.blocks.iter_mut().flat_map(|block| &mut block.branches);
        let layers = self.stem.layers.iter_mut().chain(branches.flat_map(|it| &mut it.layers));
        layers.flat_map(|layer| layer.parameters()).chain(self.classifier.parameters())
    }

    /// The log-probabilities of channels-last images of dims `[N, 1, H, W]`, by the running statistics.
    pub fn predict(&mut self, images: &TensorRef) -> Result<Tensor> {
        Softmax::log(1).apply(self.forward(images, Mode::Inference)?)
    }

    /// Sets the gradient of each parameter, and returns the mean cross-entropy.
    pub fn learn(&mut self, images: &TensorRef, labels: &[u8]) -> Result<f32> {
        let mut logits = self.forward(images, Mode::Training)?;
        let mut loss = 0.0_f32;
        // This replaces the logits by their gradient.
        CrossEntropy::new(1).forward_training_in_place(&mut logits, labels, &mut loss)?;
        self.backward(images, &logits)?;
        Ok(loss)
    }

    /// Returns the logits.
    fn forward(&mut self, images: &TensorRef, mode: Mode) -> Result<Tensor> {
        let mut x = self.stem.forward(images, mode)?;
        for block in &mut self.blocks {
            x = block.forward(x, mode)?;
        }
        self.classifier.forward(x)
    }

    fn backward(&mut self, images: &TensorRef, d_logits: &Tensor) -> Result<()> {
        let mut dy = self.classifier.backward(self.blocks[BLOCKS.len() - 1].output(), d_logits)?;
        for index in (0..self.blocks.len()).rev() {
            let (earlier, rest) = self.blocks.split_at_mut(index);
            let x = earlier.last().map_or(self.stem.output(), Block::output);
            dy = rest[0].backward(x, &dy)?;
        }
        // Nothing needs the gradient of the images.
        self.stem.backward(images, dy, Output::skip(images.dims()))
    }
}

/// Branches on one input, whose outputs are joined along the channels.
struct Block {
    branches: Vec<Chain>,
    output: Option<Tensor>,
}

impl Block {
    fn output(&self) -> &Tensor {
        self.output.as_ref().expect(FORWARD_FIRST)
    }

    fn forward(&mut self, x: &Tensor, mode: Mode) -> Result<&Tensor> {
        let parts = self.branches.iter_mut().map(|branch| branch.forward(x, mode));
        self.output = Some(Concat::new(1).apply(&parts.collect::<Result<Vec<_>>>()?)?);
        lap("concat");
        Ok(self.output())
    }

    /// Returns dx, which is the sum of what the branches give.
    fn backward(&mut self, x: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let d_parts = self.branches.iter().map(|branch| Tensor::zeros_like(branch.output()));
        let mut d_parts = d_parts.collect::<Result<Vec<_>>>()?;
        let mut dx = Tensor::zeros_like(x)?;
        Concat::new(1).backward(dy, &mut d_parts)?;
        lap("concat backward");
        for (index, (branch, d_part)) in zip(&mut self.branches, d_parts).enumerate() {
            let output = if index == 0 { dx.overwrite() } else { dx.accumulate() };
            branch.backward(x, d_part, output)?;
        }
        Ok(dx)
    }
}

/// Layers that run one after another.
struct Chain {
    layers: Vec<Box<dyn Layer>>,
    /// The channels of the last layer's output.
    channels: usize,
    /// The output of each layer, from the forward pass until the backward pass.
    outputs: Vec<Tensor>,
}

impl Chain {
    fn new(parts: &[Part], inputs: usize, width: usize, rng: &mut fastrand::Rng) -> Result<Self> {
        let mut chain = Self { layers: Vec::new(), channels: inputs, outputs: Vec::new() };
        for part in parts {
            let outputs = part.outputs(chain.channels, width);
            chain.layers.push(part.build(chain.channels, outputs, rng)?);
            chain.channels = outputs;
        }
        Ok(chain)
    }

    fn output(&self) -> &Tensor {
        self.outputs.last().expect(FORWARD_FIRST)
    }

    fn forward(&mut self, x: &dyn Input, mode: Mode) -> Result<&Tensor> {
        self.outputs.clear();
        self.outputs.push(self.layers[0].forward(x, mode)?);
        for index in 1..self.layers.len() {
            self.outputs.push(self.layers[index].forward(&self.outputs[index - 1], mode)?);
        }
        Ok(self.output())
    }

    fn backward(&mut self, x: &dyn Input, mut dy: Tensor, dx: Output) -> Result<()> {
        let mut y = self.outputs.pop().expect(FORWARD_FIRST);
        for (layer, input) in zip(&mut self.layers[1..], self.outputs.drain(..)).rev() {
            let mut d_input = Tensor::zeros_like(&input)?;
            layer.backward(&input, y, dy, d_input.overwrite())?;
            // This layer's input is the output of the layer before it.
            (y, dy) = (input, d_input);
        }
        self.layers[0].backward(x, y, dy, dx)
    }
}
