//! Max and average pooling.

mod adaptive;
mod geometry;
mod indexed;
mod native;
mod onednn;
mod positions;
mod segments;
mod steps;
mod tensors;

use std::fmt;

pub use indexed::IndexedPooling;
pub(super) use native::has_inner;
pub(super) use steps::lower;

use super::LayerKey;
use super::int8::{QuantizedPooling, Scale};
use crate::ops::arguments::one;
use crate::ops::operator::gradients;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::Few;
use crate::primitive::{PerAxis, PoolingAlgorithm, Window};
use crate::tensor::Spec;
use crate::{Context, Error, Input, Output, Result, Tensor, TensorRef};

/// The maximum or the average of each window of x, which has the dims `[N, C, …]` with one to three
/// spatial axes. As in PyTorch, N may be left out, and the stride is the kernel's size unless it is set.
///
/// Each tensor may be f32, bf16 or f16, in a layout of its own. A maximum keeps NaN and -inf, and
/// the first of equal elements gets its gradient.
///
/// ```
/// use onednn::{Pooling, PoolingIndices, TensorMut, TensorRef};
///
/// let x = TensorRef::new(&[1.0_f32, 5.0, 3.0, 2.0], &[1, 1, 4])?;
/// let (pool, mut indices) = (Pooling::max(&[2]), PoolingIndices::new());
/// let (mut y, mut dx) = ([0.0_f32; 2], [0.0_f32; 4]);
/// pool.forward_training(&x, TensorMut::new(&mut y, &[1, 1, 2])?, &mut indices)?;
/// assert_eq!(y, [5.0, 3.0]);
///
/// let dy = TensorRef::new(&[1.0_f32, 1.0], &[1, 1, 2])?;
/// pool.backward(&indices, &dy, TensorMut::new(&mut dx, &[1, 1, 4])?)?;
/// assert_eq!(dx, [0.0, 1.0, 1.0, 0.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Pooling<'a> {
    key: PoolingKey,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct PoolingKey {
    pub(super) algorithm: PoolingAlgorithm,
    size_rule: WindowSize,
    window: Window,
    rounds_up: bool,
    /// Whether the indices are positions in x. Otherwise they are whatever the backward pass reads fastest.
    counts_positions: bool,
}

/// What decides the size of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum WindowSize {
    Kernel(PerAxis),
    Global,
    /// The spatial dims of y.
    Adaptive(PerAxis),
}

/// Where a max [`Pooling`] found each maximum, which its backward pass needs. An average pooling needs no
/// indices, and leaves them as they are.
///
/// A training pass fills them, and allocates only when its dims or settings change.
#[derive(Default)]
pub struct PoolingIndices(Option<FilledIndices>);

struct FilledIndices {
    tensor: Tensor,
    /// The pooling that filled the indices, and the dims of its x.
    made_by: (PoolingKey, Few<usize, 5>),
}

impl PoolingIndices {
    /// Indices that no pass has filled yet.
    pub const fn new() -> Self {
        Self(None)
    }
}

impl fmt::Debug for PoolingIndices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PoolingIndices")
            .field(&self.0.as_ref().map(|filled| filled.tensor.dims()))
            .finish()
    }
}

impl<'a> Pooling<'a> {
    /// The maximum of each window. The kernel has a size for each spatial axis.
    pub fn max(kernel: &[usize]) -> Self {
        Self::new(PoolingAlgorithm::Max, WindowSize::Kernel(PerAxis::new(kernel)))
    }

    /// The average of each window, with zeros in the padding.
    pub fn average(kernel: &[usize]) -> Self {
        Self::new(PoolingAlgorithm::AverageWithPadding, WindowSize::Kernel(PerAxis::new(kernel)))
    }

    /// The maximum over all axes after `[N, C]`, which y keeps with length 1. It takes no other setting.
    pub fn global_max() -> Self {
        Self::new(PoolingAlgorithm::Max, WindowSize::Global)
    }

    /// The average over all axes after `[N, C]`, which y keeps with length 1. It takes no other setting.
    pub fn global_average() -> Self {
        Self::new(PoolingAlgorithm::AverageWithPadding, WindowSize::Global)
    }

    /// The maximum of windows that give y these spatial dims, one for each axis. Along an axis of n positions, window i of m
    /// reaches from ⌊i·n/m⌋ to before ⌈(i + 1)·n/m⌉. It takes no other setting.
    pub fn adaptive_max(size: &[usize]) -> Self {
        Self::new(PoolingAlgorithm::Max, WindowSize::Adaptive(PerAxis::new(size)))
    }

    /// The average of the windows of [`adaptive_max`](Self::adaptive_max).
    pub fn adaptive_average(size: &[usize]) -> Self {
        Self::new(PoolingAlgorithm::AverageWithPadding, WindowSize::Adaptive(PerAxis::new(size)))
    }

    fn new(algorithm: PoolingAlgorithm, size_rule: WindowSize) -> Self {
        let window = Window::default();
        let key =
            PoolingKey { algorithm, size_rule, window, rounds_up: false, counts_positions: false };
        Self { key, context: None }
    }

