//! ResNet with bottleneck blocks, for inference. Each convolution is one primitive, with its batch
//! norm folded in, and its residual and relu fused.

use std::collections::HashMap;
use std::iter::zip;

use anyhow::{Result, ensure};
use onednn::Activation::Relu;
use onednn::{
    Concat, Convolution, DataType, Format, Input, Layout, Linear, PackedWeights, Pooling, Recycler,
    Reorder, Tensor, TensorRef,
};
use serde::Deserialize;

use crate::checkpoint::{Checkpoint, Published};
use crate::profile::lap;
use crate::settings::Settings;
use crate::weights::Weights;

pub const PUBLISHED: Published =
    Published { name: "microsoft/resnet-50", optional_files: &["preprocessor_config.json"] };

/// More images at once would take more memory, and no less time for each.
const GROUP: usize = 4;

#[derive(Deserialize)]
pub struct Config {
    embedding_size: usize,
    hidden_sizes: Vec<usize>,
    depths: Vec<usize>,
    pub id2label: HashMap<usize, String>,
    pub problem_type: Option<Problem>,
}

#[derive(Deserialize, PartialEq)]
pub enum Problem {
    #[serde(rename = "single_label_classification")]
    SingleLabel,
    #[serde(rename = "multi_label_classification")]
    MultiLabel,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        checkpoint.json("config.json", |mut settings: Settings| {
            settings.require("model_type", "resnet")?;
            settings.require("layer_type", "bottleneck")?;
            settings.require("hidden_act", "relu")?;
            settings.require("num_channels", 3)?;
            settings.require_off(&[
                "auto_map",
                "downsample_in_bottleneck",
                "downsample_in_first_stage",
                "quantization_config",
            ])?;
            let problem_type = settings.take_or("problem_type", None)?;
            let config = Self { problem_type, ..settings.into_struct()? };
            for class in 0..config.id2label.len() {
                ensure!(config.id2label.contains_key(&class), "its id2label has no label {class}");
            }
            Ok(config)
        })
    }
}

pub struct ResNet {
    data_type: DataType,
    stem: Unit,
    blocks: Vec<Block>,
    classifier_weights: PackedWeights,
    classifier_bias: Tensor,
    recycler: Recycler,
}

struct Block {
    narrowing: Unit,
    spatial: Unit,
    widening: Unit,
    /// A block that changes the dims of x needs this unit, to give the residual the same dims.
    shortcut: Option<Unit>,
}

/// A convolution and the batch norm after it.
struct Unit {
    convolution: Convolution<'static>,
    weights: PackedWeights,
    bias: Tensor,
}

struct Shape {
    inputs: usize,
    outputs: usize,
    kernel: usize,
    stride: usize,
}

impl ResNet {
    /// The weights and the activations get `data_type`.
    pub fn load(config: &Config, weights: &Weights, data_type: DataType) -> Result<Self> {
        ensure!(
            config.depths.len() == config.hidden_sizes.len(),
            "each stage needs a depth and a size"
        );
        let unit = |name: &str, shape| Unit::load(weights, name, shape, data_type);
        let mut channels = config.embedding_size;
        let stem = Shape { inputs: 3, outputs: channels, kernel: 7, stride: 2 };
        let stem = unit("resnet.embedder.embedder", stem)?;
        let mut blocks = Vec::new();
        for (stage, (&depth, &outputs)) in zip(&config.depths, &config.hidden_sizes).enumerate() {
            for index in 0..depth {
                let name = format!("resnet.encoder.stages.{stage}.layers.{index}");
                let unit = |part: &str, shape| unit(&format!("{name}.{part}"), shape);
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                blocks.push(Block::load(unit, channels, outputs, stride)?);
                channels = outputs;
            }
        }
        let classes = config.id2label.len();
        let classifier_weights =
            PackedWeights::new(weights.get("classifier.1.weight", &[classes, channels])?)?;
        let classifier_bias = weights.get("classifier.1.bias", &[classes])?;
        let recycler = Recycler::new();
        Ok(Self { data_type, stem, blocks, classifier_weights, classifier_bias, recycler })
    }

