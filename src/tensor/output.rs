//! Destinations: a tensor and what to do with it.

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::raw::RawView;
use super::{DataType, Element, Layout, Spec};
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
/// | overwrite | `&mut tensor`, `tensor.overwrite()`, or [`Output::uninit`] |
/// | accumulate | `tensor.accumulate()` |
/// | skip | [`Output::skip`] |
/// | in place | the operator's `_in_place` methods |
pub struct Output<'a> {
    // Invariant: unless skipped, the elements and padding are distinct and ours alone for `'a`.
    raw: RawView,
    request: Request,
    state: State,
    borrow: PhantomData<&'a mut [u8]>,
}

#[derive(Clone, Copy)]
enum State {
    Ready,
    Uninitialised,
    /// `skip` cannot fail, so the operator reports the dims that it could not take.
    Refused {
        rank: usize,
    },
}

impl<'a> Output<'a> {
    /// A result that nobody needs: nothing is computed for it. The dims are still checked, and
    /// tell a split how far to step.
    pub fn skip(dims: &[usize]) -> Self {
        let (layout, state) = match Layout::unplaced(dims) {
            Ok(layout) => (layout, State::Ready),
            Err(_) => (Layout::unchecked(dims), State::Refused { rank: dims.len() }),
        };
        let spec = Spec { layout, data_type: DataType::F32 };
        let raw = RawView { data: std::ptr::null_mut(), spec, padding_is_zero: false };
        Self { state, ..Self::from_raw(raw, Request::Skip) }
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

    /// Refuses dims that `skip` could not take, and uninitialised memory that would be read.
    #[inline]
    pub(crate) fn check(&self, is_also_input: bool) -> Result<()> {
        match self.state {
            State::Uninitialised if is_also_input => {
                Err(Error::invalid("in-place tensor", "initialised memory", "`Output::uninit`"))
            }
            State::Refused { rank } => Err(self.raw.spec.layout.refusal(rank)),
            _ => Ok(()),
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
