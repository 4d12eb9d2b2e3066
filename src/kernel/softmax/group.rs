//! The lanes that are computed together, and all their memory accesses.
//!
//! A [`Step`] comes only from the group's own loops, which makes those accesses safe to call.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, mask32x8};

use super::walk::{Position, Track, Walk};
use super::{Extent, Function, Softmax};
use crate::kernel::vector::{Fill, Port, QUAD, Quad, WIDTH, prefetch, quad};
use crate::kernel::{Addresses, Operand};

/// One quad of a group.
#[derive(Clone, Copy)]
pub(super) struct Step {
    index: usize,
    /// The elements by which the quad lies further along its row.
    skew: usize,
    fill: Fill,
}

#[derive(Clone, Copy)]
struct Cursor {
    origin: *mut u8,
    track: Track,
}

impl Cursor {
    #[inline(always)]
    fn at(&self, step: Step) -> *mut u8 {
        self.origin
            .wrapping_add(self.track.offset(step.index, step.skew))
    }
}

pub(super) struct Group<'a, S> {
    pub(super) simd: S,
    pub(super) function: Function,
    walk: &'a Walk,
    extent: Extent,
    position: Position,
    output: Cursor,
    inputs: [Cursor; 2],
    mask: Option<Cursor>,
    statistics: Pairs<'a>,
    buffer: *mut [[f32; WIDTH]; 4],
}

impl<'a, S: Simd> Group<'a, S> {
    /// # Safety
    ///
    /// `at` is what [`Kernel::run`](crate::kernel::Kernel::run) asks for, and `position` comes from
    /// the kernel's walk.
    #[inline(always)]
    pub(super) unsafe fn new(
        simd: S,
        kernel: &'a Softmax,
        at: &Addresses,
        position: Position,
    ) -> Self {
        let cursor = |index: usize| {
            let track = kernel.walk.tracks[index];
            Cursor {
                origin: at[index]
                    .wrapping_add(position.outer * track.outer + position.inner * track.inner),
                track,
            }
        };
        Self {
            simd,
            function: kernel.function,
            walk: &kernel.walk,
            extent: kernel.extent,
            position,
            output: cursor(0),
            inputs: [cursor(1), cursor(kernel.function.input_count())],
            mask: kernel
                .is_masked
                .then(|| cursor(kernel.function.mask_index())),
            statistics: Pairs {
                walk: &kernel.walk,
                operand: &kernel.statistics,
                origin: at[kernel.statistics_index()],
                position,
            },
            buffer: at[kernel.buffer_index()].cast(),
        }
    }

    #[inline(always)]
    pub(super) fn splat(&self, value: f32) -> Quad<S> {
        [f32x8::splat(self.simd, value); 4]
    }

    /// Visits each step. Full ones get a copy of `visit` to themselves, with no checks for a tail.
    #[inline(always)]
    pub(super) fn for_each_step(&self, visit: impl FnMut(Step)) {
        self.visit_steps(0, visit);
    }

    /// Visits steps that cover the same elements, and start on the output's cache lines if it streams.
    /// Only the last pass may: a sum must not depend on an address.
    #[inline(always)]
    pub(super) fn for_each_output_step(&self, visit: impl FnMut(Step)) {
        self.visit_steps(self.output.track.port.lead_in(self.output.origin), visit);
    }

    #[inline(always)]
    fn visit_steps(&self, skew: usize, mut visit: impl FnMut(Step)) {
        let (
            Position {
                fill,
                mut last_fill,
                ..
            },
            mut steps,
        ) = (self.position, self.walk.steps);
        if skew > 0 {
            // Only single rows stream, and they are longer than any lead-in.
            let rest = self.walk.lane_len() - skew;
            steps = rest.div_ceil(QUAD);
            last_fill = Fill::contiguous(rest - (steps - 1) * QUAD);
        }
        let full_steps = match (fill, last_fill) {
            (_, Fill::FULL) => steps,
            (Fill::FULL, _) => steps - 1,
            _ => 0,
        };
        for index in 0..full_steps {
            visit(Step {
                index,
                skew,
                fill: Fill::FULL,
            });
        }
        for index in full_steps..steps + usize::from(skew > 0) {
            visit(if index == steps {
                Step {
                    index: 0,
                    skew: 0,
                    fill: Fill::contiguous(skew),
                }
            } else {
                Step {
                    index,
                    skew,
                    fill: if index + 1 == steps { last_fill } else { fill },
                }
            });
        }
    }

    /// Reads x, or y and dy, as input 0 and 1. Masked and absent elements read as `absent`.
    #[inline(always)]
    pub(super) fn load(&self, input: usize, step: Step, absent: f32) -> Quad<S> {
        let cursor = &self.inputs[input];
        // SAFETY: a step names elements of this group's lanes alone.
        let value = unsafe {
            cursor
                .track
                .port
                .load(self.simd, cursor.at(step), step.fill)
        };
        let kept = match self.kept(step) {
            Some(kept) => kept,
            None if step.fill == Fill::FULL || absent == 0.0 => return value,
            None => quad!(|i| step.fill.mask(self.simd, i)),
        };
        quad!(|i| kept[i].select(value[i], f32x8::splat(self.simd, absent)))
    }

