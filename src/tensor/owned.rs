//! The owned tensor.
#![allow(unsafe_code)]

use std::fmt;

use super::buffer::Buffer;
use super::raw::{RawView, accessors};
use super::recycler::Recyclable;
use super::{
    DataType, Element, Format, Input, IntoLayout, Layout, Output, Position, Request, Spec,
    TensorMut, TensorRef,
};
use crate::{Error, Result};

/// A tensor that owns its memory, which is aligned to 64 bytes unless it is a `Vec`'s.
///
/// The padding of a blocked layout is zero, and no safe call can reach it.
///
/// ```
/// use onednn::{DataType, Format, Tensor};
///
/// let pixels = vec![0.25_f32; 3 * 4 * 4];
/// let image = Tensor::from_slice(&pixels, &[1, 3, 4, 4])?.to_format(Format::Blocked8)?;
/// assert_eq!(image.to_vec::<f32>()?, pixels);
/// assert_eq!(Tensor::zeros_like(&image)?.layout(), image.layout());
/// assert_eq!(Tensor::zeros(&[2, 3], DataType::Bf16)?.transpose(0, 1)?.dims(), [3, 2]);
/// # Ok::<(), onednn::Error>(())
/// ```
pub struct Tensor {
    raw: RawView,
    memory: Recyclable,
}

