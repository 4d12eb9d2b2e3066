//! The loops over the groups that go through the passes together.
//!
//! Each pass is a small function of its own over the whole batch. That keeps its values in registers,
//! and lets the groups hide each other's latency however short their lanes are.
#![allow(unsafe_code)]

use super::pattern::Statistic;
use super::slots::{Cursors, Offsets, advanced, each_slot, moved};
use super::step::{QuadStep, STATISTICS, Settings, Specialisation, Statistics};
use super::walk::{Run, Walk};
use crate::kernel::vector::{Fill, Fold, Maximum, Partial, Quad, Vector};

/// What a pass does at each step.
pub(super) trait Sweep {
    const RESULT: Outcome;

    /// Adds the step to the pass's reduction so far, if it has one.
    fn visit<V: Vector, K: Specialisation>(
        step: &QuadStep<V, K, impl Fill>,
        so_far: Quad<V>,
    ) -> Quad<V>;
}

/// The passes of a function, after the maximum if it has one.
pub(super) trait Sweeps {
    const HAS_MAXIMUM: bool;
    type Sum: Sweep;
    type Statistic: Statistic;
    type Write: Sweep;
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

pub(super) const STATISTICS_VECTORS: usize = STATISTICS * 4;

#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub(super) walk: &'a Walk,
    /// 1/T.
    pub(super) scale: f32,
    pub(super) runs: &'a [Run],
    /// The elements that the groups have, of those that a run names.
    pub(super) present: Partial,
    pub(super) origin: Cursors,
    pub(super) group_stride: &'a Offsets,
    pub(super) groups: usize,
    /// Those of each group, in the walk's vectors.
    pub(super) statistics: *mut f32,
}

impl Batch<'_> {
    #[inline(always)]
    pub(super) fn settings(&self) -> Settings {
        Settings { scale: self.scale, ..self.walk.settings }
    }

    #[inline(always)]
    pub(super) fn fill_of(&self, run: &Run) -> Partial {
        run.fill.and(self.present)
    }

    /// Where the value of a lane lies, given its row and column in a group, in a slot with one for each.
    #[inline(always)]
    pub(super) fn of_lane(&self, slot: usize, group: usize, [row, column]: [usize; 2]) -> *mut u8 {
        let [row_stride, _, column_stride] = self.walk.operands[slot].strides;
        let offset = group * self.group_stride[slot] + row * row_stride + column * column_stride;
        self.origin[slot].wrapping_add(offset)
    }

    /// Whether an element of the quad belongs to a lane that the groups have.
    #[inline(always)]
    pub(super) fn has_element(&self, index: usize) -> bool {
        let width = self.walk.width;
        index & (width - 1) < self.fill_of(&self.runs[0]).count(index >> width.ilog2())
    }

    #[inline(always)]
    pub(super) fn statistics_of(&self, group: usize) -> *mut f32 {
        self.statistics.wrapping_add(group * STATISTICS_VECTORS * self.walk.width)
    }
}

/// One loop over a batch.
///
/// # Safety
///
/// The batch lies in memory that is what [`Kernel::run`](crate::kernel::Kernel::run) asks for. The
/// loop was chosen for its walk, and those before it in the kernel's list have run.
pub(super) type BatchLoop = unsafe fn(&Batch<'_>);

/// Evaluates `$body` with the type of fill that suits some elements.
macro_rules! with_fill {
    ($V:ty, $elements:expr, |$fill:ident| $body:expr) => {
        match $elements {
            all if all == $crate::kernel::vector::Partial::full(<$V>::WIDTH) => {
                let $fill = $crate::kernel::vector::Full;
                $body
            }
            $fill => $body,
        }
    };
}

pub(super) use with_fill;

/// Visits `count` steps, at least one, and leaves `at` after the last.
///
/// # Safety
///
/// As for [`QuadStep::new`], for each of the steps.
#[inline(always)]
pub(super) unsafe fn visit_steps<V: Vector, K: Specialisation, P: Sweep>(
    settings: &Settings,
    (at, stride, mut count): (&mut Cursors, &Offsets, usize),
    fill: impl Fill,
    statistics: &Statistics<V>,
    mut so_far: Quad<V>,
) -> Quad<V> {
    loop {
        // SAFETY: the caller's promise carries over.
        so_far =
            P::visit(&unsafe { QuadStep::<V, K, _>::new(settings, *at, fill, statistics) }, so_far);
        (*at, count) = (advanced(*at, stride), count - 1);
        if count == 0 {
            return so_far;
        }
    }
}

/// A [`BatchLoop`] that visits every step.
pub(super) unsafe fn each_step<V: Vector, K: Specialisation, P: Sweep>(batch: &Batch<'_>) {
    V::enter(
        #[inline(always)]
        || {
            for (index, run) in batch.runs.iter().enumerate() {
                // SAFETY: the run is one of the batch's own.
                with_fill!(V, batch.fill_of(run), |fill| unsafe {
                    visit_run::<V, K, P>(batch, run, fill, index == 0)
                });
            }
        },
    );
}

/// Visits a run in each group. Each run is reduced apart, so that the sum of a long lane does not drift.
///
/// # Safety
///
/// As for a [`BatchLoop`], with a run of the batch and its fill.
#[inline(always)]
unsafe fn visit_run<V: Vector, K: Specialisation, P: Sweep>(
    batch: &Batch<'_>,
    run: &Run,
    fill: impl Fill,
    is_first: bool,
) {
    let (settings, count) = (&batch.settings(), run.count);
    let stride = batch.walk.step_stride;
    // From the end of the run in one group to its start in the next.
    let gap = each_slot!(|slot| batch.group_stride[slot].wrapping_sub(count * stride[slot]));
    let (mut at, mut statistics) =
        (moved(batch.origin, &run.start, 1), batch.statistics.cast::<Statistics<V>>());
    let end = statistics.wrapping_add(batch.groups);
    // SAFETY: the runs of a group name its steps alone, and its first statistics are in the order
    // of the outcomes.
    unsafe {
        while statistics != end {
            let (steps, initial) = ((&mut at, &stride, count), P::RESULT.initial());
            let so_far = visit_steps::<V, K, P>(settings, steps, fill, &statistics.read(), initial);
            let total = statistics.cast::<Quad<V>>().wrapping_add(P::RESULT as usize);
            match P::RESULT {
                Outcome::Output => {}
                _ if is_first => total.write(so_far),
                Outcome::Maximum => *total = Maximum::combine(*total, so_far),
                Outcome::Sum => *total = *total + so_far,
            }
            (at, statistics) = (advanced(at, &gap), statistics.add(1));
        }
    }
}

/// A [`BatchLoop`] that turns one of each group's reductions into the statistics of its lanes.
pub(super) unsafe fn fold<V: Vector, S: Statistic, const WHICH: usize>(batch: &Batch<'_>) {
    V::enter(
        #[inline(always)]
        || {
            let (pattern, statistics) = (batch.walk.pattern, batch.statistics.cast::<Quad<V>>());
            for group in 0..batch.groups {
                // SAFETY: each group has its statistics, and a reduction has written this one.
                let quad = unsafe { &mut *statistics.add(STATISTICS * group + WHICH) };
                *quad = pattern.fold::<V, S>(*quad);
            }
        },
    );
}
