//! Conversions between our tensors and `ndarray`'s arrays.
//!
//! Views cross as a pointer and strides, never as a slice, which would borrow their gaps.
#![allow(unsafe_code)]

use std::iter::zip;

use ndarray::{
    Array, ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Data, DataMut, Dimension, ShapeBuilder,
    StrideShape,
};

use super::raw::RawView;
use super::{
    Element, Format, Input, InputMut, Layout, Output, Setting, Spec, Tensor, TensorMut, TensorRef,
    borrowed_setting,
};
use crate::{Error, Result};

/// Borrows an array's elements, however it is sliced, transposed or broadcast. A reversed axis is
/// an error. Needs the feature `ndarray`.
///
/// ```
/// use ndarray::{array, s};
/// use onednn::TensorRef;
///
/// let matrix = array![[1, 2, 3], [4, 5, 6]];
/// let outer_columns = TensorRef::try_from(matrix.slice(s![.., ..;2]))?;
/// assert_eq!(outer_columns.to_vec::<i32>()?, [1, 3, 4, 6]);
/// assert!(TensorRef::try_from(matrix.slice(s![.., ..;-1])).is_err());
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// The array stays borrowed:
///
/// ```compile_fail,E0502
/// let mut vector = ndarray::array![1, 2];
/// let tensor = onednn::TensorRef::try_from(vector.view()).unwrap();
/// vector.fill(0);
/// tensor.dims();
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for TensorRef<'a> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        let layout = layout_of(&array)?;
        // SAFETY: `layout_of` reaches the array's elements alone, which it shares for `'a`.
        unsafe { Self::from_raw_parts(array.as_ptr().cast(), layout, T::DATA_TYPE) }
    }
}

/// Borrows an array's elements for writing, and not its gaps. A reversed axis is an error. Needs
/// the feature `ndarray`.
///
/// ```
/// use ndarray::array;
/// use onednn::{Activation, TensorMut};
///
/// let mut matrix = array![[-1.0_f32, -2.0], [3.0, -4.0]];
/// Activation::Relu.forward_in_place(&mut TensorMut::try_from(matrix.column_mut(0))?)?;
/// assert_eq!(matrix, array![[0.0, -2.0], [3.0, -4.0]]);
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// The array stays borrowed:
///
/// ```compile_fail,E0502
/// let mut vector = ndarray::array![1, 2];
/// let tensor = onednn::TensorMut::try_from(vector.view_mut()).unwrap();
/// vector.sum();
/// tensor.dims();
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for TensorMut<'a> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let layout = layout_of(&array)?;
        // SAFETY: `layout_of` reaches the array's elements alone, which it gives up for `'a`.
        unsafe { Self::from_raw_parts(array.as_mut_ptr().cast(), layout, T::DATA_TYPE) }
    }
}

/// Borrows a tensor's elements as an array. A blocked layout is an error, as is another element
/// type or rank. Needs the feature `ndarray`.
///
/// ```
/// use ndarray::{ArrayView2, array};
/// use onednn::TensorRef;
///
/// let repeated = TensorRef::strided(&[1, 2], &[2, 2], &[0, 1])?;
/// assert_eq!(ArrayView2::<i32>::try_from(repeated)?, array![[1, 2], [1, 2]]);
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// The tensor stays borrowed:
///
/// ```compile_fail,E0505
/// let tensor = onednn::Tensor::from_slice(&[1, 2], &[2]).unwrap();
/// let vector = ndarray::ArrayView1::<i32>::try_from(tensor.view()).unwrap();
/// drop(tensor);
/// vector.sum();
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<TensorRef<'a>> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(tensor: TensorRef<'a>) -> Result<Self> {
        let (shape, origin) = array_parts(tensor.try_as_ptr()?.cast_mut(), tensor.spec())?;
        // SAFETY: `array_parts` checked the type, and reaches the tensor's elements alone, which
        // are initialised and which nobody writes for `'a`.
        Ok(unsafe { Self::from_shape_ptr(shape, origin) })
    }
}

/// Borrows a tensor's elements as a writable array. A blocked layout is an error, as is another
/// element type or rank. Needs the feature `ndarray`.
///
/// ```
/// use ndarray::ArrayViewMut2;
/// use onednn::Tensor;
///
/// let mut tensor = Tensor::from_slice(&[0; 4], &[2, 2])?;
/// ArrayViewMut2::<i32>::try_from(tensor.view_mut())?.diag_mut().fill(1);
/// assert_eq!(tensor.as_slice::<i32>()?, [1, 0, 0, 1]);
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// The tensor stays borrowed:
///
/// ```compile_fail,E0502
/// let mut tensor = onednn::Tensor::from_slice(&[1, 2], &[2]).unwrap();
/// let mut vector = ndarray::ArrayViewMut1::<i32>::try_from(tensor.view_mut()).unwrap();
/// tensor.view();
/// vector.fill(0);
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<TensorMut<'a>> for ArrayViewMut<'a, T, D> {
    type Error = Error;

    fn try_from(mut tensor: TensorMut<'a>) -> Result<Self> {
        let (shape, origin) = array_parts(tensor.as_mut_ptr(), tensor.view().spec())?;
        // SAFETY: `array_parts` checked the type, and reaches the tensor's elements alone, which
        // are initialised and distinct, and which it gives up for `'a`.
        Ok(unsafe { Self::from_shape_ptr(shape, origin) })
    }
}

