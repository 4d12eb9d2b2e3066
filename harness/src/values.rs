//! The random numbers that fill the inputs.

use fastrand::Rng;

use crate::choices::{Type, Values};

const SHARE_KEPT_BY_MASK: f64 = 0.8;

/// What an input is filled with.
#[derive(Clone, Copy)]
pub enum Contents {
    /// The values that the case asks for, in a tensor of this type.
    Data(Values, Type),
    /// Ordinary whatever the data is, so that a result's special values have one cause.
    Gradient,
    /// Above 0, as slopes and variances are.
    Fractions,
    /// From 0.5 to 2.
    Temperatures,
    /// Whole numbers from `least` to `most`.
    Counts { least: usize, most: usize },
    /// Mostly true.
    Mask,
    /// So small that a sum of this many products is ordinary, and does not drown a bias.
    Weights { terms: usize },
}

pub fn draw(contents: Contents, rng: &mut Rng) -> f64 {
    let mut half = |special| if rng.bool() { special } else { ordinary(rng) };
    match contents {
        Contents::Data(Values::HalfMinusBillion, _) => half(-1e9),
        Contents::Data(Values::HalfMinusInfinity, _) => half(f64::NEG_INFINITY),
        Contents::Data(Values::HalfNan, _) => half(f64::NAN),
        Contents::Data(Values::Ordinary, _) | Contents::Gradient => ordinary(rng),
        Contents::Data(Values::Wide, _) => 5.0 * ordinary(rng),
        Contents::Data(Values::Tiny, element) => tiny(element.smallest_normal(), rng),
        Contents::Fractions => 0.05 + 0.45 * rng.f64(),
        Contents::Temperatures => 0.5 + 1.5 * rng.f64(),
        Contents::Counts { least, most } => rng.usize(least..=most) as f64,
        Contents::Mask => f64::from(rng.f64() < SHARE_KEPT_BY_MASK),
        Contents::Weights { terms } => ordinary(rng) / (4.0 * (terms as f64).sqrt()),
    }
}

/// Between -4 and 4, but clear of 0, where libraries differ on the rectifiers' derivative.
fn ordinary(rng: &mut Rng) -> f64 {
    let value = rng.f64() * 8.0 - 4.0;
    value + 1e-3_f64.copysign(value)
}

/// Half lie around the smallest normal number and half below its root, so most vectors hold both.
fn tiny(smallest_normal: f64, rng: &mut Rng) -> f64 {
    let largest = if rng.bool() { 4.0 * smallest_normal } else { smallest_normal.sqrt() };
    let sign = if rng.bool() { 1.0 } else { -1.0 };
    sign * largest * (-6.0 * rng.f64()).exp2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_share(values: Values, is_counted: fn(f32) -> bool, expected: f64) {
        let mut rng = Rng::with_seed(0);
        let drawn = (0..10_000).map(|_| draw(Contents::Data(values, Type::F32), &mut rng) as f32);
        let share = drawn.filter(|&x| is_counted(x)).count() as f64 / 1e4;
        assert!((share - expected).abs() < 0.03, "{values}: {share}");
    }

    #[test]
    fn each_kind_of_values_holds_what_its_name_says() {
        assert_share(Values::Ordinary, |x| x.abs() > 2.0, 0.5);
        assert_share(Values::Wide, |x| x.abs() > 10.0, 0.5);
        assert_share(Values::Tiny, f32::is_subnormal, 0.33);
        assert_share(Values::Tiny, |x| (x * x).is_subnormal(), 0.5);
        assert_share(Values::HalfMinusBillion, |x| x == -1e9, 0.5);
        assert_share(Values::HalfMinusInfinity, |x| x == f32::NEG_INFINITY, 0.5);
        assert_share(Values::HalfNan, f32::is_nan, 0.5);
    }
}
