//! What is timed, and our side of it. `python/peer.py` has the same cases.

use std::io;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;
use onednn::{DataType, Matmul, TensorMut, TensorRef};

use crate::checkpoint::Checkpoint;
use crate::embed::pipeline::Pipeline;
use crate::fashion::{Batch, SIDE};
use crate::inception::{CLASSES, Inception};
use crate::minilm::{self, MiniLm};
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
    /// A product of matrices, which tells how fast the machine is at the moment.
    #[value(hide = true)]
    Yardstick,
}

type Step = Box<dyn FnMut() -> Result<()>>;

impl Case {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no case is skipped").get_name().to_owned()
    }

    pub fn peers(self) -> &'static [&'static str] {
        match self {
            Self::ShortSentence | Self::LongSentences => &["pytorch", "onnxruntime"],
            Self::TrainingStep => &["pytorch", "pytorch-channels-last"],
            _ => &["pytorch", "pytorch-channels-last", "onnxruntime"],
        }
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

fn noise(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(2);
    (0..len).map(|_| 4.0 * random.f32() - 2.0).collect()
}

/// Answers each line of input with a turn: the laps of each step after one that warms up.
pub fn serve(case: Case) -> Result<()> {
    let mut step = case.prepare()?;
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
