//! Dropout with a seed.

use super::LayerKey;
use crate::kernel::layers::dropout::Dropping;
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::{Scalars, Whole};
use crate::{Context, Error, Input, InputMut, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])).replacing(0),
    Signature::new(Pass::Backward, These(&["dy"]), These(&["dx"])).replacing(0),
];

/// The indices among a call's scalars of the probability, as an f64, and of the seed.
const PROBABILITY: usize = 0;
const SEED: usize = 1;

/// Multiplies each element by 0 with a probability p, and otherwise by 1 / (1 − p).
///
/// The mask depends only on the seed, p and each element's row-major position: not on the threads, the layout or the
/// CPU. So the backward pass needs nothing but the same settings. Take a new seed for each layer and step.
///
/// ```
/// use onednn::{Dropout, Tensor};
///
/// let (dropout, ones) = (Dropout::new(0.5, 7), Tensor::from_vec(vec![1.0_f32; 100], &[100])?);
/// let y = dropout.apply(&ones)?;
/// assert!(y.as_slice::<f32>()?.iter().all(|&y| y == 0.0 || y == 2.0));
///
/// let mut dx = Tensor::zeros_like(&ones)?;
/// dropout.backward(&ones, &mut dx)?;
/// assert_eq!(dx.as_slice::<f32>()?, y.as_slice::<f32>()?);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Dropout<'a> {
    probability: f64,
    seed: u64,
    context: Option<&'a Context>,
}

impl Dropout<'_> {
    /// Drops with a probability from 0 to 1. A new probability or seed needs no new plan.
    pub const fn new(probability: f64, seed: u64) -> Self {
        Self { probability, seed, context: None }
    }

    /// Computes y from x.
    pub fn forward<'o>(&self, x: impl Input, y: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, &one(&x)?, &mut [y.into()])
    }

    /// Replaces x by y.
    pub fn forward_in_place(&self, x: &mut (impl InputMut + ?Sized)) -> Result<()> {
        self.run(Pass::ForwardInPlace, &[], &mut [x.into()])
    }

    /// Returns y as a new tensor, in the type and format of x.
    pub fn apply(&self, x: impl Input) -> Result<Tensor> {
        apply(self, &one(&x)?)
    }

    /// Computes the gradient dx from the output's gradient dy.
    pub fn backward<'o>(&self, dy: impl Input, dx: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Backward, &one(&dy)?, &mut [dx.into()])
    }

    /// Replaces dy by dx.
    pub fn backward_in_place(&self, dy: &mut (impl InputMut + ?Sized)) -> Result<()> {
        self.run(Pass::BackwardInPlace, &[], &mut [dy.into()])
    }
}

impl Definition for Dropout<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Dropout)
    }

    fn scalars(&self) -> Result<Scalars> {
        if self.probability.is_nan() || !(0.0..=1.0).contains(&self.probability) {
            return Err(Error::invalid("probability", "a number from 0 to 1", self.probability));
        }
        Ok(Scalars::default().with(PROBABILITY, self.probability.to_bits()).with(SEED, self.seed))
    }
}

impl_operator!(Dropout);

pub(super) fn lower(
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    tensors.outputs[0].expect_dims(tensors.inputs[0].dims())?;
    whole.needs_kernels("dropout")?;
    whole.routine("native:dropout", move |call, perform| {
        let y = call.output(0).expect("a routine runs only if it has something to write");
        perform(&Dropping {
            x: if pass.is_in_place() { y.as_input() } else { call.input(0)? },
            y,
            probability: f64::from_bits(call.scalars.bits(PROBABILITY)),
            seed: call.scalars.bits(SEED),
            max_threads: call.threads,
        })
    });
    Ok(())
}
