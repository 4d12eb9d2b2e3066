//! 16 elements, with the parts of AVX-512 that Skylake's servers have.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::avx2::Avx2;
use super::{Vector, intrinsics, operators};
use crate::kernel::vector::{Floats, Indices};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::kernel) struct Avx512(__m512);

operators! {
    Avx512, _mm512_set1_ps,
    Add::add = _mm512_add_ps, Sub::sub = _mm512_sub_ps, Mul::mul = _mm512_mul_ps, Div::div = _mm512_div_ps
}

impl Avx512 {
    intrinsics! {
        fn bits(self) -> __m512i { _mm512_castps_si512(self.0) }
        fn from_bits(bits: __m512i) -> Self { Self(_mm512_castsi512_ps(bits)) }
    }
}

impl Floats for Avx512 {
    type Mask = __mmask16;

    const FUSES: bool = true;
    const SCALES_FREELY: bool = true;

    #[cfg(feature = "layers")]
    intrinsics! {
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
    }

    intrinsics! {
        fn mul_add(self, b: impl Into<Self>, c: impl Into<Self>) -> Self where b, c {
            Self(_mm512_fmadd_ps(self.0, b, c))
        }
        // With a NaN, these two return their second operand.
        fn at_least(self, b: impl Into<Self>) -> Self where b { Self(_mm512_max_ps(b, self.0)) }
        fn at_most(self, b: impl Into<Self>) -> Self where b { Self(_mm512_min_ps(b, self.0)) }

        fn is_below(self, b: impl Into<Self>) -> __mmask16 where b {
            _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, b)
        }
        fn is_above(self, b: impl Into<Self>) -> __mmask16 where b {
            _mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, b)
        }
        fn is_at_most(self, b: impl Into<Self>) -> __mmask16 where b {
            _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, b)
        }
        fn equals(self, b: impl Into<Self>) -> __mmask16 where b {
            _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, b)
        }
        fn select(mask: __mmask16, a: impl Into<Self>, b: impl Into<Self>) -> Self where a, b {
            Self(_mm512_mask_blend_ps(mask, b, a))
        }

        fn permute(self, indices: &Indices) -> Self {
            Self(_mm512_permutexvar_ps(_mm512_loadu_si512(indices.as_ptr().cast()), self.0))
        }

        fn and_bits(self, b: impl Into<Self>) -> Self where b { Self(_mm512_and_ps(self.0, b)) }
        fn add_bits(self, b: impl Into<Self>) -> Self where b {
            Self::from_bits(_mm512_add_epi32(self.bits(), Self(b).bits()))
        }
        fn shift_left(self, count: i32) -> Self {
            Self::from_bits(_mm512_sll_epi32(self.bits(), _mm_cvtsi32_si128(count)))
        }
        fn shift_right(self, count: i32) -> Self {
            Self::from_bits(_mm512_srl_epi32(self.bits(), _mm_cvtsi32_si128(count)))
        }

        // The mask also spares the slow path of denormal results.
        fn scale(self, n: Self, _biased: Self) -> Self {
            let is_normal = _mm512_cmp_ps_mask::<_CMP_NLT_UQ>(n.0, _mm512_set1_ps(-125.0));
            Self(_mm512_maskz_scalef_ps(is_normal, self.0, n.0))
        }
    }
}

/// A mask comes from memory without the vector unit, which one from a register would occupy.
static FIRST: [__mmask16; 32] = {
    let (mut masks, mut count) = ([0; 32], 0);
    while count <= 16 {
        masks[count] = ((1_u32 << count) - 1) as u16;
        count += 1;
    }
    masks
};

impl Vector for Avx512 {
    type Halves = __m256i;

    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn on_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `with_vector` found these features.
        unsafe { on_avx512(work) }
    }

    #[cfg(feature = "layers")]
    intrinsics! {
        fn high_half(self) -> __m256i { _mm512_cvtepi32_epi16(self.shift_right(16).bits()) }
    }

    intrinsics! {
        fn first(count: usize) -> __mmask16 { FIRST[count % FIRST.len()] }
        fn mask_of(bits: u16) -> __mmask16 { bits }
        fn all(mask: __mmask16) -> bool { mask == !0 }

        fn from_bf16(halves: __m256i) -> Self {
            Self::from_bits(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves)))
        }
        fn high_halves(vectors: [Self; 2]) -> [__m256i; 2] {
            let (a, b) = (vectors[0].shift_right(16).bits(), vectors[1].shift_right(16).bits());
            let order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
            transmute::<__m512i, [__m256i; 2]>(_mm512_permutexvar_epi64(order, _mm512_packus_epi32(a, b)))
        }
        fn from_f16(halves: __m256i) -> Self { Self(_mm512_cvtph_ps(halves)) }
        fn to_f16(self) -> __m256i {
            _mm512_cvtps_ph::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)
        }

        unsafe fn read_bools(from: *const u8) -> __mmask16 {
            let bools = _mm_loadu_si128(from.cast());
            _mm_test_epi8_mask(bools, bools)
        }
        unsafe fn read_first_bools(from: *const u8, count: usize) -> __mmask16 {
            let bools = _mm_maskz_loadu_epi8(Self::first(count), from.cast());
            _mm_test_epi8_mask(bools, bools)
        }
        unsafe fn read_first(from: *const u8, count: usize) -> Self {
            Self(_mm512_maskz_loadu_ps(Self::first(count), from.cast()))
        }
        unsafe fn read_first_halves(from: *const u8, count: usize) -> __m256i {
            _mm256_maskz_loadu_epi16(Self::first(count), from.cast())
        }
        unsafe fn write_first(self, to: *mut u8, count: usize) {
            _mm512_mask_storeu_ps(to.cast(), Self::first(count), self.0)
        }
        unsafe fn write_first_halves(halves: __m256i, to: *mut u8, count: usize) {
            _mm256_mask_storeu_epi16(to.cast(), Self::first(count), halves)
        }
        unsafe fn stream(self, to: *mut u8) { _mm512_stream_ps(to.cast(), self.0) }
        unsafe fn stream_halves(halves: __m256i, to: *mut u8) { _mm256_stream_si256(to.cast(), halves) }
        unsafe fn transpose(from: (*const u8, usize), to: (*mut u8, usize)) { Avx2::transpose(from, to) }
    }
}
