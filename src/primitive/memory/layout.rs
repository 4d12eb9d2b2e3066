//! Where a tensor's elements lie. All sizes come from here: oneDNN's own are wrong for broadcasts.

use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;

use crate::{Block, Error, MAX_RANK, Result};

/// The most elements in a layout, so that its bytes fit an `isize` in any element type.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;

/// A layout whose elements do not overlap, broadcasts aside, and whose sizes cannot overflow.
///
/// It is a grid of cells. A cell holds one block of each blocked axis, or else a single element.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct MemoryLayout {
    pub(crate) dims: Vec<usize>,
    pub(crate) padded_dims: Vec<usize>,
    /// From one cell to the next, in elements.
    pub(crate) strides: Vec<usize>,
    pub(crate) blocks: Vec<Block>,
    /// The length of the shortest buffer that holds the layout, in elements.
    pub(crate) len: usize,
}

/// Checks `dims`, and turns a scalar into `[1]`: to oneDNN, rank 0 means no tensor at all.
pub(crate) fn checked_dims(dims: &[usize]) -> Result<&[usize]> {
    let (rank, limit) = (dims.len(), MAX_RANK);
    if rank > limit {
        return Err(Error::Rank { rank, limit });
    }
    bounded_product(dims).ok_or_else(|| overflow(dims))?;
    Ok(if rank == 0 { &[1] } else { dims })
}

/// Counts an empty axis as 1, as the strides of the others do.
fn bounded_product(factors: &[usize]) -> Option<usize> {
    factors
        .iter()
        .try_fold(1, |product, &factor| factor.max(1).checked_mul(product))
        .filter(|&product| product <= MAX_ELEMENTS)
}

pub(crate) fn overflow(dims: &[usize]) -> Error {
    Error::Overflow { dims: dims.to_vec() }
}

impl MemoryLayout {
    /// A layout without gaps. `order` lists each axis of `dims` once, from the outermost.
    pub(crate) fn packed(dims: &[usize], order: &[usize], blocks: Vec<Block>) -> Result<Self> {
        let mut layout = Self::unplaced(dims, blocks)?;
        let mut stride = layout.cell_len();
        for &axis in order.iter().rev() {
            layout.strides[axis] = stride;
            stride *= layout.cells(axis).max(1);
        }
        Ok(layout.finish())
    }

    pub(crate) fn strided(dims: &[usize], strides: &[usize], blocks: Vec<Block>) -> Result<Self> {
        let mut layout = Self::unplaced(dims, blocks)?;
        if strides.len() != dims.len() {
            let expected = format_args!("one for each of the dims {dims:?}");
            return Err(Error::invalid("strides", expected, format_args!("{strides:?}")));
        }
        if layout.is_empty() {
            return Self::packed(dims, &Vec::from_iter(0..dims.len()), layout.blocks);
        }
        layout.strides[..strides.len()].copy_from_slice(strides);

        // oneDNN's rule: an axis steps over the whole of each axis with a smaller stride.
        let mut axes = Vec::from_iter((0..dims.len()).filter(|&axis| layout.steps(axis)));
        axes.sort_by_key(|&axis| strides[axis]);
        let mut extent = layout.cell_len();
        for axis in axes {
            if strides[axis] < extent {
                let (dims, strides) = (dims.to_vec(), strides.to_vec());
                return Err(Error::Overlap { dims, strides });
            }
            extent = bounded_product(&[strides[axis], layout.cells(axis)])
                .ok_or_else(|| overflow(dims))?;
        }
        Ok(layout.finish())
    }

    fn unplaced(dims: &[usize], blocks: Vec<Block>) -> Result<Self> {
        let dims = checked_dims(dims)?;
        let mut layout = Self {
            dims: dims.to_vec(),
            padded_dims: dims.to_vec(),
            strides: vec![0; dims.len()],
            blocks,
            len: 0,
        };
        for (axis, dim) in dims.iter().enumerate() {
            layout.padded_dims[axis] = dim.next_multiple_of(layout.cell_dim(axis));
        }
        bounded_product(&layout.padded_dims).ok_or_else(|| overflow(dims))?;
        Ok(layout)
    }

    fn finish(mut self) -> Self {
        let axes = 0..self.dims.len();
        for axis in axes.clone() {
            if self.padded_dims[axis] == 1 {
                self.strides[axis] = self.unit_stride(axis);
            }
        }
        if !self.is_empty() {
            let last_cell = axes.map(|axis| (self.cells(axis) - 1) * self.strides[axis]);
            self.len = last_cell.sum::<usize>() + self.cell_len();
        }
        self
    }

    /// The stride for an axis of size 1. Any would describe the same bytes, but oneDNN's kernels
    /// read meaning into it, so it is the one that channels-first or channels-last would have.
    fn unit_stride(&self, axis: usize) -> usize {
        let rank = self.dims.len();
        let placed = |&axis: &usize| self.padded_dims[axis] > 1 && self.strides[axis] > 0;
        let extent = |axis: usize| self.strides[axis] * self.cells(axis);
        match ((0..axis).rfind(placed), (axis + 1..rank).find(placed)) {
            (None, _) => (0..rank).filter(placed).map(extent).max().unwrap_or(1),
            (Some(_), Some(next)) => extent(next),
            (Some(_), None) if !self.blocks.is_empty() => self.cell_len(),
            (Some(previous), None) => self.strides[previous],
        }
    }

    pub(crate) fn cell_dim(&self, axis: usize) -> usize {
        let blocks = self.blocks.iter().filter(|block| block.axis() == axis);
        blocks.map(|block| block.size()).product()
    }

    pub(crate) fn cell_len(&self) -> usize {
        self.blocks.iter().map(|block| block.size()).product()
    }

