//! y = exp((x − max)/T) / Σ, and its logarithm.

use fearless_simd::prelude::*;

use super::group::Group;
use crate::kernel::vector::math::{exp_of_negative, ln};
use crate::kernel::vector::{Quad, quad};

#[inline(always)]
pub(super) fn run<S: Simd>(group: &Group<'_, S>, scale: f32) {
    let is_log = group.function.is_log;

    // A chunk of nothing but -inf must report a sum of 0, not NaN.
    let mut max = group.splat(if group.only_measures() {
        f32::MIN
    } else {
        f32::NEG_INFINITY
    });
    group.for_each_step(
        #[inline(always)]
        |step| {
            let x = group.load(0, step, f32::NEG_INFINITY);
            max = quad!(|i| max[i].max(x[i]));
            group.keep(0, step, x);
        },
    );
    let measured = group.measured();
    let max = match measured {
        Some([max, _]) => max,
        None => group.lane_max(max),
    };

    let mut sum = group.splat(0.0);
    if !(is_log && measured.is_some()) {
        group.for_each_step(
            #[inline(always)]
            |step| {
                group.prefetch(step);
                let shifted = shift(group.recall(0, step), max, scale);
                let exp = quad!(|i| exp_of_negative(group.simd, shifted[i]));
                sum = quad!(|i| sum[i] + exp[i]);
                group.keep(0, step, if is_log { shifted } else { exp });
            },
        );
    }
    let sum = match measured {
        Some([_, sum]) => sum,
        None => group.lane_sum(sum),
    };
    if group.only_measures() {
        return group.report(max, sum);
    }

    let normaliser = if is_log {
        quad!(|i| ln(sum[i]))
    } else {
        quad!(|i| sum[i].recip())
    };
    group.for_each_output_step(
        #[inline(always)]
        |step| {
            let mut kept = group.recall(0, step);
            if is_log && measured.is_some() {
                kept = shift(kept, max, scale);
            }
            let y = if is_log {
                quad!(|i| kept[i] - normaliser[i])
            } else {
                quad!(|i| kept[i] * normaliser[i])
            };
            group.store(step, y);
        },
    );
}

/// (x − max)/T.
#[inline(always)]
fn shift<S: Simd>(x: Quad<S>, max: Quad<S>, scale: f32) -> Quad<S> {
    if scale == 1.0 {
        return quad!(|i| x[i] - max[i]);
    }
    // In halves, since x − max may overflow where the quotient does not.
    quad!(|i| x[i].mul_add(0.5, max[i] * -0.5) * (2.0 * scale))
}