/// A row-major array of a tensor in any layout, which copies when [`Tensor::into_vec`] does. Another
/// element type or rank is an error. Needs the feature `ndarray`.
///
/// ```
/// use ndarray::{Array2, array};
/// use onednn::Softmax;
///
/// let logits = array![[1.0_f32, 1.0], [0.0, f32::NEG_INFINITY]];
/// let probabilities: Array2<f32> = Softmax::new(1).apply(&logits)?.try_into()?;
/// assert_eq!(probabilities, array![[0.5, 0.5], [1.0, 0.0]]);
/// # Ok::<(), onednn::Error>(())
/// ```
impl<T: Element, D: Dimension> TryFrom<Tensor> for Array<T, D> {
    type Error = Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        let array = Self::from_shape_vec(dimension::<D>(tensor.dims())?, tensor.into_vec()?);
        Ok(array.expect("a layout's dims fit an `isize`, and `into_vec` gave each element"))
    }
}

/// Needs the feature `ndarray`.
impl<S: Data<Elem: Element>, D: Dimension> Input for ArrayBase<S, D> {
    fn tensor(&self) -> Result<TensorRef<'_>> {
        self.view().try_into()
    }
}

/// Needs the feature `ndarray`.
impl<T: Element, D: Dimension> Input for ArrayRef<T, D> {
    fn tensor(&self) -> Result<TensorRef<'_>> {
        self.view().try_into()
    }
}

/// Needs the feature `ndarray`.
impl<S: DataMut<Elem: Element>, D: Dimension> InputMut for ArrayBase<S, D> {
    fn tensor_mut(&mut self) -> Result<TensorMut<'_>> {
        self.view_mut().try_into()
    }
}

/// Needs the feature `ndarray`.
impl<T: Element, D: Dimension> InputMut for ArrayRef<T, D> {
    fn tensor_mut(&mut self) -> Result<TensorMut<'_>> {
        self.view_mut().try_into()
    }
}

/// Needs the feature `ndarray`.
impl<'a, T: Element, D: Dimension> From<ArrayViewMut<'a, T, D>> for Output<'a> {
    fn from(array: ArrayViewMut<'a, T, D>) -> Self {
        TensorMut::try_from(array).map_or_else(Self::refused, Self::from)
    }
}

/// Needs the feature `ndarray`.
impl<'a, T: Element, D: Dimension> Setting<'a> for ArrayView<'a, T, D> {
    fn into_view(self) -> Result<TensorRef<'a>> {
        self.try_into()
    }
}

borrowed_setting!([S: Data<Elem: Element>, D: Dimension] ArrayBase<S, D>);
borrowed_setting!([T: Element, D: Dimension] ArrayRef<T, D>);

/// The layout that puts each element where the array has it.
fn layout_of<T, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Layout> {
    // Strides that are never taken may be anything, so such arrays get the layout that `TensorRef::new` gives,
    // and share its plans.
    if array.is_empty() || array.is_standard_layout() {
        return Layout::new(array.shape(), Format::Plain);
    }
    let mut strides = Layout::unplaced(array.shape())?.strides;
    for (axis, (&dim, &stride)) in zip(array.shape(), array.strides()).enumerate() {
        if dim > 1 {
            strides[axis] = stride.try_into().map_err(|_| reversed(axis, stride))?;
        }
    }
    Layout::strided(array.shape(), &strides[..array.ndim()])
}

#[cold]
fn reversed(axis: usize, stride: isize) -> Error {
    Error::unsupported(
        format_args!("an array whose axis {axis} is reversed (stride {stride})"),
        "turn it back with `invert_axis`, or copy it with `as_standard_layout`",
    )
}

/// The shape and the aligned, non-null origin of an array with a view's elements, if they are `T`s.
fn array_parts<T: Element, D: Dimension>(
    data: *mut u8,
    spec: &Spec,
) -> Result<(StrideShape<D>, *mut T)> {
    let layout = &spec.layout;
    let origin = RawView { data, spec: *spec, padding_is_zero: false }.typed()?;
    let dims = dimension::<D>(layout.dims())?;
    if layout.block().is_some() {
        return Err(Error::unsupported(
            format_args!("an array view of {layout:?}"),
            "reorder it into a format without blocks, or convert a `Tensor` into an `Array`",
        ));
    }
    // `ndarray` steps along the axes of an empty array too. Its own strides for one are all 0.
    if layout.is_empty() {
        return Ok((dims.into(), origin));
    }
    // The span bounds every stride but that of a dim of 1, which `ndarray` could read as negative.
    let mut strides = dims.clone();
    for (axis, (&dim, &stride)) in zip(layout.dims(), layout.strides()).enumerate() {
        strides[axis] = if dim > 1 { stride } else { 0 };
    }
    Ok((dims.strides(strides), origin))
}

fn dimension<D: Dimension>(dims: &[usize]) -> Result<D> {
    if let Some(rank) = D::NDIM.filter(|&rank| rank != dims.len()) {
        let expected = format_args!("the array's rank of {rank}");
        return Err(Error::invalid("tensor", expected, format_args!("dims {dims:?}")));
    }
    let mut dimension = D::zeros(dims.len());
    dims.iter().enumerate().for_each(|(axis, &dim)| dimension[axis] = dim);
    Ok(dimension)
}
