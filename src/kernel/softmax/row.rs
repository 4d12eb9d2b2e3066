//! The loops over long contiguous rows, one row after another.
//!
//! Here every stride is a constant and a statistic is one vector, so the loops keep all in registers.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::Extent;
use super::batch::Batch;
use super::fold::Pattern;
use super::slots::{AHEAD, BUFFER, Cursors, DY, INPUT, MASK, OUTPUT, TABLE, moved};
use super::step::Step;
use crate::DataType::Bool;
use crate::kernel::vector::{Fill, QUAD, Quad, WIDTH, quad};

/// How many elements ahead of the arithmetic to prefetch, at least.
const PREFETCH_DISTANCE: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Row<S> {
    first: Step<S>,
    len: usize,
    tail: Fill,
    /// For whole quads. A tail is kept as a whole quad too, so always in scratch.
    output_is_buffer: bool,
    /// Whether writing a place twice does no harm, so that a whole quad can stand in for the tail.
    may_rewrite: bool,
}

impl<S: Simd> Batch<'_, S> {
    /// Takes each row through three passes. The first of a row comes before the last of the row
    /// above, so that no pass waits for the statistic that the one before it folded.
    #[inline(never)]
    pub(super) fn for_each_row(
        &self,
        first: impl Fn(&Row<S>) -> f32x8<S> + Copy,
        second: impl Fn(&Row<S>, f32x8<S>) -> f32x8<S> + Copy,
        last: impl Fn(&Row<S>, [f32x8<S>; 2]) + Copy,
    ) {
        self.specialised(
            Fill::FULL,
            #[inline(always)]
            move |mut step| {
                let (kernel, rows) = (self.kernel, self.groups);
                let (len, mut stride) = (kernel.walk.len, self.region.group_stride);
                step.ports[MASK] = step.ports[MASK].assuming(Bool);
                step.ports = quad!(|slot| step.ports[slot].assuming_contiguous());
                if !kernel.keeps_buffer {
                    stride[BUFFER] = 0;
                }
                let output = step.ports[OUTPUT];
                let output_is_buffer = kernel.extent == Extent::Whole && output.can_buffer();
                // The first pass is a row ahead, so a gradient's last pass must look one further.
                let rows_ahead = kernel.walk.rows_ahead(PREFETCH_DISTANCE)
                    + usize::from(kernel.function.is_backward);
                for slot in [INPUT, DY] {
                    step.at[AHEAD + slot] = step.at[slot].wrapping_add(rows_ahead * stride[slot]);
                }
                let written = if output.streams { INPUT } else { OUTPUT };
                (step.at[AHEAD + OUTPUT], stride[AHEAD + OUTPUT]) =
                    (step.at[written], stride[written]);
                let tail = Fill::packed(len % QUAD, WIDTH);
                let is_in_place = step.at[OUTPUT] == step.at[INPUT]
                    || (kernel.function.is_backward && step.at[OUTPUT] == step.at[DY]);
                let may_rewrite = len >= QUAD
                    && output.is_plain()
                    && !is_in_place
                    && !kernel.function.has_buffer();
                let row = Row { first: step, len, tail, output_is_buffer, may_rewrite };

                let zero = f32x8::splat(step.simd, 0.0);
                let (mut above, mut statistics) = (step.at, [zero; 2]);
                let mut at = step.at;
                for index in 0..rows + 1 {
                    let statistic = if index < rows { first(&row.at(at)) } else { zero };
                    if index > 0 {
                        last(&row.at(above), statistics);
                    }
                    if index < rows {
                        statistics = [statistic, second(&row.at(at), statistic)];
                    }
                    (above, at) = (at, moved(at, &stride, 1));
                }
                output.finish();
            },
        );
    }
}

impl<S: Simd> Row<S> {
    #[inline(always)]
    fn at(mut self, at: Cursors) -> Self {
        self.first.at = at;
        self
    }

    #[inline(always)]
    fn step(&self, position: usize, fill: Option<Fill>) -> Step<S> {
        let is_whole = fill.is_none();
        let fill = fill.unwrap_or(Fill::FULL);
        let mut step = Step { fill, ..self.first };
        quad!(|slot| {
            let offset = position * (step.ports[slot].pitch / WIDTH);
            step.at[slot] = step.at[slot].wrapping_add(offset);
            if slot != MASK {
                step.at[AHEAD + slot] = step.at[AHEAD + slot].wrapping_add(offset);
            }
        });
        step.at[BUFFER] = if is_whole && self.output_is_buffer {
            self.first.at[OUTPUT]
        } else {
            self.first.at[BUFFER]
        }
        .wrapping_add(position * size_of::<f32>());
        step
    }

    /// Folds the row's steps, starting from `initial`, and then the elements with `op`.
    #[inline(always)]
    pub(super) fn reduce(
        &self,
        initial: f32,
        op: impl Fn(f32x8<S>, f32x8<S>) -> f32x8<S>,
        visit: impl Fn(&Step<S>, Quad<S>) -> Quad<S>,
    ) -> f32x8<S> {
        let (simd, mut position) = (self.first.simd, 0);
        let mut so_far = [f32x8::splat(simd, initial); 4];
        while position + QUAD <= self.len {
            so_far = visit(&self.step(position, None), so_far);
            position += QUAD;
        }
        if position < self.len {
            so_far = visit(&self.step(position, Some(self.tail)), so_far);
        }
        Pattern::ROW.fold(simd, so_far, op)[0]
    }

    /// Visits every step to write the output. If that streams, the steps start on its cache lines;
    /// a reduction's may not, since a sum must not depend on an address.
    #[inline(always)]
    pub(super) fn write(&self, visit: impl Fn(&Step<S>)) {
        let mut edge = self.first.ports[OUTPUT].lead_in(self.first.at[OUTPUT]).min(self.len);
        let mut position = 0;
        loop {
            if edge > 0 {
                let fill =
                    if edge == self.len % QUAD { self.tail } else { Fill::packed(edge, WIDTH) };
                visit(&self.step(position, Some(fill)));
                position += edge;
            }
            while position + QUAD <= self.len {
                visit(&self.step(position, None));
                position += QUAD;
            }
            edge = self.len - position;
            if edge == 0 {
                return;
            }
            if self.may_rewrite {
                (position, edge) = (self.len - QUAD, 0);
            }
        }
    }

    /// One of the two statistics that the table holds for this chunk of a lane.
    #[inline(always)]
    pub(super) fn tabled(&self, which: usize) -> f32x8<S> {
        // SAFETY: a kernel for chunks has a table, with a pair for each row.
        let statistic = unsafe { self.first.at[TABLE].cast::<f32>().add(which).read() };
        f32x8::splat(self.first.simd, statistic)
    }

    #[inline(always)]
    pub(super) fn table(&self, [first, second]: [f32x8<S>; 2]) {
        // SAFETY: as for `tabled`.
        unsafe { self.first.at[TABLE].cast::<[f32; 2]>().write([first[0], second[0]]) };
    }
}
