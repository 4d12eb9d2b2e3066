//! Rounds and compares values of any float type, without the code under test.

use onednn::{DataType, bf16, f16};

pub const FLOATS: [DataType; 4] = [DataType::F32, DataType::F64, DataType::Bf16, DataType::F16];

pub fn round(value: f64, data_type: DataType) -> f64 {
    match data_type {
        DataType::F64 => value,
        DataType::F32 => (value as f32).into(),
        DataType::Bf16 => bf16::from_f32(value as f32).into(),
        DataType::F16 => f16::from_f32(value as f32).into(),
        other => panic!("{other} is not a float"),
    }
}

/// Equal bits, or both NaN.
pub fn is_same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}
