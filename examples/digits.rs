//! Trains a small network on the UCI handwritten digits. The operators are this crate's, and the
//! matrix products `ndarray`'s.
//!
//! ```text
//!                 ┌─ relu ───────┐
//! pixels ─ linear ┤              ├─ concat ─ linear ─ cross-entropy
//!                 └─ leaky relu ─┘
//! ```

use fastrand::Rng;
use ndarray::{Array1, Array2, Axis};
use onednn::{
    Activation, CacheStats, Concat, Context, CrossEntropy, Input, Pass, Result, TensorMut,
};

type Matrix = Array2<f32>;

const BRANCHES: [Activation; 2] = [Activation::Relu, Activation::LeakyRelu(0.1)];
const JOIN: Concat = Concat::new(1);
const LOSS: CrossEntropy = CrossEntropy::new(1);

const PIXELS: usize = 64;
const HIDDEN: usize = 64;
const CLASSES: usize = 10;
const BATCH: usize = 32;
const EPOCHS: usize = 50;
const NOISE: f32 = 0.3;
const LEARNING_RATE: f32 = 0.3;

fn main() -> Result<()> {
    let digits = smartcore::dataset::digits::load_dataset();
    let images = Matrix::from_shape_fn((digits.num_samples, PIXELS), |(i, j)| {
        digits.data[i * PIXELS + j] / 16.0
    });
    let label = |sample: usize| digits.target[sample] as usize;

    let mut rng = Rng::with_seed(1);
    let mut samples: Vec<usize> = (0..digits.num_samples).collect();
    rng.shuffle(&mut samples);
    let (training, test) = samples.split_at_mut(digits.num_samples * 4 / 5);

    let trunk = Linear::new(PIXELS, HIDDEN, &mut rng);
    let mut network = Network { trunk, head: Linear::new(2 * HIDDEN, CLASSES, &mut rng) };
    for epoch in 1..=EPOCHS {
        rng.shuffle(training);
        let (rate, mut loss) = (LEARNING_RATE * (EPOCHS + 1 - epoch) as f32 / EPOCHS as f32, 0.0);
        for batch in training.chunks(BATCH) {
            let labels: Vec<_> = batch.iter().map(|&sample| label(sample) as u8).collect();
            // Noise keeps so small a set from being learnt by heart.
            let noisy =
                images.select(Axis(0), batch).mapv(|pixel| pixel + NOISE * (2.0 * rng.f32() - 1.0));
            loss += network.train(&noisy, &labels, rate)? * batch.len() as f32;
        }
        println!("epoch {epoch:2}/{EPOCHS}: loss {:.4}", loss / training.len() as f32);
    }

    let [.., scores] = network.forward(&images.select(Axis(0), test))?;
    let is_right =
        |row: usize| scores.row(row).iter().all(|&score| score <= scores[[row, label(test[row])]]);
    let right = (0..test.len()).filter(|&row| is_right(row)).count();
    println!("test accuracy: {:.1}%\n", 100.0 * right as f32 / test.len() as f32);
    describe_operators()
}

fn write(matrix: &mut Matrix) -> Result<TensorMut<'_>> {
    matrix.view_mut().try_into()
}

struct Network {
    trunk: Linear,
    head: Linear,
}

impl Network {
    /// Returns the values where the branches fork and where they join, and the logits.
    fn forward(&self, images: &Matrix) -> Result<[Matrix; 3]> {
        let fork = self.trunk.forward(images);
        let [left, right] = BRANCHES.map(|branch| branch.of(&fork));
        let joined = JOIN.of(&[left?, right?])?.try_into()?;
        let logits = self.head.forward(&joined);
        Ok([fork, joined, logits])
    }

