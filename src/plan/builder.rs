//! Turns nests into the phases and tiles of a program.

use std::borrow::Cow;
use std::mem;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::Few;
use super::nest::Nest;
use super::place::{Home, Place};
use super::program::{Part, Phase, Program, Report, Tiles};
use super::rules::{self, Reach, Rules, Runner};
use super::stage::Stage;
use crate::context::cpu;
use crate::context::primitive_footprint;
use crate::kernel::Kernel;
use crate::primitive::{Operation, Primitive};
use crate::tensor::buffer::ALIGNMENT;
use crate::tensor::{Request, Spec};
use crate::{Backend, DataType, Error, Output, Result, TensorRef};

/// The elements in a tile: with a few operands, its scratch stays in the second-level cache.
pub(crate) const TILE: usize = 16 * 1024;
/// Below this, a tile's overhead outweighs a better balance between threads.
const MIN_TILE: usize = 2 * 1024;

/// Between the scratch of two threads. A CPU prefetches past the end of what it reads, and would
/// keep taking the next thread's first cache lines away from it.
const SCRATCH_GAP: usize = 4096;

pub(crate) struct Builder<'a> {
    inputs: &'a [TensorRef<'a>],
    outputs: &'a [Output<'a>],
    backend: Backend,
    reach: Reach,
    /// Set on the second attempt, after oneDNN turned out to have no tuned code.
    library_is_slow: bool,
    /// The context's threads at first, and those that the work deserves once `choose` has run.
    pub(super) threads: usize,
    /// Whether copies are reorder primitives.
    pub(super) copies_on_library: bool,
    /// Whether a step writes an output's padding.
    soils_padding: bool,
    pub(super) primitives: FxHashMap<(Operation, usize), Primitive>,
    pub(super) implementations: Few<Cow<'static, str>, 2>,
    pub(super) report: Report,
    phases: Few<Phase, 1>,
    optional_phases: usize,
    open_tiles: Few<Tiles, 1>,
    pub(super) open_local_size: usize,
    shared_size: usize,
    /// The bytes of the phases so far, without their primitives.
    pub(super) footprint: usize,
}

