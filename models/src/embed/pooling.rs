//! Makes a sentence's vector from those of its tokens, as sentence-transformers does.

use std::iter::zip;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Cls,
    Max,
    Mean,
    MeanSqrtLenTokens,
    #[serde(rename = "weightedmean")]
    WeightedMean,
    #[serde(rename = "lasttoken")]
    LastToken,
}

pub struct Pooling {
    /// The numbers in a token's vector.
    pub width: usize,
    /// The results of several modes are joined in this order.
    pub modes: Vec<Mode>,
    pub includes_prompt: bool,
    pub normalises: bool,
    /// The vector is shortened to this many numbers, after it has been normalised.
    pub kept_numbers: usize,
}

impl Pooling {
    pub fn vector_len(&self) -> usize {
        self.kept_numbers.min(self.modes.len() * self.width)
    }

    /// `states` has the vectors of a sentence's tokens, which begin with `prompt_len` of the prompt.
    pub fn apply(&self, states: &[f32], prompt_len: usize) -> Result<Vec<f32>> {
        let first = if self.includes_prompt { 0 } else { prompt_len };
        ensure!(first * self.width < states.len(), "a sentence has no tokens to pool");
        let states = &states[first * self.width..];
        let pooled = self.modes.iter().flat_map(|&mode| self.pool(mode, states, first));
        let mut vector = Vec::from_iter(pooled);
        if self.normalises {
            let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
            // The floor is that of PyTorch's `normalize`.
            vector.iter_mut().for_each(|value| *value /= length.max(1e-12) as f32);
        }
        ensure!(vector.iter().all(|value| value.is_finite()), "a sentence's vector is not finite");
        vector.truncate(self.kept_numbers);
        Ok(vector)
    }

    /// `first` is the position of the first token of `states` in its sentence.
    fn pool(&self, mode: Mode, states: &[f32], first: usize) -> Vec<f32> {
        let tokens = states.chunks(self.width);
        let count = tokens.len() as f32;
        let weighted_sum = |weight: &dyn Fn(usize) -> f32| {
            let mut sums = vec![0.0; self.width];
            for (weight, token) in zip((first..).map(weight), tokens.clone()) {
                zip(&mut sums, token).for_each(|(sum, value)| *sum += weight * value);
            }
            sums
        };
        match mode {
            Mode::Cls => states[..self.width].to_vec(),
            Mode::LastToken => states[states.len() - self.width..].to_vec(),
            Mode::Mean => weighted_sum(&|_| count.recip()),
            Mode::MeanSqrtLenTokens => weighted_sum(&|_| count.sqrt().recip()),
            Mode::WeightedMean => {
                let total = (first + 1..=first + tokens.len()).sum::<usize>() as f32;
                weighted_sum(&|position| (position + 1) as f32 / total)
            }
            Mode::Max => {
                let mut largest = states[..self.width].to_vec();
                for token in tokens {
                    zip(&mut largest, token).for_each(|(max, &value)| *max = max.max(value));
                }
                largest
            }
        }
    }
}
