//! What is timed, and our side of it. `python/peer.py` has the same cases.

use std::io;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;
use onednn::{DataType, Matmul, TensorMut, TensorRef};

use super::reading::Memory;
use crate::checkpoint::Checkpoint;
use crate::embed::pipeline::Pipeline;
use crate::fashion::{Batch, SIDE};
use crate::generate::sampler::{Sampler, Sampling};
use crate::inception::{CLASSES, Inception};
use crate::llama::{self, Llama};
use crate::minilm::{self, MiniLm};
use crate::precision::Precision;
use crate::profile::{Laps, record};
use crate::resnet::{self, ResNet};
use crate::training::{BATCH, PEAK_RATE, Trainer, WIDTH};

/// The seconds for which a contender repeats its step in one turn.
const TURN: f64 = 0.1;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Case {
    #[value(name = "resnet-1")]
    Resnet1,
    #[value(name = "resnet-16")]
    Resnet16,
    #[value(name = "resnet-bf16-1")]
    ResnetBf16,
    #[value(name = "minilm-1x16")]
    ShortSentence,
    #[value(name = "minilm-8x128")]
    LongSentences,
    #[value(name = "inception-64")]
    TrainingStep,
    #[value(name = "smollm2-prompt-512")]
    Prompt,
    #[value(name = "smollm2-bf16-prompt-512")]
    PromptBf16,
    #[value(name = "smollm2-decode-256")]
    Decoding,
    #[value(name = "smollm2-bf16-decode-256")]
    DecodingBf16,
    /// A product of matrices, which tells how fast the machine is at the moment.
    #[value(hide = true)]
    Yardstick,
}

/// A step of SmolLM2, which reads the last `new` tokens of a text of `len`, and chooses the next.
#[derive(Clone, Copy)]
pub struct Generation {
    precision: Precision,
    len: usize,
    pub new: usize,
}

type Step = Box<dyn FnMut() -> Result<()>>;

impl Case {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no case is skipped").get_name().to_owned()
    }

    pub fn peers(self) -> &'static [&'static str] {
        match self {
            _ if self.generation().is_some() => &["llama.cpp", "llama.cpp-flash-attention"],
            Self::ShortSentence | Self::LongSentences => &["pytorch", "onnxruntime"],
            Self::TrainingStep => &["pytorch", "pytorch-channels-last"],
            _ => &["pytorch", "pytorch-channels-last", "onnxruntime"],
        }
    }

    pub fn generation(self) -> Option<Generation> {
        let prompt = |precision| Some(Generation { precision, len: 512, new: 512 });
        // llama.cpp pads its keys to a multiple of 256, so at this length it does no needless work.
        let decoding = |precision| Some(Generation { precision, len: 256, new: 1 });
        match self {
            Self::Prompt => prompt(Precision::F32),
            Self::PromptBf16 => prompt(Precision::Bf16),
            Self::Decoding => decoding(Precision::F32),
            Self::DecodingBf16 => decoding(Precision::Bf16),
            _ => None,
        }
    }

    /// Whether a step can be no faster than a read of the weights.
    pub fn is_bound_by_memory(self) -> bool {
        self.generation().is_some_and(|generation| generation.new == 1)
    }

    fn prepare(self) -> Result<Step> {
        match self {
            Self::Resnet1 => classifying(1, DataType::F32),
            Self::Resnet16 => classifying(16, DataType::F32),
            Self::ResnetBf16 => classifying(1, DataType::Bf16),
            Self::ShortSentence => embedding(1, 16),
            Self::LongSentences => embedding(8, 128),
            Self::TrainingStep => {
                let network = Inception::new(WIDTH, &mut fastrand::Rng::with_seed(1))?;
                let mut trainer = Trainer::new(network);
                let labels = Vec::from_iter((0..BATCH).map(|image| (image % CLASSES) as u8));
                let batch = Batch { pixels: noise(BATCH * SIDE * SIDE), labels };
                Ok(Box::new(move || trainer.step(&batch, PEAK_RATE / 100.0).map(drop)))
            }
            Self::Yardstick => {
                let (a, mut c, dims) = (noise(1 << 20), noise(1 << 20), [1 << 10; 2]);
                Ok(Box::new(move || {
                    let a = TensorRef::new(&a, &dims)?;
                    Ok(Matmul::new().forward(a, a, TensorMut::new(&mut c, &dims)?)?)
                }))
            }
            _ => generating(self.generation().expect("the other cases are SmolLM2's")),
        }
    }
}

fn classifying(batch: usize, data_type: DataType) -> Result<Step> {
    let hub = Checkpoint::Hub(resnet::PUBLISHED);
    let model = ResNet::load(&resnet::Config::read(&hub)?, &hub.weights()?, data_type)?;
    let (dims, pixels) = ([batch, 3, 224, 224], noise(batch * 3 * 224 * 224));
    Ok(Box::new(move || Ok(model.logits(TensorRef::new(&pixels, &dims)?).map(drop)?)))
}

fn embedding(batch: usize, len: u32) -> Result<Step> {
    let hub = Checkpoint::Hub(minilm::PUBLISHED);
    let config = minilm::Config::read(&hub)?;
    let pooling = Pipeline::read(&hub, config.hidden_size)?.pooling;
    let model = MiniLm::load(&config, &hub.weights()?)?;
    let tokens = vec![Vec::from_iter(1000..1000 + len); batch];
    let pool = move |states: &[f32]| pooling.apply(states, 0);
    Ok(Box::new(move || model.encode(&tokens, len as usize, &pool).map(drop)))
}

fn smollm2(precision: Precision) -> Result<Llama> {
    let hub = Checkpoint::Hub(llama::PUBLISHED);
    Llama::load(&llama::Config::read(&hub)?, &hub.weights()?, precision)
}

fn generating(Generation { precision, len, new }: Generation) -> Result<Step> {
    let model = smollm2(precision)?;
    let (mut cache, mut sampler) = (model.cache(len)?, Sampler::new(&Sampling::default()));
    let tokens = Vec::from_iter((1000..).take(len));
    model.logits(&tokens, &mut cache)?;
    Ok(Box::new(move || {
        cache.truncate(len - new);
        sampler.choose(&model.logits(&tokens[len - new..], &mut cache)?).map(drop)
    }))
}

fn reading(case: Case) -> Result<Step> {
    let generation = case.generation().context("only a decoder's weights are read")?;
    let bytes = smollm2(generation.precision)?.bytes_per_token();
    let memory = Memory::new(bytes, onednn::Context::global()?.threads());
    Ok(Box::new(move || {
        memory.read();
        Ok(())
    }))
}

fn noise(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(2);
    (0..len).map(|_| 4.0 * random.f32() - 2.0).collect()
}

/// Answers each line of input with a turn: the laps of each step after one that warms up.
pub fn serve(case: Case, only_reads: bool) -> Result<()> {
    let mut step = if only_reads { reading(case) } else { case.prepare() }?;
    for _ in io::stdin().lines() {
        step()?;
        let (start, mut steps) = (Instant::now(), Vec::<Laps>::new());
        while start.elapsed().as_secs_f64() < TURN {
            steps.push(record(&mut step)?);
        }
        println!("{}", serde_json::to_string(&steps)?);
    }
    Ok(())
}
