//! Where each element of a tensor lies.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::iter::zip;

use super::{Format, MAX_RANK, resolve_axis};
use crate::{Error, Result};

const CHANNEL_AXIS: usize = 1;
pub(crate) const MAX_BLOCK_SIZE: usize = 64;

/// A run of neighbours along one axis that a blocked layout keeps together.
///
/// In a layout with one block, index `i` of that axis lies at `i / size * stride + i % size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub(super) axis: u8,
    size: u8,
}

impl Block {
    pub(crate) fn new(axis: usize, size: usize) -> Self {
        let byte = |value| u8::try_from(value).expect("oneDNN's ranks and blocks are at most 64");
        Self { axis: byte(axis), size: byte(size) }
    }

    /// The axis that is cut into blocks.
    pub fn axis(self) -> usize {
        self.axis.into()
    }

    /// The elements in a block. The last block is padded to this size.
    pub fn size(self) -> usize {
        self.size.into()
    }
}

/// A tensor's dims, and the position of each element, counted in elements.
///
/// ```
/// use onednn::{Format, Layout};
///
/// let layout = Layout::new(&[2, 3, 4, 4], Format::Blocked8)?;
/// assert_eq!(layout.len(), 2 * 3 * 4 * 4);
/// assert_eq!(layout.span(), 2 * 8 * 4 * 4); // three channels, padded to a block
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Layout {
    // A move of these 200 bytes is a call of `memcpy`, and a few of them cost as much as a small
    // operator. So constructors are inlined, and fill and check a layout where it lies.
    //
    // Invariant: the product of the non-zero dims, and the span, fit an `isize`.
    // Dims and strides beyond the rank are 0.
    pub(super) dims: [usize; MAX_RANK],
    pub(super) strides: [usize; MAX_RANK],
    pub(super) rank: u8,
    pub(super) block: Option<Block>,
}

impl Layout {
    pub(super) const SCALAR: Self =
        Self { dims: [0; MAX_RANK], strides: [0; MAX_RANK], rank: 0, block: None };

    /// A layout in a named format.
    #[inline(always)]
    pub fn new(dims: &[usize], format: Format) -> Result<Self> {
        let mut layout = Self::SCALAR;
        layout.set_dims(dims)?;
        match format {
            Format::Plain => layout.pack(0..dims.len())?,
            _ => layout.pack_channels(format)?,
        }
        Ok(layout)
    }

    fn pack_channels(&mut self, format: Format) -> Result<()> {
        let (dims, rank) = (self.dims(), self.dims().len());
        if rank <= CHANNEL_AXIS {
            let expected = format!("a channel axis, so rank 2 or more, for the {format} format");
            return Err(Error::invalid("dims", expected, format_args!("{dims:?}")));
        }
        let channel_block = |size| Some(Block::new(CHANNEL_AXIS, size));
        self.block = match format {
            Format::Plain => None,
            Format::ChannelsLast => {
                return self.pack([0].into_iter().chain(2..rank).chain([CHANNEL_AXIS]));
            }
            Format::Blocked8 => channel_block(8),
            Format::Blocked16 => channel_block(16),
        };
        self.pack(0..rank)
    }

    /// A layout with a stride for each dim. A stride of 0 broadcasts.
    #[inline(always)]
    pub fn strided(dims: &[usize], strides: &[usize]) -> Result<Self> {
        let mut layout = Self::SCALAR;
        layout.set_dims(dims)?;
        layout.set_strides(strides)?;
        Ok(layout)
    }

    /// A layout with one axis cut into blocks of `size`, a power of two up to 64. The stride of
    /// that axis is the distance between blocks, as in oneDNN.
    pub fn blocked(dims: &[usize], strides: &[usize], axis: isize, size: usize) -> Result<Self> {
        let mut layout = Self::SCALAR;
        layout.set_dims(dims)?;
        let axis = resolve_axis(axis, dims.len())?;
        if !size.is_power_of_two() || size > MAX_BLOCK_SIZE {
            let expected = format!("a power of two up to {MAX_BLOCK_SIZE}");
            return Err(Error::invalid("block size", expected, size));
        }
        layout.block = (size > 1).then(|| Block::new(axis, size));
        layout.set_strides(strides)?;
        Ok(layout)
    }

