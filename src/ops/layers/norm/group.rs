//! Normalisation of groups of channels, in each image on its own.

use super::{Norm, NormKind, NormSettings};
use crate::ops::arguments::one;
use crate::ops::{Definition, Operator, Pass, apply, impl_operator};
use crate::tensor::Held;
use crate::{Context, Input, InputMut, Output, Result, Setting, Tensor, TensorRef};

/// y = (x − mean) / √(variance + ε) · γ + β, over each group of neighbouring channels in each image of x, of dims `[N, C, …]`.
///
/// γ and β have the dims `[C]`, and the statistics `[N, groups]`. The variance is the biased one. Each tensor may be f32,
/// bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::{GroupNorm, TensorRef};
///
/// let x = TensorRef::new(&[1.0_f32, 5.0, 30.0, 10.0], &[1, 4])?;
/// assert_eq!(GroupNorm::new(2, 0.0).apply(&x)?.as_slice::<f32>()?, [-1.0, 1.0, 1.0, -1.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GroupNorm<'a> {
    settings: NormSettings<'a>,
    context: Option<&'a Context>,
}

impl<'a> GroupNorm<'a> {
    /// A norm of this many groups, which must divide the channels. It has no scale or shift. PyTorch's ε is 1e-5.
    pub const fn new(groups: usize, epsilon: f64) -> Self {
        Self {
            settings: NormSettings::new(NormKind::Groups { count: Some(groups) }, epsilon),
            context: None,
        }
    }

    /// An instance norm, in which each channel is a group.
    pub const fn instance(epsilon: f64) -> Self {
        Self {
            settings: NormSettings::new(NormKind::Groups { count: None }, epsilon),
            context: None,
        }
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

impl Norm for GroupNorm<'_> {
    fn settings(&self) -> &NormSettings<'_> {
        &self.settings
    }
}

impl_operator!(GroupNorm);