/// Builds the program that `lower` describes, and tells about how many bytes it keeps alive.
pub(crate) fn build(
    backend: Backend,
    threads: usize,
    inputs: &[TensorRef<'_>],
    outputs: &[Output<'_>],
    lower: impl Fn(&mut Builder<'_>) -> Result<()>,
) -> Result<(Program, usize)> {
    let written =
        outputs.iter().filter(|output| output.request() != Request::Skip).map(Output::spec);
    let size = |spec: &Spec| spec.layout.len().min(spec.layout.span()) * spec.data_type.size();
    let touched =
        inputs.iter().map(TensorRef::spec).chain(written).map(size).fold(0, usize::saturating_add);
    let reach = Reach::of(touched, threads, cpu::streams_slowly());
    let attempt = |library_is_slow| {
        let mut builder = Builder {
            inputs,
            outputs,
            backend,
            reach,
            library_is_slow,
            threads,
            copies_on_library: backend == Backend::OneDnn,
            soils_padding: false,
            primitives: FxHashMap::default(),
            implementations: Few::new(),
            report: Report { reason: rules::NOTHING_TO_DO, threads: 1, ..Report::default() },
            phases: Few::new(),
            optional_phases: 0,
            open_tiles: Few::new(),
            open_local_size: 0,
            shared_size: 0,
            footprint: 0,
        };
        lower(&mut builder)?;
        builder.zero_padding()?;
        let is_tuned = !builder.implementations.iter().any(|name| name.contains("ref"));
        let primitives: usize = builder.primitives.values().map(primitive_footprint).sum();
        let footprint = builder.footprint + primitives;
        Ok(((builder.finish(), footprint), is_tuned))
    };
    match attempt(false) {
        first @ (Ok((_, false)) | Err(Error::Unsupported { .. })) if backend != Backend::OneDnn => {
            drop(first);
            attempt(true)
        }
        first => first,
    }
    .map(|(built, _)| built)
}

impl<'a> Builder<'a> {
    pub(crate) fn input(&self, index: usize) -> Place {
        Place {
            is_far: self.reach.is_far,
            ..Place::of_tensor(Home::Input(index), self.inputs[index].spec())
        }
    }

    pub(crate) fn output(&self, index: usize) -> Place {
        let output = &self.outputs[index];
        let place = Place {
            is_far: self.reach.is_far,
            ..Place::of_tensor(Home::Output(index), output.spec())
        };
        match output.request() {
            Request::Skip => Place { limit: 0, ..place },
            Request::Overwrite => Place { streams: self.reach.streams, ..place },
            Request::Accumulate => place.accumulating(true),
        }
    }

    /// Applies an operator's rules to its tensors, and settles how many threads they deserve.
    pub(crate) fn choose(&mut self, nest: &Nest, rules: &Rules) -> Result<Runner> {
        let (runner, reason) = rules.choose(self.backend, self.library_is_slow)?;
        self.report.reason = reason;
        self.report.reorders = nest.volume() > 0 && nest.mixes_formats();
        self.threads = self.threads.min(nest.volume() / rules.elements_per_thread).max(1);
        self.copies_on_library |= runner == Runner::Library && rules.is_made_of_copies;
        Ok(runner)
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// The boxes of an element-wise nest, which may run over the padding where that merges them.
    pub(crate) fn element_boxes(&mut self, mut nest: Nest) -> Few<Nest, 1> {
        if let Home::Output(_) = nest.places[0].home {
            self.soils_padding |= nest.cover_padding();
        }
        nest.boxes()
    }

    /// Adds the tiles of one box to the open phase. `body` describes the steps of one tile.
    pub(crate) fn tiled(
        &mut self,
        nest: Nest,
        budget: usize,
        mut body: impl FnMut(&mut Stage<'_, 'a>, Nest) -> Result<()>,
    ) -> Result<()> {
        // A whole number of tiles for each thread.
        let count = nest.volume().div_ceil(budget).next_multiple_of(self.threads);
        let budget = nest.volume().div_ceil(count).max(MIN_TILE.min(budget));
        let mut tiles = nest.tiles(budget);
        tiles.iter_mut().try_for_each(|tile| self.add_tiles(mem::take(tile), 1, &mut body))
    }

    /// Adds a phase of one tile, whose primitives do their own threading.
    pub(crate) fn whole(
        &mut self,
        nest: Nest,
        body: impl FnOnce(&mut Stage<'_, 'a>, Nest) -> Result<()>,
    ) -> Result<()> {
        let threads = self.threads.min(nest.volume().div_ceil(MIN_TILE)).max(1);
        self.report.threads = self.report.threads.max(threads);
        self.barrier();
        self.add_tiles(nest, threads, body)?;
        self.barrier();
        Ok(())
    }

    /// Adds a phase in which one thread runs one kernel.
    pub(crate) fn serial(&mut self, nest: Nest, kernel: impl Kernel + 'static) -> Result<()> {
        self.whole(nest, |stage, nest| {
            stage.kernel(&nest, kernel);
            Ok(())
        })
    }

    fn add_tiles(
        &mut self,
        tile: Nest,
        threads: usize,
        body: impl FnOnce(&mut Stage<'_, 'a>, Nest) -> Result<()>,
    ) -> Result<()> {
        let mut stage = Stage::new(self, &tile, threads);
        body(&mut stage, tile)?;
        let tiles = stage.finish();
        self.open_tiles.push(tiles);
        Ok(())
    }

    /// Scratch that all phases see.
    pub(crate) fn shared(&mut self, data_type: DataType, dims: &[usize]) -> Result<Place> {
        let place =
            Place::dense(Home::Shared { part_stride: 0 }, self.shared_size, data_type, dims);
        self.shared_size = aligned(place.limit);
        match isize::try_from(self.shared_size) {
            Ok(_) => Ok(place),
            Err(_) => Err(Error::OutOfMemory { bytes: self.shared_size }),
        }
    }

    /// Shared scratch that takes the place of a whole tensor, which the report counts as a copy.
    pub(crate) fn stand_in_for(&mut self, place: &Place, dims: &[usize]) -> Result<Place> {
        let stand_in = self.shared(DataType::F32, dims)?;
        self.report.staged_size =
            self.report.staged_size.saturating_add(stand_in.limit - stand_in.offset);
        self.report.reorders |= !place.is_dense(dims);
        Ok(stand_in)
    }

    /// Shared scratch with a share for each thread: each share, and the running thread's own.
    pub(crate) fn shares(
        &mut self,
        data_type: DataType,
        dims: &[usize],
    ) -> Result<(Vec<Place>, Place)> {
        let start = self.shared_size;
        let shares =
            (0..self.threads).map(|_| self.shared(data_type, dims)).collect::<Result<Vec<_>>>()?;
        let home = Home::Shared { part_stride: (self.shared_size - start) / self.threads };
        let own = Place { home, ..shares[0].clone() };
        Ok((shares, own))
    }

    /// Closes the open phase: what follows sees all that it wrote.
    pub(crate) fn barrier(&mut self) {
        if !self.open_tiles.is_empty() {
            let mut tiles = mem::take(&mut self.open_tiles);
            let mut parts = deal(&tiles, self.threads);
            self.footprint += size_of::<Phase>() + shrink(&mut tiles) + shrink(&mut parts);
            self.footprint += parts.iter_mut().map(shrink).sum::<usize>();
            self.report.threads = self.report.threads.max(parts.len());
            let used = mem::take(&mut self.open_local_size);
            let gap = if used > 0 && parts.len() > 1 { SCRATCH_GAP } else { 0 };
            self.phases.push(Phase { tiles, parts, local_size: used.saturating_add(gap) });
        }
    }

    /// Ends the program with the phases that zero the outputs' padding.
    fn zero_padding(&mut self) -> Result<()> {
        self.barrier();
        let computing_phases = self.phases.len();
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
        if !self.soils_padding {
            self.optional_phases = self.phases.len() - computing_phases;
        }
        Ok(())
    }

    fn finish(mut self) -> Program {
        let local_sizes =
            self.phases.iter().map(|phase| phase.local_size.saturating_mul(phase.parts.len()));
        self.report.scratch_size = self.shared_size.saturating_add(local_sizes.max().unwrap_or(0));
        self.report.implementation = match &mut self.implementations[..] {
            [] => "none".into(),
            [only] => mem::take(only),
            several => several.join(" + ").into(),
        };
        self.phases.shrink_to_fit();
        Program {
            phases: self.phases,
            optional_phases: self.optional_phases,
            shared_size: self.shared_size,
            report: self.report,
        }
    }
}

/// Frees the spare room of a list that the program keeps, and returns its bytes on the heap.
pub(super) fn shrink<T, const N: usize>(list: &mut Few<T, N>) -> usize {
    list.shrink_to_fit();
    if list.spilled() { size_of_val(&list[..]) } else { 0 }
}

/// Rounds a scratch size up to whole cache lines.
pub(super) fn aligned(size: usize) -> usize {
    size.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

/// Deals tiles out in order, to up to `threads` parts of about equal cost.
fn deal(tiles: &[Tiles], threads: usize) -> Few<Part, 2> {
    let total: usize = tiles.iter().map(|tiles| tiles.count * tiles.volume).sum();
    let share = total.div_ceil(threads).max(MIN_TILE);
    let mut parts: Few<Part, 2> = smallvec![Part::new(); threads];
    let mut dealt = 0;
    for (index, &Tiles { count, volume, .. }) in tiles.iter().enumerate() {
        let mut next = 0;
        while next < count {
            // A tile goes to the part that its middle falls in.
            let middle = dealt + volume / 2;
            let part = (middle / share).min(threads - 1);
            let taken =
                ((part + 1) * share).saturating_sub(middle).div_ceil(volume).clamp(1, count - next);
            parts[part].push((index, next..next + taken));
            next += taken;
            dealt += taken * volume;
        }
    }
    parts.retain(|part| !part.is_empty());
    parts
}
