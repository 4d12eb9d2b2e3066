//! Destinations: a tensor and what to do with it.

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::raw::RawView;
use super::{DataType, Element, InputMut, Layout, Spec};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Request {
    Skip,
    Overwrite,
    Accumulate,
}

/// Where a result goes, and how.
///
/// | request | written as |
/// | --- | --- |
/// | overwrite | `&mut` of any [`InputMut`], `tensor.overwrite()`, or [`Output::uninit`] |
/// | accumulate | `tensor.accumulate()`, or [`Output::accumulate`] |
/// | skip | [`Output::skip`] |
/// | in place | the operator's `_in_place` methods |
pub struct Output<'a> {
    // Invariant: unless skipped, the elements and padding are distinct and ours alone for `'a`.
    raw: RawView,
    request: Request,
    state: State,
    borrow: PhantomData<&'a mut [u8]>,
}

enum State {
    Ready,
    Uninitialised,
    /// Making an output cannot fail, so the operator that gets it returns the error.
    Refused(Box<Error>),
}

impl<'a> Output<'a> {
    /// A result that nobody needs: nothing is computed for it. The dims are still checked, and
    /// tell a split how far to step.
    pub fn skip(dims: &[usize]) -> Self {
        Layout::unplaced(dims).map_or_else(Self::refused, Self::without_memory)
    }

    #[inline]
    fn without_memory(layout: Layout) -> Self {
        let spec = Spec { layout, data_type: DataType::F32 };
        let raw = RawView { data: std::ptr::null_mut(), spec, padding_is_zero: false };
        Self::from_raw(raw, Request::Skip)
    }

    #[cold]
    pub(super) fn refused(error: Error) -> Self {
        Self { state: State::Refused(error.into()), ..Self::without_memory(Layout::SCALAR) }
    }

    /// Adds the result to any writable tensor, such as `&mut vector` or a [`TensorMut`](crate::TensorMut).
    #[inline]
    pub fn accumulate(tensor: impl Into<Self>) -> Self {
        let output = tensor.into();
        match (&output.state, output.request) {
            (State::Ready, Request::Overwrite) => Self { request: Request::Accumulate, ..output },
            (State::Uninitialised, _) => Self::refused(uninitialised("tensor to add to")),
            _ => output,
        }
    }

    /// Overwrites memory that holds no values yet. Once the operator returns `Ok`, all the
    /// layout's elements and padding are initialised.
    pub fn uninit<T: Element>(data: &'a mut [MaybeUninit<T>], layout: Layout) -> Result<Self> {
        layout.check_disjoint()?;
        let raw = RawView::over_slice(std::ptr::from_mut(data) as *mut [T], layout)?;
        Ok(Self::over_uninit(raw))
    }

    pub(super) fn over_uninit(raw: RawView) -> Self {
        Self { state: State::Uninitialised, ..Self::from_raw(raw, Request::Overwrite) }
    }

    #[inline]
    pub(super) fn from_raw(raw: RawView, request: Request) -> Self {
        Self { raw, request, state: State::Ready, borrow: PhantomData }
    }

    /// Refuses an output that could not be made, and uninitialised memory that would be read.
    #[inline(always)]
    pub(crate) fn check(&self, is_also_input: bool) -> Result<()> {
        match self.state {
            State::Ready => Ok(()),
            State::Uninitialised if !is_also_input => Ok(()),
            _ => Err(self.refusal()),
        }
    }

    #[cold]
    fn refusal(&self) -> Error {
        match &self.state {
            State::Refused(error) => Error::clone(error),
            _ => uninitialised("in-place tensor"),
        }
    }

    #[inline]
    pub(crate) fn address(&self) -> *mut u8 {
        self.raw.data
    }

    #[inline]
    pub(crate) fn spec(&self) -> &Spec {
        &self.raw.spec
    }

    #[inline]
    pub(crate) fn request(&self) -> Request {
        self.request
    }

    /// Whether the layout has padding that may not be zero yet.
    #[inline]
    pub(crate) fn has_dirty_padding(&self) -> bool {
        !self.raw.padding_is_zero && self.raw.spec.layout.padding() > 0
    }
}

#[cold]
fn uninitialised(argument: &str) -> Error {
    Error::invalid(argument, "initialised memory", "`Output::uninit`")
}

impl<'a, T: InputMut + ?Sized> From<&'a mut T> for Output<'a> {
    #[inline(always)]
    fn from(holder: &'a mut T) -> Self {
        match holder.tensor_mut() {
            Ok(tensor) => tensor.into(),
            Err(error) => Self::refused(error),
        }
    }
}

impl fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.request {
            Request::Skip => {
                f.debug_struct("Skip").field("dims", &self.spec().layout.dims()).finish()
            }
            Request::Overwrite => self.spec().debug("Overwrite", f),
            Request::Accumulate => self.spec().debug("Accumulate", f),
        }
    }
}
