//! The command line.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use onednn::{DataType, Format, Layout, Softmax, TensorRef};
use onednn_models::checkpoint::Checkpoint;
use onednn_models::fashion::{self, Examples};
use onednn_models::inception::Inception;
use onednn_models::minilm::{self, MiniLm};
use onednn_models::resnet::{self, ResNet};
use onednn_models::training::{self, Trainer};
use onednn_models::{bench, photo, sentences};

/// Runs and trains real models on the crate `onednn`.
#[derive(Parser)]
enum Command {
    /// Prints the five likeliest labels of each image, by ResNet-50
    Classify {
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<PathBuf>,
        /// Computes in bf16, which is faster only on a CPU that has it
        #[arg(long)]
        bf16: bool,
        /// A folder with config.json and model.safetensors, in place of a download
        #[arg(long, value_name = "FOLDER")]
        weights: Option<PathBuf>,
    },
    /// Prints the vector of each sentence on a line, by all-MiniLM-L6-v2
    Embed {
        #[arg(required = true, value_name = "SENTENCE")]
        sentences: Vec<String>,
        /// A folder with config.json, tokenizer.json and model.safetensors, in place of a download
        #[arg(long, value_name = "FOLDER")]
        weights: Option<PathBuf>,
    },
    /// Trains a small Inception-BN on Fashion-MNIST for one epoch, and prints its accuracy
    Train {
        /// The folder with the data set's four files
        #[arg(long, value_name = "FOLDER", default_value = fashion::DEBIAN_FOLDER)]
        data: PathBuf,
    },
    /// Times the models, by layer and beside PyTorch and ONNX Runtime
    Bench(bench::Options),
    /// Runs one case of `bench`, in a process of its own
    #[command(hide = true)]
    Serve { case: bench::Case },
}

fn main() -> ExitCode {
    let from =
        |folder: Option<PathBuf>, name| folder.map_or(Checkpoint::Hub(name), Checkpoint::Folder);
    let command = Command::parse();
    // A reader such as `head` may leave early. A benchmark would then have reached no verdict.
    let may_be_cut_short = !matches!(command, Command::Bench(_));
    let outcome = match command {
        Command::Classify { images, bf16, weights } => {
            let data_type = if bf16 { DataType::Bf16 } else { DataType::F32 };
            classify(&from(weights, resnet::HUB_NAME), &images, data_type)
        }
        Command::Embed { sentences, weights } => {
            embed(&from(weights, minilm::HUB_NAME), &sentences)
        }
        Command::Train { data } => train(&data),
        Command::Bench(options) => bench::run(&options),
        Command::Serve { case } => bench::serve(case),
    };
    let is_closed_pipe =
        |error: &io::Error| may_be_cut_short && error.kind() == io::ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(is_closed_pipe) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn classify(checkpoint: &Checkpoint, paths: &[PathBuf], data_type: DataType) -> Result<()> {
    let photos = paths.iter().map(|path| photo::read(path)).collect::<Result<Vec<_>>>()?;
    let config = resnet::Config::read(checkpoint)?;
    let model = ResNet::load(&config, &checkpoint.weights()?, data_type)?;
    let (side, mut out) = (photo::SIDE as usize, io::stdout().lock());
    for (paths, photos) in paths.chunks(16).zip(photos.chunks(16)) {
        let layout = Layout::new(&[photos.len(), 3, side, side], Format::ChannelsLast)?;
        let logits = model.logits(&TensorRef::with_layout(&photos.concat(), layout)?)?;
        let probabilities = Softmax::new(1).apply(&logits.view())?;
        for (image, path) in paths.iter().enumerate() {
            let row = probabilities.view().narrow(0, image, 1)?.as_slice::<f32>()?;
            let mut classes = Vec::from_iter(0..row.len());
            classes.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            writeln!(out, "{}", path.display())?;
            for class in classes.into_iter().take(5) {
                let label = config
                    .id2label
                    .get(&class)
                    .with_context(|| format!("config.json has no label {class}"))?;
                writeln!(out, "  {:6.2}%  {label}", 100.0 * row[class])?;
            }
        }
    }
    Ok(())
}

fn embed(checkpoint: &Checkpoint, sentences: &[String]) -> Result<()> {
    let config = minilm::Config::read(checkpoint)?;
    let tokens = sentences::tokenize(checkpoint, sentences, config.max_position_embeddings)?;
    let model = MiniLm::load(config, &checkpoint.weights()?)?;
    let vectors = model.embed(&tokens)?;
    for vector in vectors.as_slice::<f32>()?.chunks(vectors.dims()[1]) {
        writeln!(io::stdout(), "{}", Vec::from_iter(vector.iter().map(f32::to_string)).join(" "))?;
    }
    Ok(())
}

fn train(folder: &std::path::Path) -> Result<()> {
    let (examples, tests) = (Examples::read(folder, "train")?, Examples::read(folder, "t10k")?);
    let (start, count, mut random) =
        (Instant::now(), examples.count(), fastrand::Rng::with_seed(1));
    let mut trainer = Trainer::new(Inception::new(training::WIDTH, &mut random)?);
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} images, {eta} left")?;
    let bar = ProgressBar::new(count as u64).with_style(style);
    // A line for each tenth, since a log shows no bar.
    let (mut done, mut losses) = (0, Vec::new());
    trainer.epoch(&examples, &mut random, |images, loss| {
        bar.inc(images as u64);
        losses.push(loss);
        done += images;
        if done * 10 / count > (done - images) * 10 / count {
            let loss = losses.iter().sum::<f32>() / losses.len() as f32;
            bar.suspend(|| {
                eprintln!("{done} of {count} images: loss {loss:.3}, {:.0?}", start.elapsed())
            });
            losses.clear();
        }
    })?;
    bar.finish_and_clear();
    Ok(writeln!(io::stdout(), "test accuracy: {:.2}%", 100.0 * trainer.accuracy(&tests)?)?)
}
