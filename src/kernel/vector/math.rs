//! The exponential and the logarithm, over the ranges that softmax needs.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8};

use super::instructions::has_fma;
use super::{Quad, quad};

/// ln 2 in two parts, for CPUs that round a product before they add. The first is short enough that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;

/// Adding this rounds to an integer, and leaves that integer plus the exponent bias in the low bits.
const ROUNDER: f32 = (3 << 22) as f32 + 127.0;

/// At and below this, the biased exponent is 0, and so is the result.
const UNDERFLOW: f32 = -88.0;
/// At and above this, the biased exponent is 255, and the result infinite.
const OVERFLOW: f32 = 89.0;

/// Minimax fit of eʳ on |r| ≤ ln 2 / 2, highest power first.
const EXP_POLYNOMIAL: [f32; 6] = [0.008290307, 0.041897975, 0.16667637, 0.4999915, 0.9999997, 1.0];

/// eˣ for x ≤ 0, within 5e-7 of the true value. Results below 2⁻¹²⁶ may be 0. NaN stays NaN.
#[cfg_attr(not(unoptimised), inline(always))]
pub(in crate::kernel) fn exp_of_negative<S: Simd>(simd: S, x: Quad<S>) -> Quad<S> {
    // With a NaN, x86's `max` returns its second operand and Arm's returns NaN.
    let x = quad!(|i| f32x8::splat(simd, UNDERFLOW).max(x[i]));
    let biased = quad!(|i| x[i].mul_add(LOG2_E, ROUNDER));
    let n = quad!(|i| biased[i] - ROUNDER);
    let r = if has_fma(simd) {
        quad!(|i| n[i].mul_add(-LN_2, x[i]))
    } else {
        quad!(|i| n[i].mul_add(-LN_2_LOW, n[i].mul_add(-LN_2_HIGH, x[i])))
    };
    let mut exp_r = [f32x8::splat(simd, EXP_POLYNOMIAL[0]); 4];
    for &coefficient in &EXP_POLYNOMIAL[1..] {
        exp_r = quad!(|i| exp_r[i].mul_add(r[i], coefficient));
    }
    quad!(|i| exp_r[i] * (biased[i].bitcast::<i32x8<S>>() << 23).bitcast::<f32x8<S>>())
}

/// eˣ for any x.
#[inline(always)]
pub(in crate::kernel) fn exp<S: Simd>(simd: S, x: Quad<S>) -> Quad<S> {
    exp_of_negative(simd, quad!(|i| f32x8::splat(simd, OVERFLOW).min(x[i])))
}

/// ln x for a finite x ≥ 1. NaN stays NaN.
#[cfg_attr(not(unoptimised), inline(always))]
pub(in crate::kernel) fn ln<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    // x = m·2ⁿ with √½ ≤ m < √2, and ln m = 2 artanh z.
    let bits: i32x8<S> = x.bitcast();
    let n = (bits - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let m: f32x8<S> = (bits - (n << 23)).bitcast();
    let z = (m - 1.0) / (m + 1.0);
    let zz = z * z;
    let series = zz
        .mul_add(2.0 / 9.0, 2.0 / 7.0)
        .mul_add(zz, 2.0 / 5.0)
        .mul_add(zz, 2.0 / 3.0)
        .mul_add(zz, 2.0);
    // x·0 is NaN for a NaN, which the bit operations lost.
    n.to_float::<f32x8<S>>().mul_add(LN_2, z.mul_add(series, x * 0.0))
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    fn at_each_level(check: impl Fn(&dyn Fn(f32) -> [f32; 2])) {
        for level in [Level::baseline(), Level::new()] {
            check(&|x| {
                dispatch!(level, simd => {
                    let x = f32x8::splat(simd, x);
                    [exp(simd, [x; 4])[0][0], ln(x)[0]]
                })
            });
        }
    }

    #[test]
    fn exp_and_ln_hold_their_error_bounds() {
        at_each_level(|evaluate| {
            for step in 0..200_000 {
                let x = step as f32 * (-87.0 / 200_000.0);
                approx::assert_relative_eq!(
                    f64::from(evaluate(x)[0]),
                    f64::from(x).exp(),
                    epsilon = 0.0,
                    max_relative = 5e-7
                );
                let x = (step as f32 * 1e-4).exp();
                approx::assert_relative_eq!(
                    f64::from(evaluate(x)[1]),
                    f64::from(x).ln(),
                    epsilon = 0.0,
                    max_relative = 3e-7
                );
            }
        });
    }

    #[test]
    fn exp_and_ln_keep_special_values() {
        at_each_level(|evaluate| {
            assert_eq!(evaluate(0.0)[0], 1.0);
            assert_eq!(evaluate(1.0)[1], 0.0);
            assert_eq!(evaluate(f32::NEG_INFINITY)[0], 0.0);
            assert_eq!(evaluate(100.0)[0], f32::INFINITY);
            assert!(evaluate(f32::NAN).iter().all(|value| value.is_nan()));
        });
    }
}
