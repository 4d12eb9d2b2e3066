//! What only the layers' kernels need of an instruction set, so that the core compiles none of it.
#![allow(unsafe_code)]

use std::mem::transmute;

use super::{Vector, intrinsics};
use crate::kernel::vector::{Indices, MAX_WIDTH};

/// The permutation that repeats each element of a vector's first half.
pub(in crate::kernel) const TWICE_EACH: Indices = [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7];

pub(in crate::kernel) trait WideVector: Vector {
    /// A register of f64s, which are half as many.
    type Register: Doubles;

    fn widen(self) -> Wide<Self>;
    fn narrow(wide: Wide<Self>) -> Self;

    /// Element `i` becomes element `indices[i]` of the two vectors, which lie end to end.
    #[inline(always)]
    fn permute_pair([low, high]: [Self; 2], indices: &Indices) -> Self {
        // SAFETY: no vector is wider than the array, and any bits are a vector.
        let bits = unsafe { indices.as_ptr().cast::<Self>().read_unaligned() };
        // The bit that tells the two apart moves into the exponent, so that no denormal is compared.
        let is_low = bits.and_bits(f32::from_bits(Self::WIDTH as u32)).shift_left(23).equals(0.0);
        Self::select(is_low, low.permute(indices), high.permute(indices))
    }
}

pub(in crate::kernel) trait Doubles: Copy {
    fn splat(value: f64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The sum of the elements.
    fn total(self) -> f64;
}

/// The elements of a vector as f64s.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::kernel) struct Wide<V: WideVector>([V::Register; 2]);

impl<V: WideVector> Wide<V> {
    #[inline(always)]
    pub(in crate::kernel) fn splat(value: f64) -> Self {
        Self([V::Register::splat(value); 2])
    }

    #[inline(always)]
    pub(in crate::kernel) fn plus(self, Self([low, high]): Self) -> Self {
        Self([self.0[0].plus(low), self.0[1].plus(high)])
    }

    #[inline(always)]
    pub(in crate::kernel) fn minus(self, Self([low, high]): Self) -> Self {
        Self([self.0[0].minus(low), self.0[1].minus(high)])
    }

    #[inline(always)]
    pub(in crate::kernel) fn mul_add(self, Self(factor): Self, Self(addend): Self) -> Self {
        Self([self.0[0].mul_add(factor[0], addend[0]), self.0[1].mul_add(factor[1], addend[1])])
    }

    #[inline(always)]
    pub(in crate::kernel) fn total(self) -> f64 {
        self.0[0].plus(self.0[1]).total()
    }

