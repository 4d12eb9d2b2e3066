//! New layouts for the same memory. Each reaches only elements that the old one reached, and no
//! element twice unless the old one did or it is a broadcast: the views' safety rests on that.

use std::fmt;

use smallvec::SmallVec;

use super::{Block, Layout, MAX_RANK, resolve_axis};
use crate::{Error, Result};

/// An axis, or an index along one, as a `usize`, an `isize` or an `i32`. A negative one counts from
/// the end. The trait is sealed.
pub trait Position: sealed::Signed + Copy + fmt::Debug {}

mod sealed {
    pub trait Signed {
        /// Saturates, since no tensor has a position that far out.
        fn signed(self) -> isize;
    }
}

macro_rules! positions {
    ($($integer:ty),*) => {$(
        impl Position for $integer {}
        impl sealed::Signed for $integer {
            fn signed(self) -> isize {
                self.try_into().unwrap_or(isize::MAX)
            }
        }
    )*};
}

positions!(usize, isize, i32);

impl Layout {
    /// Reorders the dims, and moves no element: dim `i` of the result is dim `axes[i]` of this.
    /// A negative axis counts from the end.
    pub fn permute(&self, axes: &[impl Position]) -> Result<Self> {
        let rank = self.dims().len();
        let resolved = || axes.iter().filter_map(|axis| resolve_axis(axis.signed(), rank).ok());
        if axes.len() != rank || !(0..rank).all(|axis| resolved().any(|named| named == axis)) {
            let expected = format!("a permutation of 0..{rank}");
            return Err(Error::invalid("axes", expected, format_args!("{axes:?}")));
        }
        Ok(self.with_axes(resolved()))
    }

