//! The shared view.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::slice;

use super::raw::{RawView, accessors};
use super::{DataType, Element, Format, Layout, MAX_RANK, Position, Spec, advance};
use crate::{Error, Result};

/// A borrowed, read-only tensor. Making or reshaping one copies no element.
///
/// ```
/// use onednn::TensorRef;
///
/// let data = [1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let transposed = TensorRef::new(&data, &[2, 3])?.transpose(0, 1)?;
/// assert_eq!(transposed.narrow(0, 1, 2)?.to_vec::<f32>()?, [2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// A view cannot outlive its buffer:
///
/// ```compile_fail,E0505
/// let data = vec![0.0_f32; 4];
/// let view = onednn::TensorRef::new(&data, &[4]).unwrap();
/// drop(data);
/// view.dims();
/// ```
#[derive(Clone, Copy)]
pub struct TensorRef<'a> {
    // Invariant: the elements and padding are initialised, and nobody writes them for `'a`.
    raw: RawView,
    /// Set for the whole of some packed weights. `raw` then has no address, and `resolved` gives it one.
    #[cfg(feature = "layers")]
    deferred: Option<&'a dyn super::Deferred>,
    /// Set for a view of one f64 that a call may round to f32, such as that of a bare `0.5`.
    is_bare_number: bool,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: the view stands for a `&[T]`, and every `Element` is `Sync`.
unsafe impl Send for TensorRef<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for TensorRef<'_> {}

impl<'a> TensorRef<'a> {
    /// Views the start of `data` in row-major order.
    #[inline]
    pub fn new<T: Element>(data: &'a [T], dims: &[usize]) -> Result<Self> {
        Self::with_layout(data, Layout::new(dims, Format::Plain)?)
    }

    /// Views `data` with a stride for each dim, in elements. A stride of 0 broadcasts.
    pub fn strided<T: Element>(data: &'a [T], dims: &[usize], strides: &[usize]) -> Result<Self> {
        Self::with_layout(data, Layout::strided(dims, strides)?)
    }

    /// Views `data` in any layout. What a blocked layout's padding holds never affects a result.
    #[inline]
    pub fn with_layout<T: Element>(data: &'a [T], layout: Layout) -> Result<Self> {
        RawView::over_slice(std::ptr::from_ref(data).cast_mut(), layout).map(Self::from_raw)
    }

    /// Views memory that Rust does not own. A null or misaligned pointer is an error.
    ///
    /// # Safety
    ///
    /// The layout's elements and padding must lie in one allocation and hold valid values of
    /// `data_type`, and nothing may write or free them for `'a`. Gaps are never touched.
    #[inline(always)]
    pub unsafe fn from_raw_parts(
        data: *const u8,
        layout: Layout,
        data_type: DataType,
    ) -> Result<Self> {
        RawView::over_pointer(data.cast_mut(), data_type, layout).map(Self::from_raw)
    }

    #[inline]
    pub(super) fn from_raw(raw: RawView) -> Self {
        Self {
            raw,
            #[cfg(feature = "layers")]
            deferred: None,
            is_bare_number: false,
            borrow: PhantomData,
        }
    }

    /// Lets a call round this view to f32, if it is an f64 without dims.
    #[inline]
    pub(crate) fn into_bare_number(self) -> Self {
        let is_f64_scalar = self.data_type() == DataType::F64 && self.dims().is_empty();
        Self { is_bare_number: self.is_bare_number || is_f64_scalar, ..self }
    }

    #[inline(always)]
    pub(crate) fn is_bare_number(&self) -> bool {
        self.is_bare_number
    }

    /// The value of a bare number. A broadcast may have left it no element, and then any value will do.
    pub(crate) fn bare_number(&self) -> Option<f64> {
        let origin = &[0; MAX_RANK][..self.dims().len()];
        self.is_bare_number.then(|| self.element(origin).unwrap_or_default())
    }

