//! What every instruction set provides.
#![allow(unsafe_code)]

use super::{portable, prefetch};
use crate::kernel::vector::{Floats, LINE, Storage, four};

/// The most elements that a vector has.
pub(in crate::kernel) const MAX_WIDTH: usize = 16;

/// A register of f32s. The default methods go through memory, for instruction sets with no better way.
///
/// # Safety
///
/// In the methods that take a `count`, it is at most `WIDTH`, and as many elements lie at the
/// address. The others access a whole vector's elements, and those that stream need them aligned.
pub(in crate::kernel) trait Vector: Floats + 'static {
    const WIDTH: usize = size_of::<Self>() / size_of::<f32>();

    /// As many elements of 16 bits.
    type Halves: Copy;

    /// Runs `work` in a function of its own, which is compiled for the instruction set.
    fn enter<R>(work: impl FnOnce() -> R) -> R;

    /// True for the first `count` elements, which is at most `WIDTH`.
    fn first(count: usize) -> Self::Mask;
    /// True for element `i` if bit `i` is set.
    fn mask_of(bits: u16) -> Self::Mask;
    fn all(mask: Self::Mask) -> bool;

    fn from_bf16(halves: Self::Halves) -> Self;
    /// The upper 16 bits of each element.
    fn high_halves(vectors: [Self; 2]) -> [Self::Halves; 2];
    /// The same for one vector.
    #[cfg(feature = "layers")]
    #[inline(always)]
    fn high_half(self) -> Self::Halves {
        Self::high_halves([self; 2])[0]
    }
    fn from_f16(halves: Self::Halves) -> Self;
    /// Rounds to the nearest, ties to even.
    fn to_f16(self) -> Self::Halves;

    /// The elements, then zeros.
    #[inline(always)]
    fn elements(self) -> [f32; MAX_WIDTH] {
        let mut elements = [0.0; MAX_WIDTH];
        // SAFETY: no vector is wider than the array.
        unsafe { elements.as_mut_ptr().cast::<Self>().write_unaligned(self) };
        elements
    }

    unsafe fn read_bools(from: *const u8) -> Self::Mask;

    /// The rest are false.
    #[inline(always)]
    unsafe fn read_first_bools(from: *const u8, count: usize) -> Self::Mask {
        const { assert!(Self::WIDTH <= size_of::<u64>()) };
        // SAFETY: the caller vouches for `from`, and a u64 has a byte for each element.
        unsafe { Self::read_bools(portable::read_bytes(from, count).to_le_bytes().as_ptr()) }
    }

    /// The rest are 0.
    #[inline(always)]
    unsafe fn read_first(from: *const u8, count: usize) -> Self {
        // SAFETY: the caller vouches for `from`, and any bits are a vector.
        unsafe { portable::read_first::<Self, f32>(from, count) }
    }

    /// The rest are 0.
    #[inline(always)]
    unsafe fn read_first_halves(from: *const u8, count: usize) -> Self::Halves {
        // SAFETY: the caller vouches for `from`, and any bits are a vector.
        unsafe { portable::read_first::<Self::Halves, u16>(from, count) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut u8, count: usize) {
        // SAFETY: the caller vouches for `to`.
        unsafe { portable::write_first::<Self, f32>(self, to, count) };
    }

    #[inline(always)]
    unsafe fn write_first_halves(halves: Self::Halves, to: *mut u8, count: usize) {
        // SAFETY: the caller vouches for `to`.
        unsafe { portable::write_first::<Self::Halves, u16>(halves, to, count) };
    }

    /// Writes past the cache. `finish_streaming` must follow before anything else touches the bytes.
    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller vouches for `to`.
        unsafe { to.cast::<Self>().write_unaligned(self) };
    }

    /// As [`stream`](Self::stream).
    #[inline(always)]
    unsafe fn stream_halves(halves: Self::Halves, to: *mut u8) {
        // SAFETY: the caller vouches for `to`.
        unsafe { to.cast::<Self::Halves>().write_unaligned(halves) };
    }

    /// Copies 8 rows of 8 elements of 4 bytes into columns. Each side is an address, and the bytes
    /// from one of its rows to the next.
    #[inline(always)]
    unsafe fn transpose(from: (*const u8, usize), to: (*mut u8, usize)) {
        // SAFETY: the caller vouches for both squares.
        unsafe { portable::transpose(from, to) };
    }
}

/// Asks for the cache lines of a contiguous quad. Any address will do.
#[inline(always)]
pub(in crate::kernel) fn prefetch_quad<V: Vector, T: Storage>(address: *const u8) {
    let size = 4
        * V::WIDTH
        * const { if let Some(known) = T::TYPE { known.size() } else { size_of::<f32>() } };
    four!(|line| if line * LINE < size {
        prefetch(address.wrapping_add(line * LINE));
    });
}

/// The same address, with its origin hidden from the compiler. It would otherwise keep a register for
/// each vector of each tensor across a loop, and spill most of them.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "the address is not followed")]
pub(in crate::kernel) fn opaque(mut address: *mut u8) -> *mut u8 {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags))
    };
    address
}
