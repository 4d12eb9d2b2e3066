//! ResNet with bottleneck blocks, for inference. Each convolution is one primitive, with its batch
//! norm folded in, and its residual and relu fused.

use std::collections::HashMap;
use std::iter::zip;

use anyhow::{Result, ensure};
use onednn::Activation::Relu;
use onednn::{
    Concat, Convolution, DataType, Format, Layout, Linear, PackedWeights, Pooling, Recycler,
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
    classifier: (PackedWeights, Tensor),
    recycler: Recycler,
}

struct Block {
    shortcut: Option<Unit>,
    units: [Unit; 3],
}

/// A convolution and the batch norm after it.
struct Unit {
    convolution: Convolution<'static>,
    weights: PackedWeights,
    bias: Tensor,
}

impl ResNet {
    /// Weights and activations get `data_type`.
    pub fn load(config: &Config, weights: &Weights, data_type: DataType) -> Result<Self> {
        ensure!(
            config.depths.len() == config.hidden_sizes.len(),
            "each stage needs a depth and a size"
        );
        let unit = |name: String, shape| Unit::load(weights, &name, shape, data_type);
        let (mut inputs, mut blocks) = (config.embedding_size, Vec::new());
        let stem = unit("resnet.embedder.embedder".into(), [3, inputs, 7, 2])?;
        for (stage, (&depth, &outputs)) in zip(&config.depths, &config.hidden_sizes).enumerate() {
            for index in 0..depth {
                let name = format!("resnet.encoder.stages.{stage}.layers.{index}");
                let (narrow, stride) = (outputs / 4, if stage > 0 && index == 0 { 2 } else { 1 });
                let shortcut = (inputs != outputs || stride > 1)
                    .then(|| unit(format!("{name}.shortcut"), [inputs, outputs, 1, stride]));
                let units = [
                    unit(format!("{name}.layer.0"), [inputs, narrow, 1, 1])?,
                    unit(format!("{name}.layer.1"), [narrow, narrow, 3, stride])?,
                    unit(format!("{name}.layer.2"), [narrow, outputs, 1, 1])?,
                ];
                blocks.push(Block { shortcut: shortcut.transpose()?, units });
                inputs = outputs;
            }
        }
        let classes = config.id2label.len();
        let classifier = (
            PackedWeights::new(&weights.get("classifier.1.weight", &[classes, inputs])?.view())?,
            weights.get("classifier.1.bias", &[classes])?,
        );
        Ok(Self { data_type, stem, blocks, classifier, recycler: Recycler::new() })
    }

    /// The f32 logits of normalised images of dims `[N, 3, H, W]`.
    pub fn logits(&self, images: &TensorRef) -> onednn::Result<Tensor> {
        let count = images.dims()[0];
        let of_group = |start| {
            self.recycler
                .run(|| self.forward(&images.narrow(0, start, GROUP.min(count - start))?))
        };
        let parts = (0..count).step_by(GROUP).map(of_group).collect::<onednn::Result<Vec<_>>>()?;
        Concat::new(0).apply(&Vec::from_iter(parts.iter().map(Tensor::view)))
    }

    fn forward(&self, images: &TensorRef) -> onednn::Result<Tensor> {
        let x = convert(images, Format::ChannelsLast, self.data_type)?;
        let x = self.stem.linear().activation(Relu).apply(&x.view(), &self.stem.weights)?;
        lap("stem");
        let mut x = Pooling::max(&[3, 3]).stride(&[2]).padding(&[1]).apply(&x.view())?;
        lap("max pooling");
        for block in &self.blocks {
            x = block.apply(&x.view())?;
        }
        let x = Pooling::global_average().apply(&x.view())?;
        let x = convert(&x.view().reshape(&x.dims()[..2])?, Format::Plain, DataType::F32)?;
        let (weights, bias) = &self.classifier;
        Linear::new().bias(bias).apply(&x.view(), weights)
    }
}

impl Block {
    fn apply(&self, x: &TensorRef) -> onednn::Result<Tensor> {
        let [narrowing, spatial, widening] = &self.units;
        let y = narrowing.linear().activation(Relu).apply(x, &narrowing.weights)?;
        lap("1x1 narrowing");
        let y = spatial.linear().activation(Relu).apply(&y.view(), &spatial.weights)?;
        lap("3x3");
        let shortcut = self.shortcut.as_ref().map(|unit| unit.linear().apply(x, &unit.weights));
        let shortcut = shortcut.transpose()?;
        lap("1x1 shortcut");
        let residual = shortcut.as_ref().map_or(*x, Tensor::view);
        let last = widening.linear().residual(residual).activation(Relu);
        last.apply(&y.view(), &widening.weights).inspect(|_| lap("1x1 widening, residual"))
    }
}

impl Unit {
    fn load(
        weights: &Weights,
        name: &str,
        [inputs, outputs, kernel, stride]: [usize; 4],
        data_type: DataType,
    ) -> Result<Self> {
        let mut filters = weights
            .get(&format!("{name}.convolution.weight"), &[outputs, inputs, kernel, kernel])?;
        let norm = |part: &str| -> Result<Vec<f32>> {
            Ok(weights.get(&format!("{name}.normalization.{part}"), &[outputs])?.view().to_vec()?)
        };
        let (scale, mean, variance) =
            (norm("weight")?, norm("running_mean")?, norm("running_var")?);
        let (mut bias, len) = (norm("bias")?, inputs * kernel * kernel);
        for channel in 0..outputs {
            let factor = scale[channel] / (variance[channel] + 1e-5).sqrt();
            ensure!(factor.is_finite(), "{name} has the variance {}", variance[channel]);
            let filter = &mut filters.as_mut_slice::<f32>()?[channel * len..][..len];
            filter.iter_mut().for_each(|weight| *weight *= factor);
            bias[channel] -= mean[channel] * factor;
        }
        Ok(Self {
            convolution: Convolution::new().stride(&[stride]).padding(&[kernel / 2]),
            weights: PackedWeights::new(
                &convert(&filters.view(), Format::Plain, data_type)?.view(),
            )?,
            bias: Tensor::from_slice(&bias, &[outputs])?,
        })
    }

    fn linear(&self) -> Convolution<'_> {
        self.convolution.bias(&self.bias)
    }
}

fn convert(x: &TensorRef, format: Format, data_type: DataType) -> onednn::Result<Tensor> {
    Reorder::new().apply(x, Layout::new(x.dims(), format)?, data_type)
}
