//! Where a tensor's elements lie. All sizes come from here: oneDNN's own are wrong for broadcasts.

use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;

use crate::{Block, Error, MAX_RANK, Result};

/// The most elements in a layout, so that its bytes fit an `isize` in any element type.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;

/// A layout whose elements do not overlap, broadcasts aside, and whose sizes cannot overflow.
///
/// It is a grid of tiles. A tile holds one block of each blocked axis, or else a single element.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub(super) dims: Vec<usize>,
    pub(super) padded_dims: Vec<usize>,
    /// From one tile to the next, in elements.
    pub(super) strides: Vec<usize>,
    pub(super) blocks: Vec<Block>,
    /// The length of the shortest buffer that holds the layout, in elements.
    pub(super) len: usize,
}

/// Checks `dims`, and turns a scalar into `[1]`: to oneDNN, rank 0 means no tensor at all.
pub(super) fn checked_dims(dims: &[usize]) -> Result<&[usize]> {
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

pub(super) fn overflow(dims: &[usize]) -> Error {
    Error::Overflow { dims: dims.to_vec() }
}

impl Layout {
    /// A layout without gaps. `order` lists each axis of `dims` once, from the outermost.
    pub(super) fn packed(dims: &[usize], order: &[usize], blocks: Vec<Block>) -> Result<Self> {
        let mut layout = Self::unplaced(dims, blocks)?;
        let mut stride = layout.tile_len();
        for &axis in order.iter().rev() {
            layout.strides[axis] = stride;
            stride *= layout.tiles(axis).max(1);
        }
        Ok(layout.finish())
    }

    pub(super) fn strided(dims: &[usize], strides: &[usize], blocks: Vec<Block>) -> Result<Self> {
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
        let mut extent = layout.tile_len();
        for axis in axes {
            if strides[axis] < extent {
                let (dims, strides) = (dims.to_vec(), strides.to_vec());
                return Err(Error::Overlap { dims, strides });
            }
            extent = bounded_product(&[strides[axis], layout.tiles(axis)])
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
            layout.padded_dims[axis] = dim.next_multiple_of(layout.tile_dim(axis));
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
            let last_tile = axes.map(|axis| (self.tiles(axis) - 1) * self.strides[axis]);
            self.len = last_tile.sum::<usize>() + self.tile_len();
        }
        self
    }

    /// The stride for an axis of size 1. Any would describe the same bytes, but oneDNN's kernels
    /// read meaning into it, so it is the one that channels-first or channels-last would have.
    fn unit_stride(&self, axis: usize) -> usize {
        let rank = self.dims.len();
        let placed = |&axis: &usize| self.padded_dims[axis] > 1 && self.strides[axis] > 0;
        let extent = |axis: usize| self.strides[axis] * self.tiles(axis);
        match ((0..axis).rfind(placed), (axis + 1..rank).find(placed)) {
            (None, _) => (0..rank).filter(placed).map(extent).max().unwrap_or(1),
            (Some(_), Some(next)) => extent(next),
            (Some(_), None) if !self.blocks.is_empty() => self.tile_len(),
            (Some(previous), None) => self.strides[previous],
        }
    }

    pub(super) fn tile_dim(&self, axis: usize) -> usize {
        let blocks = self.blocks.iter().filter(|block| block.axis() == axis);
        blocks.map(|block| block.size()).product()
    }

    pub(super) fn tile_len(&self) -> usize {
        self.blocks.iter().map(|block| block.size()).product()
    }

    fn tiles(&self, axis: usize) -> usize {
        self.padded_dims[axis] / self.tile_dim(axis)
    }

    /// The positions that each block of `axis` spans, from the innermost.
    pub(super) fn periods(&self, axis: usize) -> impl Iterator<Item = usize> {
        let blocks = self.blocks.iter().rev().filter(move |block| block.axis() == axis);
        blocks.scan(1, |period, block| {
            *period *= block.size();
            Some(*period)
        })
    }

    /// The elements from the origin to `position` along `axis`, which may lie past its end.
    pub(super) fn offset_along(&self, axis: usize, mut position: usize) -> usize {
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

    /// The axes, from the outermost.
    pub(super) fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.dims.len());
        order.sort_by_key(|&axis| Reverse(self.strides[axis]));
        order
    }

    pub(super) fn row_major(dims: &[usize]) -> Result<Self> {
        Self::packed(dims, &Vec::from_iter(0..dims.len()), Vec::new())
    }

    /// Whether moving along `axis` reaches other tiles.
    fn steps(&self, axis: usize) -> bool {
        self.tiles(axis) > 1 && self.strides[axis] > 0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.dims.contains(&0)
    }

    pub(super) fn broadcasts(&self) -> bool {
        self.strides.contains(&0)
    }

    pub(super) fn has_gaps(&self) -> bool {
        self.len > self.padded_dims.iter().product()
    }

    /// The axis whose neighbours lie side by side.
    pub(super) fn contiguous_axis(&self) -> Option<usize> {
        let plain =
            || (0..self.dims.len()).find(|&axis| self.steps(axis) && self.strides[axis] == 1);
        self.blocks.last().map(|block| block.axis()).or_else(plain)
    }

    /// Whether the axes lie in this order, from the outermost, with no gaps.
    pub(super) fn is_packed_in(&self, order: &[usize]) -> bool {
        Self::packed(&self.dims, order, self.blocks.clone()).is_ok_and(|packed| packed == *self)
    }

    pub(super) fn has_padding(&self) -> bool {
        self.dims != self.padded_dims && !self.is_empty()
    }

    /// Visits all of the padding, in ranges of elements, which may repeat. Allocates nothing.
    pub(super) fn for_each_padding(&self, mut visit: impl FnMut(Range<usize>)) {
        if !self.has_padding() {
            return;
        }
        for axis in (0..self.dims.len()).filter(|&axis| self.dims[axis] < self.padded_dims[axis]) {
            let last_tile = (self.tiles(axis) - 1) * self.strides[axis];
            let filled = self.dims[axis] % self.tile_dim(axis);
            let is_padding = |&offset: &usize| self.position_in_tile(offset, axis) >= filled;
            let mut end = 0;
            while let Some(start) = (end..self.tile_len()).find(is_padding) {
                end = start + (start..self.tile_len()).take_while(is_padding).count();
                self.for_each_tile(0, axis, last_tile, &mut |tile| {
                    visit(tile + start..tile + end);
                });
            }
        }
    }

    /// How far along `axis` the element at `offset` within a tile is.
    fn position_in_tile(&self, mut offset: usize, axis: usize) -> usize {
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

    /// Visits the tiles that are reached from `start` along `axis` and later axes, but `fixed`.
    fn for_each_tile(
        &self,
        axis: usize,
        fixed: usize,
        start: usize,
        visit: &mut impl FnMut(usize),
    ) {
        let count = if axis == fixed { 1 } else { self.tiles(axis) };
        let tiles = (0..count).map(|tile| start + tile * self.strides[axis]);
        if axis + 1 == self.dims.len() {
            tiles.for_each(visit);
        } else {
            tiles.for_each(|start| self.for_each_tile(axis + 1, fixed, start, visit));
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with strides {:?}", self.dims, self.strides)?;
        self.blocks.iter().try_for_each(|block| {
            write!(f, ", axis {} in blocks of {}", block.axis(), block.size())
        })
    }
}
