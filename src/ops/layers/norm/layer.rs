//! Normalisation over the last axes, around their mean.

use super::{HELD, Norm, NormKind, NormSettings};
use crate::ops::Names::These;
use crate::ops::layers::methods::impl_centred_norm;
use crate::ops::{Definition, Operator, Pass, Signature, impl_operator};
use crate::{Context, Output, Result, TensorRef};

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

impl LayerNorm<'_> {
    /// A norm with no scale, on the global context.
    pub const fn new(epsilon: f64) -> Self {
        Self { settings: NormSettings::new(NormKind::Centred { axes: 1 }, epsilon), context: None }
    }

    /// Normalises over the last `count` axes together.
    pub const fn last_axes(mut self, count: usize) -> Self {
        self.settings.kind = NormKind::Centred { axes: count };
        self
    }
}

impl_centred_norm!(LayerNorm);

impl Norm for LayerNorm<'_> {
    fn settings(&self) -> &NormSettings<'_> {
        &self.settings
    }
}

impl_operator!(LayerNorm);
