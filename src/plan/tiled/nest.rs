//! Several places walked together. Every layout reduces to a few strided nests, so that kernels
//! and primitives never see more than the simplest form of a problem.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::iter::zip;

use smallvec::smallvec;

use crate::kernel::Strided;
use crate::plan::place::{Few, Place};

/// oneDNN keeps some sizes and offsets in 32-bit integers.
pub(super) const MAX_SPAN: usize = i32::MAX as usize;

#[derive(Clone, Debug, Default)]
pub(crate) struct Nest {
    /// The counts of the loops around the dims, outermost first.
    pub(super) loops: Few<usize>,
    pub(crate) dims: Few<usize>,
    /// The dim that the operator works along. It is never merged, unblocked or tiled.
    pub(crate) lane: Option<usize>,
    /// The tensors. The first, which is usually the output, sets the order of the dims.
    pub(crate) places: Vec<Place>,
}

impl Nest {
    pub(crate) fn new(dims: &[usize], places: impl Into<Vec<Place>>) -> Self {
        Self { loops: Few::new(), dims: Few::from_slice(dims), lane: None, places: places.into() }
    }

    pub(crate) fn along(self, lane: usize) -> Self {
        Self { lane: Some(lane), ..self }
    }

    /// The same loops and dims over other places.
    pub(crate) fn over(&self, places: impl IntoIterator<Item = Place>) -> Self {
        Self {
            loops: self.loops.clone(),
            lane: self.lane,
            ..Self::new(&self.dims, Vec::from_iter(places))
        }
    }

    /// Shortens the lane to one position, for places that have one element for each lane.
    pub(crate) fn one_for_each_lane(mut self) -> Self {
        if let Some(lane) = self.lane.take() {
            self.dims[lane] = 1;
        }
        self
    }

    /// The same loops and dims over some of the places.
    pub(crate) fn select(&self, indices: &[usize]) -> Self {
        self.over(indices.iter().map(|&index| self.places[index].clone()))
    }

    pub(crate) fn volume(&self) -> usize {
        self.dims.iter().product()
    }

    /// The product of the dims before the lane, the lane's length, and the product of the dims after it. A nest
    /// without a lane counts as having one of length 1.
    pub(crate) fn around_lane(&self) -> [usize; 3] {
        let Some(lane) = self.lane else {
            return [1, 1, self.volume()];
        };
        [
            self.dims[..lane].iter().product(),
            self.dims[lane],
            self.dims[lane + 1..].iter().product(),
        ]
    }

