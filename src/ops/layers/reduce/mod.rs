//! Sums, means, extremes and norms along axes.

mod norms;
mod steps;

pub(super) use steps::{reduce, reduce_backward, side_by_side};

use self::ReduceFunction::{Composed, Fold};
use self::norms::SumOfTerms;
use super::LayerKey;
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::Whole;
use crate::primitive::Reduction;
use crate::tensor::{Spec, resolve_axis};
use crate::{Context, Error, Input, MAX_RANK, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])),
    Signature::new(Pass::Backward, These(&["x", "dy"]), These(&["dx"])),
];

/// Reduces x along some axes, which y then lacks. A negative axis counts from the end, and as in
/// PyTorch, an empty list means all axes.
///
/// Each tensor may be f32, bf16 or f16, in a layout of its own. A NaN gives NaN.
///
/// ```
/// use onednn::{Reduce, TensorRef};
///
/// let x = TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// assert_eq!(Reduce::sum(&[0]).apply(&x)?.as_slice::<f32>()?, [4.0, 6.0]);
/// assert_eq!(Reduce::max(&[-1]).keep_dims().apply(&x)?.dims(), [2, 1]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Reduce<'a> {
    key: ReduceKey,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct ReduceKey {
    function: ReduceFunction,
    /// Bit `MAX_RANK + axis` is set for each axis, which may be negative.
    axes: u32,
    /// An axis that no tensor can have, which is kept so that the call can report it.
    stray_axis: Option<isize>,
    keeps_dims: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum ReduceFunction {
    Fold(Reduction),
    Composed(SumOfTerms),
}

impl<'a> Reduce<'a> {
    /// The sum. The sum of no elements is 0.
    pub fn sum(axes: &[isize]) -> Self {
        Self::new(Fold(Reduction::Sum), axes)
    }

    /// The mean. The mean of no elements is NaN.
    pub fn mean(axes: &[isize]) -> Self {
        Self::new(Fold(Reduction::Mean), axes)
    }

    /// The greatest element. An empty axis is an error. Elements that tie share the gradient evenly.
    pub fn max(axes: &[isize]) -> Self {
        Self::new(Fold(Reduction::Max), axes)
    }

    /// The least element. An empty axis is an error. Elements that tie share the gradient evenly.
    pub fn min(axes: &[isize]) -> Self {
        Self::new(Fold(Reduction::Min), axes)
    }

    /// The sum of the absolute values.
    pub fn l1(axes: &[isize]) -> Self {
        Self::new(Composed(SumOfTerms::L1), axes)
    }

    /// The root of the sum of the squares. As in PyTorch, the squares are f32, and the gradient is 0 where y is 0.
    pub fn l2(axes: &[isize]) -> Self {
        Self::new(Composed(SumOfTerms::L2), axes)
    }

    /// The logarithm of the sum of the exponentials, which do not overflow on the way. For no elements it is -inf.
    pub fn log_sum_exp(axes: &[isize]) -> Self {
        Self::new(Composed(SumOfTerms::LogSumExp), axes)
    }

    fn new(function: ReduceFunction, axes: &[isize]) -> Self {
        let bit =
            |axis: &isize| MAX_RANK.checked_add_signed(*axis).filter(|&bit| bit < 2 * MAX_RANK);
        let stray_axis = axes.iter().find(|axis| bit(axis).is_none()).copied();
        let axes = axes.iter().filter_map(bit).fold(0, |bits, bit| bits | 1 << bit);
        Self { key: ReduceKey { function, axes, stray_axis, keeps_dims: false }, context: None }
    }

    /// Keeps the reduced axes in y, with length 1.
    pub fn keep_dims(mut self) -> Self {
        self.key.keeps_dims = true;
        self
    }

    /// Computes y from x.
    pub fn forward<'o>(&self, x: impl Input, y: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, &one(&x)?, &mut [y.into()])
    }

    /// Returns y as a new plain tensor, in the type of x.
    pub fn apply(&self, x: impl Input) -> Result<Tensor> {
        apply(self, &one(&x)?)
    }

    /// Computes the gradient dx from the output's gradient dy. A sum and a mean read only the dims of x.
    pub fn backward<'o>(
        &self,
        x: impl Input,
        dy: impl Input,
        dx: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Backward, &[x.tensor()?, dy.tensor()?], &mut [dx.into()])
    }
}

impl Definition for Reduce<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Reduce(self.key))
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let x = &inputs[0];
        let reduced = self.key.reduced_axes(x.dims().len())?;
        Spec::plain(&self.key.output_dims(x.dims(), &reduced), x.data_type())
    }
}

impl_operator!(Reduce);

impl ReduceKey {
    /// The reduced axes, in rising order. As in PyTorch, a scalar takes the axes 0 and -1.
    fn reduced_axes(self, rank: usize) -> Result<Vec<usize>> {
        let given = (0..2 * MAX_RANK)
            .filter(|bit| self.axes >> bit & 1 == 1)
            .map(|bit| bit as isize - MAX_RANK as isize);
        let given = given
            .chain(self.stray_axis)
            .map(|axis| resolve_axis(axis, rank.max(1)))
            .collect::<Result<Vec<_>>>()?;
        Ok((0..rank).filter(|axis| given.is_empty() || given.contains(axis)).collect())
    }

    fn output_dims(self, dims: &[usize], reduced: &[usize]) -> Vec<usize> {
        let dim = |axis| {
            if reduced.contains(&axis) { self.keeps_dims.then_some(1) } else { Some(dims[axis]) }
        };
        (0..dims.len()).filter_map(dim).collect()
    }
}

pub(super) fn lower(
    key: ReduceKey,
    pass: Pass,
    NamedTensors { inputs, outputs, .. }: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let x = inputs[0].shaped();
    let axes = key.reduced_axes(x.rank())?;
    // The backward pass has dy in the place of y.
    let mut y = inputs.get(1).unwrap_or(&outputs[0]).checked(&key.output_dims(&x.dims, &axes))?;
    if !key.keeps_dims {
        y = axes.iter().fold(y, |y, &axis| y.with_new_axis(axis));
    }
    let is_extreme = matches!(key.function, Fold(Reduction::Max | Reduction::Min));
    if let Some(axis) = axes.iter().find(|&&axis| is_extreme && x.dims[axis] == 0) {
        let expected = format_args!("an element along axis {axis}, to find an extreme");
        return Err(Error::invalid("x", expected, format_args!("the dims {:?}", x.dims)));
    }
    let dx = pass.is_backward().then(|| outputs[0].checked(&x.dims)).transpose()?;
    if key.function == Composed(SumOfTerms::LogSumExp) {
        whole.needs_kernels("log-sum-exp")?;
    } else {
        whole.prefers_kernels("oneDNN's reduction skips NaN, and lets a long sum drift");
    }
    match (key.function, &dx) {
        (Fold(function), None) => reduce(whole, function, &x, &y),
        (Fold(function), Some(dx)) => reduce_backward(whole, function, [&x, &y, dx]),
        (Composed(function), None) => function.forward(whole, &x, &y),
        (Composed(function), Some(dx)) => function.backward(whole, [&x, &y, dx]),
    }
}