    pub(super) fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        let rank = self.dims().len();
        let mut axes: [usize; MAX_RANK] = std::array::from_fn(|axis| axis);
        axes.swap(resolve_axis(first, rank)?, resolve_axis(second, rank)?);
        Ok(self.with_axes(axes.into_iter().take(rank)))
    }

    /// The layout of one position of an axis, without that axis, and the offset of its origin.
    pub(super) fn select(&self, axis: isize, index: impl Position) -> Result<(Self, usize)> {
        let axis = resolve_axis(axis, self.dims().len())?;
        let dim = self.dims[axis];
        let index = resolve_axis(index.signed(), dim).map_err(|_| {
            let expected = format_args!("one of the {dim} positions of axis {axis}");
            Error::invalid("index", expected, format_args!("{index:?}"))
        })?;
        let selected = self.with_axes((0..self.dims().len()).filter(|&other| other != axis));
        Ok((selected, if self.is_empty() { 0 } else { self.offset_along(axis, index) }))
    }

    /// Keeps these distinct axes, in this order.
    fn with_axes(&self, axes: impl Iterator<Item = usize>) -> Self {
        let mut kept = Self::SCALAR;
        for (new, old) in axes.enumerate() {
            (kept.dims[new], kept.strides[new]) = (self.dims[old], self.strides[old]);
            kept.rank += 1;
            if let size @ 2.. = self.block_size(old) {
                kept.block = Some(Block::new(new, size));
            }
        }
        kept
    }

    /// The layout of `len` positions from `start` along an axis, and the offset of its origin.
    pub(super) fn narrow(&self, axis: isize, start: usize, len: usize) -> Result<(Self, usize)> {
        let axis = resolve_axis(axis, self.dims().len())?;
        let dim = self.dims[axis];
        let refuse = |expected: String| {
            Error::invalid("range", expected, format_args!("{len} positions from {start}"))
        };
        let end = start.checked_add(len).filter(|&end| end <= dim);
        let end =
            end.ok_or_else(|| refuse(format!("a part of the {dim} positions of axis {axis}")))?;
        // A cut inside a block would turn the rest of that block into this view's padding.
        let size = self.block_size(axis);
        if len > 0 && !(start.is_multiple_of(size) && (end.is_multiple_of(size) || end == dim)) {
            return Err(refuse(format!("cuts between the blocks of {size} on axis {axis}")));
        }
        let mut narrowed = *self;
        narrowed.dims[axis] = len;
        let offset = if narrowed.is_empty() { 0 } else { self.offset_along(axis, start) };
        Ok((narrowed, offset))
    }

    /// Repeats the elements along new leading dims, and along dims of 1.
    pub(super) fn broadcast(&self, dims: &[usize]) -> Result<Self> {
        let mut wider = Self::unplaced(dims)?;
        let refusal = || {
            let expected = format!("an ending like {:?}, with any length for a 1", self.dims());
            Error::invalid("dims of a broadcast", expected, format_args!("{dims:?}"))
        };
        let added = dims.len().checked_sub(self.dims().len()).ok_or_else(refusal)?;
        for (axis, &dim) in self.dims().iter().enumerate() {
            if dim == dims[added + axis] {
                wider.strides[added + axis] = self.strides[axis];
                if let size @ 2.. = self.block_size(axis) {
                    wider.block = Some(Block::new(added + axis, size));
                }
            } else if dim != 1 {
                return Err(refusal());
            }
        }
        Ok(wider)
    }

    /// The same elements, in the same logical order, under other dims.
    pub(crate) fn reshape(&self, dims: &[usize]) -> Result<Self> {
        let reshaped = Self::unplaced(dims)?;
        if reshaped.len() != self.len() {
            let expected = format!("{} elements, as in {:?}", self.len(), self.dims());
            return Err(Error::invalid("dims", expected, format_args!("{dims:?}")));
        }
        if self.is_empty() {
            return Ok(reshaped);
        }
        self.restride(reshaped).ok_or_else(|| {
            Error::unsupported(
                format_args!("viewing {self:?} with dims {dims:?}"),
                "reorder it into the plain format first",
            )
        })
    }

    /// Deals this layout's runs out to the new dims, fastest first. A blocked axis goes whole.
    fn restride(&self, mut reshaped: Self) -> Option<Self> {
        let mut runs = self.runs().into_iter();
        let mut run = runs.next();
        for axis in (0..reshaped.dims().len()).rev() {
            let dim = reshaped.dims[axis];
            reshaped.strides[axis] = run.map_or(self.span(), |run| run.stride);
            match &mut run {
                Some(blocked) if blocked.is_blocked && blocked.len == dim => {
                    reshaped.block = self.block;
                    reshaped.block.as_mut()?.axis = axis as u8;
                    run = runs.next();
                }
                _ if dim == 1 => {}
                Some(plain) if !plain.is_blocked && plain.len == dim => run = runs.next(),
                Some(plain) if !plain.is_blocked && plain.len.is_multiple_of(dim) => {
                    plain.len /= dim;
                    plain.stride *= dim;
                }
                _ => return None,
            }
        }
        run.is_none().then_some(reshaped)
    }

    /// The longest stretches of neighbouring dims that one stride can walk, fastest first.
    fn runs(&self) -> SmallVec<[AxisRun; MAX_RANK]> {
        let mut runs = SmallVec::<[AxisRun; MAX_RANK]>::new();
        for axis in (0..self.dims().len()).rev() {
            let run = AxisRun {
                len: self.dims[axis],
                stride: self.strides[axis],
                is_blocked: self.block_size(axis) > 1,
            };
            match runs.last_mut() {
                _ if run.len == 1 && !run.is_blocked => {}
                Some(last) if last.continues_as(run) => last.len *= run.len,
                _ => runs.push(run),
            }
        }
        runs
    }
}

#[derive(Clone, Copy)]
struct AxisRun {
    len: usize,
    stride: usize,
    is_blocked: bool,
}

impl AxisRun {
    fn continues_as(self, slower: Self) -> bool {
        !self.is_blocked
            && !slower.is_blocked
            && self.stride.checked_mul(self.len) == Some(slower.stride)
    }
}
