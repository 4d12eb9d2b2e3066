//! One element of any type, as an f64. That holds it exactly, unless it is an i64 beyond 2⁵³.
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
                DataType::U32 => at.cast::<u32>().read().into(),
                DataType::I64 => at.cast::<i64>().read() as f64,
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
            let (term, value) =
                (value, if self.accumulate { self.read(at) + value } else { value });
            match self.data_type {
                DataType::I64 if self.accumulate => *at.cast() = add_exactly(*at.cast(), term),
                DataType::I64 => at.cast::<i64>().write(value.round_ties_even() as i64),
                DataType::F32 => at.cast::<f32>().write(value as f32),
                DataType::F64 => at.cast::<f64>().write(value),
                DataType::Bf16 => at.cast::<bf16>().write(bf16::from_f32(round_to_odd(value))),
                DataType::F16 => at.cast::<f16>().write(f16::from_f32(round_to_odd(value))),
                DataType::I8 => at.cast::<i8>().write(value.round_ties_even() as i8),
                DataType::U8 => at.write(value.round_ties_even() as u8),
                DataType::I32 => at.cast::<i32>().write(value.round_ties_even() as i32),
                DataType::U32 => at.cast::<u32>().write(value.round_ties_even() as u32),
                DataType::Bool => at.write((value != 0.0).into()),
            }
        }
    }
}

impl Strided<2> {
    /// Writes or adds an element of `source`, rounding once.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write) and [`read`](Self::read).
    #[inline]
    pub(super) unsafe fn convert(&self, at: *mut u8, source: &Self, from: *const u8) {
        // SAFETY: each access is of the type that the caller vouches for.
        unsafe {
            if source.data_type != DataType::I64 {
                return self.write(at, source.read(from));
            }
            let wide = from.cast::<i64>().read();
            match self.data_type {
                DataType::I64 if self.accumulate => *at.cast() = wide.saturating_add(*at.cast()),
                DataType::I64 => at.cast::<i64>().write(wide),
                DataType::F64 => self.write(at, wide as f64),
                _ => self.write(at, cut_to_odd(wide)),
            }
        }
    }

    #[inline(always)]
    pub(super) fn element(&self, origin: *mut u8, row: usize, column: usize) -> *mut u8 {
        origin.wrapping_add(row * self.strides[0] + column * self.strides[1])
    }
}

/// The sum, rounded to even and saturated, or 0 for NaN.
fn add_exactly(old: i64, term: f64) -> i64 {
    let (whole, fraction) = (term.trunc(), term.fract());
    let sum = i128::from(old).saturating_add(whole as i128);
    let rounds_away = fraction.abs() > 0.5 || (fraction.abs() == 0.5 && sum % 2 != 0);
    let sum = if rounds_away { sum + fraction.signum() as i128 } else { sum };
    if term.is_nan() { 0 } else { sum.clamp(i64::MIN.into(), i64::MAX.into()) as i64 }
}

/// An f64 that rounds on to a narrower type as `value` itself would.
fn cut_to_odd(value: i64) -> f64 {
    const LOST: i64 = (1 << (i64::BITS - f64::MANTISSA_DIGITS)) - 1;
    let is_exact = value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS || value & LOST == 0;
    (if is_exact { value } else { value & !LOST | (LOST + 1) }) as f64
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
