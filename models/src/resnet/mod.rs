//! ResNet with bottleneck blocks, for inference. Each convolution is one call, with its batch
//! norm folded in, and its residual and relu fused.

mod filters;
mod pixels;
mod scales;
mod unit;

use std::collections::HashMap;
use std::iter::zip;

use anyhow::{Result, ensure};
use onednn::{
    Concat, Context, DataType, Format, Input, Layout, Linear, PackedWeights, Pooling, Quantization,
    Recycler, Reorder, Tensor, TensorRef,
};
use serde::Deserialize;

use self::filters::{Filters, Normal, Shape};
use self::pixels::Pixels;
pub use self::scales::{Colours, Scales};
use self::unit::{Features, Unit};
use crate::checkpoint::{Checkpoint, Published};
use crate::profile::lap;
use crate::settings::Settings;
use crate::weights::Weights;

pub const PUBLISHED: Published =
    Published { name: "microsoft/resnet-50", optional_files: &["preprocessor_config.json"] };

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

/// What the weights and the activations are.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    F32,
    Bf16,
    Int8(&'a Scales),
    /// The network of int8 before it is rounded, in f32. Scales are measured on this one.
    Balanced,
}

/// Gets the name and the output of each convolution.
pub type Observer<'a> = dyn FnMut(&str, &Tensor) -> onednn::Result<()> + 'a;

pub struct ResNet {
    entry: Entry,
    stem: Unit,
    blocks: Vec<Block>,
    classifier_weights: PackedWeights,
    classifier_bias: Tensor,
    recycler: Recycler,
}

/// What an image becomes before the stem.
enum Entry {
    Floats(DataType),
    Bytes(Pixels),
}

struct Block {
    narrowing: Unit,
    spatial: Unit,
    widening: Unit,
    /// A block that changes the dims of x has a 1x1 convolution on its shortcut, of this stride.
    /// That is part of `widening`, which reads x too, so its output is never stored or rounded.
    shortcut_stride: Option<usize>,
}

/// A block as it is stored.
struct BlockFilters {
    narrowing: Filters,
    spatial: Filters,
    widening: Filters,
    shortcut: Option<Filters>,
}

impl ResNet {
    pub fn load(config: &Config, weights: &Weights, mode: Mode) -> Result<Self> {
        ensure!(
            config.depths.len() == config.hidden_sizes.len(),
            "each stage needs a depth and a size"
        );
        let mut channels = config.embedding_size;
        let stem = Shape { inputs: 3, outputs: channels, kernel: 7, stride: 2 };
        let mut stem = Filters::load(weights, "resnet.embedder.embedder".into(), stem)?;
        let mut blocks = Vec::<Block>::new();
        for (stage, (&depth, &outputs)) in zip(&config.depths, &config.hidden_sizes).enumerate() {
            for index in 0..depth {
                let name = format!("resnet.encoder.stages.{stage}.layers.{index}");
                let load =
                    |part: &str, shape| Filters::load(weights, format!("{name}.{part}"), shape);
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                let mut block = BlockFilters::load(load, channels, outputs, stride)?;
                if let Mode::Int8(_) | Mode::Balanced = mode {
                    block.balance(blocks.is_empty().then_some(&mut stem));
                }
                let source = blocks.last().map_or(&stem.name, |last| &last.widening.name);
                blocks.push(block.finish(source, mode)?);
                channels = outputs;
            }
        }
        let classes = config.id2label.len();
        let classifier = weights.get("classifier.1.weight", &[classes, channels])?;
        let classifier_weights = match mode {
            Mode::Int8(_) => PackedWeights::quantized(classifier, Quantization::Int8)?,
            Mode::Bf16 => PackedWeights::new(classifier.to_type(DataType::Bf16)?)?,
            Mode::F32 | Mode::Balanced => PackedWeights::new(classifier)?,
        };
        let classifier_bias = weights.get("classifier.1.bias", &[classes])?;
        let entry = Entry::new(mode);
        let stem = entry.stem(stem, mode)?;
        Ok(Self {
            entry,
            stem,
            blocks,
            classifier_weights,
            classifier_bias,
            recycler: Recycler::new(),
        })
    }

    /// The f32 logits of normalised images of dims `[N, 3, H, W]`.
    pub fn logits(&self, images: impl Input) -> onednn::Result<Tensor> {
        self.observe(images, &mut |_, _| Ok(()))
    }

    /// As `logits`, but with a look at each convolution.
    pub fn observe(&self, images: impl Input, observer: &mut Observer) -> onednn::Result<Tensor> {
        let images = images.tensor()?;
        let count = images.dims()[0];
        let mut parts = Vec::new();
        let at_once = self.entry.images_per_thread() * Context::global()?.threads();
        for start in (0..count).step_by(at_once) {
            let group = images.narrow(0, start, at_once.min(count - start))?;
            parts.push(self.recycler.run(|| self.forward(group, observer))?);
        }
        Concat::new(0).apply(&parts)
    }

