//! dx = y·(dy − Σ dy·y)/T for softmax, and (dy − exp(y)·Σ dy)/T for log_softmax.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::Extent::{Finish, Measure, Resume, Whole};
use super::batch::Batch;
use super::fold::add;
use super::slots::{DY, INPUT, OUTPUT};
use super::step::{SECOND, Step};
use super::walk::Order;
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
                let dy = step.load_unmasked(DY);
                step.unless_masked(quad!(|i| sum[i] + dy[i]), sum)
            },
            #[inline(always)]
            move |step, sum| {
                let (y, dy) = (step.load_unmasked(INPUT), step.load_unmasked(DY));
                // The arithmetic leaves memory idle.
                step.prefetch(INPUT);
                step.prefetch(DY);
                let probability = exp(step.simd, y);
                step.store(quad!(|i| probability[i].mul_add(-sum[i], dy[i]) * scale), masked);
            },
        );
    } else {
        sum_and_write(
            batch,
            #[inline(always)]
            |step, sum| {
                let (y, dy) = (step.load_unmasked(INPUT), step.load_unmasked(DY));
                step.unless_masked(quad!(|i| y[i].mul_add(dy[i], sum[i])), sum)
            },
            #[inline(always)]
            move |step, sum| {
                let (y, dy) = (step.load_unmasked(INPUT), step.load_unmasked(DY));
                if step.is_masked {
                    // The mask's work leaves memory idle.
                    step.prefetch(INPUT);
                    step.prefetch(DY);
                }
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
    match batch.kernel.walk.order {
        Order::Registers => batch.for_each_single_step(
            #[inline(always)]
            move |step, pattern| {
                let terms = term(step, [f32x8::splat(step.simd, 0.0); 4]);
                write(step, pattern.fold(step.simd, terms, add));
            },
        ),
        Order::Rows => batch.for_each_row(
            #[inline(always)]
            move |row| match extent {
                Whole | Measure => row.reduce(0.0, add, term),
                Finish | Resume => row.tabled(SECOND),
            },
            #[inline(always)]
            |_, sum| sum,
            #[inline(always)]
            move |row, [_, sum]| match extent {
                Measure => row.table([f32x8::splat(sum.simd, 0.0), sum]),
                _ => row.write(
                    #[inline(always)]
                    |step| write(step, [sum; 4]),
                ),
            },
        ),
        Order::Groups => batch.sum_and_write_each(term, write),
        Order::Passes => {
            match extent {
                Whole | Measure => {
                    batch.reduce(
                        SECOND,
                        0.0,
                        #[inline(always)]
                        move |step, sum| {
                            step.prefetch(INPUT);
                            step.prefetch(DY);
                            term(step, sum)
                        },
                    );
                    batch.fold(
                        SECOND,
                        add,
                        #[inline(always)]
                        |sum| sum,
                    );
                }
                Finish | Resume => batch.exchange(false),
            }
            match extent {
                Measure => batch.exchange(true),
                _ => batch.write(
                    #[inline(always)]
                    move |step, [_, sum]| {
                        step.prefetch(OUTPUT);
                        write(step, sum)
                    },
                ),
            }
        }
    }
}
