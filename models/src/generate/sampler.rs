//! Chooses the next token from its logits.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use fastrand::Rng;
use onednn::{ArgMax, Softmax, Tensor, TopK};

#[derive(Default, clap::Args)]
pub struct Sampling {
    /// Samples at this temperature, or at 0 takes the likeliest token [default: 0, or 1 with --top-k]
    #[arg(long, value_name = "T", value_parser = parse_temperature, allow_negative_numbers = true)]
    pub temperature: Option<f64>,
    /// Samples among the K likeliest tokens only
    #[arg(long, value_name = "K")]
    pub top_k: Option<NonZeroUsize>,
    /// Seeds the sampling [default: a random seed, which a note gives]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

fn parse_temperature(text: &str) -> Result<f64> {
    let temperature: f32 = text.parse()?;
    ensure!(temperature.is_finite() && temperature >= 0.0, "it must be finite, and 0 or more");
    // A temperature that is too small for a normal f32 leaves only the likeliest token, as 0 does.
    Ok(if temperature.is_normal() { temperature.into() } else { 0.0 })
}

pub struct Sampler {
    temperature: f64,
    top_k: Option<NonZeroUsize>,
    drawn_seed: Option<u64>,
    random: Rng,
}

impl Sampler {
    pub fn new(&Sampling { temperature, top_k, seed }: &Sampling) -> Self {
        let temperature = temperature.unwrap_or(if top_k.is_some() { 1.0 } else { 0.0 });
        let used_seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
        let drawn_seed = (seed.is_none() && temperature > 0.0).then_some(used_seed);
        Self { temperature, top_k, drawn_seed, random: Rng::with_seed(used_seed) }
    }

    /// The seed, if the text depends on it and none was given.
    pub fn drawn_seed(&self) -> Option<u64> {
        self.drawn_seed
    }

    pub fn choose(&mut self, logits: &Tensor) -> Result<u32> {
        let values = logits.as_slice::<f32>()?;
        // NaN counts as the largest, so this check finds one anywhere.
        let best = ArgMax::new(0).apply(logits)?.as_slice::<i64>()?[0] as usize;
        ensure!(values[best].is_finite(), "the model gave a logit of {}", values[best]);
        let token = match self.top_k {
            _ if self.temperature == 0.0 => best,
            Some(k) if k.get() < values.len() => {
                let (likeliest, tokens) = TopK::new(k.get(), 0).apply(logits)?;
                tokens.as_slice::<i64>()?[self.draw(&likeliest)?] as usize
            }
            _ => self.draw(logits)?,
        };
        Ok(token as u32)
    }

    /// Draws an index with the probabilities that the logits have at the temperature.
    fn draw(&mut self, logits: &Tensor) -> Result<usize> {
        let probabilities = Softmax::new(0).temperature(self.temperature).apply(logits)?;
        let probabilities = probabilities.as_slice::<f32>()?.iter().map(|&it| f64::from(it));
        // Rounding keeps the probabilities from adding up to exactly 1.
        let target = self.random.f64() * probabilities.clone().sum::<f64>();
        let sums = probabilities.scan(0.0, |sum, probability| {
            *sum += probability;
            Some(*sum)
        });
        Ok(sums.take_while(|&sum| sum <= target).count())
    }
}