    /// Sets the distance between two windows: a number for each spatial axis, or one for all.
    pub fn stride(mut self, stride: &[usize]) -> Self {
        self.key.window = self.key.window.stride(stride);
        self
    }

    /// Sets the positions that are added on both sides of x.
    pub fn padding(mut self, padding: &[usize]) -> Self {
        self.key.window = self.key.window.padding(padding);
        self
    }

    /// Sets the positions that are added after x, where they differ from those before it.
    pub fn end_padding(mut self, end_padding: &[usize]) -> Self {
        self.key.window = self.key.window.end_padding(end_padding);
        self
    }

    /// Sets the distance between the taps of a window. The default, 1, is dense.
    pub fn dilation(mut self, dilation: &[usize]) -> Self {
        self.key.window = self.key.window.dilation(dilation);
        self
    }

    /// Keeps a last window that reaches past the padding, if it starts before the end of x. An
    /// average does not count what lies past the padding.
    pub fn ceil_mode(mut self) -> Self {
        self.key.rounds_up = true;
        self
    }

    /// Makes an average count only the elements of x.
    pub fn exclude_padding(mut self) -> Self {
        if !self.key.is_max() {
            self.key.algorithm = PoolingAlgorithm::AverageWithoutPadding;
        }
        self
    }

    /// Makes a maximum give its indices as a tensor, as PyTorch's `return_indices` does.
    pub fn with_indices(self) -> IndexedPooling<'a> {
        IndexedPooling {
            key: PoolingKey { counts_positions: true, ..self.key },
            context: self.context,
        }
    }

    /// Takes x as u8 or i8 with this scale.
    pub fn quantized(self, x: Scale<'a>) -> QuantizedPooling<'a> {
        QuantizedPooling::new(self.key, x, self.context)
    }

    /// Computes y from x.
    pub fn forward<'o>(&self, x: impl Input, y: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, &one(&x)?, &mut [y.into()])
    }

    /// Returns y as a new tensor, in the type and format of x.
    pub fn apply(&self, x: impl Input) -> Result<Tensor> {
        apply(self, &one(&x)?)
    }

    /// Computes y, and keeps what the backward pass needs.
    pub fn forward_training<'o>(
        &self,
        x: impl Input,
        y: impl Into<Output<'o>>,
        indices: &mut PoolingIndices,
    ) -> Result<()> {
        if !self.key.is_max() {
            return self.forward(x, y);
        }
        let x = x.tensor()?;
        let fill = |tensor: &mut Tensor| {
            self.run(Pass::ForwardTraining, &one(&x)?, &mut [y.into(), tensor.overwrite()])
        };
        let made_by = (self.key, Few::from_slice(x.dims()));
        if let Some(filled) = indices.0.as_mut().filter(|filled| filled.made_by == made_by) {
            return fill(&mut filled.tensor);
        }
        let Spec { layout, data_type } = self.key.geometry(x.dims())?.indices(x.spec())?;
        let mut tensor = Tensor::zeros(layout, data_type)?;
        fill(&mut tensor)?;
        indices.0 = Some(FilledIndices { tensor, made_by });
        Ok(())
    }

    /// Returns y as a new tensor, and keeps what the backward pass needs.
    pub fn apply_training(&self, x: impl Input, indices: &mut PoolingIndices) -> Result<Tensor> {
        let x = x.tensor()?;
        Tensor::produce(&self.result(&[x])?, |y| self.forward_training(x, y, indices))
    }

    /// Computes the gradient dx from the output's gradient dy. A maximum needs the indices that the
    /// same pooling filled for an x with the dims of dx.
    pub fn backward<'o>(
        &self,
        indices: &PoolingIndices,
        dy: impl Input,
        dx: impl Into<Output<'o>>,
    ) -> Result<()> {
        let dx = dx.into();
        dx.check(false)?;
        if !self.key.is_max() {
            return self.run(Pass::Backward, &one(&dy)?, &mut [dx]);
        }
        let found = match &indices.0 {
            Some(FilledIndices { tensor, made_by: (key, dims) }) if *key == self.key => {
                if dims[..] != *dx.spec().layout.dims() {
                    return Err(Error::shape(
                        "dx (for the x of the indices)",
                        dims,
                        dx.spec().layout.dims(),
                    ));
                }
                return self.run(Pass::Backward, &[tensor.view(), dy.tensor()?], &mut [dx]);
            }
            Some(_) => "those of a pooling with other settings",
            None => "empty ones",
        };
        Err(Error::invalid("indices", "those that this pooling's `forward_training` filled", found))
    }
}

impl Definition for Pooling<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Pooling(self.key))
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        inputs[0].spec().resized(&self.key.geometry(inputs[0].dims())?.dims)
    }

    fn other_results(&self, signature: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        if signature.pass == Pass::Backward {
            return gradients(signature, inputs);
        }
        let mut results = vec![self.result(inputs)?];
        if self.key.is_max() {
            results.push(self.key.geometry(inputs[0].dims())?.indices(inputs[0].spec())?);
        }
        Ok(results)
    }
}

impl_operator!(Pooling);
