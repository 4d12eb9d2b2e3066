//! A convolution with its batch norm folded in, and the changes that prepare it for 8 bits.
//!
//! Those changes need no images, since the norms tell the mean and the deviation of each channel.

use std::iter::zip;

use anyhow::{Result, ensure};

use crate::weights::Weights;

/// At 1, balancing would suit only the activations, and at 0 only the weights that read them.
const BALANCE: f32 = 0.75;

/// Balancing enlarges a channel by at most this factor, since some are all but dead.
const MOST_GAIN: f32 = 1000.0;

const LARGEST_BYTE: f32 = 127.0;

#[derive(Clone, Copy)]
pub struct Shape {
    pub inputs: usize,
    pub outputs: usize,
    pub kernel: usize,
    pub stride: usize,
}

pub struct Filters {
    pub name: String,
    pub shape: Shape,
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
    /// The distribution of each output channel, before any relu.
    outputs: Vec<Normal>,
    /// The mean of each input channel, or 0 where it is not known.
    input_means: Vec<f32>,
}

#[derive(Clone, Copy)]
pub struct Normal {
    mean: f32,
    deviation: f32,
}

impl Normal {
    /// The mean after a relu, by the logistic approximation of the normal distribution.
    pub fn rectified_mean(self) -> f32 {
        let width = (self.deviation / 1.7).max(f32::MIN_POSITIVE);
        self.mean.max(0.0) + width * (-self.mean.abs() / width).exp().ln_1p()
    }

    /// The mean after a relu and a max pooling, which picks a value about a deviation higher.
    pub fn pooled_mean(self) -> f32 {
        (self.mean + self.deviation).max(0.0)
    }

    fn reach(self) -> f32 {
        self.mean.max(0.0) + 4.0 * self.deviation
    }
}

impl Filters {
    /// Folds the batch norm into the convolution's weights and bias.
    pub fn load(weights: &Weights, name: String, shape: Shape) -> Result<Self> {
        let Shape { inputs, outputs, .. } = shape;
        let get = |part: &str, dims: &[usize]| -> Result<Vec<f32>> {
            Ok(weights.get(&format!("{name}.{part}"), dims)?.into_vec()?)
        };
        let mut filters = get("convolution.weight", &shape.dims())?;
        ensure!(!filters.is_empty(), "{name} has no channels");
        let norm = |part: &str| get(&format!("normalization.{part}"), &[outputs]);
        let (scale, mut bias) = (norm("weight")?, norm("bias")?);
        let (mean, variance) = (norm("running_mean")?, norm("running_var")?);
        let normals = zip(&bias, &scale).map(|(&mean, it)| Normal { mean, deviation: it.abs() });
        let outputs = normals.collect();
        for (channel, filter) in filters.chunks_mut(shape.filter_len()).enumerate() {
            let factor = scale[channel] / (variance[channel] + 1e-5).sqrt();
            ensure!(factor.is_finite(), "{name} has the variance {}", variance[channel]);
            multiply(filter, factor);
            bias[channel] -= mean[channel] * factor;
        }
        Ok(Self { name, shape, weights: filters, bias, outputs, input_means: vec![0.0; inputs] })
    }

    /// Shrinks the large channels of the output and enlarges the small ones, so that one scale suits
    /// them all. The readers undo that in their weights, which a relu or a max pooling allows.
    /// `mean_read` gives the mean of a channel as it reaches them.
    pub fn balance(&mut self, readers: &mut [&mut Self], mean_read: fn(Normal) -> f32) {
        let mut importance = vec![MOST_GAIN.recip(); self.shape.outputs];
        for reader in &*readers {
            for filter in reader.weights.chunks(reader.shape.filter_len()) {
                let unit = largest(filter).recip();
                for (most, taps) in zip(&mut importance, filter.chunks(reader.shape.taps())) {
                    *most = most.max(largest(taps) * unit);
                }
            }
        }
        let reaches = Vec::from_iter(self.outputs.iter().map(|normal| normal.reach()));
        let farthest = largest(&reaches);
        let sizes = Vec::from_iter(zip(reaches, importance).map(|(reach, importance)| {
            (reach / farthest).max(MOST_GAIN.recip()).powf(BALANCE) / importance.powf(1.0 - BALANCE)
        }));
        let filters = self.weights.chunks_mut(self.shape.filter_len());
        for ((filter, bias), size) in zip(zip(filters, &mut self.bias), &sizes) {
            multiply(filter, size.recip());
            *bias /= size;
        }
        for reader in readers {
            reader.input_means = self.outputs.iter().copied().map(mean_read).collect();
            reader.count_inputs_in(&sizes);
        }
    }

