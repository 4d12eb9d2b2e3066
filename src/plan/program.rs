//! What a plan runs: phases of tiles of steps.
//!
//! Phases run in turn, each in one parallel region. A phase deals its tiles out to a fixed number
//! of parts, and a tile runs its steps in order on one thread.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::iter::zip;
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;

#[cfg(feature = "layers")]
use super::packing::{Packing, Wants, pack_ahead, with_packed};
use super::place::{Base, Few, Needs, Scalars};
#[cfg(feature = "layers")]
use super::routine::{Routine, RoutineCall};
use crate::kernel::{Kernel, MAX_OPERANDS};
use crate::primitive::Primitive;
use crate::runtime::scratch::with_scratch;
use crate::runtime::threads::parallel_for;
use crate::tensor::MAX_BLOCK_SIZE;
use crate::{Output, Result, TensorRef};

pub(super) enum Work {
    /// The last operand of such a step is the primitive's scratchpad.
    Primitive(Primitive),
    Kernel(Box<dyn Kernel>),
    #[cfg(feature = "layers")]
    Tile(Box<crate::kernel::layers::TileWork>),
}

/// An argument of a step. Offsets and strides are in bytes.
pub(super) struct StepOperand {
    pub(super) base: Base,
    pub(super) offset: usize,
    pub(super) loop_strides: Few<usize, 2>,
}

pub(super) struct Step {
    pub(super) work: Work,
    /// The counts of the loops over the tiles, and then of those within a tile.
    pub(super) loops: Few<usize, 2>,
    pub(super) repeats_per_tile: usize,
    pub(super) operands: Box<[StepOperand]>,
}

/// Tiles of one shape.
pub(super) struct Tiles {
    pub(super) count: usize,
    /// The elements in a tile, as a measure of its cost.
    pub(super) volume: usize,
    pub(super) steps: Few<Step, 1>,
}

/// What one thread runs: indices into a phase's `tiles`, each with a range of those tiles.
pub(super) type Share = Few<(usize, Range<usize>), 1>;

pub(super) struct Phase {
    pub(super) tiles: Few<Tiles, 1>,
    pub(super) parts: Few<Share, 2>,
    /// The bytes of scratch that each part has to itself.
    pub(super) local_size: usize,
}

/// What [`Plan`](crate::Plan) tells about a program.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) implementation: Cow<'static, str>,
    pub(crate) reason: &'static str,
    pub(crate) reorders: bool,
    pub(crate) staged_size: usize,
    pub(crate) scratch_size: usize,
    pub(crate) threads: usize,
}

impl Report {
    /// Counts `size` bytes that pass through scratch, and whether they change their format there.
    pub(super) fn count_copy(&mut self, size: usize, reorders: bool) {
        self.staged_size = self.staged_size.saturating_add(size);
        self.reorders |= reorders;
    }
}

pub(crate) struct Program {
    pub(super) phases: Few<Phase, 1>,
    /// How many of the last phases only zero padding that no step wrote. An owned tensor's padding is zero
    /// already, so they are skipped for it.
    pub(super) optional_phases: usize,
    /// The bytes of shared scratch, which lie before the parts' own.
    pub(super) shared_size: usize,
    #[cfg(feature = "layers")]
    pub(super) packings: Box<[Packing]>,
    /// A program that has a routine has no phases.
    #[cfg(feature = "layers")]
    pub(super) routine: Option<Box<Routine>>,
    pub(crate) report: Report,
    /// About how many bytes the program keeps alive.
    pub(crate) footprint: usize,
}

/// The memory of one run.
struct RunMemory<'a> {
    inputs: &'a [TensorRef<'a>],
    outputs: &'a [Output<'a>],
    scratch: *mut u8,
    scalars: &'a Scalars,
}

// SAFETY: the parts of a phase write disjoint tiles of the outputs and their own scratch.
unsafe impl Sync for RunMemory<'_> {}

impl RunMemory<'_> {
    /// Where a base starts for a part whose own scratch lies at `local`.
    #[inline(always)]
    fn origin(&self, base: Base, part: usize, local: usize) -> *mut u8 {
        static ZEROS: [u64; MAX_BLOCK_SIZE] = [0; _];
        match base {
            Base::Input(index) => self.inputs[index].address().cast_mut(),
            Base::Output(index) => self.outputs[index].address(),
            Base::Shared { part_stride } => self.scratch.wrapping_add(part * part_stride),
            Base::Local => self.scratch.wrapping_add(local),
            Base::Scalars => self.scalars.0.as_ptr().cast_mut().cast(),
            Base::Zero => ZEROS.as_ptr().cast_mut().cast(),
            Base::Counter => ptr::null_mut(),
        }
    }
}