// SAFETY: `raw` points into `memory`, which the tensor owns as a `Vec` would.
unsafe impl Send for Tensor {}
// SAFETY: as for `Send`; nothing writes through a shared reference.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// A tensor of zeros, given a [`Layout`], or only dims for the plain format.
    pub fn zeros(layout: impl IntoLayout, data_type: DataType) -> Result<Self> {
        let layout = layout.into_layout()?;
        let tensor = Self::allocate(&Spec { layout, data_type })?;
        // SAFETY: `allocate` got that many bytes, which nothing else refers to.
        unsafe { tensor.raw.data.write_bytes(0, layout.span() * data_type.size()) };
        Ok(tensor)
    }

    /// A tensor of zeros, with the dims, type and format of `model`, and without its gaps.
    pub fn zeros_like(model: impl Input) -> Result<Self> {
        let Spec { layout, data_type } = model.tensor()?.spec().compact()?;
        Self::zeros(layout, data_type)
    }

    /// A copy of little-endian elements in row-major order, as files of weights hold them. The bytes
    /// need no alignment, and must be just as many as the elements take.
    ///
    /// ```
    /// use onednn::{DataType, Tensor};
    ///
    /// let halves = Tensor::from_le_bytes(&[0x80, 0x3f, 0x00, 0xc0], &[2], DataType::Bf16)?;
    /// assert_eq!(halves.to_type(DataType::F32)?.as_slice::<f32>()?, [1.0, -2.0]);
    /// # Ok::<(), onednn::Error>(())
    /// ```
    pub fn from_le_bytes(bytes: &[u8], dims: &[usize], data_type: DataType) -> Result<Self> {
        const { assert!(cfg!(target_endian = "little")) };
        let spec = Spec::plain(dims, data_type)?;
        Spec::check(&spec.layout, data_type)?;
        let size = spec.layout.len() * data_type.size();
        if bytes.len() != size {
            let expected = format_args!("the {size} bytes of {data_type} with the dims {dims:?}");
            return Err(Error::invalid("bytes", expected, bytes.len()));
        }
        if data_type == DataType::Bool
            && let Some(byte) = bytes.iter().find(|&&byte| byte > 1)
        {
            return Err(Error::invalid("byte of a bool", "0 or 1", byte));
        }
        let tensor = Self::allocate(&spec)?;
        // SAFETY: the new tensor has `size` bytes. Only a bool has invalid values, checked above.
        unsafe { tensor.raw.data.copy_from_nonoverlapping(bytes.as_ptr(), size) };
        Ok(tensor)
    }

    /// A copy of the start of `data`, in the plain format.
    pub fn from_slice<T: Element>(data: &[T], dims: &[usize]) -> Result<Self> {
        let source = TensorRef::new(data, dims)?;
        let mut tensor = Self::zeros(dims, T::DATA_TYPE)?;
        tensor.as_mut_slice()?.copy_from_slice(source.as_slice::<T>()?);
        Ok(tensor)
    }

    /// Takes over a vector, in row-major order and with no copy. Its length must be that of the dims.
    ///
    /// ```
    /// use onednn::{Activation, Tensor};
    ///
    /// let mut x = Tensor::from_vec(vec![-1.0_f32, 2.0, -3.0, 4.0], &[2, 2])?;
    /// Activation::Relu.forward_in_place(&mut x)?;
    /// assert_eq!(x.to_string(), "[[0, 2],\n [0, 4]]");
    /// assert_eq!(x.into_vec::<f32>()?, [0.0, 2.0, 0.0, 4.0]);
    /// # Ok::<(), onednn::Error>(())
    /// ```
    pub fn from_vec<T: Element>(data: Vec<T>, dims: &[usize]) -> Result<Self> {
        let layout = Layout::new(dims, Format::Plain)?;
        if data.len() != layout.len() {
            let expected = format_args!("the {} elements of the dims {dims:?}", layout.len());
            return Err(Error::invalid("vector", expected, data.len()));
        }
        let memory = Recyclable::foreign(Buffer::adopt(data));
        let spec = Spec { layout, data_type: T::DATA_TYPE };
        Ok(Self {
            raw: RawView { data: memory.buffer.as_ptr(), spec, padding_is_zero: true },
            memory,
        })
    }

    /// The elements in row-major order. A tensor made by [`from_vec`](Self::from_vec) gives that
    /// vector back. Any other is copied, since a `Vec` cannot free memory that is aligned to 64 bytes.
    pub fn into_vec<T: Element>(mut self) -> Result<Vec<T>> {
        self.raw.typed::<T>()?;
        // SAFETY: only `from_vec` adopts, with the layout's length and the type that was just checked.
        match unsafe { self.memory.buffer.release(self.raw.spec.layout.len()) } {
            Some(vector) => Ok(vector),
            None => self.to_vec(),
        }
    }

    /// A tensor that `operator` overwrites, which spares zeroing it first. No safe call reads a gap.
    pub(crate) fn produce(
        spec: &Spec,
        operator: impl FnOnce(Output<'_>) -> Result<()>,
    ) -> Result<Self> {
        let tensor = Self::allocate(spec)?;
        operator(Output::over_uninit(RawView { padding_is_zero: false, ..tensor.raw }))?;
        Ok(tensor)
    }

    /// The memory of a tensor that has no gaps, without the room that a recycled buffer may have to spare.
    #[cfg(feature = "layers")]
    pub(crate) fn into_buffer(mut self) -> Result<Buffer> {
        let size = self.layout().span() * self.data_type().size();
        if self.memory.buffer.len() == size {
            return Ok(std::mem::take(&mut self.memory.buffer));
        }
        let exact = Buffer::uninit(size)?;
        // SAFETY: both buffers have `size` bytes, and the new one is distinct.
        unsafe { exact.as_ptr().copy_from_nonoverlapping(self.raw.data, size) };
        Ok(exact)
    }

    fn allocate(spec: &Spec) -> Result<Self> {
        let Spec { layout, data_type } = spec;
        layout.check_disjoint()?;
        Spec::check(layout, *data_type)?;
        let memory = Recyclable::new(layout.span() * data_type.size())?;
        let raw = RawView { data: memory.buffer.as_ptr(), spec: *spec, padding_is_zero: true };
        Ok(Self { raw, memory })
    }

    accessors!();

    /// The address of the first element.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.raw.data
    }

    /// A read-only view.
    #[inline]
    pub fn view(&self) -> TensorRef<'_> {
        TensorRef::from_raw(self.raw)
    }

    /// A writable view.
    #[inline]
    pub fn view_mut(&mut self) -> TensorMut<'_> {
        TensorMut::from_raw(self.raw)
    }

    /// A destination that replaces the elements.
    pub fn overwrite(&mut self) -> Output<'_> {
        Output::from_raw(self.raw, Request::Overwrite)
    }

    /// A destination that adds the result to the elements.
    pub fn accumulate(&mut self) -> Output<'_> {
        Output::from_raw(self.raw, Request::Accumulate)
    }

    /// A view of a part: see [`TensorRef::narrow`].
    pub fn narrow(&self, axis: isize, start: usize, len: usize) -> Result<TensorRef<'_>> {
        self.view().narrow(axis, start, len)
    }

    /// A view of one position of an axis: see [`TensorRef::select`].
    pub fn select(&self, axis: isize, index: impl Position) -> Result<TensorRef<'_>> {
        self.view().select(axis, index)
    }

    /// A view with the axes in another order: see [`TensorRef::permute`].
    pub fn permute(&self, axes: &[impl Position]) -> Result<TensorRef<'_>> {
        self.view().permute(axes)
    }

    /// A view with two axes swapped.
    pub fn transpose(&self, first: isize, second: isize) -> Result<TensorRef<'_>> {
        self.view().transpose(first, second)
    }

    /// A view with other dims: see [`TensorRef::reshape`].
    pub fn reshape(&self, dims: &[usize]) -> Result<TensorRef<'_>> {
        self.view().reshape(dims)
    }

    /// A view that repeats the elements: see [`TensorRef::broadcast`].
    pub fn broadcast(&self, dims: &[usize]) -> Result<TensorRef<'_>> {
        self.view().broadcast(dims)
    }

    /// Copies the elements out in row-major order, whatever the layout.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }

    /// The elements of a tensor in the plain format.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.view().as_slice()
    }

    /// The elements of a tensor in the plain format, for writing.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        // SAFETY: `plain` checked the type, and that the slice holds the elements alone.
        self.raw.plain().map(|slice| unsafe { &mut *slice })
    }
}

/// A copy in the same layout. It panics if there is no memory; [`Reorder`](crate::Reorder) returns an error.
impl Clone for Tensor {
    fn clone(&self) -> Self {
        let Spec { layout, data_type } = self.raw.spec;
        let copy = Self::allocate(&self.raw.spec).unwrap_or_else(|error| panic!("{error}"));
        // SAFETY: both tensors own that many bytes. An untyped copy may move uninitialised gaps.
        unsafe {
            copy.raw.data.copy_from_nonoverlapping(self.raw.data, layout.span() * data_type.size());
        }
        copy
    }
}

impl<'a> From<&'a Tensor> for TensorRef<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.spec.fmt(f)
    }
}
