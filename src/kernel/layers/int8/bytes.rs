//! Vectors of f32 to and from bytes, so that a row of u8 or i8 loads and stores as a row of floats does.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute_copy;

use crate::kernel::layers::number::{Float, Number};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::Row;
use crate::kernel::vector::{MAX_WIDTH, Vector};

/// Adding this rounds a small f32 to a whole number, and leaves that in the low bits.
pub(super) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// The bit that tells an i8 from the u8 that is larger by 128.
pub(super) const SIGN: u8 = 0x80;

type Bytes = [u8; MAX_WIDTH];

impl Number for i8 {}

/// Converts a vector whose bits are i32s.
#[inline(always)]
pub(super) fn from_integers<V: Vector>(integers: V) -> V {
    // SAFETY: a vector of each width exists only on a CPU with that arm's instructions, and no array is shorter.
    unsafe {
        match V::WIDTH {
            #[cfg(target_arch = "x86_64")]
            16 => transmute_copy(&_mm512_cvtepi32_ps(transmute_copy(&integers))),
            #[cfg(target_arch = "x86_64")]
            8 => transmute_copy(&_mm256_cvtepi32_ps(transmute_copy(&integers))),
            _ => transmute_copy(&integers.elements().map(|bits| bits.to_bits() as i32 as f32)),
        }
    }
}

#[inline(always)]
fn widen<V: Vector>(bytes: Bytes, is_signed: bool) -> V {
    let extend = |byte: u8| if is_signed { i32::from(byte as i8) } else { byte.into() };
    // SAFETY: a vector of each width exists only on a CPU with that arm's instructions, and no array is shorter.
    from_integers::<V>(unsafe {
        match (V::WIDTH, is_signed) {
            #[cfg(target_arch = "x86_64")]
            (16, true) => transmute_copy(&_mm512_cvtepi8_epi32(transmute_copy(&bytes))),
            #[cfg(target_arch = "x86_64")]
            (16, false) => transmute_copy(&_mm512_cvtepu8_epi32(transmute_copy(&bytes))),
            #[cfg(target_arch = "x86_64")]
            (8, true) => transmute_copy(&_mm256_cvtepi8_epi32(transmute_copy(&bytes))),
            #[cfg(target_arch = "x86_64")]
            (8, false) => transmute_copy(&_mm256_cvtepu8_epi32(transmute_copy(&bytes))),
            _ => transmute_copy(&bytes.map(extend)),
        }
    })
}

/// The lowest byte of each element's bits.
#[inline(always)]
fn low_bytes<V: Vector>(value: V) -> Bytes {
    match V::WIDTH {
        // SAFETY: this vector exists only with AVX-512.
        #[cfg(target_arch = "x86_64")]
        16 => unsafe { transmute_copy(&_mm512_cvtepi32_epi8(transmute_copy(&value))) },
        // SAFETY: this vector exists only with AVX2.
        #[cfg(target_arch = "x86_64")]
        8 => unsafe {
            let fours = _mm256_shuffle_epi8(transmute_copy(&value), _mm256_set1_epi32(0x0c08_0400));
            let [low, high]: [__m128i; 2] = transmute_copy(&fours);
            transmute_copy(&_mm_unpacklo_epi32(low, high))
        },
        _ => {
            let elements = value.elements();
            from_fn(|index| elements[index].to_bits() as u8)
        }
    }
}

/// # Safety
///
/// `count` bytes, which fit a vector, lie at both addresses.
#[inline(always)]
unsafe fn copy_first<V: Vector>(from: *const u8, to: *mut u8, count: usize) {
    // SAFETY: the caller vouches for the bytes, and a vector of 16 exists only with AVX-512.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if V::WIDTH == 16 && count < 16 {
            let mask = !(u16::MAX << count);
            return _mm_mask_storeu_epi8(to.cast(), mask, _mm_maskz_loadu_epi8(mask, from.cast()));
        }
        to.copy_from_nonoverlapping(from, count);
    }
}

macro_rules! bytes_as_floats {
    ($($byte:ty),*) => {$(
        /// Writing rounds ties to even, and saturates. The value must not be NaN.
        impl Float for $byte {
            #[inline(always)]
            unsafe fn read<V: Vector>(from: *const Self) -> V {
                // SAFETY: the caller vouches for the elements.
                unsafe { Self::read_first(from, V::WIDTH) }
            }

            #[inline(always)]
            unsafe fn read_first<V: Vector>(from: *const Self, count: usize) -> V {
                let mut bytes = Bytes::default();
                // SAFETY: the caller vouches for the elements, and no vector is wider than the array.
                unsafe { copy_first::<V>(from.cast(), bytes.as_mut_ptr(), count) };
                widen(bytes, Self::MIN != 0)
            }

            #[inline(always)]
            unsafe fn write<V: Vector>(to: *mut Self, value: V) {
                // SAFETY: the caller vouches for the elements.
                unsafe { Self::write_first(to, V::WIDTH, value) };
            }

            #[inline(always)]
            unsafe fn write_first<V: Vector>(to: *mut Self, count: usize, value: V) {
                let saturated = value.at_least(f32::from(Self::MIN)).at_most(f32::from(Self::MAX));
                // SAFETY: the caller vouches for the elements, and no vector is wider than the array.
                unsafe { copy_first::<V>(low_bytes(saturated + ROUNDER).as_ptr(), to.cast(), count) };
            }
        }
    )*};
}

bytes_as_floats!(u8, i8);

/// Evaluates `$body` with `$T` as u8 or i8 for those types, and as f32 for any float, which a plan has widened.
macro_rules! with_element {
    ($data_type:expr, $T:ident => $body:expr) => {
        match $data_type {
            $crate::DataType::U8 => {
                type $T = u8;
                $body
            }
            $crate::DataType::I8 => {
                type $T = i8;
                $body
            }
            _ => {
                type $T = f32;
                $body
            }
        }
    };
}

pub(super) use with_element;

/// Loads a piece of a row that has a value for each column, or one for all. `absent` stands for a missing row.
#[inline(always)]
pub(super) fn load_or_repeat<V: Vector>(row: Option<Row<'_>>, piece: Piece, absent: f32) -> V {
    match row {
        Some(row) if row.len() > 1 => row.load(piece),
        Some(row) => row.get(0).into(),
        None => absent.into(),
    }
}

#[inline(always)]
pub(super) fn fill(row: Row<'_, true, u8>, byte: u8) {
    (0..row.len()).for_each(|index| row.set(index, byte));
}

/// Turns each i8 into the u8 that is larger by 128, or the reverse.
#[inline(always)]
pub(super) fn flip_signs(row: Row<'_, true, u8>) {
    (0..row.len()).for_each(|index| row.set(index, row.get(index) ^ SIGN));
}
