//! The loops over the groups that go through the passes together.
//!
//! Each pass is a small function of its own over the whole batch. That keeps its values in registers,
//! and lets the groups hide each other's latency however short their lanes are.

use super::pattern::Statistic;
use super::slots::{Cursors, Offsets, moved};
use super::step::{Kind, Settings, Statistics, Step};
use super::walk::{Run, Walk};
use crate::kernel::vector::{Fill, Full, Partial, Quad, Vector};

/// What a pass does at each step.
pub(super) trait Pass {
    const RESULT: Outcome;

    /// Adds the step to the pass's reduction so far, if it has one.
    fn visit<V: Vector, K: Kind>(step: &Step<V, K, impl Fill>, so_far: Quad<V>) -> Quad<V>;
}

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// It starts at the lowest finite f32, so that a chunk of nothing but -inf has a sum of 0, not NaN.
    Maximum,
    Sum,
    Output,
}

impl Outcome {
    #[inline(always)]
    pub(super) fn initial<V: Vector>(self) -> Quad<V> {
        // Adding to -0 changes no value, so the compiler leaves it out.
        Quad::from(if matches!(self, Self::Maximum) { f32::MIN } else { -0.0 })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub(super) walk: &'a Walk,
    pub(super) settings: &'a Settings,
    pub(super) runs: &'a [Run],
    pub(super) origin: Cursors,
    pub(super) group_stride: &'a Offsets,
    pub(super) groups: usize,
    /// Those of each group, in the walk's vectors.
    pub(super) statistics: *mut f32,
}

/// One loop over a batch.
///
/// # Safety
///
/// The batch lies in memory that is what [`Kernel::run`](crate::kernel::Kernel::run) asks for. The
/// loop was chosen for its walk, and those before it in the kernel's list have run.
pub(super) type Loop = unsafe fn(&Batch<'_>);

/// A [`Loop`] that visits every step.
pub(super) unsafe fn each_step<V: Vector, K: Kind, P: Pass>(batch: &Batch<'_>) {
    V::enter(
        #[inline(always)]
        || {
            let Batch { runs, mut origin, groups, .. } = *batch;
            let (settings, stride, group_stride) =
                (*batch.settings, batch.walk.step_stride, *batch.group_stride);
            let mut statistics = batch.statistics.cast::<Statistics<V>>();
            for _ in 0..groups {
                let mut total = P::RESULT.initial();
                for run in runs {
                    // Each run is summed apart, so that the sum of a long lane does not drift.
                    let sums = const { matches!(P::RESULT, Outcome::Sum) };
                    let mut so_far = if sums { P::RESULT.initial() } else { total };
                    let mut at = moved(origin, &run.start, 1);
                    macro_rules! visit_steps {
                        ($fill:expr) => {
                            for _ in 0..run.count {
                                // SAFETY: the runs of a group name its steps alone.
                                let step = unsafe {
                                    Step::<V, K, _>::new(&settings, at, $fill, statistics)
                                };
                                so_far = P::visit(&step, so_far);
                                at = moved(at, &stride, 1);
                            }
                        };
                    }
                    match run.fill {
                        fill if fill == Partial::full(V::WIDTH) => visit_steps!(Full),
                        fill => visit_steps!(fill),
                    }
                    total = if sums { total + so_far } else { so_far };
                }
                if const { !matches!(P::RESULT, Outcome::Output) } {
                    // SAFETY: each group has two quads, in the order of the outcomes.
                    unsafe { statistics.cast::<Quad<V>>().add(P::RESULT as usize).write(total) };
                }
                (origin, statistics) =
                    (moved(origin, &group_stride, 1), statistics.wrapping_add(1));
            }
        },
    );
}

/// A [`Loop`] that turns one of each group's reductions into the statistics of its lanes.
pub(super) unsafe fn fold<V: Vector, S: Statistic, const WHICH: usize>(batch: &Batch<'_>) {
    V::enter(
        #[inline(always)]
        || {
            let (pattern, statistics) = (batch.walk.pattern, batch.statistics.cast::<Quad<V>>());
            for group in 0..batch.groups {
                // SAFETY: each group has two quads, and a reduction has written this one.
                let quad = unsafe { &mut *statistics.add(2 * group + WHICH) };
                *quad = pattern.fold::<V, S>(*quad);
            }
        },
    );
}
