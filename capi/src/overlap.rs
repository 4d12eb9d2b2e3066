//! Proves that tensors share no byte: what the borrow checker does for callers in Rust.
//!
//! Tensors whose byte ranges are disjoint are apart. The others are folded modulo their largest
//! stride, which lays the rows of a matrix on top of each other, and their ranges are compared
//! again; and so on down the strides. A shared byte survives every fold, so whatever is found apart
//! is apart. Disjoint boxes of one array are always found so, at the axis that separates them.

use onednn::{Layout, TensorMut, TensorRef};

/// The bytes of a tensor, padding included. The address and the size each fit an `isize`.
#[derive(Clone, Copy)]
pub(crate) struct Footprint<'a> {
    address: usize,
    element_size: usize,
    layout: &'a Layout,
}

impl<'a> From<&'a TensorRef<'_>> for Footprint<'a> {
    #[inline]
    fn from(view: &'a TensorRef<'_>) -> Self {
        let element_size = view.data_type().size();
        Self { address: view.as_ptr().addr(), element_size, layout: view.layout() }
    }
}

impl<'a> From<&'a TensorMut<'_>> for Footprint<'a> {
    #[inline]
    fn from(view: &'a TensorMut<'_>) -> Self {
        let element_size = view.data_type().size();
        Self { address: view.as_ptr().addr(), element_size, layout: view.layout() }
    }
}

impl Footprint<'_> {
    /// Whether both have the same dims, and each element at the same address.
    #[inline]
    pub(crate) fn coincides(self, other: Self) -> bool {
        let (ours, theirs) = (self.layout, other.layout);
        let is_empty = ours.is_empty();
        (is_empty || self.address == other.address)
            && ours.dims() == theirs.dims()
            && (is_empty || (ours.blocks() == theirs.blocks() && self.loops().eq(other.loops())))
    }

    /// The count and the stride in bytes of each loop that moves. The tensor is not empty.
    fn loops(self) -> impl Iterator<Item = (usize, usize)> {
        // C can describe no second block.
        let block = self.layout.blocks().first();
        let along = move |axis: usize| {
            let size = block.filter(|block| block.axis() == axis).map_or(1, |block| block.size());
            (self.layout.dims()[axis].div_ceil(size), self.layout.strides()[axis])
        };
        (0..self.layout.dims().len())
            .map(along)
            .chain(block.map(|block| (block.size(), 1)))
            .filter(|&(count, _)| count > 1)
            .map(move |(count, stride)| (count, stride * self.element_size))
    }

    /// The bytes that are spanned by the loops whose strides are below `period`.
    fn len_below(self, period: usize) -> usize {
        let inner = self.loops().filter(|&(_, stride)| stride < period);
        inner.map(|(count, stride)| (count - 1) * stride).sum::<usize>() + self.element_size
    }

    #[inline]
    fn shadow(self, index: usize) -> Shadow {
        Shadow { index, start: self.address, len: self.layout.span() * self.element_size }
    }
}

/// A range that holds all of a tensor's bytes, after the folds so far.
#[derive(Clone, Copy)]
pub(crate) struct Shadow {
    index: usize,
    start: usize,
    len: usize,
}

impl Shadow {
    #[inline]
    fn end(&self) -> usize {
        self.start + self.len
    }
}

/// False only if the two share no byte.
#[inline]
pub(crate) fn may_overlap(a: Footprint<'_>, b: Footprint<'_>) -> bool {
    let mut pair = [a.shadow(0), b.shadow(1)];
    pair[0].start.max(pair[1].start) < pair[0].end().min(pair[1].end())
        && separate(&mut pair, usize::MAX, &|index| [a, b][index], &|_| Some(())).is_some()
}

/// Two of the tensors at `indices` that may overlap, in order. `shadows` is empty working space.
///
/// For slices or tiles of one array this takes a few sorts, however their byte ranges interleave.
pub(crate) fn find_pair<'a>(
    indices: impl Iterator<Item = usize>,
    footprint: &dyn Fn(usize) -> Footprint<'a>,
    shadows: &mut Vec<Shadow>,
) -> Option<(usize, usize)> {
    let whole = |index| footprint(index).shadow(index);
    // A chain of shadows need not hold a pair that overlaps, so its members are tried two by two.
    let pairwise = |suspects: &mut [Shadow]| {
        suspects.iter_mut().for_each(|shadow| *shadow = whole(shadow.index));
        suspects.sort_unstable_by_key(|shadow| shadow.start);
        suspects.iter().enumerate().find_map(|(position, a)| {
            let mut near = suspects[position + 1..].iter().take_while(|b| b.start < a.end());
            let b = near.find(|b| may_overlap(footprint(a.index), footprint(b.index)))?;
            Some((a.index.min(b.index), a.index.max(b.index)))
        })
    };
    shadows.extend(indices.map(whole).filter(|shadow| shadow.len > 0));
    separate(shadows, usize::MAX, footprint, &pairwise)
}

/// Hands `judge` each group that no fold below `period` takes apart, until it finds something.
fn separate<'a, T>(
    mut shadows: &mut [Shadow],
    period: usize,
    footprint: &dyn Fn(usize) -> Footprint<'a>,
    judge: &dyn Fn(&mut [Shadow]) -> Option<T>,
) -> Option<T> {
    shadows.sort_unstable_by_key(|shadow| shadow.start);
    while let Some(first) = shadows.first() {
        let len = first_gap(shadows, first.end()).unwrap_or(shadows.len());
        let (chain, rest) = shadows.split_at_mut(len);
        shadows = rest;
        if len == 1 {
            continue;
        }
        let found = match fold(chain, period, footprint) {
            Some(period) => separate(chain, period, footprint, judge),
            None => judge(chain),
        };
        if found.is_some() {
            return found;
        }
    }
    None
}

/// The first of the sorted shadows that starts beyond `reach` and beyond all before it.
fn first_gap(shadows: &[Shadow], mut reach: usize) -> Option<usize> {
    shadows.iter().position(|shadow| {
        let is_clear = shadow.start >= reach;
        reach = reach.max(shadow.end());
        is_clear
    })
}

/// Folds the shadows modulo their largest stride below `limit`, and returns that stride.
///
/// They then lie on a circle, which is cut open where none of them covers it. There is such a
/// place, the edge of the array at least, if they are boxes of one array.
fn fold<'a>(
    shadows: &mut [Shadow],
    limit: usize,
    footprint: &dyn Fn(usize) -> Footprint<'a>,
) -> Option<usize> {
    let loops = shadows.iter().flat_map(|shadow| footprint(shadow.index).loops());
    let period = loops.map(|(_, stride)| stride).filter(|step| (1..limit).contains(step)).max()?;
    for shadow in &mut *shadows {
        shadow.start %= period;
        shadow.len = footprint(shadow.index).len_below(period);
    }
    shadows.sort_unstable_by_key(|shadow| shadow.start);
    let wrapped = shadows.iter().map(Shadow::end).max()?.saturating_sub(period);
    let cut = shadows[first_gap(shadows, wrapped)?].start;
    shadows.iter_mut().for_each(|shadow| shadow.start = (shadow.start + period - cut) % period);
    Some(period)
}
