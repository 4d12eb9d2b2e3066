//! Trains a small U-Net to tell discs, squares and triangles apart, pixel by pixel. It draws its own pictures,
//! and shows its answers for some fresh ones in `unet.bmp`, or in the file that you name.
//!
//! ```text
//! cargo run --release --features layers --example unet
//! ```

mod gallery;
mod layers;
mod network;
mod parameter;
mod shapes;

use std::error::Error;
use std::iter::zip;
use std::path::PathBuf;
use std::{env, fs};

use fastrand::Rng;
use onednn::{ArgMax, CrossEntropy, Recycler, Result, Tensor};

use crate::layers::{CHANNELS, Tape};
use crate::network::UNet;
use crate::shapes::{Batch, Class};

/// The channels at each resolution, from the finest on.
const WIDTHS: [usize; 3] = [16, 32, 48];
const STEPS: usize = 800;
const BATCH: usize = 8;
const TEST_PICTURES: usize = 200;
const LEARNING_RATE: f32 = 0.005;
/// Most pixels are background, so each of those counts for less.
const CLASS_WEIGHTS: [f32; Class::ALL.len()] = [0.5, 1.0, 1.0, 1.0];

fn main() -> Result<(), Box<dyn Error>> {
    let path = PathBuf::from(env::args_os().nth(1).unwrap_or("unet.bmp".into()));
    let cannot_write = |error| format!("cannot write {}: {error}", path.display());
    // A wrong path is better found before the training than after it.
    fs::File::options().create(true).append(true).open(&path).map_err(cannot_write)?;
    let mut rng = Rng::with_seed(1);
    let mut network = UNet::new(shapes::COLOURS, &WIDTHS, Class::ALL.len(), &mut rng)?;

    // Each step gets the memory of the one before.
    let recycler = Recycler::new();
    for step in 1..=STEPS {
        let rate = LEARNING_RATE * (STEPS + 1 - step) as f32 / STEPS as f32;
        let batch = Batch::draw(BATCH, &mut rng);
        let loss = recycler.run(|| train(&mut network, &batch, rate))?;
        if step % 50 == 0 {
            println!("step {step:3}/{STEPS}: loss {loss:.4}");
        }
    }

    let test = Batch::draw(TEST_PICTURES, &mut rng);
    let answers = segment(&mut network, &test)?;
    report(&test.classes, &answers);
    fs::write(&path, gallery::bitmap(&test, &answers)).map_err(cannot_write)?;
    println!("{} shows pictures, their true classes and the network's answers", path.display());
    Ok(())
}

/// Takes one step of gradient descent, and returns the batch's mean loss.
fn train(network: &mut UNet, batch: &Batch, rate: f32) -> Result<f32> {
    let mut tape = Tape::default();
    let logits = network.forward(batch.pictures()?, &mut tape)?;
    let (mut d_logits, mut loss) = (Tensor::zeros_like(&logits)?, 0.0_f32);
    let cross_entropy = CrossEntropy::new(CHANNELS).weights(&CLASS_WEIGHTS);
    cross_entropy.forward_training(&logits, batch.labels()?, &mut d_logits, &mut loss)?;
    tape.learn(d_logits, rate)?;
    Ok(loss)
}

/// The likeliest class of each pixel.
fn segment(network: &mut UNet, batch: &Batch) -> Result<Vec<Class>> {
    let logits = network.forward(batch.pictures()?, &mut Tape::default())?;
    let labels = ArgMax::new(CHANNELS).apply(logits)?.into_vec::<i64>()?;
    Ok(labels.into_iter().map(|label| Class::ALL[label as usize]).collect())
}

/// Prints each class's intersection over union. Unlike the share of right pixels, it gives little credit for
/// finding the background alone.
fn report(truth: &[Class], answers: &[Class]) {
    let pixels = || zip(truth, answers);
    let scores = Class::ALL.map(|class| {
        let both = pixels().filter(|&pair| pair == (&class, &class)).count();
        let either =
            pixels().filter(|&(&truth, &answer)| truth == class || answer == class).count();
        100.0 * both as f32 / either as f32
    });
    let right = pixels().filter(|(truth, answer)| truth == answer).count();
    println!("\ntest accuracy: {:.1}% of the pixels", 100.0 * right as f32 / truth.len() as f32);
    println!("mean IoU: {:.1}%", scores.iter().sum::<f32>() / scores.len() as f32);
    for (class, score) in zip(Class::ALL, scores) {
        println!("{score:8.1}% {class:?}");
    }
}
