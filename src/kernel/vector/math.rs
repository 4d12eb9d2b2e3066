//! The exponential and the logarithm, over the ranges that our kernels need.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::Floats;

/// ln 2 in two parts, for CPUs that round a product before they add. The first is short enough that
/// its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;

/// Adding this rounds to an integer, and leaves that integer plus the exponent bias in the low bits.
const ROUNDER: f32 = (3 << 22) as f32 + 127.0;

/// Here the biased exponent is 0, and so is the result.
const UNDERFLOW: f32 = -88.0;
/// Here the biased exponent is 255, and the result infinite.
const OVERFLOW: f32 = 89.0;

// Minimax fits, highest power first.
/// eʳ on |r| ≤ ln 2 / 2.
const EXP: [f32; 6] = [0.008290307, 0.041897975, 0.16667637, 0.4999915, 0.9999997, 1.0];
/// (eʳ − 1 − r)/r² on the same range.
const EXP_M1: [f32; 5] = [0.0013882528, 0.008366517, 0.0416672, 0.16666543, 0.49999997];
/// ln(1 + x)/x on 0 ≤ x ≤ 1.
const LN_1P: [f32; 8] = [
    -0.008539235,
    0.04408982,
    -0.10768213,
    0.17745283,
    -0.24495484,
    0.33275485,
    -0.49997407,
    0.9999998,
];

/// x as n·ln 2 + r, with a whole n: r, n, and n as [`Floats::scale`] also takes it.
#[inline(always)]
fn reduce<F: Floats>(x: F) -> [F; 3] {
    let biased = x.mul_add(LOG2_E, ROUNDER);
    let n = biased - ROUNDER;
    let r = if const { F::FUSES } {
        n.mul_add(-LN_2, x)
    } else {
        n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x))
    };
    [r, n, biased]
}

/// eˣ for x ≤ 89, within 5e-7 of the true value. Results below 2⁻¹²⁵ may be 0. NaN stays NaN.
#[cfg_attr(not(unoptimised), inline(always))]
pub(in crate::kernel) fn exp_of_bounded<F: Floats>(x: F) -> F {
    let [r, n, biased] = reduce(if const { F::SCALES_FREELY } { x } else { x.at_least(UNDERFLOW) });
    r.polynomial(EXP).scale(n, biased)
}

/// eˣ for any x. Results above 2¹²⁷ may be infinite.
#[inline(always)]
pub(in crate::kernel) fn exp<F: Floats>(x: F) -> F {
    exp_of_bounded(x.at_most(OVERFLOW))
}

/// eˣ for any x, within 2e-7 of the true value, from the denormals up to the largest f32.
#[cfg(feature = "layers")]
#[cfg_attr(not(unoptimised), inline(always))]
pub(in crate::kernel) fn full_exp<F: Floats>(x: F) -> F {
    /// Below this the result rounds to 0.
    const VANISHING: f32 = -104.0;
    /// The power of 2 is applied in two steps, since one f32 cannot hold it at either end.
    const STEP: f32 = 64.0;
    const LN_2_ERROR: f32 = (LN_2 as f64 - std::f64::consts::LN_2) as f32;
    // A result of 0 comes from a factor of 0, since some CPUs take long over an underflow.
    let (vanishes, is_positive) = (x.is_below(VANISHING), x.is_above(0.0));
    let [r, n, biased] = reduce(F::select(vanishes, 0.0, x.at_most(OVERFLOW)));
    let r = if const { F::FUSES } { n.mul_add(LN_2_ERROR, r) } else { r };
    let near_one = r.polynomial(EXP_M1).mul_add(r * r, r) + 1.0;
    let step = F::select(is_positive, STEP, -STEP);
    let power = F::select(vanishes, 0.0, (step + ROUNDER).shift_left(23));
    near_one.scale(n - step, biased - step) * power
}

/// eˣ − 1 for x ≤ 87, as accurate near 0 as elsewhere. A larger x gives any value.
#[cfg_attr(not(unoptimised), inline(always))]
pub(in crate::kernel) fn exp_m1<F: Floats>(x: F) -> F {
    let [r, _, biased] = reduce(x.at_least(UNDERFLOW));
    let power = biased.shift_left(23);
    r.polynomial(EXP_M1).mul_add(r * r, r).mul_add(power, power - 1.0)
}

/// ln(1 + x) for 0 ≤ x ≤ 1.
#[inline(always)]
pub(in crate::kernel) fn ln_1p<F: Floats>(x: F) -> F {
    x.polynomial(LN_1P) * x
}

/// ln x for a finite x that is no denormal, and NaN unless x is above 0.
#[cfg_attr(not(unoptimised), inline(always))]
pub(in crate::kernel) fn ln<F: Floats>(x: F) -> F {
    // x = m·2ⁿ with √½ ≤ m < √2, and ln m = 2 artanh z.
    const INTEGERS: f32 = (1 << 23) as f32;
    let carried = x.add_bits(f32::from_bits(1_f32.to_bits() - FRAC_1_SQRT_2.to_bits()));
    let n = carried.shift_right(23).add_bits(INTEGERS) - (INTEGERS + 127.0);
    let m = carried.and_bits(f32::from_bits(0x7f_ffff)).add_bits(FRAC_1_SQRT_2);
    let z = (m - 1.0) / (m + 1.0);
    let series = (z * z).polynomial([2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    F::select(x.is_above(0.0), n.mul_add(LN_2, z * series), f32::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::vector::{Vector, with_vector};
    use crate::runtime::cpu::InstructionSet;

    /// Holds `$function` to f64's method of the same name, on each instruction set that runs here.
    macro_rules! assert_close {
        ($function:ident, $inputs:expr, $bound:literal) => {
            for set in InstructionSet::ALL {
                for x in $inputs {
                    let found = with_vector!(set, V => $function(V::from(x)).elements()[0]);
                    let exact = f64::from(x).$function();
                    let is_close = (f64::from(found) - exact).abs() <= $bound * exact.abs();
                    let is_same = found == exact as f32 || (found.is_nan() && exact.is_nan());
                    assert!(is_close || is_same, "{found} for {x} on {set:?}, not {exact}");
                }
            }
        };
    }

    fn between(low: f32, high: f32) -> impl Iterator<Item = f32> {
        (0..=50_000).map(move |step| low + (high - low) * (step as f32 / 50_000.0))
    }

    #[test]
    fn each_function_holds_its_error_bound() {
        assert_close!(exp, between(-86.0, 88.0), 5e-7);
        assert_close!(exp_m1, between(-20.0, 20.0).chain(between(-1e-6, 1e-6)), 2e-7);
        assert_close!(ln, between(0.0, 20.0).map(f32::exp), 3e-7);
        assert_close!(ln_1p, between(0.0, 1.0), 4e-7);
    }

    #[test]
    fn each_function_keeps_special_values() {
        const INF: f32 = f32::INFINITY;
        assert_close!(exp, [0.0, -INF, -3e38, -1e9, 100.0, 3e38, INF, f32::NAN], 0.0);
        assert_close!(exp_m1, [0.0, -INF, -3e38, f32::NAN], 0.0);
        assert_close!(ln, [1.0, f32::NAN], 0.0);
        assert_close!(ln_1p, [0.0, f32::NAN], 0.0);
    }
}
