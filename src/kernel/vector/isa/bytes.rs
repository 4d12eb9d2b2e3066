//! The instructions that multiply bytes. Each gives the exact sums, in i32.
//!
//! oneDNN's code for CPUs without VNNI adds pairs of products in i16, which saturates. Ours widens the bytes first.
#![allow(unsafe_code)]

use super::Vector;
use super::multiplier::Multiplier;

/// Multiplies words of four u8s in a by words of four i8s in b. With two `PARTS`, a comes as words of two i16s: the
/// even bytes, and then the odd ones.
pub(in crate::kernel) trait ByteMultiplier: Multiplier {
    /// Adds the products of bytes below 16 with i8s to a partial sum, which holds those of up to 8 calls.
    fn mul_add_nibbles(
        nibbles: Self::Vector,
        signed: Self::Vector,
        partial: Self::Vector,
    ) -> Self::Vector;

    /// Adds the products of words of two i16s.
    fn mul_add_pairs(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;

    /// The i32s of a partial sum.
    #[inline(always)]
    fn complete(partial: Self::Vector) -> Self::Vector {
        partial
    }

    /// Converts i32s to f32s.
    fn to_floats(sums: Self::Vector) -> Self::Vector;
}

/// Evaluates `$body` with `$M` as this CPU's multiplier of bytes.
macro_rules! with_byte_multiplier {
    ($M:ident => $body:expr) => {{
        use $crate::kernel::vector::isa::bytes;
        use $crate::runtime::cpu::{InstructionSet, Vnni};
        match (InstructionSet::current(), Vnni::current()) {
            #[cfg(target_arch = "x86_64")]
            (_, Vnni::Avx512) => {
                type $M = bytes::x86::Avx512Vnni;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            (InstructionSet::Avx512, _) => {
                type $M = bytes::x86::Avx512Widened;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            (_, Vnni::Avx2) => {
                type $M = bytes::x86::Avx2Vnni;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            (InstructionSet::Avx2, _) => {
                type $M = bytes::x86::Avx2Widened;
                $body
            }
            _ => {
                type $M = bytes::PortableBytes;
                $body
            }
        }
    }};
}

pub(in crate::kernel) use with_byte_multiplier;

/// The sums in a vector of that multiplier.
pub(in crate::kernel) fn byte_lanes() -> usize {
    with_byte_multiplier!(M => <M as Multiplier>::Vector::WIDTH)
}

/// Plain loops, which the compiler vectorises for the baseline.
pub(in crate::kernel) struct PortableBytes;

mod portable {
    use std::mem::transmute;

    use super::*;
    use crate::kernel::vector::Floats;
    use crate::kernel::vector::isa::baseline::Baseline;
    use crate::kernel::vector::isa::intrinsics;

    impl Multiplier for PortableBytes {
        type Vector = Baseline;

        intrinsics! {
            fn mul_add(a: Baseline, b: Baseline, sum: Baseline) -> Baseline {
                let (a, b) = (transmute::<Baseline, [u8; 16]>(a), transmute::<Baseline, [i8; 16]>(b));
                let mut sums = transmute::<Baseline, [i32; 4]>(sum);
                for byte in 0..16 {
                    sums[byte / 4] = sums[byte / 4].wrapping_add(i32::from(a[byte]) * i32::from(b[byte]));
                }
                transmute::<[i32; 4], Baseline>(sums)
            }
            fn add(first: Baseline, second: Baseline) -> Baseline { first.add_bits(second) }
        }
    }

    impl ByteMultiplier for PortableBytes {
        intrinsics! {
            fn mul_add_nibbles(a: Baseline, b: Baseline, sum: Baseline) -> Baseline { Self::mul_add(a, b, sum) }
            fn mul_add_pairs(a: Baseline, b: Baseline, sum: Baseline) -> Baseline {
                let [a, b] = transmute::<[Baseline; 2], [[i16; 8]; 2]>([a, b]);
                let product = |at: usize| i32::from(a[at]) * i32::from(b[at]);
                let pairs = [0, 2, 4, 6].map(|at| product(at).wrapping_add(product(at + 1)));
                sum.add_bits(transmute::<[i32; 4], Baseline>(pairs))
            }
            fn to_floats(sums: Baseline) -> Baseline {
                transmute::<[f32; 4], Baseline>(transmute::<Baseline, [i32; 4]>(sums).map(|sum| sum as f32))
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(in crate::kernel) mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::*;
    use crate::kernel::vector::Floats;
    use crate::kernel::vector::isa::avx2::Avx2;
    use crate::kernel::vector::isa::avx512::Avx512;
    use crate::kernel::vector::isa::intrinsics;
    use crate::kernel::vector::isa::multiplier::entering;

    /// Defines the multipliers of one width of vector, with VNNI and without.
    macro_rules! multipliers {
        (
            $Vnni:ident and $Widened:ident of $V:ident as $Integers:ident and $Singles:ident, with $features:literal:
            $dpbusd:ident $dpwssd:ident $madd:ident $maddubs:ident $add16:ident
            $slli16:ident $srai16:ident $splat16:ident $convert:ident
        ) => {
            pub(in crate::kernel) struct $Vnni;
            pub(in crate::kernel) struct $Widened;

            impl $Widened {
                intrinsics! {
                    fn bits(vector: $V) -> $Integers { transmute::<$V, $Integers>(vector) }
                    fn vector(bits: $Integers) -> $V { transmute::<$Integers, $V>(bits) }
                }
            }

            impl Multiplier for $Vnni {
                type Vector = $V;

                entering!($features);

                intrinsics! {
                    fn mul_add(a: $V, b: $V, sum: $V) -> $V {
                        $Widened::vector($dpbusd($Widened::bits(sum), $Widened::bits(a), $Widened::bits(b)))
                    }
                    fn add(first: $V, second: $V) -> $V { first.add_bits(second) }
                }
            }

            impl ByteMultiplier for $Vnni {
                intrinsics! {
                    fn mul_add_nibbles(a: $V, b: $V, sum: $V) -> $V { Self::mul_add(a, b, sum) }
                    fn mul_add_pairs(a: $V, b: $V, sum: $V) -> $V {
                        $Widened::vector($dpwssd($Widened::bits(sum), $Widened::bits(a), $Widened::bits(b)))
                    }
                    fn to_floats(sums: $V) -> $V { $Widened::to_floats(sums) }
                }
            }

            impl Multiplier for $Widened {
                type Vector = $V;

                const PARTS: usize = 2;

                intrinsics! {
                    fn part(b: $V, index: usize) -> $V {
                        Self::vector($srai16::<8>(if index == 0 { $slli16::<8>(Self::bits(b)) } else { Self::bits(b) }))
                    }
                    fn mul_add(a: $V, b: $V, sum: $V) -> $V { sum.add_bits(Self::vector($madd(Self::bits(a), Self::bits(b)))) }
                    fn add(first: $V, second: $V) -> $V { first.add_bits(second) }
                }
            }

            /// The partial sums are i16s: 8 pairs of products are at most 8 · 2 · 15 · 128.
            impl ByteMultiplier for $Widened {
                intrinsics! {
                    fn mul_add_nibbles(a: $V, b: $V, partial: $V) -> $V {
                        Self::vector($add16(Self::bits(partial), $maddubs(Self::bits(a), Self::bits(b))))
                    }
                    fn mul_add_pairs(a: $V, b: $V, sum: $V) -> $V { Self::mul_add(a, b, sum) }
                    fn complete(partial: $V) -> $V { Self::vector($madd(Self::bits(partial), $splat16(1))) }
                    fn to_floats(sums: $V) -> $V { transmute::<$Singles, $V>($convert(Self::bits(sums))) }
                }
            }
        };
    }

    multipliers! {
        Avx512Vnni and Avx512Widened of Avx512 as __m512i and __m512, with "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni":
        _mm512_dpbusd_epi32 _mm512_dpwssd_epi32 _mm512_madd_epi16 _mm512_maddubs_epi16 _mm512_add_epi16
        _mm512_slli_epi16 _mm512_srai_epi16 _mm512_set1_epi16 _mm512_cvtepi32_ps
    }

    multipliers! {
        Avx2Vnni and Avx2Widened of Avx2 as __m256i and __m256, with "avx2,fma,f16c,avxvnni":
        _mm256_dpbusd_avx_epi32 _mm256_dpwssd_avx_epi32 _mm256_madd_epi16 _mm256_maddubs_epi16 _mm256_add_epi16
        _mm256_slli_epi16 _mm256_srai_epi16 _mm256_set1_epi16 _mm256_cvtepi32_ps
    }
}
