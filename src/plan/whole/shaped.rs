//! A place with dims of its own, and the views of it that copy nothing.

use std::cmp::Reverse;
use std::iter::zip;

use crate::plan::place::{Base, Few, Place, dense_strides};
use crate::primitive::MemoryDesc;
use crate::{DataType, Layout, Result};

#[derive(Clone, Debug)]
pub(crate) struct Shaped {
    pub(super) place: Place,
    pub(crate) dims: Few<usize>,
    /// Whether this is an output that nobody needs, or an operand that is absent.
    pub(crate) is_skipped: bool,
}

impl Shaped {
    pub(crate) fn new(place: Place, dims: &[usize]) -> Self {
        Self { place, dims: Few::from_slice(dims), is_skipped: false }
    }

    pub(crate) fn zeros(dims: &[usize]) -> Self {
        Self::new(Place::single(Base::Zero, DataType::F32, dims.len()), dims)
    }

    pub(crate) fn skipped(dims: &[usize]) -> Self {
        Self { is_skipped: true, ..Self::zeros(dims) }
    }

    pub(crate) fn rank(&self) -> usize {
        self.dims.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.dims.iter().product()
    }

    /// Whether an output has anything to be written.
    pub(crate) fn is_wanted(&self) -> bool {
        !self.is_skipped && self.len() > 0
    }

    pub(crate) fn accumulates(&self) -> bool {
        self.place.accumulate
    }

    /// Whether stores to the tensor bypass the cache.
    pub(crate) fn streams(&self) -> bool {
        self.place.streams
    }

    pub(crate) fn accumulating(&self, accumulate: bool) -> Self {
        Self { place: self.place.clone().accumulating(accumulate), ..self.clone() }
    }

    pub(crate) fn permuted(&self, axes: &[usize]) -> Self {
        let pick = |values: &[usize]| axes.iter().map(|&axis| values[axis]).collect();
        let mut permuted = Self { dims: pick(&self.dims), ..self.clone() };
        permuted.place.strides = pick(&self.place.strides);
        if let Some(blocking) = &mut permuted.place.blocking {
            blocking.axis =
                axes.iter().position(|&axis| axis == blocking.axis).expect("it is kept");
        }
        permuted
    }

    /// Moves an axis to another position.
    pub(crate) fn moved(&self, from: usize, to: usize) -> Self {
        let mut axes = Vec::from_iter((0..self.rank()).filter(|&axis| axis != from));
        axes.insert(to, from);
        self.permuted(&axes)
    }

    pub(crate) fn transposed(&self) -> Self {
        self.moved(self.rank() - 1, self.rank() - 2)
    }

