//! One epoch of SGD with momentum, and the accuracy after it.

use std::iter::zip;

use anyhow::Result;
use onednn::{Format, Layout, Recycler, TensorRef};

use crate::fashion::{Batch, Examples, SIDE};
use crate::inception::{CLASSES, Inception};
use crate::profile::lap;

pub const WIDTH: usize = 16;
pub const BATCH: usize = 64;
pub const PEAK_RATE: f32 = 0.1;
const MOMENTUM: f32 = 0.9;

pub struct Trainer {
    pub network: Inception,
    velocities: Vec<Vec<f32>>,
    recycler: Recycler,
}

impl Trainer {
    pub fn new(mut network: Inception) -> Self {
        let velocities =
            network.parameters().map(|it| vec![0.0; it.value.layout().len()]).collect();
        Self { network, velocities, recycler: Recycler::new() }
    }

    /// Returns the loss before the step.
    pub fn step(&mut self, batch: &Batch, rate: f32) -> Result<f32> {
        let loss =
            self.recycler.run(|| self.network.learn(&images(&batch.pixels)?, &batch.labels))?;
        for (parameter, velocities) in zip(self.network.parameters(), &mut self.velocities) {
            let values = parameter.value.as_mut_slice::<f32>()?;
            let gradients = parameter.gradient.as_slice::<f32>()?;
            for ((value, gradient), velocity) in zip(zip(values, gradients), velocities) {
                *velocity = MOMENTUM * *velocity + gradient;
                *value -= rate * *velocity;
            }
        }
        lap("update");
        Ok(loss)
    }

    /// The rate rises for a fifth of the epoch, and then falls to 0. `report` gets each batch's size and loss.
    pub fn epoch(
        &mut self,
        examples: &Examples,
        random: &mut fastrand::Rng,
        mut report: impl FnMut(usize, f32),
    ) -> Result<()> {
        let mut order = Vec::from_iter(0..examples.count());
        random.shuffle(&mut order);
        for (index, batch) in order.chunks(BATCH).enumerate() {
            let progress = (index as f32 + 0.5) / order.len().div_ceil(BATCH) as f32;
            let rate = PEAK_RATE * (progress / 0.2).min((1.0 - progress) / 0.8);
            report(batch.len(), self.step(&examples.batch(batch), rate)?);
        }
        Ok(())
    }

    /// The share of the examples whose likeliest class is their label.
    pub fn accuracy(&mut self, examples: &Examples) -> Result<f64> {
        let mut right = 0;
        for batch in Vec::from_iter(0..examples.count()).chunks(BATCH) {
            let Batch { pixels, labels } = examples.batch(batch);
            let scores = self.recycler.run(|| self.network.predict(&images(&pixels)?))?;
            for (scores, label) in zip(scores.as_slice::<f32>()?.chunks(CLASSES), labels) {
                let beaten = scores.iter().filter(|&&score| score < scores[usize::from(label)]);
                right += usize::from(beaten.count() == CLASSES - 1);
            }
        }
        Ok(right as f64 / examples.count() as f64)
    }
}

pub fn images(pixels: &[f32]) -> onednn::Result<TensorRef<'_>> {
    let dims = [pixels.len() / (SIDE * SIDE), 1, SIDE, SIDE];
    TensorRef::with_layout(pixels, Layout::new(&dims, Format::ChannelsLast)?)
}
