//! A program in the making: its phases, its scratch, its primitives and its report.

use std::borrow::Cow;
use std::mem;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::place::{Base, Few, Place};
use super::program::{Phase, Program, Report, Share, Tiles};
use crate::primitive::{Operation, Primitive};
use crate::runtime::Pool;
use crate::runtime::threads::SCRATCH_GAP;
use crate::tensor::buffer::ALIGNMENT;
use crate::{DataType, Error, Result};

/// Below this many elements, a tile's overhead outweighs a better balance between threads.
pub(super) const MIN_TILE: usize = 2 * 1024;

/// A plan's primitives are limited because each may map memory for its code, and a process gets only so many
/// mappings.
const MAX_PRIMITIVES: usize = 4096;

#[derive(Default)]
pub(super) struct Draft {
    pub(super) report: Report,
    /// The bytes that the program will keep alive.
    pub(super) footprint: usize,
    pub(super) phases: Few<Phase, 1>,
    pub(super) open_tiles: Few<Tiles, 1>,
    /// The scratch that each thread needs for the open tiles.
    pub(super) open_local_size: usize,
    pub(super) shared_size: usize,
    #[cfg(feature = "layers")]
    pub(super) packings: Vec<super::packing::Packing>,
    #[cfg(feature = "layers")]
    pub(super) routine: Option<Box<super::routine::Routine>>,
    primitives: FxHashMap<(Operation, usize), Primitive>,
    implementations: Few<Cow<'static, str>, 2>,
}

impl Draft {
    pub(super) fn name(&mut self, implementation: Cow<'static, str>) {
        if !self.implementations.contains(&implementation) {
            self.implementations.push(implementation);
        }
    }

    pub(super) fn runs_reference_code(&self) -> bool {
        self.implementations.iter().any(|name| name.contains("ref"))
    }

    /// Equal operations share a primitive, which keeps a concat of many parts cheap to plan.
    pub(super) fn primitive(&mut self, operation: Operation, threads: usize) -> Result<Primitive> {
        let key = (operation, threads);
        if let Some(primitive) = self.primitives.get(&key) {
            return Ok(primitive.clone());
        }
        if self.primitives.len() == MAX_PRIMITIVES {
            let what = format_args!("a call that needs over {MAX_PRIMITIVES} different primitives");
            return Err(Error::unsupported(what, "take its tensors in groups"));
        }
        let primitive = Primitive::for_threads(&key.0, threads, Pool::default())?;
        self.primitives.insert(key, primitive.clone());
        Ok(primitive)
    }

    /// Reserves scratch that all phases see.
    pub(super) fn shared(&mut self, data_type: DataType, dims: &[usize]) -> Result<Place> {
        let place =
            Place::dense(Base::Shared { part_stride: 0 }, self.shared_size, data_type, dims);
        self.shared_size = aligned(place.limit);
        match isize::try_from(self.shared_size) {
            Ok(_) => Ok(place),
            Err(_) => Err(Error::OutOfMemory { bytes: self.shared_size }),
        }
    }

    /// Closes the open phase, so that later steps see all that it wrote.
    pub(super) fn close_phase(&mut self, threads: usize) {
        if !self.open_tiles.is_empty() {
            let mut tiles = mem::take(&mut self.open_tiles);
            let mut parts = deal(&tiles, threads);
            self.footprint += size_of::<Phase>() + shrink(&mut tiles) + shrink(&mut parts);
            self.footprint += parts.iter_mut().map(shrink).sum::<usize>();
            self.report.threads = self.report.threads.max(parts.len());
            let used = mem::take(&mut self.open_local_size);
            let gap = if used > 0 && parts.len() > 1 { SCRATCH_GAP } else { 0 };
            self.phases.push(Phase { tiles, parts, local_size: used.saturating_add(gap) });
        }
    }

    /// Packed weights store only one layout, so a program that reads them in several must make those in each
    /// run.
    #[cfg(feature = "layers")]
    fn settle_packings(&mut self) {
        let is_only = self.packings.len() == 1;
        for packing in &mut self.packings {
            packing.is_stored = is_only && !self.phases.iter().any(|it| it.reads(packing.input));
            if !packing.is_stored {
                self.report.count_copy(packing.relayout.packed_size(), true);
            }
        }
    }

    pub(super) fn finish(mut self, optional_phases: usize) -> Program {
        let local_sizes =
            self.phases.iter().map(|phase| phase.local_size.saturating_mul(phase.parts.len()));
        self.report.scratch_size = self.shared_size.saturating_add(local_sizes.max().unwrap_or(0));
        self.report.threads = self.report.threads.max(1);
        self.report.implementation = match &mut self.implementations[..] {
            [] => "none".into(),
            [only] => mem::take(only),
            several => several.join(" + ").into(),
        };
        self.phases.shrink_to_fit();
        // A primitive that was only tried has no other owner, and ends with the draft.
        let kept = self.primitives.values().filter(|primitive| primitive.is_shared());
        self.footprint += kept.map(Primitive::footprint).sum::<usize>();
        #[cfg(feature = "layers")]
        self.settle_packings();
        Program {
            phases: self.phases,
            optional_phases,
            #[cfg(feature = "layers")]
            packings: self.packings.into(),
            #[cfg(feature = "layers")]
            routine: self.routine,
            footprint: self.footprint,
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
fn deal(tiles: &[Tiles], threads: usize) -> Few<Share, 2> {
    let total: usize = tiles.iter().map(|tiles| tiles.count * tiles.volume).sum();
    let share = total.div_ceil(threads).max(MIN_TILE);
    let mut parts: Few<Share, 2> = smallvec![Share::new(); threads];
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
