//! Normalisation of each channel.

use super::{HELD, Norm, NormKind, NormSettings};
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::{Definition, Operator, Pass, Signature, apply, impl_operator};
use crate::tensor::Held;
use crate::{Context, Input, InputMut, Output, Result, Setting, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x", "mean", "variance"]), These(&["y"]))
        .replacing(0)
        .holding(HELD),
    Signature::new(Pass::ForwardTraining, These(&["x"]), These(&["y", "mean", "variance"]))
        .holding(HELD),
    Signature::new(
        Pass::Backward,
        These(&["x", "mean", "variance", "dy"]),
        These(&["dx", "d_scale", "d_shift"]),
    )
    .holding(HELD),
];

/// y = (x − mean) / √(variance + ε) · γ + β, for x of dims `[N, C, …]`. The statistics, γ and β have the dims
/// `[C]`.
///
/// `forward` takes the statistics, and `forward_training` finds those of x, with the biased variance. Each
/// tensor may be f32, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::{BatchNorm, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0_f32, 5.0], &[2, 1])?;
/// let (mut y, mut mean, mut variance) = (Tensor::zeros_like(&x)?, [0.0_f32], [0.0_f32]);
/// BatchNorm::new(0.0).forward_training(&x, &mut y, &mut mean, &mut variance)?;
/// assert_eq!(y.as_slice::<f32>()?, [-1.0, 1.0]);
/// assert_eq!((mean, variance), ([3.0], [4.0]));
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BatchNorm<'a> {
    settings: NormSettings<'a>,
    context: Option<&'a Context>,
}

impl<'a> BatchNorm<'a> {
    /// A norm with no scale or shift, on the global context. PyTorch's ε is 1e-5.
    pub const fn new(epsilon: f64) -> Self {
        Self {
            settings: NormSettings::new(NormKind::Batch { is_frozen: false }, epsilon),
            context: None,
        }
    }

    /// Makes `backward` the gradient of `forward`, whose statistics are constants, in place of that of `forward_training`.
    /// Without it, `backward` refuses statistics that are not those of x.
    pub const fn frozen(mut self) -> Self {
        self.settings.kind = NormKind::Batch { is_frozen: true };
        self
    }

    /// Multiplies the normalised x by γ.
    pub fn scale(mut self, scale: impl Setting<'a>) -> Self {
        self.settings.scale = Held::new(scale);
        self
    }

    /// Adds β last.
    pub fn shift(mut self, shift: impl Setting<'a>) -> Self {
        self.settings.shift = Held::new(shift);
        self
    }

    /// Computes y from x and given statistics, as in inference.
    pub fn forward<'o>(
        &self,
        x: impl Input,
        mean: impl Input,
        variance: impl Input,
        y: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[x.tensor()?, mean.tensor()?, variance.tensor()?], &mut [y.into()])
    }

    /// Replaces x by y.
    pub fn forward_in_place(
        &self,
        x: &mut (impl InputMut + ?Sized),
        mean: impl Input,
        variance: impl Input,
    ) -> Result<()> {
        self.run(Pass::ForwardInPlace, &[mean.tensor()?, variance.tensor()?], &mut [x.into()])
    }

    /// Returns y as a new tensor, in the type and format of x.
    pub fn apply(&self, x: impl Input, mean: impl Input, variance: impl Input) -> Result<Tensor> {
        apply(self, &[x.tensor()?, mean.tensor()?, variance.tensor()?])
    }

    /// Computes y, and the mean and the variance that it was normalised by. Any may be skipped.
    pub fn forward_training<'o>(
        &self,
        x: impl Input,
        y: impl Into<Output<'o>>,
        mean: impl Into<Output<'o>>,
        variance: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::ForwardTraining, &one(&x)?, &mut [y.into(), mean.into(), variance.into()])
    }

    /// Computes the gradients of x, the scale and the shift, given the statistics of the forward pass.
    /// Any may be skipped, the last two with any dims.
    #[allow(clippy::too_many_arguments, reason = "these are the tensors of the pass")]
    pub fn backward<'o>(
        &self,
        x: impl Input,
        mean: impl Input,
        variance: impl Input,
        dy: impl Input,
        dx: impl Into<Output<'o>>,
        d_scale: impl Into<Output<'o>>,
        d_shift: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(
            Pass::Backward,
            &[x.tensor()?, mean.tensor()?, variance.tensor()?, dy.tensor()?],
            &mut [dx.into(), d_scale.into(), d_shift.into()],
        )
    }
}

impl Norm for BatchNorm<'_> {
    fn settings(&self) -> &NormSettings<'_> {
        &self.settings
    }
}

impl_operator!(BatchNorm);
