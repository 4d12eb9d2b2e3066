//! The largest or smallest elements along an axis.

mod arg_max;
mod steps;

pub use arg_max::ArgMax;
pub(super) use steps::{indexed, lower};

use super::{INDICES, LayerKey, apply_with_indices};
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, impl_operator};
use crate::tensor::{Spec, resolve_axis};
use crate::{Context, DataType, Error, Input, Output, Result, Tensor, TensorRef};

const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["values", INDICES])),
    Signature::new(Pass::Backward, These(&[INDICES, "dy"]), These(&["dx"])),
];

/// The k largest elements along an axis, from the largest down, and their indices.
///
/// NaN counts as larger than any number. Of equal elements, the first comes first.
///
/// ```
/// use onednn::TopK;
///
/// let (values, indices) = TopK::new(2, -1).apply(&[0.5_f32, 3.0, -1.0, 2.0])?;
/// assert_eq!(values.as_slice::<f32>()?, [3.0, 2.0]);
/// assert_eq!(indices.as_slice::<i64>()?, [1, 3]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TopK<'a> {
    key: TopKKey,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct TopKKey {
    k: usize,
    axis: isize,
    takes_smallest: bool,
    /// Whether the only output is the indices.
    is_arg_max: bool,
    keeps_axis: bool,
}

impl TopK<'_> {
    /// Takes `k` elements, at most as many as the axis has. A negative axis counts from the end.
    pub const fn new(k: usize, axis: isize) -> Self {
        Self {
            key: TopKKey { k, axis, takes_smallest: false, is_arg_max: false, keeps_axis: true },
            context: None,
        }
    }

    /// Takes the smallest elements instead, from the smallest up.
    pub const fn smallest(mut self) -> Self {
        self.key.takes_smallest = true;
        self
    }

    /// Computes the values and their indices, which are i32, u32 or i64. Both have the dims of x with k along the
    /// axis, and either may be skipped.
    pub fn forward<'o>(
        &self,
        x: impl Input,
        values: impl Into<Output<'o>>,
        indices: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &one(&x)?, &mut [values.into(), indices.into()])
    }

    /// Returns the values in the type of x, and the indices as i64, as new plain tensors.
    pub fn apply(&self, x: impl Input) -> Result<(Tensor, Tensor)> {
        apply_with_indices(self, &one(&x)?)
    }

    /// Computes the gradient dx from the indices of the forward pass, and the gradient dy of its values.
    pub fn backward<'o>(
        &self,
        indices: impl Input,
        dy: impl Input,
        dx: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Backward, &[indices.tensor()?, dy.tensor()?], &mut [dx.into()])
    }
}

impl Definition for TopK<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::TopK(self.key))
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        Spec::plain(&self.key.output_dims(inputs[0].dims())?, inputs[0].data_type())
    }

    fn forward_results(&self, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        self.result(inputs).map(|values| vec![values, Spec { data_type: DataType::I64, ..values }])
    }
}

impl_operator!(TopK);

impl TopKKey {
    pub(super) fn signatures(self) -> &'static [Signature] {
        if self.is_arg_max { arg_max::SIGNATURES } else { SIGNATURES }
    }

    /// Checks k against the dims of x, and returns the dims of the results.
    fn output_dims(self, x: &[usize]) -> Result<Vec<usize>> {
        let (axis, mut dims) = (resolve_axis(self.axis, x.len())?, x.to_vec());
        if self.k > x[axis] {
            let expected = format_args!("{} or more elements along axis {axis}", self.k);
            return Err(Error::invalid("x", expected, format_args!("the dims {x:?}")));
        }
        match self.keeps_axis {
            true => dims[axis] = self.k,
            false => _ = dims.remove(axis),
        }
        Ok(dims)
    }
}
