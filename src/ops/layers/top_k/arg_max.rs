//! The position of the largest element along an axis.

use super::TopKKey;
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::layers::{INDICES, LayerKey};
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::tensor::Spec;
use crate::{Context, DataType, Input, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] =
    &[Signature::new(Pass::Forward, These(&["x"]), These(&[INDICES]))];

/// The index of the largest element along an axis, which must not be empty. Of equal elements it is the first, and
/// NaN counts as larger than any number.
///
/// ```
/// use onednn::{ArgMax, TensorRef};
///
/// let logits = TensorRef::new(&[0.1_f32, 0.7, 0.2, 0.9, 0.0, 0.9], &[2, 3])?;
/// assert_eq!(ArgMax::new(-1).apply(logits)?.as_slice::<i64>()?, [1, 0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ArgMax<'a> {
    key: TopKKey,
    context: Option<&'a Context>,
}

impl ArgMax<'_> {
    /// Searches along an axis, which the result then lacks. A negative axis counts from the end.
    pub const fn new(axis: isize) -> Self {
        Self {
            key: TopKKey { k: 1, axis, takes_smallest: false, is_arg_max: true, keeps_axis: false },
            context: None,
        }
    }

    /// Keeps the axis in the result, with a length of 1.
    pub const fn keep_dims(mut self) -> Self {
        self.key.keeps_axis = true;
        self
    }

    /// Computes the indices, which are i32, u32 or i64.
    pub fn forward<'o>(&self, x: impl Input, indices: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, &one(&x)?, &mut [indices.into()])
    }

    /// Returns the indices as a new plain tensor of i64.
    pub fn apply(&self, x: impl Input) -> Result<Tensor> {
        apply(self, &one(&x)?)
    }
}

impl Definition for ArgMax<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::TopK(self.key))
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        Spec::plain(&self.key.output_dims(inputs[0].dims())?, DataType::I64)
    }
}

impl_operator!(ArgMax);
