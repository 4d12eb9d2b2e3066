//! The exclusive view.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::raw::{RawView, accessors};
use super::{
    DataType, Element, Format, Layout, Output, Position, Request, TensorRef, resolve_axis,
};
use crate::{Error, Result};

/// A borrowed, writable tensor, no two of whose elements overlap.
///
/// The borrow checker keeps an operator's input and output apart; the `_in_place` methods are the
/// way to use one tensor as both:
///
/// ```compile_fail,E0502
/// let mut data = [0.0_f32; 4];
/// let mut t = onednn::TensorMut::new(&mut data, &[4]).unwrap();
/// onednn::Activation::Relu.forward(&t, &mut t);
/// ```
pub struct TensorMut<'a> {
    // Invariant: the elements and padding are initialised, distinct, and ours alone for `'a`.
    raw: RawView,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: the view stands for a `&mut [T]`, and every `Element` is `Send` and `Sync`.
unsafe impl Send for TensorMut<'_> {}
// SAFETY: as for `Send`; nothing writes through a shared reference.
unsafe impl Sync for TensorMut<'_> {}

impl<'a> TensorMut<'a> {
    /// Views the start of `data` in row-major order.
    #[inline]
    pub fn new<T: Element>(data: &'a mut [T], dims: &[usize]) -> Result<Self> {
        RawView::over_slice(data, Layout::new(dims, Format::Plain)?).map(Self::from_raw)
    }

    /// Views `data` with a stride for each dim, in elements. Each stride must step past all that
    /// the smaller strides reach.
    pub fn strided<T: Element>(
        data: &'a mut [T],
        dims: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        Self::with_layout(data, Layout::strided(dims, strides)?)
    }

    /// Views `data` in any layout without overlap. An operator that writes a blocked view also
    /// sets its padding to zero.
    pub fn with_layout<T: Element>(data: &'a mut [T], layout: Layout) -> Result<Self> {
        layout.check_disjoint()?;
        RawView::over_slice(data, layout).map(Self::from_raw)
    }

    /// Views memory that Rust does not own. A null or misaligned pointer is an error.
    ///
    /// # Safety
    ///
    /// The layout's elements and padding must lie in one allocation and hold valid values of
    /// `data_type`, and nothing else may read, write or free them for `'a`. Gaps are never touched.
    #[inline(always)]
    pub unsafe fn from_raw_parts(
        data: *mut u8,
        layout: Layout,
        data_type: DataType,
    ) -> Result<Self> {
        layout.check_disjoint()?;
        RawView::over_pointer(data, data_type, layout).map(Self::from_raw)
    }

    #[inline]
    pub(super) fn from_raw(raw: RawView) -> Self {
        Self { raw, borrow: PhantomData }
    }

    accessors!();

    /// The address of the first element.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.raw.data
    }

    /// The address of the first element, for writing.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.raw.data
    }

    /// A read-only view of the same elements.
    #[inline]
    pub fn view(&self) -> TensorRef<'_> {
        TensorRef::from_raw(self.raw)
    }

    /// A shorter borrow of the same elements, to narrow or split without giving this view up.
    #[inline]
    pub fn view_mut(&mut self) -> TensorMut<'_> {
        TensorMut::from_raw(self.raw)
    }

    /// A destination that replaces the elements, whatever they were.
    #[inline]
    pub fn overwrite(&mut self) -> Output<'_> {
        Output::from_raw(self.raw, Request::Overwrite)
    }

    /// A destination that adds the result to the elements.
    #[inline]
    pub fn accumulate(&mut self) -> Output<'_> {
        Output::from_raw(self.raw, Request::Accumulate)
    }

    /// Keeps `len` positions from `start` along an axis. A blocked axis is cut between blocks only.
    pub fn narrow(self, axis: isize, start: usize, len: usize) -> Result<Self> {
        self.raw.narrow(axis, start, len).map(Self::from_raw)
    }

    /// Keeps one position of an axis, and drops that axis. A negative index counts from the end.
    pub fn select(self, axis: isize, index: impl Position) -> Result<Self> {
        self.raw.select(axis, index).map(Self::from_raw)
    }

    /// Reorders the dims: dim `i` of the result is dim `axes[i]` of this view. A negative axis counts from the end.
    pub fn permute(self, axes: &[impl Position]) -> Result<Self> {
        self.raw.permute(axes).map(Self::from_raw)
    }

    /// Swaps two axes.
    pub fn transpose(self, first: isize, second: isize) -> Result<Self> {
        self.raw.transpose(first, second).map(Self::from_raw)
    }

    /// Gives the elements other dims. It is an error if that would need a copy.
    pub fn reshape(self, dims: &[usize]) -> Result<Self> {
        self.raw.reshape(dims).map(Self::from_raw)
    }

    /// Cuts the view along an axis into parts of the given lengths, which may go to different
    /// threads. Producers that write into the parts make a concat needless.
    ///
    /// ```
    /// use onednn::{Activation, TensorMut, TensorRef};
    ///
    /// let x = TensorRef::new(&[-1.0_f32, 2.0], &[2, 1])?;
    /// let mut joined = [0.0_f32; 4];
    /// let mut parts = TensorMut::new(&mut joined, &[2, 2])?.split(1, &[1, 1])?;
    /// Activation::Relu.forward(&x, &mut parts[0])?;
    /// Activation::LeakyRelu(0.5).forward(&x, &mut parts[1])?;
    /// assert_eq!(joined, [0.0, -0.5, 2.0, 2.0]);
    /// # Ok::<(), onednn::Error>(())
    /// ```
    pub fn split(self, axis: isize, lens: &[usize]) -> Result<Vec<Self>> {
        let dim = self.dims()[resolve_axis(axis, self.dims().len())?];
        if lens.iter().try_fold(0_usize, |sum, &len| sum.checked_add(len)) != Some(dim) {
            let expected = format!("a sum of {dim}, the length of axis {axis}");
            return Err(Error::invalid("lengths", expected, format_args!("{lens:?}")));
        }
        let mut end = 0;
        let next_part = |&len: &usize| {
            end += len;
            self.raw.narrow(axis, end - len, len).map(Self::from_raw)
        };
        lens.iter().map(next_part).collect()
    }

    /// The elements of a view in the plain format.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        // SAFETY: `plain` checked the type, and that the slice holds this view's elements alone.
        self.raw.plain().map(|slice| unsafe { &mut *slice })
    }
}

impl<'a> From<TensorMut<'a>> for Output<'a> {
    #[inline]
    fn from(tensor: TensorMut<'a>) -> Self {
        Self::from_raw(tensor.raw, Request::Overwrite)
    }
}

impl fmt::Debug for TensorMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.spec.debug("TensorMut", f)
    }
}
