//! Whatever can lend a view.

use std::rc::Rc;
use std::slice;
use std::sync::Arc;

use super::{Element, Tensor, TensorMut, TensorRef};
use crate::Result;

/// Anything that holds a tensor. Every method of an operator takes its inputs as these.
///
/// Tensors, views, packed weights and the arrays of `ndarray` are inputs, and your own type may be one.
/// A slice, an array or a `Vec` has one dim, and an `f32` or an `f64` has none.
///
/// To Rust, a bare `0.5` is an `f64`. Beside a tensor of narrower floats such a number is rounded to
/// f32, as in PyTorch, unless a tensor of the call is f64.
///
/// ```
/// use onednn::{Activation, Arithmetic, Softmax, Tensor};
///
/// let bias = Tensor::from_vec(vec![1.0_f32, -9.0], &[2])?;
/// let x = ndarray::array![[-1.0_f32, 3.0]];
/// let y = Softmax::new(-1).apply(Activation::Relu.apply(Arithmetic::add().apply(&x, &bias)?)?)?;
/// assert_eq!(y.as_slice::<f32>()?, [0.5, 0.5]);
///
/// let mut sum = bias.clone();
/// Arithmetic::multiply().forward(x.row(0), 0.5, sum.accumulate())?;
/// assert_eq!(sum.as_slice::<f32>()?, [0.5, -7.5]);
/// # Ok::<(), onednn::Error>(())
/// ```
pub trait Input {
    /// A view of all the elements.
    fn tensor(&self) -> Result<TensorRef<'_>>;

    /// The view that this input already is, if any. Copying a view would slow a small call.
    #[doc(hidden)]
    #[inline(always)]
    fn as_view(&self) -> Option<&TensorRef<'_>> {
        None
    }

    /// The views that a list of these inputs already is, if any.
    #[doc(hidden)]
    #[inline(always)]
    fn as_views(_list: &[Self]) -> Option<&[TensorRef<'_>]>
    where
        Self: Sized,
    {
        None
    }
}

/// Anything that holds a tensor and lets it be written.
///
/// The `_in_place` methods take one by `&mut`, and so does any argument that is an [`Output`](crate::Output).
///
/// ```
/// use onednn::{Activation, Softmax};
///
/// let mut x = vec![-1.0_f32, -2.0];
/// Activation::Relu.forward_in_place(&mut x)?;
///
/// let mut y = ndarray::Array1::<f32>::zeros(2);
/// Softmax::new(0).forward(&x, &mut y)?;
/// assert_eq!(y.to_vec(), [0.5, 0.5]);
/// # Ok::<(), onednn::Error>(())
/// ```
pub trait InputMut: Input {
    /// A writable view of all the elements.
    fn tensor_mut(&mut self) -> Result<TensorMut<'_>>;
}

impl Input for TensorRef<'_> {
    #[inline]
    fn tensor(&self) -> Result<TensorRef<'_>> {
        Ok(*self)
    }

    #[inline(always)]
    fn as_view(&self) -> Option<&TensorRef<'_>> {
        Some(self)
    }

    #[inline(always)]
    fn as_views(list: &[Self]) -> Option<&[TensorRef<'_>]> {
        Some(list)
    }
}

/// Implements both traits, given how to make each view.
macro_rules! holds_tensor {
    ([$($generics:tt)*] $holder:ty, |$this:ident| $shared:expr, $writable:expr) => {
        impl<$($generics)*> Input for $holder {
            #[inline]
            fn tensor(&self) -> Result<TensorRef<'_>> {
                let $this = self;
                $shared
            }
        }

        impl<$($generics)*> InputMut for $holder {
            #[inline]
            fn tensor_mut(&mut self) -> Result<TensorMut<'_>> {
                let $this = self;
                $writable
            }
        }
    };
}

holds_tensor!([] Tensor, |tensor| Ok(tensor.view()), Ok(tensor.view_mut()));
holds_tensor!([] TensorMut<'_>, |tensor| Ok(tensor.view()), Ok(tensor.view_mut()));
holds_tensor!([T: Element] Vec<T>, |vector| vector[..].tensor(), vector[..].tensor_mut());
holds_tensor!([T: Element, const N: usize] [T; N], |array| array[..].tensor(), array[..].tensor_mut());
holds_tensor!([T: Element] [T], |slice| TensorRef::new(slice, &[slice.len()]), {
    let dims = [slice.len()];
    TensorMut::new(slice, &dims)
});
holds_tensor!(
    [] f32,
    |number| TensorRef::new(slice::from_ref(number), &[]),
    TensorMut::new(slice::from_mut(number), &[])
);
holds_tensor!(
    [] f64,
    |number| TensorRef::new(slice::from_ref(number), &[]).map(TensorRef::into_bare_number),
    TensorMut::new(slice::from_mut(number), &[])
);

macro_rules! points_to_input {
    ($($pointer:ty),*) => {$(
        impl<T: Input + ?Sized> Input for $pointer {
            #[inline]
            fn tensor(&self) -> Result<TensorRef<'_>> {
                T::tensor(self)
            }

            #[inline(always)]
            fn as_view(&self) -> Option<&TensorRef<'_>> {
                T::as_view(self)
            }
        }
    )*};
}

points_to_input!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

impl<T: InputMut + ?Sized> InputMut for &mut T {
    #[inline]
    fn tensor_mut(&mut self) -> Result<TensorMut<'_>> {
        T::tensor_mut(self)
    }
}

impl<T: InputMut + ?Sized> InputMut for Box<T> {
    #[inline]
    fn tensor_mut(&mut self) -> Result<TensorMut<'_>> {
        T::tensor_mut(self)
    }
}