    /// Takes one step of gradient descent, and returns the batch's mean loss.
    fn train(&mut self, images: &Matrix, labels: &[u8], rate: f32) -> Result<f32> {
        let ([fork, joined, logits], mut loss) = (self.forward(images)?, [0.0]);
        let mut d_logits = Matrix::zeros(logits.dim());
        let outputs = (write(&mut d_logits)?, TensorMut::new(&mut loss, &[])?);
        LOSS.forward_training(&logits.tensor()?, &labels.tensor()?, outputs.0, outputs.1)?;

        let d_joined = self.head.learn(&joined, &d_logits, rate);
        let [mut d_left, mut d_right, mut d_fork] = [fork.dim(); 3].map(Matrix::zeros);
        JOIN.backward(&d_joined.tensor()?, [write(&mut d_left)?, write(&mut d_right)?])?;

        // Both branches read the fork, so their gradients accumulate there.
        for (branch, dy) in BRANCHES.iter().zip([d_left, d_right]) {
            branch.backward(&fork.tensor()?, &dy.tensor()?, write(&mut d_fork)?.accumulate())?;
        }
        self.trunk.learn(images, &d_fork, rate);
        Ok(loss[0])
    }
}

struct Linear {
    weights: Matrix,
    bias: Array1<f32>,
}

impl Linear {
    fn new(inputs: usize, outputs: usize, rng: &mut Rng) -> Self {
        let bound = (3.0 / inputs as f32).sqrt();
        let weights = Matrix::from_shape_fn((inputs, outputs), |_| bound * (2.0 * rng.f32() - 1.0));
        Self { weights, bias: Array1::zeros(outputs) }
    }

    fn forward(&self, x: &Matrix) -> Matrix {
        x.dot(&self.weights) + &self.bias
    }

    /// Steps against the gradient, and returns that of x.
    fn learn(&mut self, x: &Matrix, dy: &Matrix, rate: f32) -> Matrix {
        let dx = dy.dot(&self.weights.t());
        self.weights.scaled_add(-rate, &x.t().dot(dy));
        self.bias.scaled_add(-rate, &dy.sum_axis(Axis(0)));
        dx
    }
}

/// Prints the cache's counts, and what ran each operator on a full batch.
fn describe_operators() -> Result<()> {
    let CacheStats { hits, misses, evictions, .. } = Context::global()?.stats();
    let zeros = |columns| Matrix::zeros((BATCH, columns));
    let [hidden, joined, scores] = [HIDDEN, 2 * HIDDEN, CLASSES].map(zeros);
    let (h, j, s) = (hidden.tensor()?, joined.tensor()?, scores.tensor()?);
    let mut outputs = [HIDDEN, HIDDEN, HIDDEN, 2 * HIDDEN, CLASSES].map(zeros);
    let [left, right, fork, joined, scores] = outputs.each_mut().map(write);
    let (branches, mut fork) = ([left?.into(), right?.into()], fork?);
    let (fork, joined, labels, mut loss) =
        ([fork.accumulate()], [joined?.into()], [0_u8; BATCH], [0.0_f32]);
    let gradient_and_loss = [scores?.into(), TensorMut::new(&mut loss, &[])?.into()];
    for (name, plan) in [
        ("relu", BRANCHES[0].plan(Pass::Forward, &[h], &branches[..1])?),
        ("relu backward", BRANCHES[0].plan(Pass::Backward, &[h, h], &fork)?),
        ("leaky relu", BRANCHES[1].plan(Pass::Forward, &[h], &branches[1..])?),
        ("leaky relu backward", BRANCHES[1].plan(Pass::Backward, &[h, h], &fork)?),
        ("concat", JOIN.plan(Pass::Forward, &[h, h], &joined)?),
        ("concat backward", JOIN.plan(Pass::Backward, &[j], &branches)?),
        (
            "cross-entropy",
            LOSS.plan(Pass::ForwardTraining, &[s, labels.tensor()?], &gradient_and_loss)?,
        ),
    ] {
        println!("{name:21} {:18} {}", plan.implementation(), plan.reason());
    }
    println!("\ncache: {hits} hits, {misses} misses, {evictions} evictions");
    Ok(())
}
