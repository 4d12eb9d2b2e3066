//! The steps of one tile.

use std::iter::zip;

use smallvec::smallvec;

use super::nest::Nest;
use crate::kernel::Kernel;
#[cfg(feature = "layers")]
use crate::kernel::layers::{LayerKernel, SlabShape, TileWork};
use crate::plan::draft::{Draft, aligned, shrink};
use crate::plan::place::{Base, Few, Place};
use crate::plan::program::{Step, StepOperand, Tiles, Work};
use crate::plan::rules::not_on_onednn;
use crate::primitive::Operation;
use crate::{DataType, Error, Result};

pub(crate) struct Stage<'a> {
    pub(super) draft: &'a mut Draft,
    /// Whether copies are reorder primitives.
    pub(super) copies_on_onednn: bool,
    /// The threads that a primitive may use: 1, unless the tile is a phase of its own.
    threads: usize,
    grid_rank: usize,
    local_size: usize,
    pub(super) tiles: Tiles,
}

impl<'a> Stage<'a> {
    pub(super) fn new(
        draft: &'a mut Draft,
        tile: &Nest,
        threads: usize,
        copies_on_onednn: bool,
    ) -> Self {
        let tiles = Tiles {
            count: tile.loops.iter().product(),
            volume: tile.volume().max(1),
            steps: Few::new(),
        };
        Self { draft, copies_on_onednn, threads, grid_rank: tile.loops.len(), local_size: 0, tiles }
    }

    pub(super) fn finish(mut self) {
        self.draft.footprint += shrink(&mut self.tiles.steps);
        self.draft.open_tiles.push(self.tiles);
    }

    /// Reserves row-major scratch that lasts for this tile.
    pub(crate) fn local(&mut self, data_type: DataType, dims: &[usize]) -> Place {
        let place = Place::dense(Base::Local, self.local_size, data_type, dims);
        self.local_size = aligned(place.limit);
        self.draft.open_local_size = self.draft.open_local_size.max(self.local_size);
        place
    }

    /// Reserves f32 scratch with a nest's dims, a separate piece for each iteration of its loops within the
    /// tile.
    pub(super) fn local_for_each_repeat(&mut self, nest: &Nest) -> Place {
        let repeats = &nest.loops[self.grid_rank..];
        let mut place = self.local(DataType::F32, &[repeats, &nest.dims[..]].concat());
        place.loop_strides.resize(self.grid_rank, 0);
        let strides = place.strides.drain(..repeats.len());
        place.loop_strides.extend(strides.map(|stride| stride * size_of::<f32>()));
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

    /// Reserves `len` elements for a step's own use. Their address stays the same as the step walks its `rank`
    /// dims.
    pub(crate) fn workspace(&mut self, data_type: DataType, len: usize, rank: usize) -> Place {
        match len {
            // The step never follows this address, and a small call is spared its scratch.
            0 => Place::single(Base::Zero, data_type, rank),
            _ => Place { strides: smallvec![0; rank], ..self.local(data_type, &[len]) },
        }
    }

    /// Reserves `len` f32s for each iteration of the nest's loops. They last into later phases.
    pub(crate) fn lasting_workspace(&mut self, nest: &Nest, len: usize) -> Result<Place> {
        let mut place = self.draft.shared(DataType::F32, &[&nest.loops[..], &[len]].concat())?;
        place.loop_strides = place.strides[..nest.loops.len()]
            .iter()
            .map(|stride| stride * size_of::<f32>())
            .collect();
        Ok(Place { strides: smallvec![0; nest.dims.len()], ..place })
    }

    /// Adds a kernel whose operands are the nest's places.
    pub(crate) fn kernel(&mut self, nest: &Nest, kernel: impl Kernel + 'static) {
        self.draft.name(kernel.name().into());
        self.draft.footprint += size_of_val(&kernel);
        self.push(
            Work::Kernel(Box::new(kernel)),
            &nest.loops,
            nest.places.iter().map(|place| (place, place.span(&nest.dims))),
        );
    }

    /// Adds a layer's kernel, whose operands are the nest's places, each with dims of its own.
    #[cfg(feature = "layers")]
    pub(in crate::plan) fn tile_kernel(
        &mut self,
        nest: &Nest,
        kernel: LayerKernel,
        shapes: Box<[SlabShape]>,
        outputs: usize,
    ) {
        self.draft.name(kernel.name.into());
        self.draft.footprint += kernel.footprint + size_of_val(&*shapes);
        let spans = Vec::from_iter(shapes.iter().map(SlabShape::span));
        let work = Work::Tile(Box::new(TileWork::new(kernel, shapes, outputs)));
        self.push(work, &nest.loops, zip(&nest.places, spans));
    }

    /// Adds a primitive, whose arguments are the nest's places in the order of the operation's own.
    pub(crate) fn primitive(&mut self, nest: &Nest, operation: Operation) -> Result<()> {
        let primitive =
            self.draft.primitive(operation, self.threads).map_err(|error| match error {
                Error::Unsupported { what, .. } => not_on_onednn(what),
                other => other,
            })?;
        self.draft.name(primitive.desc().implementation().to_owned().into());
        let scratchpad_size = primitive.desc().scratchpad_size();
        let scratchpad = self.local(DataType::U8, &[scratchpad_size]);
        let sizes: Vec<_> = primitive.argument_sizes().chain([scratchpad_size]).collect();
        assert_eq!(sizes.len(), nest.places.len() + 1);
        self.push(
            Work::Primitive(primitive),
            &nest.loops,
            nest.places.iter().chain([&scratchpad]).zip(sizes),
        );
        Ok(())
    }

    /// Adds a step over places, each with the bytes that the step reaches from its origin.
    fn push<'p>(
        &mut self,
        work: Work,
        loops: &[usize],
        places: impl Iterator<Item = (&'p Place, usize)>,
    ) {
        let operand = |(place, span): (&Place, usize)| {
            let mut loop_strides = Few::from_slice(&place.loop_strides);
            loop_strides.resize(loops.len(), 0);
            let travel: usize =
                zip(loops, &loop_strides).map(|(count, stride)| (count - 1) * stride).sum();
            // Running a program is sound because of this check: a slip in planning stops here.
            assert!(
                place.offset.saturating_add(travel + span) <= place.limit,
                "a step leaves its tensor: {place:?}"
            );
            StepOperand { base: place.base, offset: place.offset, loop_strides }
        };
        let operands: Box<[StepOperand]> = places.map(operand).collect();
        self.draft.footprint += size_of_val(&*operands) + (1 + operands.len()) * size_of_val(loops);
        self.tiles.steps.push(Step {
            work,
            loops: Few::from_slice(loops),
            repeats_per_tile: loops[self.grid_rank..].iter().product(),
            operands,
        });
    }
}