    /// The logical dims.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.dims[..self.rank.into()]
    }

    /// The stride of each dim; for a blocked axis, the distance between blocks.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank.into()]
    }

    /// The blocks, from the outermost to the innermost. No constructor makes more than one, but a
    /// later version's may.
    #[inline]
    pub fn blocks(&self) -> &[Block] {
        self.block.as_slice()
    }

    pub(crate) fn block(&self) -> Option<Block> {
        self.block
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.dims().iter().product()
    }

    /// Whether a dim is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.dims().contains(&0)
    }

    /// The length of a buffer that holds this layout, gaps and padding included.
    #[inline]
    pub fn span(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let mut span = self.block.map_or(1, Block::size);
        for (axis, &stride) in self.strides().iter().enumerate() {
            span = span.saturating_add((self.steps(axis) - 1).saturating_mul(stride));
        }
        span
    }

    /// The named format that places the elements this way, if any. `Plain` wins a tie.
    pub fn format(&self) -> Option<Format> {
        Format::ALL.into_iter().find(|&format| {
            Self::new(self.dims(), format).is_ok_and(|named| {
                let same = |(ours, theirs): ((usize, usize), _)| ours.0 <= 1 || ours == theirs;
                self.block == named.block
                    && (self.is_empty() || zip(self.loops(), named.loops()).all(same))
            })
        })
    }

    /// The position of the element at `index`, or `None` if the index is out of range.
    pub fn offset(&self, index: &[usize]) -> Option<usize> {
        let inside =
            index.len() == self.dims().len() && zip(index, self.dims()).all(|(i, dim)| i < dim);
        inside.then(|| zip(0.., index).map(|(axis, &i)| self.offset_along(axis, i)).sum())
    }

    /// The elements from the origin to a position along one axis.
    #[inline]
    pub(super) fn offset_along(&self, axis: usize, position: usize) -> usize {
        let size = self.block_size(axis);
        position / size * self.strides[axis] + position % size
    }

    /// Checks the dims alone, and leaves the strides 0.
    #[inline]
    pub(super) fn unplaced(dims: &[usize]) -> Result<Self> {
        let mut layout = Self::SCALAR;
        layout.set_dims(dims)?;
        Ok(layout)
    }

    #[inline]
    fn set_dims(&mut self, dims: &[usize]) -> Result<()> {
        if dims.len() > MAX_RANK {
            return Err(self.refusal(dims.len()));
        }
        self.rank = dims.len() as u8;
        let mut len = 1_usize;
        for (slot, &dim) in zip(&mut self.dims, dims) {
            (*slot, len) = (dim, len.saturating_mul(dim.max(1)));
        }
        self.check_size(len)
    }

    #[cold]
    fn refusal(&self, rank: usize) -> Error {
        if rank > MAX_RANK {
            Error::Rank { rank, limit: MAX_RANK }
        } else {
            Error::Overflow { dims: self.dims().to_vec() }
        }
    }

    #[inline]
    fn set_strides(&mut self, strides: &[usize]) -> Result<()> {
        if strides.len() != self.dims().len() {
            let expected = format!("one for each of the dims {:?}", self.dims());
            return Err(Error::invalid("strides", expected, format_args!("{strides:?}")));
        }
        self.strides[..strides.len()].copy_from_slice(strides);
        self.check_size(self.span())
    }

    /// Sets gapless strides, for axes given from the slowest to the fastest.
    #[inline]
    fn pack(&mut self, order: impl DoubleEndedIterator<Item = usize>) -> Result<()> {
        let mut stride = self.block.map_or(1, Block::size);
        for axis in order.rev() {
            self.strides[axis] = stride;
            stride = stride.saturating_mul(self.steps(axis).max(1));
        }
        self.check_size(stride)
    }

    /// A gapless layout of `dims` that keeps this one's order of axes and its blocking.
    pub(crate) fn compact(&self, dims: &[usize]) -> Result<Self> {
        if let Some(format) = self.format() {
            return Self::new(dims, format);
        }
        let mut layout = Self { block: self.block, ..Self::unplaced(dims)? };
        let mut order: [usize; MAX_RANK] = std::array::from_fn(|axis| axis);
        let order = &mut order[..dims.len()];
        // A broadcast says nothing about the order.
        if !self.loops().any(|(count, stride)| count > 1 && stride == 0) {
            order.sort_by_key(|&axis| (usize::MAX - self.strides[axis], self.dims[axis] == 1));
        }
        layout.pack(order.iter().copied())?;
        Ok(layout)
    }

    #[inline]
    pub(super) fn check_size(&self, size: usize) -> Result<()> {
        match isize::try_from(size) {
            Ok(_) => Ok(()),
            Err(_) => Err(self.refusal(self.rank.into())),
        }
    }

    /// Refuses a layout unless each loop steps past everything that the faster loops reach.
    pub(super) fn check_disjoint(&self) -> Result<()> {
        if self.is_empty() || self.nests_in_order() {
            return Ok(());
        }
        let moving = || self.loops().enumerate().filter(|(_, (count, _))| *count > 1);
        let disjoint = moving().all(|(index, (_, stride))| {
            let faster = moving().filter(|&(other, (_, step))| other != index && step <= stride);
            faster.map(|(_, (count, step))| (count - 1) * step).sum::<usize>() < stride
        });
        disjoint.then_some(()).ok_or_else(|| Error::Overlap {
            dims: self.dims().to_vec(),
            strides: self.strides().to_vec(),
        })
    }

    /// A quick test for the usual disjoint layout, in which each axis steps past all that the later ones reach.
    #[inline]
    fn nests_in_order(&self) -> bool {
        let mut span = self.block.map_or(1, Block::size);
        self.strides().iter().enumerate().rev().all(|(axis, &stride)| {
            let reach = (self.steps(axis) - 1) * stride;
            let is_past = self.steps(axis) == 1 || stride >= span;
            span += reach;
            is_past
        })
    }

    #[inline]
    pub(super) fn block_size(&self, axis: usize) -> usize {
        self.block.filter(|block| block.axis() == axis).map_or(1, Block::size)
    }

    /// The positions by which the blocked axis falls short of whole blocks.
    #[inline]
    pub(crate) fn padding(&self) -> usize {
        self.block.map_or(0, |block| self.dims[block.axis()].wrapping_neg() & (block.size() - 1))
    }

    /// How often an axis takes its stride: its length, in blocks if it is blocked.
    #[inline]
    pub(crate) fn steps(&self, axis: usize) -> usize {
        match self.block {
            Some(block) if block.axis() == axis => self.dims[axis].div_ceil(block.size()),
            _ => self.dims[axis],
        }
    }

    /// The count and stride of each loop that visits the elements and the padding.
    #[inline]
    fn loops(&self) -> impl Iterator<Item = (usize, usize)> {
        let outer = (0..self.rank.into()).map(|axis| (self.steps(axis), self.strides[axis]));
        outer.chain(self.block.map(|block| (block.size(), 1)))
    }

    pub(super) fn debug_fields(&self, fields: &mut fmt::DebugStruct<'_, '_>) {
        fields.field("dims", &self.dims());
        if let Some(format) = self.format() {
            fields.field("format", &format);
        } else {
            fields.field("format", &format_args!("Strided({:?})", self.strides()));
            if let Some(block) = &self.block {
                fields.field("block", block);
            }
        }
    }
}