    pub(crate) fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut part = Self { place: self.place.clone().starting_at(axis, start), ..self.clone() };
        part.dims[axis] = len;
        part
    }

    pub(crate) fn with_new_axis(&self, axis: usize) -> Self {
        let mut wider = Self { place: self.place.clone().with_new_axis(axis), ..self.clone() };
        wider.dims.insert(axis, 1);
        wider
    }

    /// Adds leading axes of length 1.
    pub(crate) fn with_rank(&self, rank: usize) -> Self {
        (self.rank()..rank).fold(self.clone(), |shaped, _| shaped.with_new_axis(0))
    }

    /// Repeats the tensor along its axes of length 1.
    pub(crate) fn broadcast(&self, dims: &[usize]) -> Self {
        let mut place = self.place.clone();
        for axis in (0..self.rank()).filter(|&axis| self.dims[axis] == 1) {
            place.enter_block(axis);
            place.strides[axis] = 0;
        }
        Self { place, dims: Few::from_slice(dims), ..*self }
    }

    /// Views an axis as `count` pieces of `len` positions, which a new axis before it counts. The pieces start
    /// `step` positions apart, and that must be a whole number of blocks.
    pub(crate) fn pieces(&self, axis: usize, count: usize, len: usize, step: usize) -> Self {
        assert!(
            count == 1 || step.is_multiple_of(self.block(axis)),
            "a piece starts within a block"
        );
        let mut pieces = self.narrow(axis, 0, len).with_new_axis(axis);
        pieces.dims[axis] = count;
        pieces.place.strides[axis] = if count > 1 { self.place.stride_over(axis, step) } else { 0 };
        pieces
    }

    /// Where one of these axes continues another in memory, the inner one takes the positions of both.
    pub(crate) fn merged(&self, axes: &[usize]) -> Self {
        let (mut merged, mut order) = (self.clone(), self.order());
        order.retain(|&axis| axes.contains(&axis) && self.dims[axis] > 1 && self.block(axis) == 1);
        for (&outer, &inner) in zip(&order, order.iter().skip(1)) {
            if self.stride(inner).checked_mul(self.dims[inner]) == Some(self.stride(outer)) {
                merged.dims[inner] *= std::mem::replace(&mut merged.dims[outer], 1);
            }
        }
        merged
    }

    /// The stride between neighbours along an axis. For a blocked axis it is that within a block.
    pub(crate) fn stride(&self, axis: usize) -> usize {
        if self.block(axis) > 1 { 1 } else { self.place.strides[axis] }
    }

    pub(crate) fn block(&self, axis: usize) -> usize {
        self.place.block_size(axis)
    }

    pub(crate) fn data_type(&self) -> DataType {
        self.place.data_type
    }

    pub(crate) fn is_16_bit(&self) -> bool {
        matches!(self.data_type(), DataType::Bf16 | DataType::F16)
    }

    /// The type of the scratch that stages the tensor: f32 for 16-bit floats, and otherwise its own.
    pub(super) fn wide_type(&self) -> DataType {
        if self.is_16_bit() { DataType::F32 } else { self.data_type() }
    }

    /// The bytes of a tensor whose last axis is contiguous, for a kernel that takes it in its own type.
    pub(crate) fn bytes(&self) -> Self {
        let (mut bytes, size, last) = (self.clone(), self.data_type().size(), self.rank() - 1);
        assert!(self.place.is_contiguous_along(last, &self.dims));
        bytes.place.strides.iter_mut().for_each(|stride| *stride *= size);
        (bytes.place.data_type, bytes.place.strides[last]) = (DataType::U8, 1);
        bytes.dims[last] *= size;
        bytes
    }

    /// Replaces a plain axis by `count` positions that lie `step` apart.
    pub(crate) fn stepping(&self, axis: usize, count: usize, step: usize) -> Self {
        let mut stepping = self.narrow(axis, 0, count);
        stepping.place.strides[axis] *= step;
        stepping
    }

    /// Adds a last axis of `count` positions that lie `step` apart along a plain axis of `model`.
    pub(crate) fn with_taps(
        mut self,
        count: usize,
        step: usize,
        model: &Self,
        axis: usize,
    ) -> Self {
        self.dims.push(count);
        self.place.strides.push(model.place.strides[axis] * step);
        self
    }

    /// The same elements under other dims, unless that needs a copy.
    pub(crate) fn reshaped(&self, dims: &[usize]) -> Option<Self> {
        if self.dims[..] == *dims {
            return Some(self.clone());
        }
        let strides = if self.is_row_major() {
            // A view on the way to a result may have more axes than a `Layout`.
            dense_strides(dims)
        } else {
            let layout = Layout::strided(&self.dims, &self.place.strides).ok();
            let layout = layout.filter(|_| self.place.blocking.is_none())?.reshape(dims).ok()?;
            let stride = |(&dim, &stride)| if dim > 1 { stride } else { 0 };
            zip(dims, layout.strides()).map(stride).collect()
        };
        Some(Self { place: Place { strides, ..self.place.clone() }, dims: dims.into(), ..*self })
    }

    /// The axes in memory order, from the outermost.
    pub(crate) fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.rank());
        order.sort_by_key(|&axis| Reverse(self.place.strides[axis]));
        order
    }

    pub(crate) fn is_row_major(&self) -> bool {
        !self.is_skipped && self.place.is_dense(&self.dims)
    }

    pub(crate) fn is_channels_last(&self) -> bool {
        self.moved(1, self.rank() - 1).is_row_major()
    }

    /// Whether the tensor has no broadcast or block.
    pub(super) fn is_strided(&self) -> bool {
        let is_broadcast =
            zip(&self.dims, &self.place.strides).any(|(&dim, &stride)| dim > 1 && stride == 0);
        !self.is_skipped && !is_broadcast && self.place.blocking.is_none()
    }

    /// Whether the tensor has no gap, repeat or block, whatever the order of its axes.
    pub(super) fn is_compact(&self) -> bool {
        self.permuted(&self.order()).is_row_major()
    }

    /// oneDNN's descriptor of the tensor, which must not be blocked.
    pub(super) fn desc(&self) -> Result<MemoryDesc> {
        MemoryDesc::strided(&self.dims, self.place.data_type, &self.place.strides)
    }
}
