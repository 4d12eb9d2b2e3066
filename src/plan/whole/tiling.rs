//! Cuts a layer's tensors into tiles for our kernels.

use std::iter::zip;

use super::shaped::Shaped;
use super::steps::Whole;
use super::tile::Tile;
use crate::plan::place::{Blocking, Place};
use crate::plan::rules::{ASKED_FOR_KERNELS, not_on_onednn};
use crate::plan::tiled::{Nest, TILE};
use crate::{Backend, DataType, Result};

/// What a tile holds. The tensors share their leading axes, or broadcast along them, and those are
/// sorted, merged and cut as the first tensor's layout suggests.
#[derive(Clone, Copy)]
pub(crate) struct Tiling {
    /// How many of the leading axes a tile has. The fastest comes last.
    pub(crate) heads: usize,
    /// The last axes, which stay whole, and in which the tensors may differ.
    pub(crate) tail: usize,
    /// The elements in a tile, for kernels that have scratch of their own to keep in the cache.
    pub(crate) budget: Option<usize>,
}

impl Whole<'_, '_> {
    /// Adds a phase of [`tiles`](Self::tiles), on the threads that this many elements deserve.
    pub(crate) fn in_parallel(
        &mut self,
        elements: usize,
        add: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.on_threads(self.threads_for(elements), add)
    }

    /// Adds a phase of [`tiles`](Self::tiles) on this many threads.
    pub(crate) fn on_threads(
        &mut self,
        threads: usize,
        add: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.builder.threads = threads;
        add(self)?;
        self.builder.barrier();
        Ok(())
    }

    /// Returns whether the backend allows our kernels, and if so gives the report the reason for running the
    /// layer on them.
    pub(crate) fn prefers_kernels(&mut self, reason: &'static str) -> bool {
        match self.backend() {
            Backend::OneDnn => return false,
            Backend::Native => self.builder.draft.report.reason = ASKED_FOR_KERNELS,
            Backend::Auto => self.builder.draft.report.reason = reason,
        }
        true
    }

    /// Refuses `Backend::OneDnn` for a layer that oneDNN lacks.
    pub(crate) fn needs_kernels(&mut self, layer: &str) -> Result<()> {
        if self.prefers_kernels("oneDNN has no such primitive") {
            Ok(())
        } else {
            Err(not_on_onednn(layer))
        }
    }

    /// Reserves a share of f64 scratch for each of some threads. Returns all shares along a new first axis,
    /// and the running thread's own.
    pub(crate) fn shares(&mut self, threads: usize, dims: &[usize]) -> Result<[Shaped; 2]> {
        self.builder.threads = threads;
        let (shares, own) = self.builder.shares(DataType::F64, dims)?;
        let last = &shares[shares.len() - 1];
        let mut all =
            Shaped::new(Place { limit: last.limit, ..shares[0].clone() }, dims).with_new_axis(0);
        all.dims[0] = shares.len();
        if let [first, second, ..] = &shares[..] {
            all.place.strides[0] = (second.offset - first.offset) / size_of::<f64>();
        }
        Ok([all, Shaped::new(own, dims)])
    }

    /// Adds a phase in which one thread takes the tensors whole.
    pub(crate) fn serially(
        &mut self,
        body: impl FnOnce(&mut Tile<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        self.builder.alone(Nest::default(), 1, |stage, nest| Tile::build(stage, nest, body))
    }

    /// Gives `body` each shape of tile, with the tensors' parts in it. The tensors must have one rank, and none
    /// may be empty.
    pub(crate) fn tiles<const N: usize>(
        &mut self,
        tensors: [&Shaped; N],
        tiling: Tiling,
        body: impl Fn(&mut Tile<'_, '_>, [Shaped; N]) -> Result<()>,
    ) -> Result<()> {
        self.tiles_of(&tensors, tiling, &|tile, parts| {
            body(tile, parts.try_into().expect("each tensor has a part"))
        })
    }

    /// Does what [`tiles`](Self::tiles) does, for a number of tensors that is known only at run time.
    pub(crate) fn tiles_of(
        &mut self,
        tensors: &[&Shaped],
        Tiling { heads, tail, budget }: Tiling,
        body: &dyn Fn(&mut Tile<'_, '_>, Vec<Shaped>) -> Result<()>,
    ) -> Result<()> {
        // The nest sees all the axes of the tail as one lane, which it never cuts.
        let lane = tensors[0].rank() - tail;
        let longest = tensors.iter().map(|tensor| tensor.dims[lane..].iter().product()).max();
        let dims = [&tensors[0].dims[..lane], &[longest.unwrap_or(1)]].concat();
        let places = tensors.iter().map(|tensor| tensor.with_tail_as_lane(&dims[..lane]));
        let nest = Nest::new(&dims, Vec::from_iter(places)).along(lane);

        let mixes_formats = nest.mixes_formats();
        self.builder.draft.report.reorders |= mixes_formats;
        let is_f32 = |tensor: &&Shaped| tensor.data_type().size() >= 4 && !tensor.place.accumulate;
        let is_direct =
            !mixes_formats && tensors.iter().all(is_f32) && nest.places[0].strides.contains(&1);
        let budget = budget.unwrap_or(if is_direct { 16 * TILE } else { TILE });
        nest.boxes().into_iter().try_for_each(|piece| {
            let mut others = (0..piece.dims.len()).rev().filter(|&axis| Some(axis) != piece.lane);
            let mut kept = Vec::from_iter((0..heads).map(|_| others.next()));
            kept.reverse();
            kept.push(piece.lane);
            self.builder.tiled_with(
                piece.keep(&kept),
                budget,
                |nest| nest,
                |stage, nest| {
                    let parts = zip(tensors, &nest.places)
                        .map(|(tensor, place)| tensor.tail_after(lane, place, &nest.dims[..heads]));
                    let parts = parts.collect();
                    Tile::build(stage, nest, |tile| body(tile, parts))
                },
            )
        })
    }
}

impl Shaped {
    /// The tensor's place in a nest: it is broadcast to the `leading` dims, and its other axes become one lane
    /// with the shortest of their strides.
    fn with_tail_as_lane(&self, leading: &[usize]) -> Place {
        let lane = leading.len();
        let mut place = self.broadcast(&[leading, &self.dims[lane..]].concat()).place;
        let moving = (lane..self.rank()).filter(|&axis| self.dims[axis] > 1);
        place.strides.truncate(lane);
        place.strides.push(moving.map(|axis| self.stride(axis)).min().unwrap_or(0));
        place.blocking.take_if(|blocking| blocking.axis >= lane);
        place
    }

    /// The tensor's part of a tile: the `heads` of the tile's place, followed by the tensor's own axes from
    /// `lane` on.
    fn tail_after(&self, lane: usize, place: &Place, heads: &[usize]) -> Self {
        let whole = self.broadcast(&self.dims).place;
        let mut place = place.clone();
        place.strides.truncate(heads.len());
        place.strides.extend_from_slice(&whole.strides[lane..]);
        place.blocking = whole
            .blocking
            .filter(|blocking| blocking.axis >= lane)
            .map(|blocking| Blocking { axis: blocking.axis - lane + heads.len(), ..blocking });
        Self {
            is_skipped: self.is_skipped,
            ..Self::new(place, &[heads, &self.dims[lane..]].concat())
        }
    }
}
