//! The loops over the groups that go through the passes together.
//!
//! Each pass is a small loop of its own over the whole batch. That keeps its values in registers,
//! and lets the groups hide each other's latency however short their lanes are.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::Softmax;
use super::fold::{Pattern, add};
use super::slots::{Cursors, MASK, OUTPUT, STATISTICS, TABLE, moved};
use super::step::{FIRST, SECOND, Step, Stored, widen};
use super::walk::{Region, Steps};
use crate::DataType::{Bf16, F16, F32};
use crate::kernel::vector::{Fill, Port, QUAD, Quad, Source, WIDTH, quad, specialises};

/// Up to this many steps, the loop over a group's steps is too short to be the inner one.
const FEW_STEPS: usize = 2;

pub(super) struct Batch<'a, S> {
    pub(super) simd: S,
    pub(super) kernel: &'a Softmax,
    pub(super) region: &'a Region,
    origin: &'a Cursors,
    pub(super) groups: usize,
}

impl<'a, S: Simd> Batch<'a, S> {
    /// # Safety
    ///
    /// `origin` is that of `groups` groups of the region, in memory that is what
    /// [`Kernel::run`](crate::kernel::Kernel::run) asks for.
    #[inline(always)]
    pub(super) unsafe fn new(
        simd: S,
        kernel: &'a Softmax,
        region: &'a Region,
        origin: &'a Cursors,
        groups: usize,
    ) -> Self {
        Self { simd, kernel, region, origin, groups }
    }

    /// Runs `pass` in a function of its own. The common kinds of tensor get a copy of it in which
    /// their types and fill are constants.
    #[inline(always)]
    pub(super) fn specialised(&self, fill: Fill, pass: impl Fn(Step<S>) + Copy) {
        macro_rules! run_with {
            ($fill:expr, $is_masked:expr, |$port:ident| $known:expr) => {
                // Inside the closure, where the compiler can see which fields are constants.
                self.simd.vectorize(
                    #[inline(always)]
                    move || {
                        let ports = quad!(|slot| {
                            let $port = self.kernel.walk.ports[slot];
                            if slot == MASK { $port } else { $known }
                        });
                        pass(Step {
                            simd: self.simd,
                            at: *self.origin,
                            fill: $fill,
                            ports,
                            is_masked: $is_masked,
                        });
                    },
                )
            };
        }
        macro_rules! run_plain {
            ($data_type:ident, $is_masked:literal) => {
                run_with!(Fill::FULL, $is_masked, |port| port
                    .assuming($data_type)
                    .assuming_plain()
                    .storing(Source::Computed))
            };
        }
        if const { specialises::<S>() } {
            let is_plain = fill == Fill::FULL && self.kernel.walk.ports[OUTPUT].is_plain();
            match (self.kernel.uniform_type, self.kernel.is_masked) {
                (Some(F32), false) if is_plain => return run_plain!(F32, false),
                (Some(F32), true) if is_plain => return run_plain!(F32, true),
                (Some(Bf16), false) if is_plain => return run_plain!(Bf16, false),
                (Some(Bf16), true) if is_plain => return run_plain!(Bf16, true),
                (Some(F16), false) if is_plain => return run_plain!(F16, false),
                (Some(F16), true) if is_plain => return run_plain!(F16, true),
                (Some(F32), false) => return run_with!(fill, false, |port| port.assuming(F32)),
                _ => {}
            }
        }
        run_with!(fill, self.kernel.is_masked, |port| port);
    }

    /// Whether the loop over the groups is the inner one.
    #[inline(always)]
    fn goes_across(&self, steps: &Steps) -> bool {
        steps.count <= FEW_STEPS
            || (self.kernel.walk.pattern == Pattern::Columns && self.groups > 1)
    }

    /// Folds each group's steps into one of its statistics, starting from `initial`.
    #[inline(never)]
    pub(super) fn reduce(
        &self,
        which: usize,
        initial: f32,
        visit: impl Fn(&Step<S>, Quad<S>) -> Quad<S> + Copy,
    ) {
        for (index, steps) in self.region.steps.iter().enumerate() {
            let goes_across = self.goes_across(steps);
            self.specialised(
                steps.fill,
                #[inline(always)]
                move |mut step| {
                    let (Steps { count, start, stride, .. }, group_stride, groups) =
                        (*steps, self.region.group_stride, self.groups);

                    let (first, initial) =
                        (moved(step.at, &start, 1), [f32x8::splat(step.simd, initial); 4]);
                    if goes_across {
                        for position in 0..count {
                            step.at = moved(first, &stride, position);
                            for _ in 0..groups {
                                let so_far = if index + position == 0 {
                                    initial
                                } else {
                                    step.statistic(which)
                                };
                                step.set_statistic(which, visit(&step, so_far));
                                step.at = moved(step.at, &group_stride, 1);
                            }
                        }
                        return;
                    }
                    for group in 0..groups {
                        step.at = moved(first, &group_stride, group);
                        let mut so_far = if index == 0 { initial } else { step.statistic(which) };
                        for _ in 0..count {
                            so_far = visit(&step, so_far);
                            step.at = moved(step.at, &stride, 1);
                        }
                        step.set_statistic(which, so_far);
                    }
                },
            );
        }
    }

