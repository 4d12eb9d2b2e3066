//! Normalisation over the last axes, around their mean.

use super::{HELD, Norm, NormKind, NormSettings};
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::{Definition, Operator, Pass, Signature, apply, impl_operator};
use crate::tensor::Held;
use crate::{Context, Input, InputMut, Output, Result, Setting, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])).replacing(0).holding(HELD),
    Signature::new(Pass::ForwardTraining, These(&["x"]), These(&["y", "mean", "variance"]))
        .holding(HELD),
    Signature::new(
        Pass::Backward,
        These(&["x", "mean", "variance", "dy"]),
        These(&["dx", "d_scale", "d_shift"]),
    )
    .holding(HELD),
];

/// y = (x − mean) / √(variance + ε) · γ + β, over the last axis of x.
///
/// γ and β have the dims of the normalised axes, and the statistics those of the others. The
/// variance is the biased one. Each tensor may be f32, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::{LayerNorm, TensorRef};
///
/// let x = TensorRef::new(&[1.0_f32, 5.0], &[1, 2])?;
/// let shift = TensorRef::new(&[10.0_f32, 20.0], &[2])?;
/// assert_eq!(LayerNorm::new(0.0).shift(&shift).apply(&x)?.as_slice::<f32>()?, [9.0, 21.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LayerNorm<'a> {
    settings: NormSettings<'a>,
    context: Option<&'a Context>,
}

impl<'a> LayerNorm<'a> {
    /// A norm with no scale, on the global context.
    pub const fn new(epsilon: f64) -> Self {
        Self { settings: NormSettings::new(NormKind::Centred { axes: 1 }, epsilon), context: None }
    }

    /// Normalises over the last `count` axes together.
    pub const fn last_axes(mut self, count: usize) -> Self {
        self.settings.kind = NormKind::Centred { axes: count };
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

impl Norm for LayerNorm<'_> {
    fn settings(&self) -> &NormSettings<'_> {
        &self.settings
    }
}

impl_operator!(LayerNorm);
