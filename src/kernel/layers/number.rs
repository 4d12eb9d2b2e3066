//! The types of the elements of a row.
#![allow(unsafe_code)]

use half::{bf16, f16};

use crate::kernel::vector::Vector;

/// A type that any bits are a value of.
pub(in crate::kernel) trait Number: Copy + Default + 'static {}

impl Number for u8 {}
impl Number for u32 {}
impl Number for u64 {}
impl Number for f32 {}
impl Number for f64 {}
impl Number for bf16 {}
impl Number for f16 {}

/// A type that vectors are read from, and rounded to.
///
/// # Safety
///
/// A whole vector's elements lie at each address, or `count` elements, which are fewer.
pub(in crate::kernel) trait Float: Number + Into<f32> {
    #[inline(always)]
    fn to_single(self) -> f32 {
        self.into()
    }

    unsafe fn read<V: Vector>(from: *const Self) -> V;
    /// The other elements are 0.
    unsafe fn read_first<V: Vector>(from: *const Self, count: usize) -> V;
    unsafe fn write<V: Vector>(to: *mut Self, value: V);
    unsafe fn write_first<V: Vector>(to: *mut Self, count: usize, value: V);
}

impl Float for f32 {
    #[inline(always)]
    unsafe fn read<V: Vector>(from: *const Self) -> V {
        // SAFETY: the caller vouches for the elements.
        unsafe { from.cast::<V>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn read_first<V: Vector>(from: *const Self, count: usize) -> V {
        // SAFETY: the caller vouches for the elements.
        unsafe { V::read_first(from.cast(), count) }
    }

    #[inline(always)]
    unsafe fn write<V: Vector>(to: *mut Self, value: V) {
        // SAFETY: the caller vouches for the elements.
        unsafe { to.cast::<V>().write_unaligned(value) };
    }

    #[inline(always)]
    unsafe fn write_first<V: Vector>(to: *mut Self, count: usize, value: V) {
        // SAFETY: the caller vouches for the elements.
        unsafe { value.write_first(to.cast(), count) };
    }
}

/// A float of 16 bits.
trait Half: Number + Into<f32> {
    fn widen<V: Vector>(halves: V::Halves) -> V;
    /// Rounds to the nearest, ties to even.
    fn narrow<V: Vector>(value: V) -> V::Halves;
}

impl Half for bf16 {
    #[inline(always)]
    fn widen<V: Vector>(halves: V::Halves) -> V {
        V::from_bf16(halves)
    }

    #[inline(always)]
    fn narrow<V: Vector>(value: V) -> V::Halves {
        // Rounding could carry the low bits of a NaN into its exponent.
        let value = V::select(value.equals(value), value, f32::NAN);
        let is_odd = value.shift_right(16).and_bits(f32::from_bits(1));
        value.add_bits(f32::from_bits(0x7fff)).add_bits(is_odd).high_half()
    }
}

/// A bf16 that is quicker to write, since it rounds ties away from 0 and may lose a NaN that has low bits.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct QuickBf16(bf16);

impl Number for QuickBf16 {}

impl From<QuickBf16> for f32 {
    fn from(QuickBf16(value): QuickBf16) -> Self {
        value.into()
    }
}

impl Half for QuickBf16 {
    #[inline(always)]
    fn widen<V: Vector>(halves: V::Halves) -> V {
        V::from_bf16(halves)
    }

    #[inline(always)]
    fn narrow<V: Vector>(value: V) -> V::Halves {
        value.add_bits(f32::from_bits(0x8000)).high_half()
    }
}

impl Half for f16 {
    #[inline(always)]
    fn widen<V: Vector>(halves: V::Halves) -> V {
        V::from_f16(halves)
    }

    #[inline(always)]
    fn narrow<V: Vector>(value: V) -> V::Halves {
        value.to_f16()
    }
}

impl<T: Half> Float for T {
    #[inline(always)]
    unsafe fn read<V: Vector>(from: *const Self) -> V {
        // SAFETY: the caller vouches for the elements.
        T::widen(unsafe { from.cast::<V::Halves>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn read_first<V: Vector>(from: *const Self, count: usize) -> V {
        // SAFETY: the caller vouches for the elements.
        T::widen(unsafe { V::read_first_halves(from.cast(), count) })
    }

    #[inline(always)]
    unsafe fn write<V: Vector>(to: *mut Self, value: V) {
        // SAFETY: the caller vouches for the elements.
        unsafe { to.cast::<V::Halves>().write_unaligned(T::narrow(value)) };
    }

    #[inline(always)]
    unsafe fn write_first<V: Vector>(to: *mut Self, count: usize, value: V) {
        // SAFETY: the caller vouches for the elements.
        unsafe { V::write_first_halves(T::narrow(value), to.cast(), count) };
    }
}

/// Evaluates `$body` with `$T` as the [`Float`] of a `DataType`, which must be f32, bf16 or f16.
macro_rules! with_float {
    ($data_type:expr, $T:ident => $body:expr) => {
        match $data_type {
            $crate::DataType::F32 => {
                type $T = f32;
                $body
            }
            $crate::DataType::Bf16 => {
                type $T = half::bf16;
                $body
            }
            $crate::DataType::F16 => {
                type $T = half::f16;
                $body
            }
            other => unreachable!("a kernel cannot take {other}"),
        }
    };
}

pub(super) use with_float;

/// What gradients are added up in, one at a time.
pub(super) trait Total: Number + From<f32> + std::ops::Add<Output = Self> {}

impl Total for f32 {}
impl Total for f64 {}
