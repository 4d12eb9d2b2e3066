//! Turns nests into the phases and tiles of a program.

use std::mem;

use super::copy::Outputs;
use super::nest::Nest;
use super::stage::Stage;
use crate::kernel::Kernel;
use crate::plan::backend::Backend;
use crate::plan::draft::{Draft, MIN_TILE};
use crate::plan::place::{Base, Few, Place};
use crate::plan::program::Program;
use crate::plan::rules::{self, Reach, Rules, Runner};
use crate::primitive::Operation;
use crate::runtime::cpu;
use crate::runtime::threads::threads_for_wakings;
use crate::tensor::{Request, Spec};
use crate::{DataType, Error, Output, Result, TensorRef};

/// The usual number of elements in a tile. With a few operands, its scratch stays in the second-level cache.
pub(crate) const TILE: usize = 16 * 1024;

/// A dense run of this many elements repays a call of its own, and is then not copied.
const MIN_RUN: usize = 1024;

pub(crate) struct Builder<'a> {
    pub(in crate::plan) draft: Draft,
    pub(in crate::plan) inputs: &'a [TensorRef<'a>],
    outputs: &'a [Output<'a>],
    pub(in crate::plan) backend: Backend,
    reach: Reach,
    /// Whether this is the second attempt, made because oneDNN turned out to have no tuned code.
    onednn_is_slow: bool,
    /// The thread count. It starts as the context's, and `choose` lowers it to what the work deserves.
    pub(in crate::plan) threads: usize,
    /// Whether copies are reorder primitives.
    copies_on_onednn: bool,
    /// Whether a step writes an output's padding.
    soils_padding: bool,
}