    fn cells(&self, axis: usize) -> usize {
        self.padded_dims[axis] / self.cell_dim(axis)
    }

    /// The positions that each block of `axis` spans, from the innermost.
    pub(crate) fn periods(&self, axis: usize) -> impl Iterator<Item = usize> {
        let blocks = self.blocks.iter().rev().filter(move |block| block.axis() == axis);
        blocks.scan(1, |period, block| {
            *period *= block.size();
            Some(*period)
        })
    }

    /// The elements from the origin to `position` along `axis`, which may lie past its end.
    pub(crate) fn offset_along(&self, axis: usize, mut position: usize) -> usize {
        let (mut offset, mut step) = (0, 1);
        for block in self.blocks.iter().rev() {
            if block.axis() == axis {
                offset += position % block.size() * step;
                position /= block.size();
            }
            step *= block.size();
        }
        position.saturating_mul(self.strides[axis]).saturating_add(offset)
    }

    /// The elements that oneDNN counts, which include any gap after the last.
    pub(super) fn extent(&self) -> usize {
        let of_axis = |axis: usize| self.strides[axis].saturating_mul(self.cells(axis));
        (0..self.dims.len()).map(of_axis).fold(self.len, usize::max)
    }

    /// The axes, from the outermost.
    pub(crate) fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.dims.len());
        order.sort_by_key(|&axis| Reverse(self.strides[axis]));
        order
    }

    pub(crate) fn row_major(dims: &[usize]) -> Result<Self> {
        Self::packed(dims, &Vec::from_iter(0..dims.len()), Vec::new())
    }

    /// Whether moving along `axis` reaches other cells.
    fn steps(&self, axis: usize) -> bool {
        self.cells(axis) > 1 && self.strides[axis] > 0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.dims.contains(&0)
    }

    pub(crate) fn broadcasts(&self) -> bool {
        self.strides.contains(&0)
    }

    /// Whether its span holds elements that no index reaches. A broadcast cannot hide those.
    pub(crate) fn has_gaps(&self) -> bool {
        let cells =
            (0..self.dims.len()).filter(|&axis| self.steps(axis)).map(|axis| self.cells(axis));
        self.len > cells.product::<usize>() * self.cell_len()
    }

    /// The axis whose neighbours lie side by side.
    pub(crate) fn contiguous_axis(&self) -> Option<usize> {
        let plain =
            || (0..self.dims.len()).find(|&axis| self.steps(axis) && self.strides[axis] == 1);
        self.blocks.last().map(|block| block.axis()).or_else(plain)
    }

    /// Whether the axes lie in this order, from the outermost, with no gaps.
    pub(super) fn is_packed_in(&self, order: &[usize]) -> bool {
        Self::packed(&self.dims, order, self.blocks.clone()).is_ok_and(|packed| packed == *self)
    }

    /// Whether both are channels-first, both channels-last, or both in the same blocks of channels.
    pub(crate) fn shares_convention(&self, other: &Self) -> bool {
        let rank = self.dims.len();
        let channels_first = Vec::from_iter(0..rank);
        let mut channels_last = channels_first.clone();
        channels_last[1..].rotate_left(usize::from(rank > 1));
        let follow = |order| self.is_packed_in(order) && other.is_packed_in(order);
        match self.blocks[..] {
            _ if self.blocks != other.blocks => false,
            [] => follow(&channels_first) || follow(&channels_last),
            [block] if block.axis() == 1 => follow(&channels_first),
            _ => false,
        }
    }

    pub(crate) fn has_padding(&self) -> bool {
        self.dims != self.padded_dims && !self.is_empty()
    }

    /// Visits all of the padding, in ranges of elements, which may repeat. Allocates nothing.
    pub(crate) fn for_each_padding(&self, mut visit: impl FnMut(Range<usize>)) {
        if !self.has_padding() {
            return;
        }
        for axis in (0..self.dims.len()).filter(|&axis| self.dims[axis] < self.padded_dims[axis]) {
            let last_cell = (self.cells(axis) - 1) * self.strides[axis];
            let filled = self.dims[axis] % self.cell_dim(axis);
            let is_padding = |&offset: &usize| self.position_in_cell(offset, axis) >= filled;
            let mut end = 0;
            while let Some(start) = (end..self.cell_len()).find(is_padding) {
                end = start + (start..self.cell_len()).take_while(is_padding).count();
                self.for_each_cell(0, axis, last_cell, &mut |cell| {
                    visit(cell + start..cell + end);
                });
            }
        }
    }

    /// How far along `axis` the element at `offset` within a cell is.
    fn position_in_cell(&self, mut offset: usize, axis: usize) -> usize {
        let (mut position, mut weight) = (0, 1);
        for block in self.blocks.iter().rev() {
            if block.axis() == axis {
                position += weight * (offset % block.size());
                weight *= block.size();
            }
            offset /= block.size();
        }
        position
    }

    /// Visits the cells that are reached from `start` along `axis` and later axes, but `fixed`.
    fn for_each_cell(
        &self,
        axis: usize,
        fixed: usize,
        start: usize,
        visit: &mut impl FnMut(usize),
    ) {
        let count = if axis == fixed { 1 } else { self.cells(axis) };
        let cells = (0..count).map(|cell| start + cell * self.strides[axis]);
        if axis + 1 == self.dims.len() {
            cells.for_each(visit);
        } else {
            cells.for_each(|start| self.for_each_cell(axis + 1, fixed, start, visit));
        }
    }
}

impl fmt::Display for MemoryLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with strides {:?}", self.dims, self.strides)?;
        self.blocks.iter().try_for_each(|block| {
            write!(f, ", axis {} in blocks of {}", block.axis(), block.size())
        })
    }
}
