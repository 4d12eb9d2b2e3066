//! y = exp((x − max)/T) / Σ, and its logarithm.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::Extent::{Finish, Measure, Resume, Whole};
use super::batch::Batch;
use super::fold::{add, max};
use super::slots::{INPUT, OUTPUT};
use super::step::{FIRST, SECOND, Step};
use super::walk::Order;
use crate::kernel::vector::math::{exp_of_negative, ln};
use crate::kernel::vector::{Quad, quad};

const ABSENT: f32 = f32::NEG_INFINITY;

#[inline(always)]
pub(super) fn run<S: Simd>(batch: &Batch<'_, S>, scale: f32) {
    let function = batch.kernel.function;
    let formula = Formula { is_log: function.is_log, scale, masked: function.masked_value() };
    match batch.kernel.walk.order {
        Order::Registers => formula.in_registers(batch),
        Order::Rows if function.is_log => formula.by_row::<S, true>(batch),
        Order::Rows => formula.by_row::<S, false>(batch),
        Order::Groups | Order::Passes => formula.by_pass(batch),
    }
}

#[derive(Clone, Copy)]
struct Formula {
    is_log: bool,
    scale: f32,
    masked: f32,
}

impl Formula {
    #[inline(always)]
    fn in_registers<S: Simd>(self, batch: &Batch<'_, S>) {
        batch.for_each_single_step(
            #[inline(always)]
            move |step, pattern| {
                let x = step.load(INPUT, ABSENT);
                let shifted = self.shift(x, pattern.fold(step.simd, x, max));
                let exp = step.where_present(exp_of_negative(step.simd, shifted), 0.0);
                let sum = pattern.fold(step.simd, exp, add);
                step.store(
                    if self.is_log {
                        quad!(|i| shifted[i] - ln(sum[i]))
                    } else {
                        quad!(|i| exp[i] / sum[i])
                    },
                    self.masked,
                );
            },
        );
    }

    #[inline(always)]
    fn by_row<S: Simd, const IS_LOG: bool>(self, batch: &Batch<'_, S>) {
        let extent = batch.kernel.extent;
        batch.for_each_row(
            #[inline(always)]
            move |row| match extent {
                Whole | Measure => row.reduce(
                    least(extent),
                    max,
                    #[inline(always)]
                    |step, so_far| maximum(step, so_far),
                ),
                Finish | Resume => row.tabled(FIRST),
            },
            #[inline(always)]
            move |row, max| {
                if extent == Resume || (extent == Finish && IS_LOG) {
                    return row.tabled(SECOND);
                }
                let formula = Self { is_log: IS_LOG, ..self };
                // One sum in place of four leaves room for the polynomial in the registers.
                let sum = row.reduce(
                    -0.0,
                    add,
                    #[inline(always)]
                    |step, [sum, rest @ ..]| {
                        let [a, b, c, d] = formula.exponentials(step, [max; 4]);
                        [sum + ((a + b) + (c + d)), rest[0], rest[1], rest[2]]
                    },
                );
                match extent {
                    Whole => formula.normaliser(sum),
                    Measure => sum,
                    Finish | Resume => row.tabled(SECOND),
                }
            },
            #[inline(always)]
            move |row, [max, normaliser]| match extent {
                Measure => row.table([max, normaliser]),
                _ => row.write(
                    #[inline(always)]
                    |step| Self { is_log: IS_LOG, ..self }.write(step, [[max; 4], [normaliser; 4]]),
                ),
            },
        );
    }

