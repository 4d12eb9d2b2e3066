//! Whatever can lend a view.

use std::slice;

use super::{Element, Tensor, TensorMut, TensorRef};
use crate::Result;

/// Anything that holds a tensor. An operator's `of` is its `apply` for these.
///
/// Tensors, views, packed weights and the arrays of `ndarray` are inputs, and your own type may be one.
/// A slice, an array or a `Vec` has one dim, and an `f32` or an `f64` none.
///
/// ```
/// use onednn::{Activation, Arithmetic, Input, Softmax, Tensor};
///
/// let bias = Tensor::from_vec(vec![1.0_f32, -9.0], &[2])?;
/// let x = ndarray::array![[-1.0_f32, 3.0]];
/// let y = Softmax::new(-1).of(Activation::Relu.of(Arithmetic::add().of(&x, &bias)?)?)?;
/// assert_eq!(y.as_slice::<f32>()?, [0.5, 0.5]);
///
/// // Other methods take a view.
/// let mut sum = bias.clone();
/// Activation::Relu.forward(&x.row(0).tensor()?, sum.accumulate())?;
/// assert_eq!(sum.as_slice::<f32>()?, [1.0, -6.0]);
/// assert_eq!(Activation::Relu.of(&mut sum)?.as_slice::<f32>()?, [1.0, 0.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
pub trait Input {
    /// A view of all the elements.
    fn tensor(&self) -> Result<TensorRef<'_>>;
}

impl Input for Tensor {
    #[inline]
    fn tensor(&self) -> Result<TensorRef<'_>> {
        Ok(self.view())
    }
}

impl Input for TensorRef<'_> {
    #[inline]
    fn tensor(&self) -> Result<TensorRef<'_>> {
        Ok(*self)
    }
}

impl Input for TensorMut<'_> {
    #[inline]
    fn tensor(&self) -> Result<TensorRef<'_>> {
        Ok(self.view())
    }
}

macro_rules! scalar_inputs {
    ($($float:ty),*) => {$(
        impl Input for $float {
            #[inline]
            fn tensor(&self) -> Result<TensorRef<'_>> {
                TensorRef::new(slice::from_ref(self), &[])
            }
        }
    )*};
}

scalar_inputs!(f32, f64);

impl<T: Element> Input for [T] {
    #[inline]
    fn tensor(&self) -> Result<TensorRef<'_>> {
        TensorRef::new(self, &[self.len()])
    }
}

impl<T: Element, const N: usize> Input for [T; N] {
    #[inline]
    fn tensor(&self) -> Result<TensorRef<'_>> {
        self[..].tensor()
    }
}

impl<T: Element> Input for Vec<T> {
    #[inline]
    fn tensor(&self) -> Result<TensorRef<'_>> {
        self[..].tensor()
    }
}

impl<T: Input + ?Sized> Input for &T {
    #[inline]
    fn tensor(&self) -> Result<TensorRef<'_>> {
        T::tensor(self)
    }
}

impl<T: Input + ?Sized> Input for &mut T {
    #[inline]
    fn tensor(&self) -> Result<TensorRef<'_>> {
        T::tensor(self)
    }
}
