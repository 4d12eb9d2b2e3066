//! The command line.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use onednn_models::checkpoint::Checkpoint;
use onednn_models::classify::calibration::calibrate;
use onednn_models::embed::source::Source;
use onednn_models::fashion::{self, Examples};
use onednn_models::inception::Inception;
use onednn_models::precision::Precision;
use onednn_models::training::{self, Trainer};
use onednn_models::{bench, classify, embed, generate, llama, minilm, progress, resnet};

/// Runs and trains real models on the crate `onednn`.
#[derive(Parser)]
enum Command {
    /// Prints the five likeliest labels of each image, by ResNet-50
    Classify {
        /// An image, or a folder of images
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<PathBuf>,
        #[command(flatten)]
        precision: PrecisionFlags,
        /// A folder of images to calibrate int8 on, or a table from `calibrate`, in place of ResNet-50's own
        #[arg(long, value_name = "PATH", requires = "int8", conflicts_with = "bf16")]
        scales: Option<PathBuf>,
        /// A ResNet's folder, as transformers saves it, in place of a download
        #[arg(long, value_name = "FOLDER")]
        weights: Option<PathBuf>,
    },
    /// Prints a table of scales for `classify --int8 --scales`
    Calibrate {
        /// An image like those that will be classified, or a folder of them
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<PathBuf>,
        /// A ResNet's folder, as transformers saves it, in place of a download
        #[arg(long, value_name = "FOLDER")]
        weights: Option<PathBuf>,
    },
    /// Prints the vector of each sentence on a line, by all-MiniLM-L6-v2
    Embed {
        /// A sentence, a file with a sentence on each line, or - for standard input
        #[arg(required = true, value_name = "INPUT")]
        inputs: Vec<OsString>,
        /// Takes every input as a sentence, even if it is the name of a file
        #[arg(long)]
        literal: bool,
        #[command(flatten)]
        precision: PrecisionFlags,
        /// A BERT's folder, as sentence-transformers or transformers saves it, in place of a download
        #[arg(long, value_name = "FOLDER")]
        weights: Option<PathBuf>,
    },
    /// Answers a prompt or continues it, by SmolLM2-135M-Instruct
    Generate {
        #[command(flatten)]
        options: generate::Options,
        #[command(flatten)]
        precision: PrecisionFlags,
        /// Keeps most weights in 4 bits, which is smaller and faster again, and less accurate
        #[arg(long, group = "precision")]
        int4: bool,
        /// A Llama-shaped model's folder, as transformers saves it, in place of a download
        #[arg(long, value_name = "FOLDER")]
        weights: Option<PathBuf>,
    },
    /// Trains a small Inception-BN on Fashion-MNIST for one epoch, and prints its accuracy
    Train {
        /// The folder with the data set's four files
        #[arg(long, value_name = "FOLDER", default_value = fashion::DEBIAN_FOLDER)]
        data: PathBuf,
    },
    /// Times the models, by layer and beside PyTorch, ONNX Runtime, OpenVINO and llama.cpp
    Bench(bench::Options),
    /// Runs one case of `bench`, in a process of its own
    #[command(hide = true)]
    Serve {
        case: bench::Case,
        /// Only reads as many bytes as the case's weights have
        #[arg(long)]
        read: bool,
    },
}

#[derive(clap::Args)]
struct PrecisionFlags {
    /// Computes in bf16, which halves the weights. Large inputs are faster only on a CPU that has it
    #[arg(long, group = "precision")]
    bf16: bool,
    /// Computes with 8-bit integers, which is smaller and faster than f32, and a little less accurate
    #[arg(long, group = "precision")]
    int8: bool,
}

impl PrecisionFlags {
    fn chosen(&self) -> Precision {
        match self {
            Self { bf16: true, .. } => Precision::Bf16,
            Self { int8: true, .. } => Precision::Int8,
            _ => Precision::F32,
        }
    }
}

fn main() -> ExitCode {
    let from =
        |folder: Option<PathBuf>, model| folder.map_or(Checkpoint::Hub(model), Checkpoint::Folder);
    let command = Command::parse();
    // A reader such as `head` may leave early. A benchmark would then have reached no verdict.
    let may_be_cut_short = !matches!(command, Command::Bench(_));
    let outcome = match command {
        Command::Classify { images, precision, scales, weights } => {
            let checkpoint = from(weights, resnet::PUBLISHED);
            classify::run(&checkpoint, &images, precision.chosen(), scales.as_deref())
        }
        Command::Calibrate { images, weights } => {
            calibrate(&from(weights, resnet::PUBLISHED), &images).and_then(|scales| {
                Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&scales)?)?)
            })
        }
        Command::Embed { inputs, literal, precision, weights } => {
            let read = if literal { Source::literal } else { Source::read };
            let sources = (1..).zip(&inputs).map(|(number, input)| read(number, input));
            let checkpoint = from(weights, minilm::PUBLISHED);
            sources
                .collect::<Result<Vec<_>>>()
                .and_then(|all| embed::run(&checkpoint, precision.chosen(), &all))
        }
        Command::Generate { options, precision, int4, weights } => {
            let precision = if int4 { Precision::Int4 } else { precision.chosen() };
            generate::run(&from(weights, llama::PUBLISHED), precision, &options)
        }
        Command::Train { data } => train(&data),
        Command::Bench(options) => bench::run(&options),
        Command::Serve { case, read } => bench::serve(&case, read),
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

fn train(folder: &std::path::Path) -> Result<()> {
    let (examples, tests) = (Examples::read(folder, "train")?, Examples::read(folder, "t10k")?);
    let (start, count, mut random) =
        (Instant::now(), examples.count(), fastrand::Rng::with_seed(1));
    let mut trainer = Trainer::new(Inception::new(training::WIDTH, &mut random)?);
    let bar = progress::bar(count as u64, "{pos}/{len} images");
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
