//! The command `classify`, which prints the likeliest labels of images and of folders of them.

pub mod calibration;
pub mod photo;
pub mod preprocessor;
mod resample;

use std::io::{self, Write};
use std::iter::zip;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use image::ImageFormat;
use onednn::{Activation, Softmax, Tensor, TensorRef};
use walkdir::{DirEntry, WalkDir};

use self::calibration::calibrate;
use self::preprocessor::Preprocessor;
use crate::checkpoint::Checkpoint;
use crate::precision::Precision;
use crate::progress;
use crate::resnet::{Config, Mode, Problem, ResNet, Scales};

/// The images that are in memory at once.
const CHUNK: usize = 16;

const SHOWN_LABELS: usize = 5;

/// `scales` serves int8. It is a folder of images to calibrate on, or a table that was made so.
pub fn run(
    checkpoint: &Checkpoint,
    inputs: &[PathBuf],
    precision: Precision,
    scales: Option<&Path>,
) -> Result<()> {
    let paths = image_paths(inputs)?;
    // Every file is decoded once ahead, so that a bad one stops the run before the work and before
    // any output. A pipe is left out, since it can be read only once.
    let bar = progress::bar(paths.len() as u64, "{pos}/{len} images checked");
    for path in bar.wrap_iter(paths.iter()).filter(|path| path.is_file() || !path.exists()) {
        photo::read(path)?;
    }
    bar.finish_and_clear();

    let (config, preprocessor) = (Config::read(checkpoint)?, Preprocessor::read(checkpoint)?);
    let model = load(checkpoint, &config, &preprocessor, precision, scales)?;
    let bar = progress::bar(paths.len() as u64, "{pos}/{len} images");
    for paths in paths.chunks(CHUNK) {
        let mut pixels = Vec::new();
        for path in paths {
            pixels.extend(preprocessor.apply(&photo::read(path)?));
        }
        let logits =
            model.logits(TensorRef::with_layout(&pixels, preprocessor.layout(paths.len())?)?)?;
        let probabilities = probabilities(&config, &logits)?;
        let rows = probabilities.as_slice::<f32>()?.chunks(config.id2label.len());
        bar.suspend(|| zip(paths, rows).try_for_each(|(path, row)| print(&config, path, row)))?;
        bar.inc(paths.len() as u64);
    }
    Ok(())
}

pub fn load(
    checkpoint: &Checkpoint,
    config: &Config,
    preprocessor: &Preprocessor,
    precision: Precision,
    scales: Option<&Path>,
) -> Result<ResNet> {
    let weights = checkpoint.weights()?;
    let table = match (precision, scales) {
        (Precision::F32, _) => return ResNet::load(config, &weights, Mode::F32),
        (Precision::Bf16, _) => return ResNet::load(config, &weights, Mode::Bf16),
        (Precision::Int4, _) => bail!("convolutions have no int4"),
        (Precision::Int8, Some(folder)) if folder.is_dir() => {
            calibrate(checkpoint, &[folder.into()])?
        }
        (Precision::Int8, Some(file)) => Scales::read(file)?,
        (Precision::Int8, None) => Scales::published()?,
    };
    table.check_fit(&weights, preprocessor.colours()).with_context(|| {
        let name = scales.map_or("the table of ResNet-50".into(), Path::to_string_lossy);
        format!("{name} does not fit this model (`--scales FOLDER` calibrates on your images)")
    })?;
    ResNet::load(config, &weights, Mode::Int8(&table))
}

fn image_paths(inputs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for input in inputs {
        paths.extend(if input.is_dir() { images_in(input)? } else { vec![input.clone()] });
    }
    Ok(paths)
}

/// The images in a folder and below it, by name. Hidden files, such as macOS's `._cat.jpg`, are none.
fn images_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let (mut images, mut others) = (Vec::new(), Vec::new());
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(is_visible) {
        let entry = entry.with_context(|| format!("cannot list {}", folder.display()))?;
        if entry.file_type().is_file() {
            let format = ImageFormat::from_path(entry.path());
            let is_image = format.is_ok_and(|format| format.reading_enabled());
            if is_image { &mut images } else { &mut others }.push(entry.into_path());
        }
    }
    let kinds = "JPEG, PNG, WebP, GIF or BMP";
    if let Some(first) = others.first() {
        let (count, first) = (others.len(), first.display());
        eprintln!(
            "note: files that are not named as {kinds} are skipped: {count}, such as {first}"
        );
    }
    ensure!(!images.is_empty(), "{} has no {kinds} images", folder.display());
    Ok(images)
}

/// Labels that do not exclude each other get a sigmoid each, as in transformers' pipeline.
fn probabilities(config: &Config, logits: &Tensor) -> onednn::Result<Tensor> {
    if config.problem_type == Some(Problem::MultiLabel) || config.id2label.len() == 1 {
        Activation::Sigmoid.apply(logits)
    } else {
        Softmax::new(1).apply(logits)
    }
}

fn print(config: &Config, path: &Path, probabilities: &[f32]) -> Result<()> {
    let mut classes = Vec::from_iter(0..probabilities.len());
    classes.sort_by(|&a, &b| probabilities[b].total_cmp(&probabilities[a]));
    let mut out = io::stdout().lock();
    writeln!(out, "{}", path.display())?;
    for class in classes.into_iter().take(SHOWN_LABELS) {
        writeln!(out, "  {:6.2}%  {}", 100.0 * probabilities[class], config.id2label[&class])?;
    }
    Ok(())
}
