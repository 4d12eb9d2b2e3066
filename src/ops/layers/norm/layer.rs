//! Normalisation over the last axes.

use super::{NormKind, NormSettings, norm_methods};
use crate::ops::Names::These;
use crate::ops::{Pass, Signature, apply_to_inputs};
use crate::{Context, Output, Result, Tensor, TensorMut, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])).replacing(0),
    Signature::new(Pass::ForwardTraining, These(&["x"]), These(&["y", "mean", "variance"])),
    Signature::new(
        Pass::Backward,
        These(&["x", "mean", "variance", "dy"]),
        These(&["dx", "d_scale", "d_shift"]),
    ),
];

pub(super) const RMS_SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])).replacing(0),
    Signature::new(Pass::ForwardTraining, These(&["x"]), These(&["y", "mean_square"])),
    Signature::new(Pass::Backward, These(&["x", "mean_square", "dy"]), These(&["dx", "d_scale"])),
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

/// y = x / √(mean(x²) + ε) · γ, over the last axis of x. Its tensors are like those of a [`LayerNorm`].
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

macro_rules! over_last_axes {
    ($kind:ident) => {
        /// A norm with no scale, on the global context.
        pub const fn new(epsilon: f64) -> Self {
            Self { settings: NormSettings::new(NormKind::$kind(1), epsilon), context: None }
        }

        /// Normalises over so many last axes together.
        pub const fn last_axes(mut self, count: usize) -> Self {
            self.settings.kind = NormKind::$kind(count);
            self
        }

        /// Computes y from x.
        pub fn forward<'o>(&self, x: &TensorRef<'_>, y: impl Into<Output<'o>>) -> Result<()> {
            self.run(Pass::Forward, &[*x], &mut [y.into()])
        }

        /// Replaces x by y.
        pub fn forward_in_place(&self, x: &mut TensorMut<'_>) -> Result<()> {
            self.run(Pass::ForwardInPlace, &[], &mut [x.overwrite()])
        }

        /// Returns y as a new tensor, in the type and format of x.
        pub fn apply(&self, x: &TensorRef<'_>) -> Result<Tensor> {
            Tensor::produce_like(x, x.dims(), |y| self.forward(x, y))
        }

        apply_to_inputs!(x);
    };
}

impl<'a> LayerNorm<'a> {
    over_last_axes!(Layer);
    norm_methods!(with_shift);
}

impl<'a> RmsNorm<'a> {
    over_last_axes!(Rms);
    norm_methods!();

    /// Computes y, and the mean of the squares that it was normalised by. Either may be skipped.
    pub fn forward_training<'o>(
        &self,
        x: &TensorRef<'_>,
        y: impl Into<Output<'o>>,
        mean_square: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::ForwardTraining, &[*x], &mut [y.into(), mean_square.into()])
    }

    /// Computes the gradients of x and of the scale. Either may be skipped, the second with any dims.
    pub fn backward<'o>(
        &self,
        x: &TensorRef<'_>,
        mean_square: &TensorRef<'_>,
        dy: &TensorRef<'_>,
        dx: impl Into<Output<'o>>,
        d_scale: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Backward, &[*x, *mean_square, *dy], &mut [dx.into(), d_scale.into()])
    }
}