impl Program {
    /// # Safety
    ///
    /// The operands have the types, layouts and requests that the program was built for, and no
    /// other call is using the outputs.
    #[inline(always)]
    pub(crate) unsafe fn run(
        &self,
        inputs: &[TensorRef<'_>],
        outputs: &[Output<'_>],
        scalars: &Scalars,
    ) -> Result<()> {
        #[cfg(feature = "layers")]
        if let Some(routine) = &self.routine {
            // SAFETY: the caller vouches for the outputs.
            return unsafe {
                RoutineCall { inputs, outputs, scalars, threads: self.report.threads }.run(routine)
            };
        }
        #[cfg(feature = "layers")]
        if !self.packings.is_empty() || inputs.iter().any(|input| input.deferred().is_some()) {
            // SAFETY: the caller vouches for the inputs, and the program was built to read the packed ones after them.
            return self.with_wants(|wants| unsafe {
                with_packed(wants, inputs, self.report.scratch_size, |inputs, scratch| {
                    self.run_on(&RunMemory { inputs, outputs, scratch, scalars })
                })
            });
        }
        with_scratch(self.report.scratch_size, self.report.threads, |scratch| {
            // SAFETY: the caller vouches for the tensors, and the scratch has the size that the program asked
            // for.
            unsafe { self.run_on(&RunMemory { inputs, outputs, scratch, scalars }) }
        })
    }

    /// What a run on these tensors takes.
    #[cfg_attr(
        not(feature = "layers"),
        allow(unused_variables, reason = "only a routine looks at them")
    )]
    pub(crate) fn needs(
        &self,
        inputs: &[TensorRef<'_>],
        outputs: &[Output<'_>],
        scalars: &Scalars,
    ) -> Result<Needs> {
        #[cfg(feature = "layers")]
        if let Some(routine) = &self.routine {
            return RoutineCall { inputs, outputs, scalars, threads: self.report.threads }
                .needs(routine);
        }
        Ok(Needs { scratch_size: self.report.scratch_size, threads: self.report.threads })
    }

    /// Lays out packed weights that are still plain. Returns the bytes that the next run would convert.
    ///
    /// # Safety
    ///
    /// The inputs have the types and layouts that the program was built for.
    #[cfg(feature = "layers")]
    pub(crate) unsafe fn pack_ahead(&self, inputs: &[TensorRef<'_>]) -> Result<usize> {
        // SAFETY: the caller vouches that the inputs are those of the program.
        self.with_wants(|wants| unsafe { pack_ahead(wants, inputs) })
    }

    #[cfg(feature = "layers")]
    fn with_wants<R>(&self, work: impl FnOnce(&Wants<'_>) -> R) -> R {
        let reads = &|input| self.phases.iter().any(|phase| phase.reads(input));
        work(&Wants { packings: &self.packings, reads, threads: self.report.threads })
    }

    /// # Safety
    ///
    /// The conditions of `run` hold. Besides, the result of each packing follows the inputs, each input that a
    /// step reads has an address, and the scratch has the reported size.
    #[inline(always)]
    unsafe fn run_on(&self, memory: &RunMemory<'_>) -> Result<()> {
        match self.only_step() {
            Some(step) => step.run(|operand| {
                memory.origin(operand.base, 0, self.shared_size).wrapping_add(operand.offset)
            }),
            None => self.run_phases(memory),
        }
    }

    /// The step of a program that runs only one step, once. Most small calls are such programs, and the loops
    /// over phases and tiles would slow them.
    #[inline(always)]
    fn only_step(&self) -> Option<&Step> {
        let [Phase { tiles, .. }] = &self.phases[..] else { return None };
        let [Tiles { steps, .. }] = &tiles[..] else { return None };
        let [step] = &steps[..] else { return None };
        step.loops.is_empty().then_some(step)
    }

    fn run_phases(&self, memory: &RunMemory<'_>) -> Result<()> {
        let is_clean =
            self.optional_phases > 0 && !memory.outputs.iter().any(Output::has_dirty_padding);
        let needed = self.phases.len() - if is_clean { self.optional_phases } else { 0 };
        self.phases[..needed].iter().try_for_each(|phase| match phase.parts.len() {
            1 => self.run_part(phase, 0, memory),
            _ => self.run_in_parallel(phase, memory),
        })
    }

    fn run_in_parallel(&self, phase: &Phase, memory: &RunMemory<'_>) -> Result<()> {
        let failure = OnceLock::new();
        parallel_for(phase.parts.len(), &|part| {
            if let Err(error) = self.run_part(phase, part, memory) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn run_part(&self, phase: &Phase, part: usize, memory: &RunMemory<'_>) -> Result<()> {
        let origin = |base| memory.origin(base, part, self.shared_size + part * phase.local_size);
        for (index, range) in &phase.parts[part] {
            for tile in range.clone() {
                for step in &phase.tiles[*index].steps {
                    let first = tile * step.repeats_per_tile;
                    for iteration in first..first + step.repeats_per_tile {
                        let address = |operand: &StepOperand| {
                            origin(operand.base)
                                .wrapping_add(operand.offset_at(iteration, &step.loops))
                        };
                        step.run(address)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Phase {
    #[cfg(feature = "layers")]
    pub(super) fn reads(&self, input: usize) -> bool {
        let steps = self.tiles.iter().flat_map(|tiles| &tiles.steps);
        steps.flat_map(|step| &step.operands).any(|operand| operand.base == Base::Input(input))
    }
}

impl Step {
    #[inline(always)]
    fn run(&self, address: impl Fn(&StepOperand) -> *mut u8) -> Result<()> {
        // SAFETY: `Stage::push` checked that each operand stays inside its tensor or scratch in every
        // iteration, and `Program::run`'s caller that the tensors are those of the plan.
        unsafe {
            match &self.work {
                Work::Primitive(primitive) => {
                    let scratchpad = address(&self.operands[self.operands.len() - 1]);
                    primitive.execute_unchecked(|index| address(&self.operands[index]), scratchpad)
                }
                Work::Kernel(kernel) => {
                    let mut at = [ptr::null_mut(); MAX_OPERANDS];
                    zip(&mut at, &self.operands).for_each(|(at, operand)| *at = address(operand));
                    kernel.run(&at);
                    Ok(())
                }
                #[cfg(feature = "layers")]
                Work::Tile(work) => work.run(&|index| address(&self.operands[index])),
            }
        }
    }
}

impl StepOperand {
    #[inline]
    fn offset_at(&self, mut iteration: usize, loops: &[usize]) -> usize {
        let mut offset = self.offset;
        for (&count, &stride) in zip(loops, &self.loop_strides).rev() {
            if iteration < count {
                return offset + iteration * stride;
            }
            offset += iteration % count * stride;
            iteration /= count;
        }
        offset
    }
}
