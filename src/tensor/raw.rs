//! What shared and exclusive views have in common: a pointer and a description, with no lifetime.

use std::fmt;

use super::{DataType, Element, Format, Layout, Position};
use crate::{Error, Result};

/// Everything about a tensor but its address: what a plan is made for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub(crate) layout: Layout,
    pub(crate) data_type: DataType,
}

impl Spec {
    #[inline(always)]
    pub(crate) fn plain(dims: &[usize], data_type: DataType) -> Result<Self> {
        Ok(Self { layout: Layout::new(dims, Format::Plain)?, data_type })
    }

    /// A tensor without gaps, in this one's type and format.
    #[inline(always)]
    pub(crate) fn resized(&self, dims: &[usize]) -> Result<Self> {
        Ok(Self { layout: self.layout.compact(dims)?, data_type: self.data_type })
    }

    /// A tensor without gaps, in this one's dims, type and format.
    #[inline(always)]
    pub(crate) fn compact(&self) -> Result<Self> {
        self.resized(self.layout.dims())
    }

    /// Checks that the size in bytes fits the address space. For a broadcast, that of a dense copy must fit
    /// too.
    #[inline]
    pub(super) fn check(layout: &Layout, data_type: DataType) -> Result<()> {
        layout.check_size(layout.span().max(layout.len()).saturating_mul(data_type.size()))
    }

    pub(super) fn debug(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(name);
        self.layout.debug_fields(&mut fields);
        fields.field("type", &format_args!("{}", self.data_type)).finish()
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.debug("Tensor", f)
    }
}

#[derive(Clone, Copy)]
pub(super) struct RawView {
    pub(super) data: *mut u8,
    pub(super) spec: Spec,
    /// Whether this views an owned tensor, whose padding need not be zeroed again by each operator.
    pub(super) padding_is_zero: bool,
}

impl RawView {
    #[inline(always)]
    pub(super) fn over_slice<T: Element>(data: *mut [T], layout: Layout) -> Result<Self> {
        Spec::check(&layout, T::DATA_TYPE)?;
        match layout.span() {
            needed if needed > data.len() => Err(Error::ShortBuffer { needed, found: data.len() }),
            _ => Ok(Self::unchecked(data.cast(), T::DATA_TYPE, layout)),
        }
    }

    #[inline(always)]
    pub(super) fn over_pointer(data: *mut u8, data_type: DataType, layout: Layout) -> Result<Self> {
        Spec::check(&layout, data_type)?;
        let is_usable = !data.is_null() && data.addr().is_multiple_of(data_type.size());
        if !is_usable && !layout.is_empty() {
            let expected = format!("a non-null address aligned for {data_type}");
            return Err(Error::invalid("data pointer", expected, format_args!("{data:?}")));
        }
        Ok(Self::unchecked(data, data_type, layout))
    }

    #[inline(always)]
    fn unchecked(data: *mut u8, data_type: DataType, layout: Layout) -> Self {
        Self { data, spec: Spec { layout, data_type }, padding_is_zero: false }
    }

    pub(super) fn narrow(self, axis: isize, start: usize, len: usize) -> Result<Self> {
        let (layout, offset) = self.spec.layout.narrow(axis, start, len)?;
        Ok(self.relaid(layout, offset))
    }

    pub(super) fn select(self, axis: isize, index: impl Position) -> Result<Self> {
        let (layout, offset) = self.spec.layout.select(axis, index)?;
        Ok(self.relaid(layout, offset))
    }

    pub(super) fn permute(self, axes: &[impl Position]) -> Result<Self> {
        Ok(self.relaid(self.spec.layout.permute(axes)?, 0))
    }

    pub(super) fn transpose(self, first: isize, second: isize) -> Result<Self> {
        Ok(self.relaid(self.spec.layout.transpose(first, second)?, 0))
    }

    pub(super) fn reshape(self, dims: &[usize]) -> Result<Self> {
        Ok(self.relaid(self.spec.layout.reshape(dims)?, 0))
    }

    /// Takes a layout from `reshape.rs`, whose origin lies `offset` elements on.
    fn relaid(mut self, layout: Layout, offset: usize) -> Self {
        self.spec.layout = layout;
        self.data = self.data.wrapping_add(offset * self.spec.data_type.size());
        self
    }

    /// The origin, if the elements are `T`s.
    pub(super) fn typed<T: Element>(&self) -> Result<*mut T> {
        match self.spec.data_type {
            found if found != T::DATA_TYPE => {
                Err(Error::data_type("the tensor", T::DATA_TYPE, found))
            }
            _ if self.spec.layout.is_empty() => Ok(std::ptr::dangling_mut()),
            _ => Ok(self.data.cast()),
        }
    }

    /// The elements as one slice, if they are `T`s in row-major order with nothing between them.
    pub(super) fn plain<T: Element>(&self) -> Result<*mut [T]> {
        let layout = &self.spec.layout;
        if layout.format() != Some(Format::Plain) {
            return Err(Error::unsupported(
                format_args!("a slice of {layout:?}"),
                "use `to_vec`, or reorder it into the plain format",
            ));
        }
        Ok(std::ptr::slice_from_raw_parts_mut(self.typed()?, layout.len()))
    }
}

/// The accessors of every tensor type, which has its [`RawView`] in the field `raw`.
macro_rules! accessors {
    () => {
        /// The logical dims.
        #[inline]
        pub fn dims(&self) -> &[usize] {
            self.raw.spec.layout.dims()
        }

        /// Where the elements lie.
        #[inline]
        pub fn layout(&self) -> &$crate::Layout {
            &self.raw.spec.layout
        }

        /// The type of the elements.
        #[inline]
        pub fn data_type(&self) -> $crate::DataType {
            self.raw.spec.data_type
        }
    };
}

pub(super) use accessors;