impl<'a> Builder<'a> {
    /// Builds the program that `lower` describes.
    pub(crate) fn build(
        backend: Backend,
        threads: usize,
        inputs: &'a [TensorRef<'a>],
        outputs: &'a [Output<'a>],
        lower: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Program> {
        let written =
            outputs.iter().filter(|output| output.request() != Request::Skip).map(Output::spec);
        let size = |spec: &Spec| spec.layout.len().min(spec.layout.span()) * spec.data_type.size();
        let touched = inputs
            .iter()
            .map(TensorRef::spec)
            .chain(written)
            .map(size)
            .fold(0, usize::saturating_add);
        let reach = Reach::of(touched, threads, cpu::CacheHabits::current());
        let is_onednn = backend == Backend::OneDnn;
        for onednn_is_slow in [false, true] {
            let mut builder = Self {
                draft: Draft::default(),
                inputs,
                outputs,
                backend,
                reach,
                onednn_is_slow,
                threads,
                copies_on_onednn: is_onednn,
                soils_padding: false,
            };
            builder.draft.report.reason = rules::NOTHING_TO_DO;
            let may_retry = !is_onednn && !onednn_is_slow;
            match lower(&mut builder).and_then(|()| builder.zero_padding()) {
                Err(Error::Unsupported { .. }) if may_retry => {}
                Ok(_) if may_retry && builder.draft.runs_reference_code() => {}
                optional_phases => return Ok(builder.draft.finish(optional_phases?)),
            }
        }
        unreachable!("the second attempt is the last")
    }

    pub(crate) fn input(&self, index: usize) -> Place {
        Place {
            is_far: self.reach.is_far,
            ..Place::of_tensor(Base::Input(index), self.inputs[index].spec())
        }
    }

    pub(crate) fn output(&self, index: usize) -> Place {
        let output = &self.outputs[index];
        let place = Place {
            is_far: self.reach.is_far,
            ..Place::of_tensor(Base::Output(index), output.spec())
        };
        match output.request() {
            Request::Skip => Place { limit: 0, ..place },
            Request::Overwrite => Place { streams: self.reach.streams, ..place },
            Request::Accumulate => place.accumulating(true),
        }
    }

    /// Applies an operator's rules to its tensors, and settles how many threads they deserve.
    pub(crate) fn choose(&mut self, nest: &Nest, rules: &Rules) -> Result<Runner> {
        let (runner, reason) = rules.choose(self.backend, self.onednn_is_slow)?;
        self.draft.report.reason = reason;
        self.draft.report.reorders = nest.volume() > 0 && nest.mixes_formats();
        self.threads = threads_for_wakings(nest.volume() / rules.elements_per_thread, self.threads);
        self.copies_on_onednn |= runner == Runner::OneDnn && rules.is_made_of_copies;
        Ok(runner)
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// The boxes of an element-wise nest, which may run over the padding where that merges them.
    pub(crate) fn element_boxes(&mut self, mut nest: Nest) -> Few<Nest, 1> {
        if let Base::Output(_) = nest.places[0].base {
            self.soils_padding |= nest.cover_padding();
        }
        nest.boxes()
    }

    /// Adds the tiles of one box to the open phase. `body` describes the steps of one tile.
    pub(crate) fn tiled(
        &mut self,
        nest: Nest,
        budget: usize,
        body: impl FnMut(&mut Stage<'_>, Nest) -> Result<()>,
    ) -> Result<()> {
        self.tiled_with(nest, budget, Nest::simplified, body)
    }

    /// Adds tiles as [`tiled`](Self::tiled) does. `finish` arranges a tile's dims once they are cut.
    pub(in crate::plan) fn tiled_with(
        &mut self,
        nest: Nest,
        budget: usize,
        finish: fn(Nest) -> Nest,
        mut body: impl FnMut(&mut Stage<'_>, Nest) -> Result<()>,
    ) -> Result<()> {
        // Every thread gets the same number of tiles.
        let count = nest.volume().div_ceil(budget).next_multiple_of(self.threads);
        let budget = nest.volume().div_ceil(count).max(MIN_TILE.min(budget));
        let mut tiles = nest.tiles(budget, finish);
        tiles.iter_mut().try_for_each(|tile| self.add_tiles(mem::take(tile), 1, &mut body))
    }

    /// Adds a phase of one tile, whose primitives do their own threading.
    pub(crate) fn whole(
        &mut self,
        nest: Nest,
        body: impl FnOnce(&mut Stage<'_>, Nest) -> Result<()>,
    ) -> Result<()> {
        let threads = self.threads.min(nest.volume().div_ceil(MIN_TILE)).max(1);
        self.alone(nest, threads, body)
    }

    /// Adds a phase of one tile, whose primitives use the given number of threads.
    pub(in crate::plan) fn alone(
        &mut self,
        nest: Nest,
        threads: usize,
        body: impl FnOnce(&mut Stage<'_>, Nest) -> Result<()>,
    ) -> Result<()> {
        self.draft.report.threads = self.draft.report.threads.max(threads);
        self.barrier();
        self.add_tiles(nest, threads, body)?;
        self.barrier();
        Ok(())
    }

    /// Adds a phase of one primitive, which takes the other places in order, and then the first as its output.
    pub(crate) fn primitive(&mut self, mut nest: Nest, operation: Operation) -> Result<()> {
        nest.places.rotate_left(1);
        self.whole(nest, |stage, nest| stage.primitive(&nest, operation))
    }

    /// Adds a phase in which one thread runs one kernel.
    pub(crate) fn serial(&mut self, nest: Nest, kernel: impl Kernel + 'static) -> Result<()> {
        self.whole(nest, |stage, nest| {
            stage.kernel(&nest, kernel);
            Ok(())
        })
    }

    /// Runs primitives that need dense f32 operands on one box: on all of it where it is that
    /// already, or else tile by tile. The first place is the output.
    pub(crate) fn on_dense(
        &mut self,
        nest: Nest,
        body: impl Fn(&mut Stage<'_>, Nest) -> Result<()>,
    ) -> Result<()> {
        if nest.suits_onednn() {
            return self.whole(nest, body);
        }
        let run = nest.places.iter().map(|place| place.dense_run(&nest.dims)).min().unwrap_or(0);
        let budget = if run >= MIN_RUN { run.min(TILE) } else { TILE };
        self.tiled(nest, budget, |stage, tile| {
            stage.staged(
                tile,
                Outputs::First,
                |_, place, dims| (!place.suits_onednn(dims)).then_some(DataType::F32),
                &body,
            )
        })
    }

    /// Copies a whole tensor.
    pub(crate) fn copy(&mut self, nest: Nest) -> Result<()> {
        for piece in nest.boxes() {
            if self.copies_on_onednn && piece.onednn_dims().len() == piece.dims.len() {
                self.whole(piece, |stage, piece| stage.copy(piece))?;
            } else {
                self.tiled(piece, TILE, |stage, tile| stage.copy(tile))?;
            }
        }
        Ok(())
    }

    /// Writes zeros, or adds them.
    pub(crate) fn zero(&mut self, place: Place, dims: &[usize]) -> Result<()> {
        let zero = Place::single(Base::Zero, place.data_type, dims.len());
        self.copy(Nest::new(dims, [place, zero]))
    }

    fn add_tiles(
        &mut self,
        tile: Nest,
        threads: usize,
        body: impl FnOnce(&mut Stage<'_>, Nest) -> Result<()>,
    ) -> Result<()> {
        let mut stage = Stage::new(&mut self.draft, &tile, threads, self.copies_on_onednn);
        body(&mut stage, tile)?;
        stage.finish();
        Ok(())
    }

    /// Reserves scratch that all phases see.
    pub(crate) fn shared(&mut self, data_type: DataType, dims: &[usize]) -> Result<Place> {
        self.draft.shared(data_type, dims)
    }

    /// Reserves shared scratch that stages a whole tensor, and counts it as a copy in the report.
    pub(crate) fn staging_for(&mut self, place: &Place, dims: &[usize]) -> Result<Place> {
        let staging = self.shared(DataType::F32, dims)?;
        self.draft.report.count_copy(staging.limit - staging.offset, !place.is_dense(dims));
        Ok(staging)
    }

    /// Reserves a share of scratch for each thread. Returns all the shares, and a place that stands for the
    /// running thread's own.
    pub(in crate::plan) fn shares(
        &mut self,
        data_type: DataType,
        dims: &[usize],
    ) -> Result<(Vec<Place>, Place)> {
        let start = self.draft.shared_size;
        let shares =
            (0..self.threads).map(|_| self.shared(data_type, dims)).collect::<Result<Vec<_>>>()?;
        let base = Base::Shared { part_stride: (self.draft.shared_size - start) / self.threads };
        let own = Place { base, ..shares[0].clone() };
        Ok((shares, own))
    }

    /// Ends the open phase, so that later steps see all that has been written.
    pub(crate) fn barrier(&mut self) {
        self.draft.close_phase(self.threads);
    }

    /// Ends the program with phases that zero the outputs' padding, and returns how many are optional.
    fn zero_padding(&mut self) -> Result<usize> {
        #[cfg(feature = "layers")]
        if self.draft.routine.is_some() {
            // A routine finds the padding in the layouts of each call.
            return Ok(0);
        }
        self.barrier();
        let computing_phases = self.draft.phases.len();
        for index in 0..self.outputs.len() {
            let layout = self.outputs[index].spec().layout;
            if let Some(block) =
                layout.block().filter(|_| layout.padding() > 0 && !layout.is_empty())
            {
                let mut dims = layout.dims().to_vec();
                let end = mem::replace(&mut dims[block.axis()], layout.padding());
                let padding = self.output(index).accumulating(false).starting_at(block.axis(), end);
                let zeros = Place::padding(padding.data_type, dims.len(), block.axis());
                self.copy(Nest::new(&dims, [padding, zeros]))?;
            }
        }
        self.barrier();
        Ok(if self.soils_padding { 0 } else { self.draft.phases.len() - computing_phases })
    }
}
