//! One element of any type, as the f64 that holds it exactly.
#![allow(unsafe_code)]

use half::{bf16, f16};

use super::Strided;
use crate::DataType;

impl<const N: usize> Strided<N> {
    /// # Safety
    ///
    /// An aligned element of the operand's type is readable at `at`.
    #[inline]
    pub(super) unsafe fn read(&self, at: *const u8) -> f64 {
        // SAFETY: each arm reads the type that the caller vouches for.
        unsafe {
            match self.data_type {
                DataType::F32 => at.cast::<f32>().read().into(),
                DataType::F64 => at.cast::<f64>().read(),
                DataType::Bf16 => at.cast::<bf16>().read().into(),
                DataType::F16 => at.cast::<f16>().read().into(),
                DataType::I8 => at.cast::<i8>().read().into(),
                DataType::U8 | DataType::Bool => at.read().into(),
                DataType::I32 => at.cast::<i32>().read().into(),
            }
        }
    }

    /// Overwrites or accumulates. Integers round to even and saturate, and take NaN as 0.
    ///
    /// # Safety
    ///
    /// An aligned element of the operand's type is writable at `at`, and readable if accumulating.
    #[inline]
    pub(super) unsafe fn write(&self, at: *mut u8, value: f64) {
        // SAFETY: each arm writes the type that the caller vouches for.
        unsafe {
            let value = if self.accumulate { self.read(at) + value } else { value };
            match self.data_type {
                DataType::F32 => at.cast::<f32>().write(value as f32),
                DataType::F64 => at.cast::<f64>().write(value),
                DataType::Bf16 => at.cast::<bf16>().write(bf16::from_f32(round_to_odd(value))),
                DataType::F16 => at.cast::<f16>().write(f16::from_f32(round_to_odd(value))),
                DataType::I8 => at.cast::<i8>().write(value.round_ties_even() as i8),
                DataType::U8 => at.write(value.round_ties_even() as u8),
                DataType::I32 => at.cast::<i32>().write(value.round_ties_even() as i32),
                DataType::Bool => at.write((value != 0.0).into()),
            }
        }
    }
}

impl Strided<2> {
    #[inline(always)]
    pub(super) fn element(&self, origin: *mut u8, row: usize, column: usize) -> *mut u8 {
        origin.wrapping_add(row * self.strides[0] + column * self.strides[1])
    }
}

/// An f32 that rounds on to a narrower type as `value` itself would: an inexact result gets an odd
/// last bit, so that it never looks like a tie.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}
