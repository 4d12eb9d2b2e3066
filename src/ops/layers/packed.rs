//! Weights that are laid out for the CPU once.

use std::fmt;
use std::sync::Arc;

use crate::tensor::Packs;
use crate::{Format, Layout, Reorder, Result, Tensor, TensorRef};

/// Weights for a [`Linear`](crate::Linear), a [`Convolution`](crate::Convolution) or the second
/// factor of a [`Matmul`](crate::Matmul), which keep the layouts that oneDNN wants for them.
///
/// They stand where a view of the weights stands. Cloning is cheap, and any number of threads may use them at once.
///
/// The best layout depends on the CPU, the threads and the input's dims. The first call that wants a
/// layout makes it. Up to four are kept, beside one plain copy, and any further one is made for each call.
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
pub struct PackedWeights(Arc<(Tensor, Packs)>);

impl PackedWeights {
    /// Copies the weights, so that later changes to them have no effect.
    pub fn new(weights: &TensorRef<'_>) -> Result<Self> {
        let layout = Layout::new(weights.dims(), Format::Plain)?;
        let plain = Reorder::new().apply(weights, layout, weights.data_type())?;
        Ok(Self(Arc::new((plain, Packs::default()))))
    }

    /// The weights, as a [`Plan`](crate::Plan) takes them. A narrowed, permuted or reshaped view is an ordinary one.
    pub fn view(&self) -> TensorRef<'_> {
        let mut view = self.0.0.view();
        view.packs = Some(&self.0.1);
        view
    }

    /// The bytes that they take now, in all their layouts.
    pub fn size(&self) -> usize {
        self.0.0.layout().len() * self.0.0.data_type().size() + self.0.1.size()
    }
}

impl<'a> From<&'a PackedWeights> for TensorRef<'a> {
    fn from(weights: &'a PackedWeights) -> Self {
        weights.view()
    }
}

impl crate::Input for PackedWeights {
    fn tensor(&self) -> Result<TensorRef<'_>> {
        Ok(self.view())
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedWeights").field(&self.0.0).finish()
    }
}

/// Whether the second input, which holds the weights of a product, is packed.
pub(super) fn has_packed_weights(inputs: &[TensorRef<'_>]) -> bool {
    inputs.get(1).is_some_and(|weights| weights.packs.is_some())
}
