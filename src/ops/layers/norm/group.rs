//! Normalisation of groups of channels, in each image on its own.

use super::{Norm, NormKind, NormSettings};
use crate::ops::layers::methods::impl_centred_norm;
use crate::ops::{Definition, Operator, Pass, impl_operator};
use crate::{Context, Output, Result, TensorRef};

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

impl GroupNorm<'_> {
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
}

impl_centred_norm!(GroupNorm);

impl Norm for GroupNorm<'_> {
    fn settings(&self) -> &NormSettings<'_> {
        &self.settings
    }
}

impl_operator!(GroupNorm);