    /// The elements, then zeros.
    #[inline(always)]
    pub(in crate::kernel) fn elements(self) -> [f64; MAX_WIDTH] {
        let mut elements = [0.0; MAX_WIDTH];
        // SAFETY: no vector has more elements than the array.
        unsafe { elements.as_mut_ptr().cast::<Self>().write_unaligned(self) };
        elements
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::*;
    use crate::kernel::vector::isa::avx2::Avx2;
    use crate::kernel::vector::isa::avx512::Avx512;
    use crate::kernel::vector::isa::baseline::Baseline;

    impl Doubles for __m512d {
        intrinsics! {
            fn splat(value: f64) -> Self { _mm512_set1_pd(value) }
            fn plus(self, other: Self) -> Self { _mm512_add_pd(self, other) }
            fn minus(self, other: Self) -> Self { _mm512_sub_pd(self, other) }
            fn mul_add(self, b: Self, c: Self) -> Self { _mm512_fmadd_pd(self, b, c) }
            fn total(self) -> f64 {
                _mm512_castpd512_pd256(self).plus(_mm512_extractf64x4_pd::<1>(self)).total()
            }
        }
    }

    impl WideVector for Avx512 {
        type Register = __m512d;

        intrinsics! {
            fn widen(self) -> Wide<Self> {
                let [low, high] = transmute::<Self, [__m256; 2]>(self);
                Wide([_mm512_cvtps_pd(low), _mm512_cvtps_pd(high)])
            }
            fn narrow(wide: Wide<Self>) -> Self {
                transmute::<[__m256; 2], Self>([_mm512_cvtpd_ps(wide.0[0]), _mm512_cvtpd_ps(wide.0[1])])
            }
            fn permute_pair(pair: [Self; 2], indices: &Indices) -> Self {
                let [low, high] = transmute::<[Self; 2], [__m512; 2]>(pair);
                let indices = _mm512_loadu_si512(indices.as_ptr().cast());
                transmute::<__m512, Self>(_mm512_permutex2var_ps(low, indices, high))
            }
        }
    }

    impl Doubles for __m256d {
        intrinsics! {
            fn splat(value: f64) -> Self { _mm256_set1_pd(value) }
            fn plus(self, other: Self) -> Self { _mm256_add_pd(self, other) }
            fn minus(self, other: Self) -> Self { _mm256_sub_pd(self, other) }
            fn mul_add(self, b: Self, c: Self) -> Self { _mm256_fmadd_pd(self, b, c) }
            fn total(self) -> f64 {
                _mm256_castpd256_pd128(self).plus(_mm256_extractf128_pd::<1>(self)).total()
            }
        }
    }

    impl WideVector for Avx2 {
        type Register = __m256d;

        intrinsics! {
            fn widen(self) -> Wide<Self> {
                let [low, high] = transmute::<Self, [__m128; 2]>(self);
                Wide([_mm256_cvtps_pd(low), _mm256_cvtps_pd(high)])
            }
            fn narrow(wide: Wide<Self>) -> Self {
                transmute::<[__m128; 2], Self>([_mm256_cvtpd_ps(wide.0[0]), _mm256_cvtpd_ps(wide.0[1])])
            }
        }
    }

    impl Doubles for __m128d {
        intrinsics! {
            fn splat(value: f64) -> Self { _mm_set1_pd(value) }
            fn plus(self, other: Self) -> Self { _mm_add_pd(self, other) }
            fn minus(self, other: Self) -> Self { _mm_sub_pd(self, other) }
            fn mul_add(self, b: Self, c: Self) -> Self { _mm_add_pd(_mm_mul_pd(self, b), c) }
            fn total(self) -> f64 { _mm_cvtsd_f64(self.plus(_mm_unpackhi_pd(self, self))) }
        }
    }

    impl WideVector for Baseline {
        type Register = __m128d;

        intrinsics! {
            fn widen(self) -> Wide<Self> {
                let all = transmute::<Self, __m128>(self);
                Wide([_mm_cvtps_pd(all), _mm_cvtps_pd(_mm_movehl_ps(all, all))])
            }
            fn narrow(wide: Wide<Self>) -> Self {
                transmute::<__m128, Self>(_mm_movelh_ps(_mm_cvtpd_ps(wide.0[0]), _mm_cvtpd_ps(wide.0[1])))
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use super::*;
    use crate::kernel::vector::isa::baseline::Baseline;

    impl Doubles for float64x2_t {
        intrinsics! {
            fn splat(value: f64) -> Self { vdupq_n_f64(value) }
            fn plus(self, other: Self) -> Self { vaddq_f64(self, other) }
            fn minus(self, other: Self) -> Self { vsubq_f64(self, other) }
            fn mul_add(self, b: Self, c: Self) -> Self { vfmaq_f64(c, self, b) }
            fn total(self) -> f64 { vaddvq_f64(self) }
        }
    }

    impl WideVector for Baseline {
        type Register = float64x2_t;

        intrinsics! {
            fn widen(self) -> Wide<Self> {
                let all = transmute::<Self, float32x4_t>(self);
                Wide([vcvt_f64_f32(vget_low_f32(all)), vcvt_high_f64_f32(all)])
            }
            fn narrow(wide: Wide<Self>) -> Self {
                transmute::<float32x4_t, Self>(vcvt_high_f32_f64(vcvt_f32_f64(wide.0[0]), wide.0[1]))
            }
        }
    }
}