    fn forward(&self, images: TensorRef, observer: &mut Observer) -> onednn::Result<Tensor> {
        let mut run = |name, unit: &Unit, x: &Features, residual: Option<&Features>| {
            let y = unit.apply(x, residual)?;
            lap(name);
            observer(&unit.name, &y.tensor).map(|()| y)
        };
        let x = self.entry.apply(images)?;
        let x = run("stem", &self.stem, &x, None)?;
        let mut x = x.max_pooled(Pooling::max(&[3, 3]).stride(&[2]).padding(&[1]))?;
        lap("max pooling");
        for Block { narrowing, spatial, widening, shortcut_stride } in &self.blocks {
            let y = run("1x1 narrowing", narrowing, &x, None)?;
            let y = run("3x3", spatial, &y, None)?;
            x = match shortcut_stride {
                Some(stride) => {
                    run("1x1 widening, shortcut", widening, &joined(y, &x, *stride)?, None)?
                }
                None => run("1x1 widening, residual", widening, &y, Some(&x))?,
            };
        }
        let x = match x.scale {
            Some(scale) => Pooling::global_average().quantized(scale).apply(x.tensor)?,
            None => Pooling::global_average().apply(x.tensor)?,
        };
        let x = x.reshape(&x.dims()[..2])?.to_type(DataType::F32)?;
        Linear::new().bias(&self.classifier_bias).apply(&x, &self.classifier_weights)
    }
}

/// The channels of y, and then those of x at y's pixels.
fn joined(y: Features, x: &Features, stride: usize) -> onednn::Result<Features> {
    let picked =
        (stride > 1).then(|| x.max_pooled(Pooling::max(&[1, 1]).stride(&[stride]))).transpose()?;
    let parts = [&y, picked.as_ref().unwrap_or(x)].map(|part| part.tensor.view());
    let tensor = Concat::new(1).apply(&parts)?;
    lap("joining");
    Ok(Features { tensor, ..y })
}

impl Entry {
    fn new(mode: Mode) -> Self {
        match mode {
            Mode::F32 | Mode::Balanced => Self::Floats(DataType::F32),
            Mode::Bf16 => Self::Floats(DataType::Bf16),
            Mode::Int8(scales) => Self::Bytes(Pixels::new(scales.colours)),
        }
    }

    /// The tensors of more images would leave the cache, and take more memory.
    fn images_per_thread(&self) -> usize {
        match self {
            Self::Floats(_) => 1,
            Self::Bytes(_) => 2,
        }
    }

    /// The stem that takes such images.
    fn stem(&self, mut filters: Filters, mode: Mode) -> Result<Unit> {
        let Self::Bytes(pixels) = self else { return Unit::new(filters, mode) };
        filters.count_inputs_in(&pixels.steps);
        Ok(Unit::with_offsets(filters, mode, &pixels.zero_points.map(f32::from))?.unpadded())
    }

    fn apply(&self, images: TensorRef) -> onednn::Result<Features> {
        match self {
            Self::Bytes(pixels) => pixels.with_border(images).inspect(|_| lap("quantising")),
            &Self::Floats(data_type) => {
                let layout = Layout::new(images.dims(), Format::ChannelsLast)?;
                let tensor = Reorder::new().apply(images, layout, data_type)?;
                Ok(Features { tensor, scale: None })
            }
        }
    }
}

impl BlockFilters {
    fn load(
        load: impl Fn(&str, Shape) -> Result<Filters>,
        inputs: usize,
        outputs: usize,
        stride: usize,
    ) -> Result<Self> {
        let narrow = outputs / 4;
        let shortcut = (inputs != outputs || stride > 1)
            .then(|| load("shortcut", Shape { inputs, outputs, kernel: 1, stride }));
        Ok(Self {
            narrowing: load("layer.0", Shape { inputs, outputs: narrow, kernel: 1, stride: 1 })?,
            spatial: load("layer.1", Shape { inputs: narrow, outputs: narrow, kernel: 3, stride })?,
            widening: load("layer.2", Shape { inputs: narrow, outputs, kernel: 1, stride: 1 })?,
            shortcut: shortcut.transpose()?,
        })
    }

    /// Balances each tensor that only convolutions read. A residual has no weights to undo that in.
    fn balance(&mut self, stem: Option<&mut Filters>) {
        let Self { narrowing, spatial, widening, shortcut } = self;
        if let (Some(stem), Some(shortcut)) = (stem, shortcut) {
            stem.balance(&mut [narrowing, shortcut], Normal::pooled_mean);
        }
        narrowing.balance(&mut [spatial], Normal::rectified_mean);
        spatial.balance(&mut [widening], Normal::rectified_mean);
    }

    /// `source` names the unit that gives the block its x.
    fn finish(self, source: &str, mode: Mode) -> Result<Block> {
        let Self { narrowing, spatial, mut widening, mut shortcut } = self;
        if let Some(shortcut) = &mut shortcut {
            if let Mode::Int8(scales) = mode {
                // The bytes of x are joined to those of y as they are, and are then read by y's scale.
                let unit = scales.limit(source)? / scales.limit(&spatial.name)?;
                shortcut.count_inputs_in(&vec![unit; shortcut.shape.inputs]);
            }
            widening.join(shortcut);
        }
        Ok(Block {
            narrowing: Unit::new(narrowing, mode)?,
            spatial: Unit::new(spatial, mode)?,
            widening: Unit::new(widening, mode)?,
            shortcut_stride: shortcut.map(|filters| filters.shape.stride),
        })
    }
}