    /// The f32 logits of normalised images of dims `[N, 3, H, W]`.
    pub fn logits(&self, images: impl Input) -> onednn::Result<Tensor> {
        let images = images.tensor()?;
        let count = images.dims()[0];
        let mut parts = Vec::new();
        for start in (0..count).step_by(GROUP) {
            let group = images.narrow(0, start, GROUP.min(count - start))?;
            parts.push(self.recycler.run(|| self.forward(group))?);
        }
        Concat::new(0).apply(&parts)
    }

    fn forward(&self, images: TensorRef) -> onednn::Result<Tensor> {
        // One reorder changes both the format and the type.
        let layout = Layout::new(images.dims(), Format::ChannelsLast)?;
        let x = Reorder::new().apply(images, layout, self.data_type)?;
        let x = self.stem.operator().activation(Relu).apply(&x, &self.stem.weights)?;
        lap("stem");
        let mut x = Pooling::max(&[3, 3]).stride(&[2]).padding(&[1]).apply(&x)?;
        lap("max pooling");
        for block in &self.blocks {
            x = block.apply(&x)?;
        }
        let x = Pooling::global_average().apply(&x)?;
        let x = x.reshape(&x.dims()[..2])?.to_type(DataType::F32)?;
        Linear::new().bias(&self.classifier_bias).apply(&x, &self.classifier_weights)
    }
}

impl Block {
    fn load(
        unit: impl Fn(&str, Shape) -> Result<Unit>,
        inputs: usize,
        outputs: usize,
        stride: usize,
    ) -> Result<Self> {
        let narrow = outputs / 4;
        let shortcut = (inputs != outputs || stride > 1)
            .then(|| unit("shortcut", Shape { inputs, outputs, kernel: 1, stride }));
        Ok(Self {
            narrowing: unit("layer.0", Shape { inputs, outputs: narrow, kernel: 1, stride: 1 })?,
            spatial: unit("layer.1", Shape { inputs: narrow, outputs: narrow, kernel: 3, stride })?,
            widening: unit("layer.2", Shape { inputs: narrow, outputs, kernel: 1, stride: 1 })?,
            shortcut: shortcut.transpose()?,
        })
    }

    fn apply(&self, x: &Tensor) -> onednn::Result<Tensor> {
        let Self { narrowing, spatial, widening, shortcut } = self;
        let y = narrowing.operator().activation(Relu).apply(x, &narrowing.weights)?;
        lap("1x1 narrowing");
        let y = spatial.operator().activation(Relu).apply(&y, &spatial.weights)?;
        lap("3x3");
        let shortcut = shortcut.as_ref().map(|unit| unit.operator().apply(x, &unit.weights));
        let shortcut = shortcut.transpose()?;
        lap("1x1 shortcut");
        let residual = shortcut.as_ref().unwrap_or(x);
        let last = widening.operator().residual(residual).activation(Relu);
        last.apply(&y, &widening.weights).inspect(|_| lap("1x1 widening, residual"))
    }
}

impl Unit {
    /// Folds the batch norm into the convolution's weights and bias.
    fn load(weights: &Weights, name: &str, shape: Shape, data_type: DataType) -> Result<Self> {
        let Shape { inputs, outputs, kernel, stride } = shape;
        let mut filters = weights
            .get(&format!("{name}.convolution.weight"), &[outputs, inputs, kernel, kernel])?;
        let norm = |part: &str| -> Result<Vec<f32>> {
            Ok(weights.get(&format!("{name}.normalization.{part}"), &[outputs])?.to_vec()?)
        };
        let (scale, mut bias) = (norm("weight")?, norm("bias")?);
        let (mean, variance) = (norm("running_mean")?, norm("running_var")?);
        let len = inputs * kernel * kernel;
        for channel in 0..outputs {
            let factor = scale[channel] / (variance[channel] + 1e-5).sqrt();
            ensure!(factor.is_finite(), "{name} has the variance {}", variance[channel]);
            let filter = &mut filters.as_mut_slice::<f32>()?[channel * len..][..len];
            filter.iter_mut().for_each(|weight| *weight *= factor);
            bias[channel] -= mean[channel] * factor;
        }
        Ok(Self {
            convolution: Convolution::new().stride(&[stride]).padding(&[kernel / 2]),
            weights: PackedWeights::new(filters.to_type(data_type)?)?,
            bias: Tensor::from_slice(&bias, &[outputs])?,
        })
    }

    fn operator(&self) -> Convolution<'_> {
        self.convolution.bias(&self.bias)
    }
}
