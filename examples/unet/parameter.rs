//! A tensor that learns, by Adam's method.

use std::iter::repeat_with;

use fastrand::Rng;
use onednn::{Activation, Arithmetic, Input, Result, Tensor};

const EPSILON: f32 = 1e-8;

pub struct Parameter {
    pub value: Tensor,
    /// A backward pass writes it, and `descend` reads it.
    pub gradient: Tensor,
    mean: MovingAverage,
    mean_square: MovingAverage,
}

impl Parameter {
    fn new(value: Tensor) -> Result<Self> {
        Ok(Self {
            gradient: Tensor::zeros_like(&value)?,
            mean: MovingAverage::new(&value, 0.9)?,
            mean_square: MovingAverage::new(&value, 0.99)?,
            value,
        })
    }

    pub fn filled(len: usize, value: f32) -> Result<Self> {
        Self::new(Tensor::from_vec(vec![value; len], &[len])?)
    }

    /// Uniform weights for sums of this many terms, in PyTorch's default range.
    pub fn random(dims: &[usize], terms: usize, rng: &mut Rng) -> Result<Self> {
        let values = repeat_with(|| (2.0 * rng.f32() - 1.0) / (terms as f32).sqrt());
        Self::new(Tensor::from_vec(values.take(dims.iter().product()).collect(), dims)?)
    }

    /// Moves each element against its recent gradients, by about `rate` if those agree.
    pub fn descend(&mut self, rate: f32) -> Result<()> {
        let gradient = &self.gradient;
        let mean = self.mean.include(gradient)?;
        let mean_square =
            self.mean_square.include(Arithmetic::multiply().apply(gradient, gradient)?)?;
        let magnitude = Arithmetic::add().apply(Activation::Sqrt.apply(mean_square)?, EPSILON)?;
        let direction = Arithmetic::divide().apply(mean, magnitude)?;
        Arithmetic::multiply().forward(direction, -rate, self.value.accumulate())
    }
}

/// An average in which each tensor counts `decay` times as much as the next.
struct MovingAverage {
    average: Tensor,
    decay: f32,
    total_weight: f32,
}

impl MovingAverage {
    fn new(model: &Tensor, decay: f32) -> Result<Self> {
        Ok(Self { average: Tensor::zeros_like(model)?, decay, total_weight: 0.0 })
    }

    fn include(&mut self, newest: impl Input) -> Result<&Tensor> {
        self.total_weight = self.decay * self.total_weight + 1.0;
        let share = 1.0 / self.total_weight;
        Arithmetic::multiply().forward_in_place(&mut self.average, 1.0 - share)?;
        Arithmetic::multiply().forward(newest, share, self.average.accumulate())?;
        Ok(&self.average)
    }
}
