//! y = exp((x − max)/T) / Σ, and its logarithm.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::Extent;
use super::batch::Batch;
use super::fold::{add, max};
use super::slots::{INPUT, OUTPUT};
use super::step::{FIRST, SECOND};
use crate::kernel::vector::math::{exp_of_negative, ln};
use crate::kernel::vector::{Quad, quad};

const ABSENT: f32 = f32::NEG_INFINITY;

#[inline(always)]
pub(super) fn run<S: Simd>(batch: &Batch<'_, S>, scale: f32) {
    let (extent, function) = (batch.kernel.extent, batch.kernel.function);
    let (is_log, masked) = (function.is_log, function.masked_value());
    if batch.kernel.walk.fits_registers {
        return batch.for_each_single_step(
            #[inline(always)]
            move |step, pattern| {
                let x = step.load(INPUT, ABSENT);
                let shifted = shift(x, pattern.fold(step.simd, x, max), scale);
                let exp = exp_of_negative(step.simd, shifted);
                let sum = pattern.fold(step.simd, exp, add);
                step.store(
                    if is_log {
                        quad!(|i| shifted[i] - ln(sum[i]))
                    } else {
                        quad!(|i| exp[i] / sum[i])
                    },
                    masked,
                );
            },
        );
    }

    match extent {
        Extent::Whole | Extent::Measure => {
            // A chunk of nothing but -inf must have a sum of 0, not NaN.
            batch.reduce(
                FIRST,
                if extent == Extent::Whole { ABSENT } else { f32::MIN },
                #[inline(always)]
                |step, so_far| {
                    let x = step.load(INPUT, ABSENT);
                    quad!(|i| max(so_far[i], x[i]))
                },
            );
            batch.fold(
                FIRST,
                max,
                #[inline(always)]
                |max| max,
            );
            sum_exponentials(batch, scale);
        }
        Extent::Finish if !is_log => {
            batch.exchange(false);
            sum_exponentials(batch, scale);
        }
        Extent::Finish | Extent::Resume => {}
    }
    match extent {
        Extent::Whole if is_log => batch.fold(
            SECOND,
            add,
            #[inline(always)]
            |sum| -ln(sum),
        ),
        Extent::Whole => batch.fold(
            SECOND,
            add,
            #[inline(always)]
            |sum: f32x8<S>| sum.recip(),
        ),
        Extent::Measure => {
            batch.fold(
                SECOND,
                add,
                #[inline(always)]
                |sum| sum,
            );
            return batch.exchange(true);
        }
        Extent::Finish | Extent::Resume => batch.exchange(false),
    }

    if is_log {
        batch.write(
            #[inline(always)]
            move |step, [max, addend]| {
                let shifted = shift(step.load_unmasked(INPUT), max, scale);
                step.store(quad!(|i| shifted[i] + addend[i]), masked);
            },
        );
    } else {
        batch.write(
            #[inline(always)]
            move |step, [_, factor]| {
                let exp = step.recall();
                step.store(quad!(|i| exp[i] * factor[i]), masked);
            },
        );
    }
}

/// Softmax keeps the exponentials for its last pass; log_softmax needs only their sum.
#[inline(always)]
fn sum_exponentials<S: Simd>(batch: &Batch<'_, S>, scale: f32) {
    let keeps = !batch.kernel.function.is_log;
    batch.reduce(
        SECOND,
        0.0,
        #[inline(always)]
        move |step, sum| {
            // The arithmetic leaves memory idle.
            step.prefetch(INPUT);
            step.prefetch(OUTPUT);
            let exp = exp_of_negative(
                step.simd,
                shift(step.load(INPUT, ABSENT), step.statistic(FIRST), scale),
            );
            if keeps {
                step.keep(exp);
            }
            quad!(|i| sum[i] + exp[i])
        },
    );
}

/// (x − max)/T.
#[inline(always)]
fn shift<S: Simd>(x: Quad<S>, max: Quad<S>, scale: f32) -> Quad<S> {
    if scale.to_bits() == 1_f32.to_bits() {
        return quad!(|i| x[i] - max[i]);
    }
    // In halves, since x − max may overflow where the quotient does not.
    quad!(|i| x[i].mul_add(0.5, max[i] * -0.5) * (2.0 * scale))
}