    /// Visits every step, with its group's statistics, to write the output.
    #[inline(never)]
    pub(super) fn write(&self, visit: impl Fn(&Step<S>, [Quad<S>; 2]) + Copy) {
        for steps in &self.region.steps {
            let goes_across = self.goes_across(steps);
            self.specialised(
                steps.fill,
                #[inline(always)]
                move |mut step| {
                    let (Steps { count, start, stride, .. }, group_stride, groups) =
                        (*steps, self.region.group_stride, self.groups);
                    let first = moved(step.at, &start, 1);
                    if goes_across {
                        for position in 0..count {
                            step.at = moved(first, &stride, position);
                            for _ in 0..groups {
                                visit(&step, step.statistics());
                                step.at = moved(step.at, &group_stride, 1);
                            }
                        }
                        return;
                    }
                    for group in 0..groups {
                        step.at = moved(first, &group_stride, group);
                        let statistics = step.statistics();
                        for _ in 0..count {
                            visit(&step, statistics);
                            step.at = moved(step.at, &stride, 1);
                        }
                    }
                },
            );
        }
    }

    /// Sums and writes one group after another. For passes that wait on memory alone, that keeps
    /// every stream moving, where whole passes over a batch would start and stop them.
    #[inline(never)]
    pub(super) fn sum_and_write_each(
        &self,
        term: impl Fn(&Step<S>, Quad<S>) -> Quad<S> + Copy,
        write: impl Fn(&Step<S>, Quad<S>) + Copy,
    ) {
        let (body, tail) = match &self.region.steps[..] {
            [body] => (body, None),
            [body, tail] => (body, Some(tail.fill)),
            _ => {
                unreachable!("the walk goes group by group only where the steps are evenly spaced")
            }
        };
        self.specialised(
            body.fill,
            #[inline(always)]
            move |mut step| {
                let (Steps { count, stride, .. }, pattern) = (*body, self.kernel.walk.pattern);
                let (mut group, group_stride) = (step.at, self.region.group_stride);
                for _ in 0..self.groups {
                    let mut sum = [f32x8::splat(step.simd, 0.0); 4];
                    step.at = group;
                    for _ in 0..count {
                        sum = term(&step, sum);
                        step.at = moved(step.at, &stride, 1);
                    }
                    if let Some(fill) = tail {
                        sum = term(&Step { fill, ..step }, sum);
                    }
                    let sum = pattern.fold(step.simd, sum, add);
                    step.at = group;
                    for _ in 0..count {
                        write(&step, sum);
                        step.at = moved(step.at, &stride, 1);
                    }
                    if let Some(fill) = tail {
                        write(&Step { fill, ..step }, sum);
                    }
                    group = moved(group, &group_stride, 1);
                }
            },
        );
    }

    /// Folds one statistic of each group over its lanes, and replaces it by what `finish` makes of it.
    #[inline(never)]
    pub(super) fn fold(
        &self,
        which: usize,
        op: impl Fn(f32x8<S>, f32x8<S>) -> f32x8<S> + Copy,
        finish: impl Fn(f32x8<S>) -> f32x8<S> + Copy,
    ) {
        let (simd, pattern, groups) = (self.simd, self.kernel.walk.pattern, self.groups);
        let statistics = self.origin[STATISTICS].cast::<Stored>();
        simd.vectorize(
            #[inline(always)]
            move || {
                for group in 0..groups {
                    // SAFETY: each group has two quads, and a reduction has written this one.
                    let stored = unsafe { &mut *statistics.add(2 * group + which) };
                    let folded = pattern.fold_and(simd, widen(simd, *stored), op, finish);
                    *stored = quad!(|i| *folded[i]);
                }
            },
        );
    }

    /// Visits the one step of each group, whose lanes then never leave the registers.
    #[inline(always)]
    pub(super) fn for_each_single_step(&self, visit: impl Fn(&Step<S>, Pattern) + Copy) {
        if const { !specialises::<S>() } || !self.kernel.is_one_short_row {
            return self.loop_over_single_steps(visit);
        }
        // All its time is latency, which a loop's set-up and the empty half of the quad would double.
        let (fill, ports) = (self.region.fill.and(Fill::contiguous(QUAD / 2)), [Port::F32; 4]);
        let step = Step { simd: self.simd, at: *self.origin, fill, ports, is_masked: false };
        visit(&step, Pattern::ROW);
    }

    #[inline(never)]
    fn loop_over_single_steps(&self, visit: impl Fn(&Step<S>, Pattern) + Copy) {
        self.specialised(
            self.region.fill,
            #[inline(always)]
            move |mut step| {
                let (pattern, group_stride) = (self.kernel.walk.pattern, self.region.group_stride);
                for _ in 0..self.groups {
                    visit(&step, pattern);
                    step.at = moved(step.at, &group_stride, 1);
                }
            },
        );
    }

    /// Copies each lane's two statistics to the table of chunks, or from it.
    #[inline(never)]
    pub(super) fn exchange(&self, to_table: bool) {
        let walk = &self.kernel.walk;
        let [row_stride, _, column_stride] = walk.operands[TABLE].strides;
        for group in 0..self.groups {
            let at = moved(*self.origin, &self.region.group_stride, group);
            for index in 0..QUAD {
                let (vector, element) = (index / WIDTH, index % WIDTH);
                let (row, column) = walk.pattern.lane_of(vector, element);
                let pair =
                    at[TABLE].wrapping_add(row * row_stride + column * column_stride).cast::<f32>();
                let exists = element < self.region.fill.count(vector);
                for which in [FIRST, SECOND] {
                    // SAFETY: each group has two quads, and the table a pair for each lane that exists.
                    unsafe {
                        let own = at[STATISTICS].cast::<f32>().add(which * QUAD + index);
                        match (to_table, exists) {
                            (true, true) => pair.add(which).write(own.read()),
                            (true, false) => {}
                            (false, _) => {
                                own.write(if exists { pair.add(which).read() } else { 0.0 })
                            }
                        }
                    }
                }
            }
        }
    }
}
