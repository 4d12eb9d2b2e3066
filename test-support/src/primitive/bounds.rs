//! The values that count as right. A steep post-op turns the rounding before it into a range.

use onednn::DataType;
use onednn::primitive::PostOp;

use super::reference;

/// Both ends are NaN where a post-op has left its domain, so that nothing can be said.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub low: f64,
    high: f64,
}

impl Bounds {
    pub fn exactly(value: f64) -> Self {
        assert!(value.is_finite(), "the reference has no value");
        Self { low: value, high: value }
    }

    /// Applies post-ops, given the destination's old value and the operand of each step.
    pub fn after(self, post_ops: &[PostOp], old: f64, operand: impl Fn(usize) -> f64) -> Self {
        post_ops.iter().enumerate().fold(self, |bounds, (step, post_op)| {
            bounds.after_rounding().map(|x| match *post_op {
                PostOp::Sum { scale, .. } => x + f64::from(scale) * old,
                PostOp::Eltwise(function) => reference::eltwise(function, x),
                PostOp::Binary(function, _) => reference::binary(function, x, operand(step)),
                _ => panic!("{post_op:?} has no reference"),
            })
        })
    }

    /// Allows for the error of one step in `f32`.
    fn after_rounding(self) -> Self {
        let error = |value: f64| 4e-6 * (1.0 + value.abs());
        Self { low: self.low - error(self.low), high: self.high + error(self.high) }
    }

    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        // Zero is where the functions have their poles and most of their kinks.
        let zero = if self.low < 0.0 && self.high > 0.0 { 0.0 } else { self.low };
        let values = [self.low, zero, self.high].map(function);
        if self.low.is_nan() || !values.iter().all(|value| value.abs() < f32::MAX.into()) {
            return Self { low: f64::NAN, high: f64::NAN };
        }
        let [low, high] = [f64::min, f64::max].map(|end| values.into_iter().fold(values[0], end));
        Self { low, high }
    }

    /// Whether `found` is one of the values, stored as `data_type`.
    pub fn admits(self, found: f64, data_type: DataType) -> bool {
        let stored = |value: f64, direction: f64| {
            let saturated = |low: f64, high: f64| (value.clamp(low, high), 0.5);
            let (value, rounding) = match data_type {
                DataType::I8 => saturated(i8::MIN.into(), i8::MAX.into()),
                DataType::U8 => saturated(0.0, u8::MAX.into()),
                DataType::I32 => saturated(i32::MIN.into(), i32::MAX.into()),
                DataType::Bf16 => (value, (1.0 + value.abs()) / 64.0),
                DataType::F16 if value * direction > 65_000.0 => return direction * f64::INFINITY,
                DataType::F16 => (value, (1.0 + value.abs()) / 512.0),
                _ => (value, 0.0),
            };
            value + direction * (rounding + 1e-4 * (1.0 + value.abs()))
        };
        self.low.is_nan() || (stored(self.low, -1.0)..=stored(self.high, 1.0)).contains(&found)
    }
}
