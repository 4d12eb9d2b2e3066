//! The loops of a softmax that keeps only the first places of each row, and reads no others.
//!
//! They leave zeros in the rest of the buffer, and a finite factor, so that the usual last pass serves.
#![allow(unsafe_code)]

use super::batch::{Batch, BatchLoop, Outcome, Sweep, fold, visit_steps};
use super::forward::{FindMaximum, Reciprocal, SumExponentials};
use super::pattern::Pattern;
use super::slots::{BUFFER, LIMITS, moved};
use super::step::{MAXIMUM, QuadStep, SUM, Specialisation, Statistics, Typed};
use crate::kernel::MAX_TERMS;
use crate::kernel::vector::{
    Addition, F32, Fill, Fold, Full, Maximum, Partial, Quad, Vector, four, opaque,
};

pub(super) fn loops<V: Vector, K: Specialisation>() -> [BatchLoop; 5] {
    [
        reduce_prefixes::<V, K, FindMaximum>,
        fold::<V, Maximum, MAXIMUM>,
        reduce_prefixes::<V, K, SumExponentials<true>>,
        fold::<V, Reciprocal, SUM>,
        // The buffer is f32 whatever the tensors are.
        if K::IS_MASKED { settle::<V, Typed<F32, true>> } else { settle::<V, Typed<F32, false>> },
    ]
}

/// The kept places of a group.
struct Prefix {
    /// For each vector of the first step, how many places are kept from its start on.
    ends: [usize; 4],
    /// The positions of a step are 2 to this power.
    shift: u32,
    /// The steps that are kept whole, and those that have any kept place.
    whole: usize,
    steps: usize,
}

impl Prefix {
    /// # Safety
    ///
    /// As for a [`BatchLoop`], with a group of the batch.
    #[inline(always)]
    unsafe fn of<V: Vector>(batch: &Batch<'_>, group: usize) -> Self {
        // SAFETY: each row that exists has a limit. Whatever it is, it stays within the row.
        let limit = |row| unsafe {
            (batch.of_lane(LIMITS, group, [row, 0]).cast::<u32>().read() as usize)
                .min(batch.walk.len)
        };
        let (ends, positions) = if batch.walk.pattern == Pattern::ROW {
            let limit = limit(0);
            (four!(|vector| limit.saturating_sub(vector * V::WIDTH)), 4 * V::WIDTH)
        } else {
            (four!(|row| if batch.runs[0].fill.count(row) > 0 { limit(row) } else { 0 }), V::WIDTH)
        };
        let [a, b, c, d] = ends;
        let (least, most, shift) =
            (a.min(b).min(c.min(d)), a.max(b).max(c.max(d)), positions.ilog2());
        Self {
            ends,
            shift,
            whole: (least + positions - V::WIDTH) >> shift,
            steps: (most + positions - 1) >> shift,
        }
    }

    #[inline(always)]
    fn fill<V: Vector>(&self, step: usize) -> Partial {
        Partial::each(four!(|i| self.ends[i].saturating_sub(step << self.shift)), V::WIDTH)
    }
}

/// A [`BatchLoop`] that reduces the kept places.
unsafe fn reduce_prefixes<V: Vector, K: Specialisation, P: Sweep>(batch: &Batch<'_>) {
    V::enter(
        #[inline(always)]
        // SAFETY: a prefix names kept places of its group alone, the buffer has a whole quad for each
        // step, and the group's first statistics are in the order of the outcomes.
        || unsafe {
            let (settings, stride) = (&batch.settings(), batch.walk.step_stride);
            for group in 0..batch.groups {
                let (prefix, own) = (Prefix::of::<V>(batch, group), batch.statistics_of(group));
                let (statistics, initial) =
                    (&own.cast::<Statistics<V>>().read(), P::RESULT.initial());
                // An empty row must sum to +0, for `settle` to know it by a factor of +inf.
                let (mut at, mut total, mut left) = (
                    moved(batch.origin, batch.group_stride, group),
                    initial + Quad::from(0.0),
                    prefix.whole,
                );
                while left > 0 {
                    let count = left.min(MAX_TERMS);
                    let part = visit_steps::<V, K, P>(
                        settings,
                        (&mut at, &stride, count),
                        Full,
                        statistics,
                        initial,
                    );
                    total = match P::RESULT {
                        Outcome::Maximum => Maximum::combine(total, part),
                        _ => total + part,
                    };
                    left -= count;
                }
                for step in prefix.whole..prefix.steps {
                    let fill = prefix.fill::<V>(step);
                    total = visit_steps::<V, K, P>(
                        settings,
                        (&mut at, &stride, 1),
                        fill,
                        statistics,
                        total,
                    );
                }
                own.cast::<Quad<V>>().add(P::RESULT as usize).write(total);
                if const { matches!(P::RESULT, Outcome::Sum) } {
                    // `opaque` keeps the loop from becoming a call of `memset`, which a short row would feel.
                    for step in 0..batch.walk.steps - prefix.steps {
                        opaque(at[BUFFER].add(step * size_of::<Quad<V>>()))
                            .cast::<Quad<V>>()
                            .write_unaligned(Quad::from(0.0));
                    }
                }
            }
        },
    );
}

/// Multiplies the kept exponentials by their factor.
struct ApplyFactor;

impl Sweep for ApplyFactor {
    const RESULT: Outcome = Outcome::Output;

    #[inline(always)]
    fn visit<V: Vector, K: Specialisation>(
        step: &QuadStep<V, K, impl Fill>,
        unused: Quad<V>,
    ) -> Quad<V> {
        step.keep(step.where_present(step.recall() * step.statistic(SUM), 0.0));
        unused
    }
}

/// A [`BatchLoop`] for the groups with an empty or a spoiled row, whose factor would turn the zeros
/// into NaN. It applies their factors early.
unsafe fn settle<V: Vector, K: Specialisation>(batch: &Batch<'_>) {
    V::enter(
        #[inline(always)]
        // SAFETY: as for `reduce_prefixes`, which has filled the buffer.
        || unsafe {
            for group in 0..batch.groups {
                let own = batch.statistics_of(group);
                let factor = own.cast::<Quad<V>>().add(SUM);
                if V::all(Addition::of_four(*factor).is_below(f32::INFINITY)) {
                    continue;
                }
                let (prefix, statistics) =
                    (Prefix::of::<V>(batch, group), &own.cast::<Statistics<V>>().read());
                let mut at = moved(batch.origin, batch.group_stride, group);
                for step in 0..prefix.steps {
                    let (steps, fill) =
                        ((&mut at, &batch.walk.step_stride, 1), prefix.fill::<V>(step));
                    visit_steps::<V, K, ApplyFactor>(
                        &batch.settings(),
                        steps,
                        fill,
                        statistics,
                        *factor,
                    );
                }
                *factor = Quad::from(1.0);
            }
        },
    );
}
