//! Runs any operator of the catalog on tensors of any type and layout, and compares it with its reference.

mod case;
mod fixture;
mod flaw;
pub mod generator;
mod packed;
mod sample;
mod trial;
pub mod view_model;

pub use case::{Case, Fixtures, Request};
pub use fixture::{Arrangement, Fixture};
use onednn::DataType::{self, Bf16, F16, F32, F64, I8, I32, I64, U8, U32};
use onednn_catalog::{Class, Op};
pub use sample::{Sample, overwrite};

pub const NUMBERS: [DataType; 9] = [F32, Bf16, F16, F64, I8, U8, I32, U32, I64];

/// The types that an operator's data may have.
pub fn types_of(op: &Op) -> &'static [DataType] {
    match op.class() {
        Class::Copy => &NUMBERS,
        Class::Exact | Class::Rounded => &NUMBERS[..4],
        Class::Layer => &NUMBERS[..3],
    }
}

/// Equality, under which a NaN is any NaN.
pub fn is_same(found: f64, expected: f64) -> bool {
    found == expected || (found.is_nan() && expected.is_nan())
}
