//! The few operations that `fearless_simd` lacks: an AVX2 instruction, and a portable stand-in.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, mask32x8, u16x8, u32x8};
use half::f16;

use super::{Quad, Source, WIDTH, quad};

/// Returns the value of the expression if `simd` is AVX2, which is known at compile time.
macro_rules! on_avx2 {
    ($simd:ident, |$($name:ident: $type:ty),*| -> $result:ty { $($body:tt)* }) => {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = $simd.level().as_avx2() {
            fearless_simd::kernel!(
                #[inline(always)]
                fn instruction(_avx2: Avx2, $($name: $type),*) -> $result { $($body)* }
            );
            return instruction(avx2, $($name.into()),*).simd_into($simd);
        }
    };
}

/// Whether `mul_add` is known to round once.
#[inline(always)]
pub(super) fn has_fma<S: Simd>(simd: S) -> bool {
    #[cfg(target_arch = "x86_64")]
    return simd.level().as_avx2().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The first `count` elements of a vector.
#[inline(always)]
pub(super) fn first<S: Simd>(simd: S, count: usize) -> mask32x8<S> {
    i32x8::simd_from(simd, [0, 1, 2, 3, 4, 5, 6, 7]).simd_lt(count as i32)
}

/// Reads `count` elements, and zeros for the rest.
///
/// # Safety
///
/// `count` is at most [`WIDTH`], and as many `f32`s are readable at `from`.
#[inline(always)]
pub(super) unsafe fn load_first<S: Simd>(simd: S, from: *const u8, count: usize) -> f32x8<S> {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        let wanted = first(simd, count).to_vector();
        // SAFETY: the token proves AVX2, and the instruction reads the wanted elements alone.
        return unsafe { _mm256_maskload_ps(from.cast(), wanted.into()) }.simd_into(simd);
    }
    let mut elements = [0.0; WIDTH];
    // SAFETY: the caller vouches for `from`, and `count` elements fit the array.
    unsafe { from.copy_to_nonoverlapping(elements.as_mut_ptr().cast(), 4 * count) };
    elements.simd_into(simd)
}

/// Reads `count` bytes as the low ones of an integer. They stay in registers, since a wide load of
/// narrow stores would stall.
///
/// # Safety
///
/// `count` is at most 8, and as many bytes are readable at `from`.
#[inline(always)]
pub(super) unsafe fn load_first_bytes(from: *const u8, count: usize) -> u64 {
    macro_rules! both_ends {
        ($piece:ty) => {{
            let last = count - size_of::<$piece>();
            let read =
                |at| u64::from(<$piece>::from_le_bytes(from.add(at).cast::<[u8; _]>().read()));
            read(0) | read(last) << (8 * last)
        }};
    }
    // SAFETY: each arm's piece is at most `count`, so both ends lie inside it.
    unsafe {
        if count >= 4 {
            both_ends!(u32)
        } else if count >= 2 {
            both_ends!(u16)
        } else if count == 1 {
            from.read().into()
        } else {
            0
        }
    }
}

/// Reads `count` elements of 16 bits, and zeros for the rest.
///
/// # Safety
///
/// `count` is at most [`WIDTH`], and as many elements are readable at `from`.
#[inline(always)]
pub(super) unsafe fn load_first_halves<S: Simd>(
    simd: S,
    from: *const u8,
    count: usize,
) -> u16x8<S> {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        // SAFETY: the token proves AVX2. The masked load reads the whole pairs alone, and an odd
        // count has a last element.
        return unsafe {
            let pairs =
                _mm_cmpgt_epi32(_mm_set1_epi32(count as i32 / 2), _mm_setr_epi32(0, 1, 2, 3));
            let bits = _mm_maskload_epi32(from.cast(), pairs);
            if count.is_multiple_of(2) {
                bits
            } else {
                let last = _mm_set1_epi16(from.cast::<i16>().add(count - 1).read());
                let indices = _mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8);
                _mm_blendv_epi8(bits, last, _mm_cmpeq_epi16(indices, _mm_set1_epi16(count as i16)))
            }
        }
        .simd_into(simd);
    }
    let mut elements = [0; WIDTH];
    // SAFETY: the caller vouches for `from`, and `count` elements fit the array.
    unsafe { from.copy_to_nonoverlapping(elements.as_mut_ptr().cast(), 2 * count) };
    elements.simd_into(simd)
}

#[inline(always)]
pub(super) fn widen_bf16<S: Simd>(simd: S, bits: u16x8<S>) -> f32x8<S> {
    on_avx2!(simd, |bits: __m128i| -> __m256 {
        // One shuffle, since a load can fill both halves for nothing.
        let order = _mm256_setr_epi16(
            -1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xb0a, -1, 0xd0c, -1, 0xf0e,
        );
        _mm256_castsi256_ps(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bits), order))
    });
    let (low, high) = bits.widen();
    (low.combine(high) << 16).bitcast()
}

