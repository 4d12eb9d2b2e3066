//! Weights that are laid out for the CPU once.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use crate::plan::WeightStore;
use crate::tensor::{Spec, borrowed_setting};
use crate::{Format, Input, Result, TensorRef};

/// Weights for a [`Linear`](crate::Linear), a [`Convolution`](crate::Convolution) or the second
/// factor of a [`Matmul`](crate::Matmul), in the layout that oneDNN wants for them.
///
/// Packed weights can be passed wherever the plain ones can. Cloning them is cheap, and any number of threads
/// may use them at once.
///
/// They hold one copy of the weights, in their own type and at most 1.15 times as large as the plain ones. The
/// first call or plan lays that copy out, and a layer's `pack` does so at once. A call that wants another
/// layout converts it, and its [`Plan`](crate::Plan) reports that. After two such calls in a row, the new
/// layout stays.
///
/// ```
/// use onednn::{Linear, PackedWeights, TensorRef};
///
/// let w = PackedWeights::new(&TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?)?;
/// let y = Linear::new().apply(&TensorRef::new(&[1.0_f32, 1.0], &[1, 2])?, &w)?;
/// assert_eq!(y.as_slice::<f32>()?, [3.0, 7.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone)]
pub struct PackedWeights(Arc<(Spec, WeightStore)>);

impl PackedWeights {
    /// Copies the weights, so that later changes to them have no effect.
    pub fn new(weights: impl Input) -> Result<Self> {
        let plain = weights.tensor()?.to_format(Format::Plain)?;
        Ok(Self(Arc::new((*plain.view().spec(), WeightStore::new(plain.into_buffer()?)))))
    }

    /// Copies the weights, and lets a layer use them once.
    pub(super) fn used_by<R>(
        weights: impl Input,
        layer: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<Self> {
        let packed = Self::new(weights)?;
        layer(&packed).map(|_| packed)
    }

    /// The weights, as a [`Plan`](crate::Plan) takes them.
    ///
    /// Reading the view's elements, or narrowing, permuting or reshaping it, makes a plain copy and views that.
    /// The plain copy then stays beside the packed one.
    pub fn view(&self) -> TensorRef<'_> {
        // SAFETY: the store was made from a plain tensor of this spec.
        unsafe { TensorRef::deferring_to(&self.0.1, self.0.0) }
    }

    /// The bytes that the weights take now.
    pub fn size(&self) -> usize {
        self.0.1.size()
    }
}

impl<'a> From<&'a PackedWeights> for TensorRef<'a> {
    fn from(weights: &'a PackedWeights) -> Self {
        weights.view()
    }
}

impl Input for PackedWeights {
    fn tensor(&self) -> Result<TensorRef<'_>> {
        Ok(self.view())
    }
}

borrowed_setting!([] PackedWeights);

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedWeights").field(&self.0.0).finish()
    }
}

/// Whether the second input, which holds the weights of a product, is packed.
pub(super) fn has_packed_weights(inputs: &[TensorRef<'_>]) -> bool {
    inputs.get(1).is_some_and(|weights| weights.deferred().is_some())
}