/// A [`Layout`], or dims that stand for one in the plain format.
pub trait IntoLayout {
    /// The layout. Dims may be too many or too large for one.
    fn into_layout(self) -> Result<Layout>;
}

impl IntoLayout for Layout {
    fn into_layout(self) -> Result<Layout> {
        Ok(self)
    }
}

impl IntoLayout for &Layout {
    fn into_layout(self) -> Result<Layout> {
        Ok(*self)
    }
}

impl<Dims: AsRef<[usize]> + ?Sized> IntoLayout for &Dims {
    fn into_layout(self) -> Result<Layout> {
        Layout::new(self.as_ref(), Format::Plain)
    }
}

impl PartialEq for Layout {
    // The comparison is spelled out, since a call of `memcmp` costs more than these few words on every cache
    // hit.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        const COMMON_RANK: usize = 4;
        let difference = |bits, axis: usize| {
            bits | (self.dims[axis] ^ other.dims[axis]) | (self.strides[axis] ^ other.strides[axis])
        };
        (self.rank, self.block) == (other.rank, other.block)
            && (0..COMMON_RANK).fold(0, difference) == 0
            && (usize::from(self.rank) <= COMMON_RANK
                || (COMMON_RANK..MAX_RANK).fold(0, difference) == 0)
    }
}

impl Eq for Layout {}

impl Hash for Layout {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let block = self.block.map_or([0, 0], |block| [block.axis, block.size]);
        state.write_u32(u32::from_le_bytes([self.rank, block[0], block[1], 0]));
        for (&dim, &stride) in zip(self.dims(), &self.strides) {
            state.write_usize(dim ^ stride.rotate_left(usize::BITS / 2));
        }
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Layout");
        self.debug_fields(&mut fields);
        fields.finish()
    }
}
