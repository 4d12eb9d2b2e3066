//! Normalisation of each channel.

use super::{NormKind, NormSettings, norm_methods};
use crate::ops::Names::These;
use crate::ops::{Pass, Signature, apply_to_inputs};
use crate::{Context, Output, Result, Tensor, TensorMut, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x", "mean", "variance"]), These(&["y"])).replacing(0),
    Signature::new(Pass::ForwardTraining, These(&["x"]), These(&["y", "mean", "variance"])),
    Signature::new(
        Pass::Backward,
        These(&["x", "mean", "variance", "dy"]),
        These(&["dx", "d_scale", "d_shift"]),
    ),
];

/// y = (x − mean) / √(variance + ε) · γ + β, for x of dims `[N, C, …]`. The others have the dims `[C]`.
///
/// `forward` takes the statistics, and `forward_training` finds those of x. Its variance is the
/// biased one. Each tensor may be f32, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::{BatchNorm, TensorMut, TensorRef};
///
/// let x = TensorRef::new(&[1.0_f32, 5.0], &[2, 1])?;
/// let (mut y, mut mean, mut variance) = ([0.0_f32; 2], [0.0_f32], [0.0_f32]);
/// BatchNorm::new(0.0).forward_training(
///     &x,
///     TensorMut::new(&mut y, &[2, 1])?,
///     TensorMut::new(&mut mean, &[1])?,
///     TensorMut::new(&mut variance, &[1])?,
/// )?;
/// assert_eq!((y, mean, variance), ([-1.0, 1.0], [3.0], [4.0]));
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

    norm_methods!(with_shift);

    /// Computes y from x and given statistics, as in inference.
    pub fn forward<'o>(
        &self,
        x: &TensorRef<'_>,
        mean: &TensorRef<'_>,
        variance: &TensorRef<'_>,
        y: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[*x, *mean, *variance], &mut [y.into()])
    }

    /// Replaces x by y.
    pub fn forward_in_place(
        &self,
        x: &mut TensorMut<'_>,
        mean: &TensorRef<'_>,
        variance: &TensorRef<'_>,
    ) -> Result<()> {
        self.run(Pass::ForwardInPlace, &[*mean, *variance], &mut [x.overwrite()])
    }

    /// Returns y as a new tensor, in the type and format of x.
    pub fn apply(
        &self,
        x: &TensorRef<'_>,
        mean: &TensorRef<'_>,
        variance: &TensorRef<'_>,
    ) -> Result<Tensor> {
        Tensor::produce_like(x, x.dims(), |y| self.forward(x, mean, variance, y))
    }

    apply_to_inputs!(x, mean, variance);
}
