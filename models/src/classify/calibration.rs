//! Finds the scales of a ResNet in int8, from what its convolutions give for some images.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use onednn::{Format, Tensor, TensorRef};

use super::preprocessor::Preprocessor;
use super::{image_paths, photo};
use crate::checkpoint::Checkpoint;
use crate::progress;
use crate::resnet::{Config, Mode, ResNet, Scales};

/// A size's bin is its f32 without these last bits, so each doubling has 32 bins.
const DROPPED_BITS: u32 = 18;

pub fn calibrate(checkpoint: &Checkpoint, inputs: &[PathBuf]) -> Result<Scales> {
    let (paths, weights) = (image_paths(inputs)?, checkpoint.weights()?);
    let (config, preprocessor) = (Config::read(checkpoint)?, Preprocessor::read(checkpoint)?);
    let model = ResNet::load(&config, &weights, Mode::Balanced)?;
    let mut histograms = BTreeMap::<String, Histogram>::new();
    let bar = progress::bar(paths.len() as u64, "{pos}/{len} images calibrated");
    for path in bar.wrap_iter(paths.iter()) {
        let pixels = preprocessor.apply(&photo::read(path)?);
        let image = TensorRef::with_layout(&pixels, preprocessor.layout(1)?)?;
        model.observe(image, &mut |name, y| {
            histograms.entry(name.to_owned()).or_insert_with(Histogram::new).add(y)
        })?;
    }
    bar.finish_and_clear();
    let limits = histograms.into_iter().map(|(name, it)| (name, it.best_limit())).collect();
    Ok(Scales { weights_crc32: weights.crc32()?, colours: preprocessor.colours(), limits })
}

/// Counts the elements of a tensor that has passed a relu.
struct Histogram {
    counts: Vec<u64>,
}

impl Histogram {
    fn new() -> Self {
        Self { counts: vec![0; 1 << (31 - DROPPED_BITS)] }
    }

    fn add(&mut self, tensor: &Tensor) -> onednn::Result<()> {
        for value in tensor.to_format(Format::Plain)?.as_slice::<f32>()? {
            self.counts[(value.abs().to_bits() >> DROPPED_BITS) as usize] += 1;
        }
        Ok(())
    }

    /// The limit at which clipping and rounding together give the least squared error.
    fn best_limit(&self) -> f32 {
        let end_of = |bin: u32| f64::from(f32::from_bits((bin + 1) << DROPPED_BITS));
        // The first bin has the zeros, which are exact at any limit.
        let filled = (0..).zip(&self.counts).skip(1).filter(|&(_, &count)| count > 0);
        let bins = Vec::from_iter(filled.map(|(bin, &count)| (end_of(bin), count as f64)));
        let error = |limit: f64| -> f64 {
            let rounding = (limit / 255.0).powi(2) / 12.0;
            let squared = |size: f64| if size > limit { (size - limit).powi(2) } else { rounding };
            bins.iter().map(|&(size, count)| count * squared(size)).sum()
        };
        let tried = bins.iter().map(|&(limit, _)| (limit, error(limit)));
        tried.min_by(|(_, a), (_, b)| a.total_cmp(b)).map_or(1.0, |(limit, _)| limit as f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_of(values: Vec<f32>) -> f32 {
        let (mut histogram, len) = (Histogram::new(), values.len());
        histogram.add(&Tensor::from_vec(values, &[len]).unwrap()).unwrap();
        histogram.best_limit()
    }

    #[test]
    fn a_rare_outlier_is_clipped_and_a_common_one_is_kept() {
        let with_outliers = |count| [vec![1.0; 1 << 20], vec![100.0; count]].concat();
        assert!(limit_of(with_outliers(1)) < 50.0);
        assert!((100.0..104.0).contains(&limit_of(with_outliers(1000))));
        assert_eq!(limit_of(vec![0.0; 4]), 1.0);
    }
}
