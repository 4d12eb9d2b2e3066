//! 4 elements, with the SSE2 that every x86-64 CPU has.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::{Vector, intrinsics, operators};
use crate::kernel::vector::{Floats, Indices, four};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::kernel) struct Baseline(__m128);

operators! {
    Baseline, _mm_set1_ps,
    Add::add = _mm_add_ps, Sub::sub = _mm_sub_ps, Mul::mul = _mm_mul_ps, Div::div = _mm_div_ps
}

impl Baseline {
    intrinsics! {
        fn bits(self) -> __m128i { _mm_castps_si128(self.0) }
        fn from_bits(bits: __m128i) -> Self { Self(_mm_castsi128_ps(bits)) }
        fn from_elements(elements: [f32; 4]) -> Self { Self(_mm_loadu_ps(elements.as_ptr())) }
    }
}

impl Floats for Baseline {
    type Mask = __m128;

    const FUSES: bool = false;

    #[cfg(feature = "layers")]
    intrinsics! {
        fn sqrt(self) -> Self { Self(_mm_sqrt_ps(self.0)) }
    }

    intrinsics! {
        fn mul_add(self, b: impl Into<Self>, c: impl Into<Self>) -> Self { self * b + c }
        // With a NaN, these two return their second operand.
        fn at_least(self, b: impl Into<Self>) -> Self where b { Self(_mm_max_ps(b, self.0)) }
        fn at_most(self, b: impl Into<Self>) -> Self where b { Self(_mm_min_ps(b, self.0)) }

        fn is_below(self, b: impl Into<Self>) -> __m128 where b { _mm_cmplt_ps(self.0, b) }
        fn is_above(self, b: impl Into<Self>) -> __m128 where b { _mm_cmpgt_ps(self.0, b) }
        fn is_at_most(self, b: impl Into<Self>) -> __m128 where b { _mm_cmple_ps(self.0, b) }
        fn equals(self, b: impl Into<Self>) -> __m128 where b { _mm_cmpeq_ps(self.0, b) }
        fn select(mask: __m128, a: impl Into<Self>, b: impl Into<Self>) -> Self where a, b {
            Self(_mm_or_ps(_mm_and_ps(mask, a), _mm_andnot_ps(mask, b)))
        }

        fn permute(self, indices: &Indices) -> Self {
            let elements = self.elements();
            Self::from_elements(four!(|i| elements[indices[i] as usize % 4]))
        }

        fn and_bits(self, b: impl Into<Self>) -> Self where b { Self(_mm_and_ps(self.0, b)) }
        fn add_bits(self, b: impl Into<Self>) -> Self where b {
            Self::from_bits(_mm_add_epi32(self.bits(), Self(b).bits()))
        }
        fn shift_left(self, count: i32) -> Self {
            Self::from_bits(_mm_sll_epi32(self.bits(), _mm_cvtsi32_si128(count)))
        }
        fn shift_right(self, count: i32) -> Self {
            Self::from_bits(_mm_srl_epi32(self.bits(), _mm_cvtsi32_si128(count)))
        }
    }
}

impl Vector for Baseline {
    type Halves = [u16; 4];

    #[inline(never)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    intrinsics! {
        fn first(count: usize) -> __m128 {
            _mm_castsi128_ps(_mm_cmplt_epi32(_mm_setr_epi32(0, 1, 2, 3), _mm_set1_epi32(count as i32)))
        }
        fn mask_of(bits: u16) -> __m128 {
            let own = _mm_setr_epi32(1, 2, 4, 8);
            _mm_castsi128_ps(_mm_cmpeq_epi32(_mm_and_si128(_mm_set1_epi32(bits.into()), own), own))
        }
        fn all(mask: __m128) -> bool { _mm_movemask_ps(mask) == 0xf }

        fn from_bf16(halves: [u16; 4]) -> Self {
            let halves = _mm_cvtsi64_si128(transmute::<[u16; 4], i64>(halves));
            Self::from_bits(_mm_unpacklo_epi16(_mm_setzero_si128(), halves))
        }
        fn high_halves(vectors: [Self; 2]) -> [[u16; 4]; 2] {
            let (a, b) = (_mm_srai_epi32::<16>(vectors[0].bits()), _mm_srai_epi32::<16>(vectors[1].bits()));
            transmute::<__m128i, [[u16; 4]; 2]>(_mm_packs_epi32(a, b))
        }

        unsafe fn read_bools(from: *const u8) -> __m128 {
            let (bools, zero) = (_mm_loadu_si32(from), _mm_setzero_si128());
            let bools = _mm_unpacklo_epi16(_mm_unpacklo_epi8(bools, zero), zero);
            _mm_castsi128_ps(_mm_cmpgt_epi32(bools, zero))
        }
    }

    // Out of line, since a conversion in software at every load and store would swell the kernels tenfold.
    #[inline(never)]
    fn from_f16(halves: [u16; 4]) -> Self {
        Self::from_elements(halves.map(|bits| f16::from_bits(bits).to_f32()))
    }

    #[inline(never)]
    fn to_f16(self) -> [u16; 4] {
        let elements = self.elements();
        four!(|i| f16::from_f32(elements[i]).to_bits())
    }
}

/// Asks for a cache line. Any address will do.
#[inline(always)]
pub(in crate::kernel) fn prefetch(address: *const u8) {
    // SAFETY: x86-64 includes SSE, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
}

/// Orders streamed writes before all later ones.
#[inline(always)]
pub(in crate::kernel) fn finish_streaming() {
    // SAFETY: x86-64 includes SSE.
    unsafe { _mm_sfence() };
}
