//! dx = y·(dy − Σ dy·y)/T for softmax, and (dy − exp(y)·Σ dy)/T for log_softmax.

use fearless_simd::prelude::*;

use super::group::Group;
use crate::kernel::vector::math::exp;
use crate::kernel::vector::quad;

const Y: usize = 0;
const DY: usize = 1;

#[inline(always)]
pub(super) fn run<S: Simd>(group: &Group<'_, S>, scale: f32) {
    let is_log = group.function.is_log;

    let mut sum = group.splat(0.0);
    group.for_each_step(
        #[inline(always)]
        |step| {
            let dy = group.load(DY, step, 0.0);
            group.keep(DY, step, dy);
            if is_log {
                sum = quad!(|i| sum[i] + dy[i]);
            } else {
                let y = group.load(Y, step, 0.0);
                group.keep(Y, step, y);
                sum = quad!(|i| y[i].mul_add(dy[i], sum[i]));
            }
        },
    );
    let sum = match group.measured() {
        Some([_, sum]) => sum,
        None => group.lane_sum(sum),
    };
    if group.only_measures() {
        return group.report(group.splat(0.0), sum);
    }

    group.for_each_output_step(
        #[inline(always)]
        |step| {
            let dy = group.recall(DY, step);
            let dx = if is_log {
                let y = group.load(Y, step, 0.0);
                quad!(|i| exp(group.simd, y[i]).mul_add(-sum[i], dy[i]))
            } else {
                let y = group.recall(Y, step);
                quad!(|i| y[i] * (dy[i] - sum[i]))
            };
            group.store(step, quad!(|i| dx[i] * scale));
        },
    );
}
