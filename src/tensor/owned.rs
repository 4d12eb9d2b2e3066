//! The owned tensor.
#![allow(unsafe_code)]

use std::fmt;

use super::buffer::Buffer;
use super::raw::{RawView, accessors};
use super::recycler::Recyclable;
use super::{DataType, Element, Format, Layout, Output, Request, Spec, TensorMut, TensorRef};
use crate::{Error, Result};

/// A tensor that owns its memory, which is aligned to 64 bytes unless it is a `Vec`'s.
///
/// The padding of a blocked layout is zero, and no safe call can reach it. To fill a tensor from
/// your own data, [`Reorder`](crate::Reorder) into it.
///
/// ```
/// use onednn::{DataType, Format, Layout, Reorder, Tensor, TensorRef};
///
/// let pixels = [0.25_f32; 3 * 4 * 4];
/// let mut image = Tensor::zeros(Layout::new(&[1, 3, 4, 4], Format::Blocked8)?, DataType::F32)?;
/// Reorder::new().forward(&TensorRef::new(&pixels, &[1, 3, 4, 4])?, &mut image)?;
/// assert_eq!(image.view().to_vec::<f32>()?, pixels);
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
    /// A tensor of zeros.
    pub fn zeros(layout: Layout, data_type: DataType) -> Result<Self> {
        let tensor = Self::allocate(layout, data_type)?;
        // SAFETY: `allocate` got that many bytes, which nothing else refers to.
        unsafe { tensor.raw.data.write_bytes(0, layout.span() * data_type.size()) };
        Ok(tensor)
    }

    /// A copy of the start of `data`, in the plain format.
    pub fn from_slice<T: Element>(data: &[T], dims: &[usize]) -> Result<Self> {
        let source = TensorRef::new(data, dims)?;
        let mut tensor = Self::zeros(Layout::new(dims, Format::Plain)?, T::DATA_TYPE)?;
        tensor.as_mut_slice()?.copy_from_slice(source.as_slice::<T>()?);
        Ok(tensor)
    }

    /// Takes over a vector, in row-major order and with no copy. Its length must be that of the dims.
    ///
    /// ```
    /// use onednn::{Activation, Tensor};
    ///
    /// let mut x = Tensor::from_vec(vec![-1.0_f32, 2.0, -3.0, 4.0], &[2, 2])?;
    /// Activation::Relu.forward_in_place(&mut x.view_mut())?;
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
            None => self.view().to_vec(),
        }
    }

    /// A tensor that `operator` overwrites, which spares zeroing it first. No safe call reads a gap.
    pub(crate) fn produce(
        layout: Layout,
        data_type: DataType,
        operator: impl FnOnce(Output<'_>) -> Result<()>,
    ) -> Result<Self> {
        let tensor = Self::allocate(layout, data_type)?;
        operator(Output::over_uninit(RawView { padding_is_zero: false, ..tensor.raw }))?;
        Ok(tensor)
    }

    /// As [`produce`](Self::produce), in the type and format of `model`.
    pub(crate) fn produce_like(
        model: &TensorRef<'_>,
        dims: &[usize],
        operator: impl FnOnce(Output<'_>) -> Result<()>,
    ) -> Result<Self> {
        Self::produce(model.layout().compact(dims)?, model.data_type(), operator)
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

    fn allocate(layout: Layout, data_type: DataType) -> Result<Self> {
        layout.check_disjoint()?;
        Spec::check(&layout, data_type)?;
        let spec = Spec { layout, data_type };
        let memory = Recyclable::new(layout.span() * data_type.size())?;
        let raw = RawView { data: memory.buffer.as_ptr(), spec, padding_is_zero: true };
        Ok(Self { raw, memory })
    }

    accessors!();

    /// The address of the first element.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.raw.data
    }

    /// A read-only view.
    pub fn view(&self) -> TensorRef<'_> {
        TensorRef::from_raw(self.raw)
    }

    /// A writable view.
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
        let copy = Self::allocate(layout, data_type).unwrap_or_else(|error| panic!("{error}"));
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

impl<'a> From<&'a mut Tensor> for Output<'a> {
    fn from(tensor: &'a mut Tensor) -> Self {
        tensor.overwrite()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.spec.fmt(f)
    }
}