/// Rounds to the nearest, ties to even.
#[inline(always)]
pub(super) fn narrow_bf16<S: Simd>(value: Quad<S>, source: Source) -> [[u16; WIDTH]; 4] {
    let high = quad!(|i| {
        let bits: u32x8<S> = value[i].bitcast();
        let rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
        match source {
            // Rounding could carry a NaN's payload into infinity.
            Source::Any => value[i].is_nan().select(u32x8::splat(bits.simd, 0x7fc0), rounded),
            Source::Computed => rounded,
            Source::Selected => bits >> 16,
        }
    });
    let ((a, b), (c, d)) =
        (high[0].relaxed_narrow(high[1]).split(), high[2].relaxed_narrow(high[3]).split());
    [*a, *b, *c, *d]
}

#[inline(always)]
pub(super) fn widen_f16<S: Simd>(simd: S, bits: u16x8<S>) -> f32x8<S> {
    on_avx2!(simd, |bits: __m128i| -> __m256 { _mm256_cvtph_ps(bits) });
    convert_each(*bits, |bits| f16::from_bits(bits).to_f32()).simd_into(simd)
}

#[inline(always)]
pub(super) fn narrow_f16<S: Simd>(simd: S, value: f32x8<S>) -> u16x8<S> {
    on_avx2!(simd, |value: __m256| -> __m128i {
        _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value)
    });
    convert_each(*value, |value| f16::from_f32(value).to_bits()).simd_into(simd)
}

/// Out of line, since a conversion in software at every load and store would swell the kernels tenfold.
#[inline(never)]
fn convert_each<T, U>(elements: [T; WIDTH], convert: impl Fn(T) -> U) -> [U; WIDTH] {
    elements.map(convert)
}

#[inline(always)]
pub(super) fn widen_bytes<S: Simd>(simd: S, bytes: [u8; WIDTH]) -> i32x8<S> {
    on_avx2!(simd, |bytes: [u8; WIDTH]| -> __m256i {
        _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_ne_bytes(bytes)))
    });
    i32x8::from_fn(simd, |i| bytes[i].into())
}

/// Element `i` of the result is element `indices[i]` of `value`.
#[inline(always)]
pub(in crate::kernel) fn permute<S: Simd>(simd: S, value: f32x8<S>, indices: i32x8<S>) -> f32x8<S> {
    on_avx2!(simd, |value: __m256, indices: __m256i| -> __m256 {
        _mm256_permutevar8x32_ps(value, indices)
    });
    f32x8::from_fn(simd, |i| value[indices[i] as usize % WIDTH])
}

/// Reads an 8×8 square of 4-byte elements, and returns its columns.
///
/// # Safety
///
/// Eight rows of 32 bytes, `pitch` bytes apart, are readable at `from`.
#[inline(always)]
pub(in crate::kernel) unsafe fn transpose<S: Simd>(
    simd: S,
    from: *const u8,
    pitch: usize,
) -> [f32x8<S>; WIDTH] {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        let mut columns = [f32x8::splat(simd, 0.0); WIDTH];
        for half in 0..2 {
            // SAFETY: the token proves AVX2, and each load is half of one of the caller's rows.
            let quarter = unsafe {
                // Loading rows `i` and `i + 4` side by side spares the shuffles across halves.
                let [a, b, c, d] = quad!(|row| {
                    let upper = from.add(row * pitch + 16 * half);
                    _mm256_loadu2_m128(upper.add(4 * pitch).cast(), upper.cast())
                });
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                [
                    _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
                ]
            };
            for (i, column) in quarter.into_iter().enumerate() {
                columns[4 * half + i] = column.simd_into(simd);
            }
        }
        return columns;
    }
    std::array::from_fn(|column| {
        // SAFETY: the element lies in the caller's square.
        f32x8::from_fn(simd, |row| unsafe {
            from.add(row * pitch + 4 * column).cast::<f32>().read_unaligned()
        })
    })
}

/// Asks for a cache line. Any address will do.
#[inline(always)]
pub(in crate::kernel) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: x86-64 includes SSE, and a prefetch never faults.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Writes past the cache. [`finish_streaming`] must follow before anything else touches the bytes.
///
/// # Safety
///
/// `to` is writable for a `T`, whose size is a multiple of 32, and aligned to 32 bytes.
#[inline(always)]
pub(super) unsafe fn stream<S: Simd, T: Copy>(simd: S, to: *mut T, value: T) {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        let (from, to) = ((&raw const value).cast::<__m256i>(), to.cast::<__m256i>());
        for piece in 0..size_of::<T>() / 32 {
            // SAFETY: the token proves AVX2, and each piece lies inside a `T`.
            unsafe { _mm256_stream_si256(to.add(piece), from.add(piece).read_unaligned()) };
        }
        return;
    }
    // SAFETY: the caller vouches for `to`.
    unsafe { to.write(value) };
}

/// Orders streamed writes before all later ones.
#[inline(always)]
pub(super) fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: x86-64 includes SSE.
    unsafe {
        _mm_sfence();
    }
}
