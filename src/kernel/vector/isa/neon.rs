//! 4 elements, with the NEON that every 64-bit Arm CPU has.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Vector, intrinsics, operators};
use crate::kernel::vector::{Floats, Indices};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::kernel) struct Baseline(float32x4_t);

operators! {
    Baseline, vdupq_n_f32,
    Add::add = vaddq_f32, Sub::sub = vsubq_f32, Mul::mul = vmulq_f32, Div::div = vdivq_f32
}

impl Baseline {
    intrinsics! {
        fn bits(self) -> uint32x4_t { vreinterpretq_u32_f32(self.0) }
        fn from_bits(bits: uint32x4_t) -> Self { Self(vreinterpretq_f32_u32(bits)) }
    }
}

impl Floats for Baseline {
    type Mask = uint32x4_t;

    const FUSES: bool = true;

    #[cfg(feature = "layers")]
    intrinsics! {
        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }
    }

    intrinsics! {
        fn mul_add(self, b: impl Into<Self>, c: impl Into<Self>) -> Self where b, c {
            Self(vfmaq_f32(c, self.0, b))
        }
        fn at_least(self, b: impl Into<Self>) -> Self where b { Self(vmaxq_f32(self.0, b)) }
        fn at_most(self, b: impl Into<Self>) -> Self where b { Self(vminq_f32(self.0, b)) }

        fn is_below(self, b: impl Into<Self>) -> uint32x4_t where b { vcltq_f32(self.0, b) }
        fn is_above(self, b: impl Into<Self>) -> uint32x4_t where b { vcgtq_f32(self.0, b) }
        fn is_at_most(self, b: impl Into<Self>) -> uint32x4_t where b { vcleq_f32(self.0, b) }
        fn equals(self, b: impl Into<Self>) -> uint32x4_t where b { vceqq_f32(self.0, b) }
        fn select(mask: uint32x4_t, a: impl Into<Self>, b: impl Into<Self>) -> Self where a, b {
            Self(vbslq_f32(mask, a, b))
        }

        // The table lookup takes the index of each byte.
        fn permute(self, indices: &Indices) -> Self {
            let indices = vandq_u32(vld1q_u32(indices.as_ptr()), vdupq_n_u32(3));
            let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), indices, 0x0404_0404);
            let table = vreinterpretq_u8_f32(self.0);
            Self(vreinterpretq_f32_u8(vqtbl1q_u8(table, vreinterpretq_u8_u32(bytes))))
        }

        fn and_bits(self, b: impl Into<Self>) -> Self where b {
            Self::from_bits(vandq_u32(self.bits(), Self(b).bits()))
        }
        fn add_bits(self, b: impl Into<Self>) -> Self where b {
            Self::from_bits(vaddq_u32(self.bits(), Self(b).bits()))
        }
        fn shift_left(self, count: i32) -> Self {
            Self::from_bits(vshlq_u32(self.bits(), vdupq_n_s32(count)))
        }
        fn shift_right(self, count: i32) -> Self { self.shift_left(-count) }
    }
}

impl Vector for Baseline {
    type Halves = uint16x4_t;

    #[inline(never)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    intrinsics! {
        fn first(count: usize) -> uint32x4_t {
            vcltq_u32(vld1q_u32([0, 1, 2, 3].as_ptr()), vdupq_n_u32(count as u32))
        }
        fn mask_of(bits: u16) -> uint32x4_t {
            vtstq_u32(vdupq_n_u32(bits.into()), vld1q_u32([1, 2, 4, 8].as_ptr()))
        }
        fn all(mask: uint32x4_t) -> bool { vminvq_u32(mask) != 0 }

        fn from_bf16(halves: uint16x4_t) -> Self { Self::from_bits(vshll_n_u16::<16>(halves)) }
        fn high_halves(vectors: [Self; 2]) -> [uint16x4_t; 2] {
            [vshrn_n_u32::<16>(vectors[0].bits()), vshrn_n_u32::<16>(vectors[1].bits())]
        }

        // The intrinsics for f16 need a newer Rust than this crate does.
        fn from_f16(halves: uint16x4_t) -> Self {
            let wide;
            asm!("fcvtl {0:v}.4s, {1:v}.4h", out(vreg) wide, in(vreg) halves, options(pure, nomem, nostack));
            Self(wide)
        }
        fn to_f16(self) -> uint16x4_t {
            let halves;
            asm!("fcvtn {0:v}.4h, {1:v}.4s", out(vreg) halves, in(vreg) self.0, options(pure, nomem, nostack));
            halves
        }

        unsafe fn read_bools(from: *const u8) -> uint32x4_t {
            let bools = vdupq_n_u32(from.cast::<u32>().read_unaligned());
            vtstq_u32(bools, vld1q_u32([0xff, 0xff00, 0xff_0000, 0xff00_0000].as_ptr()))
        }
    }
}

/// Left to the CPU, since nothing was measured on Arm.
#[inline(always)]
pub(in crate::kernel) fn prefetch(_: *const u8) {}

/// Nothing streams here.
#[inline(always)]
pub(in crate::kernel) fn finish_streaming() {}