    /// Makes the filters take each input channel as a multiple of its unit.
    pub fn count_inputs_in(&mut self, units: &[f32]) {
        zip(&mut self.input_means, units).for_each(|(mean, unit)| *mean /= unit);
        for filter in self.weights.chunks_mut(self.shape.filter_len()) {
            zip(filter.chunks_mut(self.shape.taps()), units)
                .for_each(|(taps, &unit)| multiply(taps, unit));
        }
    }

    /// Adds the output of another 1x1 convolution, whose input channels then follow this one's.
    pub fn join(&mut self, other: &Self) {
        let own = self.weights.chunks(self.shape.inputs);
        let both = zip(own, other.weights.chunks(other.shape.inputs));
        self.weights = Vec::from_iter(both.flat_map(|(own, other)| [own, other])).concat();
        zip(&mut self.bias, &other.bias).for_each(|(own, other)| *own += other);
        self.input_means.extend(&other.input_means);
        self.shape.inputs += other.shape.inputs;
    }

    /// Rounds the weights to multiples of a step for each filter, and returns the steps. The bias makes
    /// up for the mean error of that, and for the offsets that each input channel will come with.
    pub fn round(&mut self, input_offsets: &[f32]) -> Vec<f32> {
        let (len, taps) = (self.shape.filter_len(), self.shape.taps());
        // The pixels under a kernel are alike. So, to a lesser degree, are all channels after a relu.
        let alike = if taps > 1 { taps } else { len };
        let (mut steps, mut errors) = (Vec::new(), vec![0.0; len]);
        for (filter, bias) in zip(self.weights.chunks_mut(len), &mut self.bias) {
            let step = largest(filter) / LARGEST_BYTE;
            multiply(filter, step.recip());
            zip(filter.chunks_mut(alike), errors.chunks_mut(alike))
                .for_each(|(values, errors)| round_together(values, errors));
            multiply(filter, step);
            let over_channels = |values: &[f32], factors: &[f32]| -> f32 {
                zip(values.chunks(taps), factors).map(|(it, by)| it.iter().sum::<f32>() * by).sum()
            };
            *bias += step * over_channels(&errors, &self.input_means)
                - over_channels(filter, input_offsets);
            steps.push(step);
        }
        steps
    }
}

impl Shape {
    pub fn dims(self) -> [usize; 4] {
        [self.outputs, self.inputs, self.kernel, self.kernel]
    }

    fn taps(self) -> usize {
        self.kernel * self.kernel
    }

    fn filter_len(self) -> usize {
        self.inputs * self.taps()
    }
}

/// Rounds to integers whose sum is within a half of the true one, and notes what each has lost.
/// Where the inputs are alike, the error of that sum is the one that counts most.
fn round_together(values: &mut [f32], errors: &mut [f32]) {
    for (value, error) in zip(&mut *values, &mut *errors) {
        let rounded = value.round();
        (*value, *error) = (rounded, *value - rounded);
    }
    let lost = errors.iter().sum::<f32>().round();
    let way = lost.signum();
    for _ in 0..lost.abs() as usize {
        let movable = (0..values.len()).filter(|&at| (values[at] + way).abs() <= LARGEST_BYTE);
        if let Some(at) = movable.max_by(|&a, &b| (errors[a] * way).total_cmp(&(errors[b] * way))) {
            values[at] += way;
            errors[at] -= way;
        }
    }
}

/// The largest size, or a tiny one for zeros, so that it can divide.
fn largest(values: &[f32]) -> f32 {
    values.iter().fold(1e-20, |largest, value| value.abs().max(largest))
}

fn multiply(values: &mut [f32], factor: f32) {
    values.iter_mut().for_each(|value| *value *= factor);
}
