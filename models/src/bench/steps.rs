//! Our side of each case.

use std::io;
use std::time::Instant;

use anyhow::Result;
use onednn::{Matmul, TensorMut, TensorRef};

use super::case::{Case, Work};
use super::reading::Memory;
use crate::checkpoint::Checkpoint;
use crate::classify::{self, preprocessor::Preprocessor};
use crate::embed::pipeline::Pipeline;
use crate::fashion::{Batch, SIDE};
use crate::generate::sampler::{Sampler, Sampling};
use crate::inception::{CLASSES, Inception};
use crate::llama::{self, Llama};
use crate::minilm::{self, MiniLm};
use crate::precision::Precision;
use crate::profile::{Laps, record};
use crate::resnet;
use crate::training::{BATCH, PEAK_RATE, Trainer, WIDTH};

/// The seconds for which a contender repeats its step in one turn.
const TURN: f64 = 0.1;

type Step = Box<dyn FnMut() -> Result<()>>;

fn prepare(&Case { work, precision, .. }: &Case) -> Result<Step> {
    match work {
        Work::Classifying { images } => classifying(images, precision),
        Work::Embedding { sentences, len } => embedding(sentences, len, precision),
        Work::Generating { len, new } => generating(len, new, precision),
        Work::Training => {
            let network = Inception::new(WIDTH, &mut fastrand::Rng::with_seed(1))?;
            let mut trainer = Trainer::new(network);
            let labels = Vec::from_iter((0..BATCH).map(|image| (image % CLASSES) as u8));
            let batch = Batch { pixels: noise(BATCH * SIDE * SIDE), labels };
            Ok(Box::new(move || trainer.step(&batch, PEAK_RATE / 100.0).map(drop)))
        }
        Work::Yardstick => {
            let (a, mut c, dims) = (noise(1 << 20), noise(1 << 20), [1 << 10; 2]);
            Ok(Box::new(move || {
                let a = TensorRef::new(&a, &dims)?;
                Ok(Matmul::new().forward(a, a, TensorMut::new(&mut c, &dims)?)?)
            }))
        }
    }
}

fn classifying(batch: usize, precision: Precision) -> Result<Step> {
    let hub = Checkpoint::Hub(resnet::PUBLISHED);
    let (config, preprocessor) = (resnet::Config::read(&hub)?, Preprocessor::read(&hub)?);
    let model = classify::load(&hub, &config, &preprocessor, precision, None)?;
    let (dims, pixels) = ([batch, 3, 224, 224], noise(batch * 3 * 224 * 224));
    Ok(Box::new(move || Ok(model.logits(TensorRef::new(&pixels, &dims)?).map(drop)?)))
}

fn embedding(batch: usize, len: usize, precision: Precision) -> Result<Step> {
    let hub = Checkpoint::Hub(minilm::PUBLISHED);
    let config = minilm::Config::read(&hub)?;
    let pooling = Pipeline::read(&hub, config.hidden_size)?.pooling;
    let model = MiniLm::load(&config, &hub.weights()?, precision)?;
    let tokens = vec![Vec::from_iter((1000..).take(len)); batch];
    let pool = move |states: &[f32]| pooling.apply(states, 0);
    Ok(Box::new(move || model.encode(&tokens, len, &pool).map(drop)))
}

fn smollm2(precision: Precision) -> Result<Llama> {
    let hub = Checkpoint::Hub(llama::PUBLISHED);
    Llama::load(&llama::Config::read(&hub)?, &hub.weights()?, precision)
}

fn generating(len: usize, new: usize, precision: Precision) -> Result<Step> {
    let model = smollm2(precision)?;
    let (mut cache, mut sampler) = (model.cache(len)?, Sampler::new(&Sampling::default()));
    let tokens = Vec::from_iter((1000..).take(len));
    model.logits(&tokens, &mut cache)?;
    Ok(Box::new(move || {
        cache.truncate(len - new);
        sampler.choose(&model.logits(&tokens[len - new..], &mut cache)?).map(drop)
    }))
}

fn reading(precision: Precision) -> Result<Step> {
    let bytes = smollm2(precision)?.bytes_per_token();
    let memory = Memory::new(bytes, onednn::Context::global()?.threads())?;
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
pub fn serve(case: &Case, only_reads: bool) -> Result<()> {
    let mut step = if only_reads { reading(case.precision) } else { prepare(case) }?;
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
