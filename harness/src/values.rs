//! The random numbers that fill the inputs.

use fastrand::Rng;
use onednn::DataType;
use onednn_catalog::Contents;

use crate::choices::Values;

const SHARE_KEPT_BY_MASK: f64 = 0.8;

/// Only the data takes the `values` that the case asks for, so that a result's special values have one cause.
pub fn draw(contents: Contents, values: Values, data_type: DataType, rng: &mut Rng) -> f64 {
    let mut half = |special| if rng.bool() { special } else { ordinary(rng) };
    match (contents, values) {
        (Contents::Data, Values::HalfMinusBillion) => half(-1e9),
        (Contents::Data, Values::HalfMinusInfinity) => half(f64::NEG_INFINITY),
        (Contents::Data, Values::HalfNan) => half(f64::NAN),
        (Contents::Data, Values::Wide) => 5.0 * ordinary(rng),
        (Contents::Data, Values::Tiny) => tiny(smallest_normal(data_type), rng),
        (Contents::Data | Contents::Ordinary, _) => ordinary(rng),
        (Contents::Slopes | Contents::Divisors | Contents::Variances, _) => 0.05 + 0.45 * rng.f64(),
        (Contents::Small, _) => ordinary(rng) / 4.0,
        (Contents::Temperatures, _) => 0.5 + 1.5 * rng.f64(),
        (Contents::Mask, _) => f64::from(rng.f64() < SHARE_KEPT_BY_MASK),
        (Contents::Lengths { most }, _) => rng.usize(most.div_ceil(2)..=most) as f64,
        (
            Contents::Labels { classes: end, .. }
            | Contents::Indices { taps: end }
            | Contents::Positions { len: end },
            _,
        ) => rng.usize(..end) as f64,
        // Weights are so small that a sum of their products is ordinary, and does not drown a bias.
        (Contents::Weights { terms }, _) => ordinary(rng) / (4.0 * (terms as f64).sqrt()),
    }
}

pub fn smallest_normal(data_type: DataType) -> f64 {
    match data_type {
        DataType::F16 => onednn::f16::MIN_POSITIVE.into(),
        DataType::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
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
        let drawn =
            (0..10_000).map(|_| draw(Contents::Data, values, DataType::F32, &mut rng) as f32);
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
