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
    Activation, CacheStats, Concat, Context, CrossEntropy, Input, Operator, Output, Pass, Result,
    Tensor, TensorRef,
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

    let scores = network.forward(&images.select(Axis(0), test))?.logits;
    let is_right =
        |row: usize| scores.row(row).iter().all(|&score| score <= scores[[row, label(test[row])]]);
    let right = (0..test.len()).filter(|&row| is_right(row)).count();
    println!("test accuracy: {:.1}%\n", 100.0 * right as f32 / test.len() as f32);
    describe_operators()
}

struct Network {
    trunk: Linear,
    head: Linear,
}

/// What a forward pass leaves for the backward pass.
struct Activations {
    fork: Matrix,
    joined: Matrix,
    logits: Matrix,
}

impl Network {
    fn forward(&self, images: &Matrix) -> Result<Activations> {
        let fork = self.trunk.forward(images);
        let [left, right] = BRANCHES.map(|branch| branch.apply(&fork));
        let joined = JOIN.apply(&[left?, right?])?.try_into()?;
        let logits = self.head.forward(&joined);
        Ok(Activations { fork, joined, logits })
    }

    /// Takes one step of gradient descent, and returns the batch's mean loss.
    fn train(&mut self, images: &Matrix, labels: &[u8], rate: f32) -> Result<f32> {
        let Activations { fork, joined, logits } = self.forward(images)?;
        let (mut d_logits, mut loss) = (Matrix::zeros(logits.dim()), 0.0_f32);
        LOSS.forward_training(&logits, labels, &mut d_logits, &mut loss)?;

        let d_joined = self.head.learn(&joined, &d_logits, rate);
        let [mut d_left, mut d_right, mut d_fork] = [fork.dim(); 3].map(Matrix::zeros);
        JOIN.backward(&d_joined, [&mut d_left, &mut d_right])?;

        // Both branches read the fork, so their gradients accumulate there.
        for (branch, dy) in BRANCHES.iter().zip([d_left, d_right]) {
            branch.backward(&fork, dy, Output::accumulate(&mut d_fork))?;
        }
        self.trunk.learn(images, &d_fork, rate);
        Ok(loss)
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
    let [hidden, logits] = [HIDDEN, CLASSES].map(|columns| Matrix::zeros((BATCH, columns)));
    let (hidden, labels) = (hidden.tensor()?, [0_u8; BATCH]);
    describe("relu", &BRANCHES[0], Pass::Forward, &[hidden])?;
    describe("leaky relu", &BRANCHES[1], Pass::Forward, &[hidden])?;
    describe("concat", &JOIN, Pass::Forward, &[hidden, hidden])?;
    describe("cross-entropy", &LOSS, Pass::ForwardTraining, &[logits.tensor()?, labels.tensor()?])?;
    println!("\ncache: {hits} hits, {misses} misses, {evictions} evictions");
    Ok(())
}

fn describe(name: &str, operator: &dyn Operator, pass: Pass, inputs: &[TensorRef]) -> Result<()> {
    let mut results = Vec::new();
    for (layout, data_type) in operator.output_layouts(pass, inputs)? {
        results.push(Tensor::zeros(layout, data_type)?);
    }
    let outputs = Vec::from_iter(results.iter_mut().map(Tensor::overwrite));
    let plan = operator.plan(pass, inputs, &outputs)?;
    println!("{name:14} {:20} {}", plan.implementation(), plan.reason());
    Ok(())
}
