//! The steps of one tile, and the one mechanism behind element types, layouts and write requests:
//! an operand that a step cannot take as it is passes through scratch of the tile's size.

use std::borrow::Cow;
use std::iter::zip;

use smallvec::smallvec;

use super::Few;
use super::builder::{Builder, aligned, shrink};
use super::nest::Nest;
use super::place::{Home, Place};
use super::program::{Slot, Step, Tiles, Work};
use crate::kernel::Kernel;
use crate::{DataType, Result};

/// Which of a tile's places the steps write.
#[derive(Clone, Copy)]
pub(crate) enum Outputs {
    None,
    First,
    /// The first is an output that only a later phase writes.
    Unwritten,
}

pub(crate) struct Stage<'b, 'a> {
    pub(super) builder: &'b mut Builder<'a>,
    /// The threads that a primitive may use: 1, unless the tile is a phase of its own.
    pub(super) threads: usize,
    grid_rank: usize,
    local_size: usize,
    tiles: Tiles,
}

impl<'b, 'a> Stage<'b, 'a> {
    pub(super) fn new(builder: &'b mut Builder<'a>, tile: &Nest, threads: usize) -> Self {
        let tiles = Tiles {
            count: tile.loops.iter().product(),
            volume: tile.volume().max(1),
            steps: Few::new(),
        };
        Self { builder, threads, grid_rank: tile.loops.len(), local_size: 0, tiles }
    }

    pub(super) fn finish(mut self) -> Tiles {
        self.builder.footprint += shrink(&mut self.tiles.steps);
        self.tiles
    }

    /// Row-major scratch that lasts for this tile.
    pub(crate) fn local(&mut self, data_type: DataType, dims: &[usize]) -> Place {
        let place = Place::dense(Home::Local, self.local_size, data_type, dims);
        self.local_size = aligned(place.limit);
        self.builder.open_local_size = self.builder.open_local_size.max(self.local_size);
        place
    }

    /// Adds steps whose scratch later ones may use again.
    pub(crate) fn reusing_scratch(
        &mut self,
        steps: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let in_use = self.local_size;
        steps(self)?;
        self.local_size = in_use;
        Ok(())
    }

    /// Scratch of `len` elements for a step's own use, which stays put as the step walks `rank` dims.
    pub(crate) fn workspace(&mut self, data_type: DataType, len: usize, rank: usize) -> Place {
        match len {
            // An address that is never followed, which spares a small call its scratch.
            0 => Place::single(Home::Zero, data_type, rank),
            _ => Place { strides: smallvec![0; rank], ..self.local(data_type, &[len]) },
        }
    }

    /// `len` f32s for each iteration of the nest's loops, which last into later phases.
    pub(crate) fn lasting_workspace(&mut self, nest: &Nest, len: usize) -> Result<Place> {
        let mut place = self.builder.shared(DataType::F32, &[&nest.loops[..], &[len]].concat())?;
        place.loop_strides = place.strides[..nest.loops.len()]
            .iter()
            .map(|stride| stride * size_of::<f32>())
            .collect();
        Ok(Place { strides: smallvec![0; nest.dims.len()], ..place })
    }

    /// Runs `body` on the tile, with dense scratch in place of each operand for which `stand_in`,
    /// given the dims, names an element type. An output is copied out afterwards, with its request, and an input
    /// is copied in before.
    pub(crate) fn staged(
        &mut self,
        mut tile: Nest,
        outputs: Outputs,
        stand_in: impl Fn(&Place, &[usize]) -> Option<DataType>,
        body: impl FnOnce(&mut Self, Nest) -> Result<()>,
    ) -> Result<()> {
        let mut copies_out = Vec::new();
        for index in 0..tile.places.len() {
            let place = &tile.places[index];
            let Some(data_type) = stand_in(place, &tile.dims) else {
                continue;
            };
            // A result must not be rounded before it is added.
            let data_type = if place.accumulate && data_type != DataType::F64 {
                DataType::F32
            } else {
                data_type
            };
            let scratch = self.stand_in_for(place, data_type, &tile.dims);
            let original = std::mem::replace(&mut tile.places[index], scratch.clone());
            match outputs {
                Outputs::First if index == 0 => copies_out.push(tile.over([original, scratch])),
                Outputs::Unwritten if index == 0 => {}
                _ => self.copy(tile.over([scratch, original]))?,
            }
        }
        body(self, tile)?;
        copies_out.into_iter().try_for_each(|copy| self.copy(copy))
    }

    /// Scratch that takes the place of a tensor's tile, which the report counts as a copy.
    pub(super) fn stand_in_for(
        &mut self,
        place: &Place,
        data_type: DataType,
        dims: &[usize],
    ) -> Place {
        let report = &mut self.builder.report;
        let size =
            (self.tiles.count * dims.iter().product::<usize>()).saturating_mul(data_type.size());
        report.staged_size = report.staged_size.saturating_add(size);
        report.reorders |= place.blocking.is_some();
        self.local(data_type, dims)
    }

    /// Adds a kernel whose operands are the nest's places.
    pub(crate) fn kernel(&mut self, nest: &Nest, kernel: impl Kernel + 'static) {
        self.name(kernel.name().into());
        self.builder.footprint += size_of_val(&kernel);
        self.push(
            Work::Kernel(Box::new(kernel)),
            &nest.loops,
            nest.places.iter().map(|place| (place, place.span(&nest.dims))),
        );
    }

    pub(super) fn name(&mut self, implementation: Cow<'static, str>) {
        if !self.builder.implementations.contains(&implementation) {
            self.builder.implementations.push(implementation);
        }
    }

    /// Adds a step over places, each with the bytes that the step reaches from its origin.
    pub(super) fn push<'p>(
        &mut self,
        work: Work,
        loops: &[usize],
        places: impl Iterator<Item = (&'p Place, usize)>,
    ) {
        let slot = |(place, span): (&Place, usize)| {
            let mut loop_strides = Few::from_slice(&place.loop_strides);
            loop_strides.resize(loops.len(), 0);
            let travel: usize =
                zip(loops, &loop_strides).map(|(count, stride)| (count - 1) * stride).sum();
            // Running a program is sound because of this check: a slip in planning stops here.
            assert!(
                place.offset.saturating_add(travel + span) <= place.limit,
                "a step leaves its tensor: {place:?}"
            );
            Slot { home: place.home, offset: place.offset, loop_strides }
        };
        let slots: Box<[Slot]> = places.map(slot).collect();
        self.builder.footprint += size_of_val(&*slots) + (1 + slots.len()) * size_of_val(loops);
        self.tiles.steps.push(Step {
            work,
            loops: Few::from_slice(loops),
            repeats_per_tile: loops[self.grid_rank..].iter().product(),
            slots,
        });
    }
}
