//! 8 elements, with AVX2, FMA and F16C. Tails are not written by masked stores, which are slow on AMD.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Vector, intrinsics, operators};
use crate::kernel::vector::{Floats, Indices, four};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::kernel) struct Avx2(__m256);

operators! {
    Avx2, _mm256_set1_ps,
    Add::add = _mm256_add_ps, Sub::sub = _mm256_sub_ps, Mul::mul = _mm256_mul_ps, Div::div = _mm256_div_ps
}

impl Avx2 {
    intrinsics! {
        fn bits(self) -> __m256i { _mm256_castps_si256(self.0) }
        fn from_bits(bits: __m256i) -> Self { Self(_mm256_castsi256_ps(bits)) }
    }
}

impl Floats for Avx2 {
    type Mask = __m256;

    const FUSES: bool = true;

    #[cfg(feature = "layers")]
    intrinsics! {
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
    }

    intrinsics! {
        fn mul_add(self, b: impl Into<Self>, c: impl Into<Self>) -> Self where b, c {
            Self(_mm256_fmadd_ps(self.0, b, c))
        }
        // With a NaN, these two return their second operand.
        fn at_least(self, b: impl Into<Self>) -> Self where b { Self(_mm256_max_ps(b, self.0)) }
        fn at_most(self, b: impl Into<Self>) -> Self where b { Self(_mm256_min_ps(b, self.0)) }

        fn is_below(self, b: impl Into<Self>) -> __m256 where b { _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, b) }
        fn is_above(self, b: impl Into<Self>) -> __m256 where b { _mm256_cmp_ps::<_CMP_GT_OQ>(self.0, b) }
        fn is_at_most(self, b: impl Into<Self>) -> __m256 where b { _mm256_cmp_ps::<_CMP_LE_OQ>(self.0, b) }
        fn equals(self, b: impl Into<Self>) -> __m256 where b { _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, b) }
        fn select(mask: __m256, a: impl Into<Self>, b: impl Into<Self>) -> Self where a, b {
            Self(_mm256_blendv_ps(b, a, mask))
        }

        fn permute(self, indices: &Indices) -> Self {
            Self(_mm256_permutevar8x32_ps(self.0, _mm256_loadu_si256(indices.as_ptr().cast())))
        }

        fn and_bits(self, b: impl Into<Self>) -> Self where b { Self(_mm256_and_ps(self.0, b)) }
        fn add_bits(self, b: impl Into<Self>) -> Self where b {
            Self::from_bits(_mm256_add_epi32(self.bits(), Self(b).bits()))
        }
        fn shift_left(self, count: i32) -> Self {
            Self::from_bits(_mm256_sll_epi32(self.bits(), _mm_cvtsi32_si128(count)))
        }
        fn shift_right(self, count: i32) -> Self {
            Self::from_bits(_mm256_srl_epi32(self.bits(), _mm_cvtsi32_si128(count)))
        }
    }
}

/// The masks of the first 0 to 8 elements, each within a cache line.
#[repr(align(32))]
struct Masks([[i32; 8]; 16]);

static FIRST: Masks = {
    let (mut masks, mut index) = ([[0; 8]; 16], 0);
    while index < 9 * 8 {
        masks[index / 8][index % 8] = -((index % 8 < index / 8) as i32);
        index += 1;
    }
    Masks(masks)
};

impl Vector for Avx2 {
    type Halves = __m128i;

    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn on_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `with_vector` found these features.
        unsafe { on_avx2(work) }
    }

    intrinsics! {
        fn first(count: usize) -> __m256 {
            _mm256_loadu_ps(FIRST.0[count % FIRST.0.len()].as_ptr().cast())
        }
        fn mask_of(bits: u16) -> __m256 {
            let own = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
            let found = _mm256_and_si256(_mm256_set1_epi32(bits.into()), own);
            _mm256_castsi256_ps(_mm256_cmpeq_epi32(found, own))
        }
        fn all(mask: __m256) -> bool { _mm256_movemask_ps(mask) == 0xff }

        // One shuffle, since a load can fill both halves for nothing.
        fn from_bf16(halves: __m128i) -> Self {
            let order = _mm256_setr_epi16(
                -1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xb0a, -1, 0xd0c, -1, 0xf0e,
            );
            Self::from_bits(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(halves), order))
        }
        fn high_halves(vectors: [Self; 2]) -> [__m128i; 2] {
            let (a, b) = (vectors[0].shift_right(16).bits(), vectors[1].shift_right(16).bits());
            transmute::<__m256i, [__m128i; 2]>(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(a, b)))
        }
        fn from_f16(halves: __m128i) -> Self { Self(_mm256_cvtph_ps(halves)) }
        // Kept in a register, since converting straight into memory is slow on Intel.
        fn to_f16(self) -> __m128i {
            let mut halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0);
            asm!("/* {} */", inout(xmm_reg) halves, options(pure, nomem, nostack, preserves_flags));
            halves
        }

        unsafe fn read_bools(from: *const u8) -> __m256 {
            let bools = _mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()));
            _mm256_castsi256_ps(_mm256_cmpgt_epi32(bools, _mm256_setzero_si256()))
        }
        unsafe fn read_first(from: *const u8, count: usize) -> Self {
            Self(_mm256_maskload_ps(from.cast(), _mm256_castps_si256(Self::first(count))))
        }
        // The masked load reads the whole pairs alone, and an odd count has a last element.
        unsafe fn read_first_halves(from: *const u8, count: usize) -> __m128i {
            let pairs = _mm_castps_si128(_mm256_castps256_ps128(Self::first(count / 2)));
            let halves = _mm_maskload_epi32(from.cast(), pairs);
            if count.is_multiple_of(2) {
                return halves;
            }
            let last = _mm_set1_epi16(from.cast::<i16>().add(count - 1).read());
            let counts = _mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8);
            _mm_blendv_epi8(halves, last, _mm_cmpeq_epi16(counts, _mm_set1_epi16(count as i16)))
        }
        unsafe fn stream(self, to: *mut u8) { _mm256_stream_ps(to.cast(), self.0) }
        unsafe fn stream_halves(halves: __m128i, to: *mut u8) { _mm_stream_si128(to.cast(), halves) }

        unsafe fn transpose(from: (*const u8, usize), to: (*mut u8, usize)) {
            for half in 0..2 {
                // Loading rows `i` and `i + 4` side by side spares the shuffles across halves.
                let [a, b, c, d] = four!(|row| {
                    let upper = from.0.add(row * from.1 + 16 * half);
                    _mm256_loadu2_m128(upper.add(4 * from.1).cast(), upper.cast())
                });
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let columns = [
                    _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
                four!(|i| _mm256_storeu_ps(to.0.add((4 * half + i) * to.1).cast(), columns[i]));
            }
        }
    }
}
