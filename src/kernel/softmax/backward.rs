//! dx = y·(dy − Σ dy·y)/T for softmax, and (dy − exp(y)·Σ dy)/T for log_softmax.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::Extent;
use super::batch::Batch;
use super::fold::{Pattern, add};
use super::slots::{DY, INPUT};
use super::step::{SECOND, Step};
use crate::kernel::vector::math::exp;
use crate::kernel::vector::{Quad, quad};

#[inline(always)]
pub(super) fn run<S: Simd>(batch: &Batch<'_, S>, scale: f32) {
    let function = batch.kernel.function;
    let masked = function.masked_value();
    if function.is_log {
        sum_and_write(
            batch,
            #[inline(always)]
            |step, sum| {
                let dy = step.load(DY, 0.0);
                quad!(|i| sum[i] + dy[i])
            },
            #[inline(always)]
            move |step, sum| {
                let (y, dy) = (step.load_unmasked(INPUT), step.load_unmasked(DY));
                let probability = exp(step.simd, y);
                step.store(quad!(|i| probability[i].mul_add(-sum[i], dy[i]) * scale), masked);
            },
        );
    } else {
        sum_and_write(
            batch,
            #[inline(always)]
            |step, sum| {
                let (y, dy) = (step.load(INPUT, 0.0), step.load(DY, 0.0));
                quad!(|i| y[i].mul_add(dy[i], sum[i]))
            },
            #[inline(always)]
            move |step, sum| {
                let (y, dy) = (step.load_unmasked(INPUT), step.load_unmasked(DY));
                step.store(quad!(|i| y[i] * (dy[i] - sum[i]) * scale), masked);
            },
        );
    }
}

#[inline(always)]
fn sum_and_write<S: Simd>(
    batch: &Batch<'_, S>,
    term: impl Fn(&Step<S>, Quad<S>) -> Quad<S> + Copy,
    write: impl Fn(&Step<S>, Quad<S>) + Copy,
) {
    let extent = batch.kernel.extent;
    if batch.kernel.walk.fits_registers {
        return batch.for_each_single_step(
            #[inline(always)]
            move |step, pattern| {
                write(
                    step,
                    pattern.fold(step.simd, term(step, [f32x8::splat(step.simd, 0.0); 4]), add),
                );
            },
        );
    }
    if batch.kernel.walk.goes_group_by_group {
        return match batch.kernel.walk.pattern {
            Pattern::ROW => batch.sum_and_write_each::<true>(term, write),
            _ => batch.sum_and_write_each::<false>(term, write),
        };
    }
    if matches!(extent, Extent::Finish | Extent::Resume) {
        batch.exchange(false);
    } else {
        batch.reduce(SECOND, 0.0, term);
        batch.fold(
            SECOND,
            add,
            #[inline(always)]
            |sum| sum,
        );
    }
    if extent == Extent::Measure {
        return batch.exchange(true);
    }
    batch.write(
        #[inline(always)]
        move |step, [_, sum]| {
            step.prefetch(INPUT);
            step.prefetch(DY);
            write(step, sum);
        },
    );
}
