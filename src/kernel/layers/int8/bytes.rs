//! Vectors of f32 to and from bytes, so that a row of u8 or i8 loads and stores as a row of floats does.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute_copy;

use crate::kernel::layers::integer::ROUNDER;
use crate::kernel::layers::number::{Float, Number};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::vector::{Floats, MAX_WIDTH, Quad, Vector, four};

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

/// Returns a vector whose bits are i32s.
#[inline(always)]
fn widen<V: Vector>(bytes: Bytes, is_signed: bool) -> V {
    let extend = |byte: u8| if is_signed { i32::from(byte as i8) } else { byte.into() };
    // SAFETY: a vector of each width exists only on a CPU with that arm's instructions, and no array is shorter.
    unsafe {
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
    }
}

/// Loads a whole vector's bytes, each as the bits of an i32.
///
/// # Safety
///
/// They lie at the address.
#[inline(always)]
pub(super) unsafe fn read_integers<V: Vector>(from: *const u8, is_signed: bool) -> V {
    let mut bytes = Bytes::default();
    // SAFETY: the caller vouches for the bytes, and no vector is wider than the array.
    unsafe { bytes.as_mut_ptr().copy_from_nonoverlapping(from, V::WIDTH) };
    widen(bytes, is_signed)
}

/// Loads a whole vector's bytes from each address, as the two i16s of its words.
///
/// # Safety
///
/// As for [`read_integers`].
#[inline(always)]
pub(super) unsafe fn read_pairs<V: Vector>([low, high]: [*const u8; 2], is_signed: bool) -> V {
    // SAFETY: the caller vouches for the bytes, and a vector of 8 exists only with AVX2.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if V::WIDTH == 8 {
            let bytes =
                _mm_unpacklo_epi8(_mm_loadl_epi64(low.cast()), _mm_loadl_epi64(high.cast()));
            return transmute_copy(&if is_signed {
                _mm256_cvtepi8_epi16(bytes)
            } else {
                _mm256_cvtepu8_epi16(bytes)
            });
        }
        let low = read_integers::<V>(low, is_signed);
        let low = if is_signed { low.and_bits(f32::from_bits(0xffff)) } else { low };
        low.add_bits(read_integers::<V>(high, is_signed).shift_left(16))
    }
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
                from_integers(widen::<V>(bytes, Self::MIN != 0))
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

/// Stores a piece of whole numbers from 0 to 255, to which `ROUNDER` has been added. They need no saturating.
#[inline(always)]
pub(in crate::kernel::layers) fn store_rounded<V: Vector>(
    row: Row<'_, true, u8>,
    piece: Piece,
    value: V,
) {
    let (to, count) = row.narrow(piece.start, piece.count.min(V::WIDTH)).as_sheet().extent();
    // SAFETY: `narrow` checks the bytes, which are writable and fit a vector.
    unsafe { copy_first::<V>(low_bytes(value).as_ptr(), to, count) };
}

/// Stores a whole vector in each of four rows, as a row of u8 or of i8 would. Packing all four at once is quicker.
#[inline(always)]
pub(super) fn store_four<V: Vector>(rows: Sheet<'_, true, u8>, is_signed: bool, values: Quad<V>) {
    // A value that is too low for an i32 becomes the lowest, but so would one that is too high.
    let Quad(values) = values.at_most(255.0);
    let Some(packed) = packed_four(values, is_signed) else {
        four!(|i| match is_signed {
            true => rows.cast::<i8>().row(i).store(Piece::whole::<V>(0), values[i]),
            false => rows.row(i).store(Piece::whole::<V>(0), values[i]),
        });
        return;
    };
    let elements = packed.elements();
    let bytes = Row::of(&elements).as_sheet().cast::<u8>().row(0);
    four!(|i| rows.row(i).narrow(0, V::WIDTH).copy_from(bytes.narrow(i * V::WIDTH, V::WIDTH)));
}

/// The bytes of four vectors in one, on a CPU that has instructions for that.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn packed_four<V: Vector>(values: [V; 4], is_signed: bool) -> Option<V> {
    // SAFETY: a vector of each width exists only on a CPU with that arm's instructions, and no array is shorter.
    Some(unsafe {
        match V::WIDTH {
            16 => {
                let [a, b, c, d] = four!(|i| _mm512_cvtps_epi32(transmute_copy(&values[i])));
                let (low, high) = (_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
                let bytes = if is_signed {
                    _mm512_packs_epi16(low, high)
                } else {
                    _mm512_packus_epi16(low, high)
                };
                transmute_copy::<_, V>(&bytes)
                    .permute(&[0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15])
            }
            8 => {
                let [a, b, c, d] = four!(|i| _mm256_cvtps_epi32(transmute_copy(&values[i])));
                let (low, high) = (_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
                let bytes = if is_signed {
                    _mm256_packs_epi16(low, high)
                } else {
                    _mm256_packus_epi16(low, high)
                };
                transmute_copy::<_, V>(&bytes)
                    .permute(&[0, 4, 1, 5, 2, 6, 3, 7, 0, 0, 0, 0, 0, 0, 0, 0])
            }
            _ => return None,
        }
    })
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn packed_four<V: Vector>(_: [V; 4], _: bool) -> Option<V> {
    None
}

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