    /// Takes `len` positions from `start` along an axis.
    pub(crate) fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut part =
            self.over(self.places.iter().map(|place| place.clone().starting_at(axis, start)));
        part.dims[axis] = len;
        part
    }

    /// Repeats the nest `count` times, `period` positions apart along an axis, as a new last dim.
    pub(crate) fn repeat(mut self, axis: usize, period: usize, count: usize) -> Self {
        self.dims.push(count);
        for place in &mut self.places {
            let stride = if count > 1 { place.stride_over(axis, period) } else { 0 };
            place.strides.push(stride);
        }
        self
    }

    /// Covers the nest with boxes: simplified nests in which no axis but the lane is blocked. Padding is left
    /// out.
    pub(crate) fn boxes(self) -> Few<Self, 1> {
        let mut blocked = self.places.iter().filter_map(|place| place.blocking);
        match blocked.find(|blocking| Some(blocking.axis) != self.lane) {
            _ if self.volume() == 0 => Few::new(),
            Some(blocking) => {
                self.unblock(blocking.axis).into_iter().flat_map(Self::boxes).collect()
            }
            None => smallvec![self.simplified()],
        }
    }

    /// Cuts an axis wherever a place crosses into its next block. The cuts recur with the largest
    /// block, so each piece is a plain dim, repeated.
    pub(crate) fn unblock(&self, axis: usize) -> Vec<Self> {
        let period = self.places.iter().map(|place| place.block_size(axis)).max().unwrap_or(1);
        let mut cuts = BTreeSet::from([0, period]);
        for blocking in self
            .places
            .iter()
            .filter_map(|place| place.blocking)
            .filter(|blocking| blocking.axis == axis)
        {
            cuts.extend((blocking.size - blocking.phase..period).step_by(blocking.size));
        }
        let (periods, rest) = (self.dims[axis] / period, self.dims[axis] % period);
        let mut pieces = Vec::new();
        for (&start, &end) in zip(&cuts, cuts.iter().skip(1)) {
            let count = periods + usize::from(end <= rest);
            if count > 0 {
                pieces.push(self.narrow(axis, start, end - start).repeat(axis, period, count));
            }
            if start < rest && rest < end {
                pieces.push(self.narrow(axis, periods * period + start, rest - start));
            }
        }
        pieces
            .iter_mut()
            .flat_map(|piece| &mut piece.places)
            .for_each(|place| place.enter_block(axis));
        pieces
    }

    /// Drops the dims of length 1, puts the rest in the first place's memory order, and merges
    /// neighbours that every place walks with one stride.
    pub(crate) fn simplified(mut self) -> Self {
        let mut order: Few<usize> = Few::new();
        for (axis, &dim) in self.dims.iter().enumerate() {
            if dim > 1 || self.lane == Some(axis) {
                order.push(axis);
            }
        }
        order.sort_by_key(|&axis| match &self.places[0] {
            _ if self.dims[axis] == 1 => Reverse(usize::MAX),
            first if first.block_size(axis) > 1 => Reverse(0),
            first => Reverse(first.strides[axis]),
        });
        let mut kept: Few<Option<usize>> = Few::new();
        for &axis in order.iter().rev() {
            match kept.last() {
                Some(&Some(faster)) if self.can_merge(axis, faster) => {
                    self.dims[faster] *= self.dims[axis]
                }
                _ => kept.push(Some(axis)),
            }
        }
        kept.reverse();
        self.rearrange(&kept);
        self
    }

    fn can_merge(&self, slower: usize, faster: usize) -> bool {
        let continues = |place: &Place| {
            place.strides[faster].checked_mul(self.dims[faster]) == Some(place.strides[slower])
        };
        self.lane != Some(slower) && self.lane != Some(faster) && self.places.iter().all(continues)
    }

    /// Keeps the given dims, in that order, with `None` for a dim of length 1. The rest become loops.
    pub(crate) fn keep(mut self, axes: &[Option<usize>]) -> Self {
        for axis in
            (0..self.dims.len()).filter(|&axis| !axes.contains(&Some(axis)) && self.dims[axis] > 1)
        {
            for place in &mut self.places {
                place.loop_strides.resize(self.loops.len(), 0);
                place.loop_strides.push(place.strides[axis] * place.data_type.size());
            }
            self.loops.push(self.dims[axis]);
        }
        self.rearrange(axes);
        self
    }

    /// Keeps the last two dims, which are the rows and columns of an element-wise kernel.
    pub(crate) fn plane(self) -> Self {
        let rank = self.dims.len();
        self.keep(&[rank.checked_sub(2), rank.checked_sub(1)])
    }

    /// Keeps the three dims of a kernel over lanes: an outer one, the lane, and the fastest dim unless that is
    /// the lane.
    pub(crate) fn lanes(self) -> Self {
        let (lane, rank) = (self.lane, self.dims.len());
        let mut others = (0..rank).rev().filter(|&axis| Some(axis) != lane);
        let inner = if lane == Some(rank - 1) { None } else { others.next() };
        let outer = others.next();
        self.keep(&[outer, lane, inner])
    }

    fn rearrange(&mut self, axes: &[Option<usize>]) {
        if axes.iter().copied().eq((0..self.dims.len()).map(Some)) {
            return;
        }
        let mut picked: Few<usize> = smallvec![0; axes.len()];
        let picked = picked.as_mut_slice();
        let mut pick = |values: &mut Few<usize>, absent| {
            let known = values.as_slice();
            for (value, axis) in zip(&mut *picked, axes) {
                *value = axis.map_or(absent, |axis| known[axis]);
            }
            *values = Few::from_slice(picked);
        };
        let position = |axis| axes.iter().position(|&kept| kept == Some(axis));
        pick(&mut self.dims, 1);
        self.lane = self.lane.and_then(position);
        for place in &mut self.places {
            pick(&mut place.strides, 0);
            if let Some(blocking) = &mut place.blocking {
                blocking.axis = position(blocking.axis)
                    .expect("only the lane is still blocked, and it is kept");
            }
        }
    }

    /// The dim along which a place takes its shortest step.
    pub(super) fn fastest_dim(&self, place: &Place) -> Option<usize> {
        let moving =
            (0..self.dims.len()).filter(|&axis| self.dims[axis] > 1 && place.strides[axis] > 0);
        place
            .blocking
            .map(|blocking| blocking.axis)
            .or(moving.min_by_key(|&axis| place.strides[axis]))
    }

    /// Extends the nest over the padding if all places have the same blocking, which leaves one box. Returns
    /// whether any padding is now covered.
    pub(crate) fn cover_padding(&mut self) -> bool {
        let shared = self.places[0]
            .blocking
            .filter(|&first| self.places.iter().all(|place| place.blocking == Some(first)));
        shared.is_some_and(|blocking| {
            let dim = &mut self.dims[blocking.axis];
            let is_padded = !dim.is_multiple_of(blocking.size);
            *dim = dim.next_multiple_of(blocking.size);
            is_padded
        })
    }

    /// Whether a place is broadcast along some dim other than `except`.
    pub(super) fn repeats(&self, place: &Place, except: Option<usize>) -> bool {
        let stands_still = |axis: usize| {
            self.dims[axis] > 1 && place.strides[axis] == 0 && place.block_size(axis) == 1
        };
        (0..self.dims.len()).any(|axis| Some(axis) != except && stands_still(axis))
    }

    /// Whether the tensors differ in their order of dims or their blocking. Broadcasts do not count.
    pub(crate) fn mixes_formats(&self) -> bool {
        let is_like_first = |place: &Place| {
            (&place.strides[..], place.blocking)
                == (&self.places[0].strides, self.places[0].blocking)
        };
        if self.places[1..].iter().all(is_like_first) {
            return false;
        }
        let axes = || (0..self.dims.len()).filter(|&axis| self.dims[axis] > 1);
        let mut tensors = self.places.iter().filter(|place| !self.repeats(place, self.lane));
        let Some(first) = tensors.next() else {
            return false;
        };
        tensors.any(|other| {
            let strided =
                || axes().filter(|&axis| first.strides[axis] > 0 && other.strides[axis] > 0);
            let is_slower = |place: &Place, a: usize, b: usize| place.strides[a] > place.strides[b];
            axes().any(|axis| first.block_size(axis) != other.block_size(axis))
                || strided()
                    .any(|a| strided().any(|b| is_slower(first, a, b) != is_slower(other, a, b)))
        })
    }

    /// Whether one primitive can take the whole nest as it is.
    pub(crate) fn suits_onednn(&self) -> bool {
        self.places
            .iter()
            .all(|place| place.suits_onednn(&self.dims) && place.span(&self.dims) <= MAX_SPAN)
    }

    /// Whether primitives can take the tensors of an element-wise nest with no copy.
    pub(crate) fn boxes_suit_onednn(&self) -> bool {
        let mut padded = self.clone();
        padded.cover_padding();
        padded.boxes().iter().all(Self::suits_onednn)
    }

    pub(crate) fn shape<const N: usize>(&self) -> [usize; N] {
        self.dims[..].try_into().expect("`keep` left as many dims as the kernel takes")
    }

    pub(crate) fn operands<const N: usize>(&self) -> Few<Strided<N>> {
        self.places.iter().map(Place::operand).collect()
    }
}
