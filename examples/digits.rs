//! Trains a small network on the UCI handwritten digits. The operators are this crate's, and the
//! matrix products `ndarray`'s.
//!
//! ```text
//!                 ┌─ linear ─ relu ───────┐
//! pixels ─ linear ┤                       ├─ concat ─ linear ─ log_softmax
//!                 └─ linear ─ leaky relu ─┘
//! ```

use fastrand::Rng;
use ndarray::{Array1, Array2, Axis};
use onednn::{Activation, Concat, Context, Pass, Result, Softmax, Sum, Tensor, TensorMut};

type Matrix = Array2<f32>;

const BRANCHES: [Activation; 2] = [Activation::Relu, Activation::LeakyRelu(0.1)];
const JOIN: Concat = Concat::new(1);
const LOG_SOFTMAX: Softmax = Softmax::log(1);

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

    let mut network = Network::new(&mut rng);
    for epoch in 1..=EPOCHS {
        rng.shuffle(training);
        let (rate, mut loss) = (LEARNING_RATE * (EPOCHS + 1 - epoch) as f32 / EPOCHS as f32, 0.0);
        for batch in training.chunks(BATCH) {
            let labels: Vec<_> = batch.iter().map(|&sample| label(sample)).collect();
            // Noise keeps so small a set from being learnt by heart.
            let noisy =
                images.select(Axis(0), batch).mapv(|pixel| pixel + NOISE * (2.0 * rng.f32() - 1.0));
            loss += network.train(&noisy, &labels, rate)?;
        }
        println!("epoch {epoch:2}/{EPOCHS}: loss {:.4}", loss / training.len() as f32);
    }

    let scores = network.forward(&images.select(Axis(0), test))?.log_probabilities;
    let is_right =
        |row: usize| scores.row(row).iter().all(|&score| score <= scores[[row, label(test[row])]]);
    let right = (0..test.len()).filter(|&row| is_right(row)).count();
    println!("test accuracy: {:.1}%\n", 100.0 * right as f32 / test.len() as f32);
    describe_operators()
}

struct Network {
    trunk: Linear,
    branches: [Linear; 2],
    head: Linear,
}

/// What the backward pass needs from the forward one.
struct Trace {
    fork: Matrix,
    branches: [Matrix; 2],
    joined: Matrix,
    log_probabilities: Matrix,
}

impl Network {
    fn new(rng: &mut Rng) -> Self {
        Self {
            trunk: Linear::new(PIXELS, HIDDEN, rng),
            branches: BRANCHES.map(|_| Linear::new(HIDDEN, HIDDEN, rng)),
            head: Linear::new(2 * HIDDEN, CLASSES, rng),
        }
    }

    fn forward(&self, images: &Matrix) -> Result<Trace> {
        let fork = self.trunk.forward(images);
        let mut branches = self.branches.each_ref().map(|layer| layer.forward(&fork));
        for (activation, branch) in BRANCHES.iter().zip(&mut branches) {
            activation.forward_in_place(&mut branch.view_mut().try_into()?)?;
        }
        let parts = [branches[0].view().try_into()?, branches[1].view().try_into()?];
        let joined = JOIN.apply(&parts)?.try_into()?;
        let mut log_probabilities = self.head.forward(&joined);
        LOG_SOFTMAX.forward_in_place(&mut log_probabilities.view_mut().try_into()?)?;
        Ok(Trace { fork, branches, joined, log_probabilities })
    }

    /// Takes one step of gradient descent, and returns the batch's total loss.
    fn train(&mut self, images: &Matrix, labels: &[usize], rate: f32) -> Result<f32> {
        let Trace { fork, branches, joined, log_probabilities } = self.forward(images)?;
        let mut d_scores = Matrix::zeros(log_probabilities.dim());
        let mut loss = 0.0;
        for (row, &label) in labels.iter().enumerate() {
            loss -= log_probabilities[[row, label]];
            d_scores[[row, label]] = -1.0 / labels.len() as f32;
        }
        LOG_SOFTMAX.backward_from_output_in_place(
            &log_probabilities.view().try_into()?,
            &mut d_scores.view_mut().try_into()?,
        )?;

        let d_joined = self.head.learn(&joined, &d_scores, rate);
        let [mut d_left, mut d_right] = BRANCHES.map(|_| Matrix::zeros(fork.dim()));
        JOIN.backward(
            &d_joined.view().try_into()?,
            [TensorMut::try_from(d_left.view_mut())?, d_right.view_mut().try_into()?],
        )?;

        // Both branches read the fork, so their gradients accumulate there.
        let mut d_fork = Matrix::zeros(fork.dim());
        for (index, mut gradient) in [d_left, d_right].into_iter().enumerate() {
            BRANCHES[index].backward_from_output_in_place(
                &branches[index].view().try_into()?,
                &mut gradient.view_mut().try_into()?,
            )?;
            let share = self.branches[index].learn(&fork, &gradient, rate);
            Sum::new().forward(
                &[share.view().try_into()?],
                TensorMut::try_from(d_fork.view_mut())?.accumulate(),
            )?;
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
    let stats = Context::global()?.stats();
    let zeros = |columns| Tensor::from_slice(&[0.0_f32; BATCH * 2 * HIDDEN], &[BATCH, columns]);
    let (hidden, joined, scores) = (zeros(HIDDEN)?, zeros(2 * HIDDEN)?, zeros(CLASSES)?);
    let (h, j, s) = (hidden.view(), joined.view(), scores.view());
    let [mut a, mut b, mut c, mut d] =
        [zeros(HIDDEN)?, zeros(HIDDEN)?, zeros(2 * HIDDEN)?, zeros(CLASSES)?];
    let (forward, backward) = (Pass::ForwardInPlace, Pass::BackwardFromOutputInPlace);
    let (branch, score) = ([a.overwrite(), b.overwrite()], [d.overwrite()]);
    for (name, plan) in [
        ("relu", BRANCHES[0].plan(forward, &[], &branch[..1])?),
        ("relu backward", BRANCHES[0].plan(backward, &[h], &branch[..1])?),
        ("leaky relu", BRANCHES[1].plan(forward, &[], &branch[..1])?),
        ("leaky relu backward", BRANCHES[1].plan(backward, &[h], &branch[..1])?),
        ("concat", JOIN.plan(Pass::Forward, &[h, h], &[c.overwrite()])?),
        ("concat backward", JOIN.plan(Pass::Backward, &[j], &branch)?),
        ("log_softmax", LOG_SOFTMAX.plan(forward, &[], &score)?),
        ("log_softmax backward", LOG_SOFTMAX.plan(backward, &[s], &score)?),
        ("accumulation", Sum::new().plan(Pass::Forward, &[h], &[zeros(HIDDEN)?.accumulate()])?),
    ] {
        println!("{name:21} {:18} {}", plan.implementation(), plan.reason());
    }
    println!(
        "\ncache: {} hits, {} misses, {} evictions",
        stats.hits, stats.misses, stats.evictions
    );
    Ok(())
}
