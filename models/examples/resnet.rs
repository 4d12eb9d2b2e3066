//! The Rust twin of `capi/examples/resnet.cpp`, with its arguments and its output. `.ci/resnet` compares the two.

use std::io;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use onednn_models::checkpoint::Checkpoint;
use onednn_models::resnet::{Config, Mode, ResNet};
use onednn_models::weights::Weights;

#[derive(Parser)]
struct Arguments {
    folder: PathBuf,
    /// A safetensors file that has `images`.
    images: PathBuf,
    /// Reads numbers of runs, and prints each one's seconds in place of the logits.
    #[arg(long)]
    time: bool,
}

fn main() -> Result<()> {
    let Arguments { folder, images, time } = Arguments::parse();
    let (checkpoint, file) = (Checkpoint::Folder(folder), Weights::open(&images)?);
    let model = ResNet::load(&Config::read(&checkpoint)?, &checkpoint.weights()?, Mode::F32)?;
    let images = file.get("images", file.dims("images").context("the file has no `images`")?)?;
    let logits = model.logits(&images)?.to_vec::<f32>()?;
    if !time {
        logits.iter().for_each(|logit| println!("{logit}"));
        return Ok(());
    }
    for line in io::stdin().lines() {
        let (runs, start) = (line?.trim().parse::<usize>()?, Instant::now());
        (0..runs).try_for_each(|_| model.logits(&images).map(drop))?;
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
