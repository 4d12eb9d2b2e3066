//! Normalisation over the last axes, by their root mean square.

use super::{HELD, Norm, NormKind, NormSettings};
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::{Definition, Operator, Pass, Signature, apply, impl_operator};
use crate::tensor::Held;
use crate::{Context, Input, InputMut, Output, Result, Setting, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])).replacing(0).holding(HELD),
    Signature::new(Pass::ForwardTraining, These(&["x"]), These(&["y", "mean_square"]))
        .holding(HELD),
    Signature::new(Pass::Backward, These(&["x", "mean_square", "dy"]), These(&["dx", "d_scale"]))
        .holding(HELD),
];

/// y = x / √(mean(x²) + ε) · γ, over the last axis of x. Its tensors are like those of a [`LayerNorm`](crate::LayerNorm).
///
/// ```
/// use onednn::{RmsNorm, TensorRef};
///
/// let x = TensorRef::new(&[2.0_f32, -2.0], &[2])?;
/// assert_eq!(RmsNorm::new(0.0).apply(&x)?.as_slice::<f32>()?, [1.0, -1.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RmsNorm<'a> {
    settings: NormSettings<'a>,
    context: Option<&'a Context>,
}

impl<'a> RmsNorm<'a> {
    /// A norm with no scale, on the global context.
    pub const fn new(epsilon: f64) -> Self {
        Self {
            settings: NormSettings::new(NormKind::Uncentred { axes: 1 }, epsilon),
            context: None,
        }
    }

    /// Normalises over the last `count` axes together.
    pub const fn last_axes(mut self, count: usize) -> Self {
        self.settings.kind = NormKind::Uncentred { axes: count };
        self
    }

    /// Multiplies the normalised x by γ.
    pub fn scale(mut self, scale: impl Setting<'a>) -> Self {
        self.settings.scale = Held::new(scale);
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

    /// Computes y, and the mean of the squares that it was normalised by. Either may be skipped.
    pub fn forward_training<'o>(
        &self,
        x: impl Input,
        y: impl Into<Output<'o>>,
        mean_square: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::ForwardTraining, &one(&x)?, &mut [y.into(), mean_square.into()])
    }

    /// Computes the gradients of x and of the scale. Either may be skipped, the second with any dims.
    pub fn backward<'o>(
        &self,
        x: impl Input,
        mean_square: impl Input,
        dy: impl Input,
        dx: impl Into<Output<'o>>,
        d_scale: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(
            Pass::Backward,
            &[x.tensor()?, mean_square.tensor()?, dy.tensor()?],
            &mut [dx.into(), d_scale.into()],
        )
    }
}

impl Norm for RmsNorm<'_> {
    fn settings(&self) -> &NormSettings<'_> {
        &self.settings
    }
}

impl_operator!(RmsNorm);
