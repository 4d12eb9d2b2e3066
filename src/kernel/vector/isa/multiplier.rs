//! The instructions that multiply 32-bit words, each of which holds one, two or four terms of a sum.
//!
//! A multiplier's methods are safe because only the macros here name the types, after they have asked the CPU.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::kernel::vector::Vector;

pub(in crate::kernel) trait Multiplier {
    /// It holds words, or sums, whatever their type.
    type Vector: Vector;

    /// How many words of a go with one word of b.
    const PARTS: usize = 1;

    /// As [`Vector::enter`].
    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        Self::Vector::enter(work)
    }

    /// The terms of b that go with one of those words of a.
    #[inline(always)]
    fn part(b: Self::Vector, _index: usize) -> Self::Vector {
        b
    }

    fn mul_add(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;

    /// Adds two sums.
    #[inline(always)]
    fn add(first: Self::Vector, second: Self::Vector) -> Self::Vector {
        first + second
    }
}

/// Words of one f32.
pub(in crate::kernel) struct Singles<V>(PhantomData<V>);

impl<V: Vector> Multiplier for Singles<V> {
    type Vector = V;

    #[inline(always)]
    fn mul_add(a: V, b: V, sum: V) -> V {
        a.mul_add(b, sum)
    }
}

/// Defines `Multiplier::enter` for some features of the CPU.
#[cfg(target_arch = "x86_64")]
macro_rules! entering {
    ($features:literal) => {
        #[inline(always)]
        fn enter<R>(work: impl FnOnce() -> R) -> R {
            #[inline(never)]
            #[target_feature(enable = $features)]
            fn with_features<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: the macro that named the multiplier found these features.
            unsafe { with_features(work) }
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub(super) use entering;

/// Words of two bf16s, with sums in f32.
#[cfg(target_arch = "x86_64")]
pub(in crate::kernel) struct Bf16Dots;

#[cfg(target_arch = "x86_64")]
impl Multiplier for Bf16Dots {
    type Vector = super::avx512::Avx512;

    entering!("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16");

    super::intrinsics! {
        fn mul_add(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector {
            use std::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps};
            use std::mem::transmute;

            let [a, b] = transmute::<[Self::Vector; 2], [__m512bh; 2]>([a, b]);
            transmute::<__m512, Self::Vector>(_mm512_dpbf16_ps(transmute::<Self::Vector, __m512>(sum), a, b))
        }
    }
}

/// Evaluates `$body` with `$M` as the multiplier of f32, or of bf16 on a CPU that `has_bf16_products`.
macro_rules! with_float_multiplier {
    ($data_type:expr, $M:ident => $body:expr) => {
        match $data_type {
            $crate::DataType::F32 => $crate::kernel::vector::with_vector!(V => {
                type $M = $crate::kernel::vector::isa::multiplier::Singles<V>;
                $body
            }),
            #[cfg(target_arch = "x86_64")]
            $crate::DataType::Bf16 if $crate::runtime::cpu::has_bf16_products() => {
                type $M = $crate::kernel::vector::isa::multiplier::Bf16Dots;
                $body
            }
            other => unreachable!("this CPU cannot multiply {other}"),
        }
    };
}

pub(in crate::kernel) use with_float_multiplier;
