//! A max pooling that gives its indices as a tensor.

use super::PoolingKey;
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::layers::{INDICES, LayerKey, apply_with_indices};
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, impl_operator};
use crate::tensor::Spec;
use crate::{Context, DataType, Input, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y", INDICES])),
    Signature::new(Pass::Backward, These(&[INDICES, "dy"]), These(&["dx"])),
];

/// A max [`Pooling`](crate::Pooling) that tells where each maximum lies. [`Pooling::with_indices`](crate::Pooling::with_indices) makes one.
///
/// As with PyTorch's `return_indices`, an index is the row-major position within the spatial axes of x. The indices are
/// i32, u32 or i64, and have the dims of y. A window that lies wholly in the padding has -1, and so needs a signed type.
///
/// ```
/// use onednn::{Pooling, Tensor, TensorRef};
///
/// let (x, pool) = (TensorRef::new(&[1.0_f32, 5.0, 3.0, 2.0], &[1, 1, 4])?, Pooling::max(&[2]).with_indices());
/// let (y, indices) = pool.apply(&x)?;
/// assert_eq!(indices.as_slice::<i64>()?, [1, 2]);
///
/// let mut unpooled = Tensor::zeros_like(&x)?;
/// pool.backward(&indices, &y, &mut unpooled)?;
/// assert_eq!(unpooled.as_slice::<f32>()?, [0.0, 5.0, 3.0, 0.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct IndexedPooling<'a> {
    pub(super) key: PoolingKey,
    pub(super) context: Option<&'a Context>,
}

impl IndexedPooling<'_> {
    /// Computes y and the indices. Either may be skipped.
    pub fn forward<'o>(
        &self,
        x: impl Input,
        y: impl Into<Output<'o>>,
        indices: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &one(&x)?, &mut [y.into(), indices.into()])
    }

    /// Returns y in the type of x, and the indices as i64, as new tensors in the format of x.
    pub fn apply(&self, x: impl Input) -> Result<(Tensor, Tensor)> {
        apply_with_indices(self, &one(&x)?)
    }

    /// Computes the gradient dx, by adding each element of dy at its index. Given y for dy, it unpools, if the windows do not overlap.
    pub fn backward<'o>(
        &self,
        indices: impl Input,
        dy: impl Input,
        dx: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Backward, &[indices.tensor()?, dy.tensor()?], &mut [dx.into()])
    }
}

impl Definition for IndexedPooling<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Pooling(self.key))
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        inputs[0].spec().resized(&self.key.geometry(inputs[0].dims())?.dims)
    }

    fn forward_results(&self, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        self.result(inputs).map(|y| vec![y, Spec { data_type: DataType::I64, ..y }])
    }
}

impl_operator!(IndexedPooling);