    /// Writes the result, and the function's value for masked places.
    #[inline(always)]
    pub(super) fn store(&self, step: Step, mut value: Quad<S>) {
        let port = self.output.track.port;
        if let Some(kept) = self.kept(step) {
            let masked = f32x8::splat(self.simd, self.function.masked_value(port.accumulate));
            value = quad!(|i| kept[i].select(value[i], masked));
        }
        // SAFETY: a step names elements of this group's lanes alone.
        unsafe { port.store(self.simd, self.output.at(step), step.fill, value) };
    }

    #[inline(always)]
    fn kept(&self, step: Step) -> Option<[mask32x8<S>; 4]> {
        let mask = self.mask.as_ref()?;
        // SAFETY: a step names elements of this group's lanes alone.
        Some(unsafe {
            mask.track
                .port
                .load_mask(self.simd, mask.at(step), step.fill)
        })
    }

    /// Fetches this group's output and the next group's input, while the arithmetic leaves memory idle.
    #[inline(always)]
    pub(super) fn prefetch(&self, step: Step) {
        let input = &self.inputs[0];
        for (cursor, ahead) in [(input, input.track.ahead), (&self.output, 0)] {
            let first = cursor.at(step).wrapping_add(ahead);
            prefetch(first);
            prefetch(first.wrapping_add(2 * cursor.track.port.pitch));
        }
    }

    /// Keeps a quad in the buffer, which has room for one per input and step.
    #[inline(always)]
    pub(super) fn keep(&self, input: usize, step: Step, value: Quad<S>) {
        // SAFETY: `buffer_len` counts a quad for each input and step.
        unsafe { self.slot(input, step).write(quad!(|i| *value[i])) };
    }

    /// The quad that `keep` was given for this input and step.
    #[inline(always)]
    pub(super) fn recall(&self, input: usize, step: Step) -> Quad<S> {
        // SAFETY: as for `keep`, which each direction's first pass calls for every step. A skewed
        // quad may straddle two slots, and then only its own elements are read.
        unsafe {
            let slot = self.slot(input, step);
            if step.skew > 0 {
                return Port::F32.load(
                    self.simd,
                    slot.cast::<f32>().add(step.skew).cast(),
                    step.fill,
                );
            }
            quad!(|i| (*slot)[i].simd_into(self.simd))
        }
    }

    #[inline(always)]
    fn slot(&self, input: usize, step: Step) -> *mut [[f32; WIDTH]; 4] {
        self.buffer
            .wrapping_add(input * self.walk.steps + step.index)
    }

    #[inline(always)]
    pub(super) fn lane_max(&self, value: Quad<S>) -> Quad<S> {
        self.walk.fold(
            self.simd,
            value,
            #[inline(always)]
            |a, b| a.max(b),
        )
    }

    #[inline(always)]
    pub(super) fn lane_sum(&self, value: Quad<S>) -> Quad<S> {
        self.walk.fold(
            self.simd,
            value,
            #[inline(always)]
            |a, b| a + b,
        )
    }

    #[inline(always)]
    pub(super) fn only_measures(&self) -> bool {
        self.extent == Extent::Measure
    }

    /// Hands on a chunk's maxima and sums, if the kernel only measures.
    #[inline(always)]
    pub(super) fn report(&self, max: Quad<S>, sum: Quad<S>) {
        if self.only_measures() {
            let (max, sum) = (quad!(|i| *max[i]), quad!(|i| *sum[i]));
            // SAFETY: the statistics hold a pair for each lane of the tile.
            self.statistics.for_each(&mut |i, pair| unsafe {
                pair.write([max, sum].map(|quad| quad[i / WIDTH][i % WIDTH]))
            });
        }
    }

    /// The maxima and sums of the whole lanes, if the kernel finishes a chunk.
    #[inline(always)]
    pub(super) fn measured(&self) -> Option<[Quad<S>; 2]> {
        if self.extent != Extent::Finish {
            return None;
        }
        let (mut max, mut sum) = ([0.0; QUAD], [1.0; QUAD]);
        self.statistics.for_each(&mut |i, pair| {
            // SAFETY: the statistics hold a pair for each lane of the tile.
            [max[i], sum[i]] = unsafe { pair.read() };
        });
        Some([
            quad!(|i| f32x8::from_slice(self.simd, &max[i * WIDTH..][..WIDTH])),
            quad!(|i| f32x8::from_slice(self.simd, &sum[i * WIDTH..][..WIDTH])),
        ])
    }
}

/// The statistics of a group's lanes.
#[derive(Clone, Copy)]
struct Pairs<'a> {
    walk: &'a Walk,
    operand: &'a Operand<3>,
    origin: *mut u8,
    position: Position,
}

impl Pairs<'_> {
    /// Visits each element of a quad that exists, with the address of its lane's pair.
    #[inline(never)]
    fn for_each(self, visit: &mut dyn FnMut(usize, *mut [f32; 2])) {
        let [outer_stride, _, inner_stride] = self.operand.strides;
        for vector in 0..4 {
            for element in 0..self.position.fill.count(vector) {
                let (outer, inner) = self.walk.lane_of(vector, element);
                let offset = (self.position.outer + outer) * outer_stride
                    + (self.position.inner + inner) * inner_stride;
                visit(
                    vector * WIDTH + element,
                    self.origin.wrapping_add(offset).cast(),
                );
            }
        }
    }
}