    #[inline(always)]
    fn by_pass<S: Simd>(self, batch: &Batch<'_, S>) {
        let extent = batch.kernel.extent;
        match extent {
            Whole | Measure => {
                batch.reduce(
                    FIRST,
                    least(extent),
                    #[inline(always)]
                    |step, so_far| maximum(step, so_far),
                );
                batch.fold(
                    FIRST,
                    max,
                    #[inline(always)]
                    |max| max,
                );
            }
            Finish | Resume => batch.exchange(false),
        }
        if matches!(extent, Whole | Measure) || (extent == Finish && !self.is_log) {
            if self.is_log {
                self.sum_exponentials::<S, true>(batch)
            } else {
                self.sum_exponentials::<S, false>(batch)
            }
            match extent {
                Whole | Measure => batch.fold(
                    SECOND,
                    add,
                    #[inline(always)]
                    move |sum| if extent == Whole { self.normaliser(sum) } else { sum },
                ),
                Finish | Resume => batch.exchange(false),
            }
        }
        match extent {
            Measure => batch.exchange(true),
            _ if self.is_log => batch.write(
                #[inline(always)]
                move |step, statistics| Self { is_log: true, ..self }.write(step, statistics),
            ),
            _ => batch.write(
                #[inline(always)]
                move |step, statistics| Self { is_log: false, ..self }.write(step, statistics),
            ),
        }
    }

    #[inline(always)]
    fn sum_exponentials<S: Simd, const IS_LOG: bool>(self, batch: &Batch<'_, S>) {
        batch.reduce(
            SECOND,
            0.0,
            #[inline(always)]
            move |step, sum| {
                let exp = Self { is_log: IS_LOG, ..self }.exponentials(step, step.statistic(FIRST));
                quad!(|i| sum[i] + exp[i])
            },
        );
    }

    /// Softmax keeps the exponentials for its last pass; log_softmax needs only their sum.
    #[inline(always)]
    fn exponentials<S: Simd>(self, step: &Step<S>, max: Quad<S>) -> Quad<S> {
        // The arithmetic leaves memory idle.
        step.prefetch(INPUT);
        step.prefetch(OUTPUT);
        let shifted = self.shift(step.load_unmasked(INPUT), max);
        let exp = step.where_present(exp_of_negative(step.simd, shifted), 0.0);
        if !self.is_log {
            step.keep(exp);
        }
        exp
    }

    /// What the last pass needs of the sum: an addend for log_softmax, a factor for softmax.
    #[inline(always)]
    fn normaliser<S: Simd>(self, sum: f32x8<S>) -> f32x8<S> {
        if self.is_log { -ln(sum) } else { sum.recip() }
    }

    #[inline(always)]
    fn write<S: Simd>(self, step: &Step<S>, [max, normaliser]: [Quad<S>; 2]) {
        if self.is_log {
            let shifted = self.shift(step.load_unmasked(INPUT), max);
            return step.store(quad!(|i| shifted[i] + normaliser[i]), self.masked);
        }
        // Masked exponentials are 0, and a finite factor leaves them so without a look at the mask.
        let [a, b, c, d] = normaliser;
        let stays_zero =
            self.masked.to_bits() == 0 && ((a + b) + (c + d)).simd_lt(f32::INFINITY).all_true();
        let (exp, mut step) = (step.recall(), *step);
        step.is_masked &= !stays_zero;
        step.store(quad!(|i| exp[i] * normaliser[i]), self.masked);
    }

    /// (x − max)/T.
    #[inline(always)]
    fn shift<S: Simd>(self, x: Quad<S>, max: Quad<S>) -> Quad<S> {
        if self.scale.to_bits() == 1_f32.to_bits() {
            return quad!(|i| x[i] - max[i]);
        }
        // In halves, since x − max may overflow where the quotient does not.
        quad!(|i| x[i].mul_add(0.5, max[i] * -0.5) * (2.0 * self.scale))
    }
}

/// Where a maximum starts. A chunk of nothing but -inf must have a sum of 0, not NaN.
#[inline(always)]
fn least(extent: super::Extent) -> f32 {
    if extent == Whole { ABSENT } else { f32::MIN }
}

#[inline(always)]
fn maximum<S: Simd>(step: &Step<S>, so_far: Quad<S>) -> Quad<S> {
    let x = step.load(INPUT, ABSENT);
    quad!(|i| max(so_far[i], x[i]))
}