    /// # Safety
    ///
    /// The elements that `owner` gives must be those of `spec`.
    #[cfg(feature = "layers")]
    pub(crate) unsafe fn deferring_to(owner: &'a dyn super::Deferred, spec: Spec) -> Self {
        let raw = RawView { data: std::ptr::null_mut(), spec, padding_is_zero: true };
        Self { deferred: Some(owner), ..Self::from_raw(raw) }
    }

    #[cfg(feature = "layers")]
    #[inline]
    pub(crate) fn deferred(&self) -> Option<&'a dyn super::Deferred> {
        self.deferred
    }

    /// The view with its address, which whatever reads the elements or moves the origin needs.
    #[inline]
    fn resolved(&self) -> Result<RawView> {
        #[cfg(feature = "layers")]
        if let Some(owner) = self.deferred {
            return Ok(RawView { data: owner.elements()?.cast_mut(), ..self.raw });
        }
        Ok(self.raw)
    }

    accessors!();

    /// The address of the first element.
    ///
    /// # Panics
    ///
    /// For packed weights, if there is no memory for their plain copy.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.try_as_ptr().unwrap_or_else(|error| panic!("{error}"))
    }

    #[inline]
    pub(crate) fn try_as_ptr(&self) -> Result<*const u8> {
        Ok(self.resolved()?.data)
    }

    /// The address of the first element, or null for packed weights.
    #[inline(always)]
    pub(crate) fn address(&self) -> *const u8 {
        self.raw.data
    }

    #[inline]
    pub(crate) fn spec(&self) -> &Spec {
        &self.raw.spec
    }

    /// Keeps `len` positions from `start` along an axis. A blocked axis is cut between blocks only.
    pub fn narrow(self, axis: isize, start: usize, len: usize) -> Result<Self> {
        self.resolved()?.narrow(axis, start, len).map(Self::from_raw)
    }

    /// Keeps one position of an axis, and drops that axis. A negative index counts from the end.
    ///
    /// ```
    /// let rows = onednn::TensorRef::new(&[1, 2, 3, 4, 5, 6], &[3, 2])?;
    /// assert_eq!(rows.select(0, -1)?.as_slice::<i32>()?, [5, 6]);
    /// assert_eq!(rows.select(1, 0)?.to_vec::<i32>()?, [1, 3, 5]);
    /// # Ok::<(), onednn::Error>(())
    /// ```
    pub fn select(self, axis: isize, index: impl Position) -> Result<Self> {
        self.resolved()?.select(axis, index).map(Self::from_raw)
    }

    /// Reorders the dims: dim `i` of the result is dim `axes[i]` of this view. A negative axis counts from the end.
    pub fn permute(self, axes: &[impl Position]) -> Result<Self> {
        self.resolved()?.permute(axes).map(Self::from_raw)
    }

    /// Swaps two axes.
    pub fn transpose(self, first: isize, second: isize) -> Result<Self> {
        self.resolved()?.transpose(first, second).map(Self::from_raw)
    }

    /// Gives the elements other dims. It is an error if that would need a copy.
    pub fn reshape(self, dims: &[usize]) -> Result<Self> {
        self.resolved()?.reshape(dims).map(Self::from_raw)
    }

    /// Repeats the elements to fill `dims`, by NumPy's rule: the dims are matched from the last, and
    /// those of 1 or that are missing repeat.
    ///
    /// ```
    /// let row = onednn::TensorRef::new(&[1, 2], &[2])?;
    /// assert_eq!(row.broadcast(&[3, 2])?.to_vec::<i32>()?, [1, 2, 1, 2, 1, 2]);
    /// # Ok::<(), onednn::Error>(())
    /// ```
    pub fn broadcast(self, dims: &[usize]) -> Result<Self> {
        let spec = Spec { layout: self.layout().broadcast(dims)?, ..self.raw.spec };
        Spec::check(&spec.layout, spec.data_type)?;
        let repeated = Self::from_raw(RawView { spec, ..self.resolved()? });
        Ok(Self { is_bare_number: self.is_bare_number, ..repeated })
    }

    /// The elements of a view in the plain format.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        // SAFETY: `plain` checked the type, and that the slice holds this view's elements alone.
        self.resolved()?.plain().map(|slice| unsafe { &*slice })
    }

    /// Copies the elements out in row-major order, whatever the layout.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let elements = self.elements::<T>()?;
        let len = self.layout().len();
        let mut copy = Vec::new();
        copy.try_reserve_exact(len)
            .map_err(|_| Error::OutOfMemory { bytes: len * size_of::<T>() })?;
        match self.layout().format() {
            Some(Format::Plain) => copy.extend_from_slice(self.as_slice()?),
            _ => copy.extend(elements),
        }

        Ok(copy)
    }

    /// The same values, with each broadcast taken once.
    fn without_repeats(mut self) -> Self {
        let layout = &mut self.raw.spec.layout;
        for axis in 0..layout.dims().len() {
            if layout.strides[axis] == 0 {
                layout.dims[axis] = layout.dims[axis].min(layout.block_size(axis));
            }
        }
        self
    }

    /// The first element that passes a test. It is quickest when there is none.
    #[inline]
    pub(crate) fn find<T: Element>(&self, test: impl Fn(T) -> bool) -> Result<Option<T>> {
        let distinct = self.without_repeats();
        Ok(match distinct.count(&test)? {
            0 => None,
            _ => distinct.elements()?.find(|&element| test(element)),
        })
    }

    /// How many elements pass a test.
    #[inline]
    pub(crate) fn count<T: Element>(&self, test: impl Fn(T) -> bool) -> Result<usize> {
        // A block that repeats may end early, so its elements need not count alike.
        let distinct =
            if self.layout().blocks().is_empty() { self.without_repeats() } else { *self };
        // This runs before any thread starts, so the usual case must be vectorised.
        let passed = match distinct.end_to_end::<T>()? {
            Some(all) => all.iter().filter(|&&element| test(element)).count(),
            None => distinct.elements()?.filter(|&element| test(element)).count(),
        };
        Ok(passed * (self.layout().len() / distinct.layout().len().max(1)))
    }

    /// The elements in the order of memory, if the format is plain or channels-last.
    #[inline]
    pub(crate) fn end_to_end<T: Element>(&self) -> Result<Option<&[T]>> {
        if !matches!(self.layout().format(), Some(Format::Plain | Format::ChannelsLast)) {
            return Ok(None);
        }
        // SAFETY: `typed` checks the type, and the elements of these formats lie end to end.
        Ok(Some(unsafe { slice::from_raw_parts(self.resolved()?.typed()?, self.layout().len()) }))
    }

    /// The element at `index`, if there is one and it is a `T`.
    pub(crate) fn element<T: Element>(&self, index: &[usize]) -> Option<T> {
        let (origin, offset) =
            (self.resolved().ok()?.typed::<T>().ok()?, self.layout().offset(index)?);
        // SAFETY: `typed` checked the type, and the offset is that of an element.
        Some(unsafe { origin.add(offset).read() })
    }

    /// The elements in row-major order.
    pub(crate) fn elements<T: Element>(&self) -> Result<impl Iterator<Item = T>> {
        let origin = self.resolved()?.typed::<T>()?;
        let dims = self.dims();
        let is_plain = self.layout().format() == Some(Format::Plain);
        let mut index = [0; MAX_RANK];
        Ok((0..self.layout().len()).map_while(move |mut offset| {
            if !is_plain {
                let index = &mut index[..dims.len()];
                offset = self.layout().offset(index)?;
                advance(index, dims);
            }
            // SAFETY: `typed` checked the type, and the offset is that of an element.
            Some(unsafe { origin.add(offset).read() })
        }))
    }
}

impl fmt::Debug for TensorRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.spec.debug("TensorRef", f)
    }
}
