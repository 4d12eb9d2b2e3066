//! The one place where vector kernels touch tensors: element types, tails and write requests.

use fearless_simd::prelude::*;
use fearless_simd::{mask32x8, u16x8};

use super::instructions::{
    finish_streaming, first, load_first, load_first_bytes, load_first_halves, narrow_bf16,
    narrow_f16, stream, widen_bf16, widen_bytes, widen_f16,
};
use super::{QUAD, Quad, WIDTH, quad};
use crate::DataType;
use crate::kernel::Operand;

/// The bytes in a cache line.
pub(in crate::kernel) const LINE: usize = 64;

/// How many leading elements of each vector of a quad exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::kernel) struct Fill([u8; 4]);

impl Fill {
    pub(in crate::kernel) const FULL: Self = Self([WIDTH as u8; 4]);

    /// `count` elements in a row, in vectors that hold `width` each.
    #[inline(always)]
    pub(in crate::kernel) fn packed(count: usize, width: usize) -> Self {
        Self(quad!(|i| count.saturating_sub(i * width).min(width) as u8))
    }

    #[inline(always)]
    pub(in crate::kernel) fn contiguous(count: usize) -> Self {
        if count >= QUAD { Self::FULL } else { Self::packed(count, WIDTH) }
    }

    /// `count` elements in a row in the first two vectors, and again in the last two.
    #[inline(always)]
    pub(in crate::kernel) fn twice(count: usize) -> Self {
        let once = Self::packed(count, WIDTH);
        Self(quad!(|i| once.0[i % 2]))
    }

    /// The elements that exist in both.
    #[inline(always)]
    pub(in crate::kernel) fn and(self, other: Self) -> Self {
        Self(quad!(|i| self.0[i].min(other.0[i])))
    }

    #[inline(always)]
    pub(in crate::kernel) fn count(self, vector: usize) -> usize {
        self.0[vector].into()
    }

    #[inline(always)]
    pub(in crate::kernel) fn mask<S: Simd>(self, simd: S, vector: usize) -> mask32x8<S> {
        first(simd, self.count(vector))
    }
}

/// Where stored values come from. The more that is known, the cheaper it is to make them bf16.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::kernel) enum Source {
    Any,
    /// Arithmetic on numbers and on elements of the port's type, so a NaN's payload fits that type.
    Computed,
    /// Zeros and elements of the port's type.
    Selected,
}

/// Moves quads between registers and an operand of f32, bf16 or f16.
#[derive(Clone, Copy, Debug)]
pub(in crate::kernel) struct Port {
    data_type: DataType,
    pub(in crate::kernel) accumulate: bool,
    pub(in crate::kernel) streams: bool,
    source: Source,
    /// The bytes from one vector of a quad to the next.
    pub(in crate::kernel) pitch: usize,
}

impl Port {
    /// Contiguous f32.
    pub(in crate::kernel) const F32: Self = Self {
        data_type: DataType::F32,
        accumulate: false,
        streams: false,
        source: Source::Any,
        pitch: WIDTH * size_of::<f32>(),
    };

    #[inline(always)]
    pub(in crate::kernel) fn new<const N: usize>(operand: &Operand<N>, pitch: usize) -> Self {
        Self {
            data_type: operand.data_type,
            accumulate: operand.accumulate,
            streams: operand.streams && pitch == WIDTH * operand.data_type.size(),
            source: Source::Any,
            pitch,
        }
    }

    /// The same port, with the compiler told where the values that it stores come from.
    #[inline(always)]
    pub(in crate::kernel) fn storing(self, source: Source) -> Self {
        Self { source, ..self }
    }

    /// The same port, with the compiler told that it overwrites, in the cache.
    #[inline(always)]
    pub(in crate::kernel) fn assuming_plain(self) -> Self {
        Self { accumulate: false, streams: false, ..self }
    }

    /// The same port, with the compiler told its type.
    #[inline(always)]
    pub(in crate::kernel) fn assuming(self, data_type: DataType) -> Self {
        Self { data_type, ..self }
    }

    /// The same port, with the compiler told that a quad lies in one piece.
    #[inline(always)]
    pub(in crate::kernel) fn assuming_contiguous(self) -> Self {
        Self { pitch: WIDTH * self.data_type.size(), ..self }
    }

    /// Whether the port overwrites, in the cache.
    #[inline(always)]
    pub(in crate::kernel) fn is_plain(self) -> bool {
        !self.accumulate && !self.streams
    }

    /// Whether what is stored can be loaded back as it was.
    #[inline(always)]
    pub(in crate::kernel) fn can_buffer(self) -> bool {
        self.is_plain() && self.data_type == DataType::F32
    }

    /// The elements to write from `at` before quads start on a cache line, as streaming needs.
    #[inline(always)]
    pub(in crate::kernel) fn lead_in(self, at: *const u8) -> usize {
        if self.streams { at.addr().wrapping_neg() % LINE / self.data_type.size() } else { 0 }
    }

    /// Must follow a kernel's last `store`.
    #[inline(always)]
    pub(in crate::kernel) fn finish(self) {
        if self.streams {
            finish_streaming();
        }
    }

    /// Elements that do not exist read as 0.
    ///
    /// # Safety
    ///
    /// The elements that `fill` names are readable from `at`.
    #[cfg_attr(not(unoptimised), inline(always))]
    pub(in crate::kernel) unsafe fn load<S: Simd>(
        self,
        simd: S,
        at: *const u8,
        fill: Fill,
    ) -> Quad<S> {
        // SAFETY: each read is of the `fill.count(i)` elements that the caller vouches for.
        unsafe {
            if self.data_type == DataType::F32 {
                if fill == Fill::FULL {
                    return quad!(|i| at
                        .add(i * self.pitch)
                        .cast::<[f32; WIDTH]>()
                        .read_unaligned()
                        .simd_into(simd));
                }
                return quad!(|i| load_first(simd, at.wrapping_add(i * self.pitch), fill.count(i)));
            }
            let bits: [u16x8<S>; 4] = if fill == Fill::FULL {
                quad!(|i| at
                    .add(i * self.pitch)
                    .cast::<[u16; WIDTH]>()
                    .read_unaligned()
                    .simd_into(simd))
            } else {
                quad!(|i| load_first_halves(simd, at.wrapping_add(i * self.pitch), fill.count(i)))
            };
            match self.data_type {
                DataType::Bf16 => quad!(|i| widen_bf16(simd, bits[i])),
                _ => quad!(|i| widen_f16(simd, bits[i])),
            }
        }
    }

    /// Reads an operand of bools. Elements that do not exist read as false.
    ///
    /// # Safety
    ///
    /// As for [`load`](Self::load).
    #[cfg_attr(not(unoptimised), inline(always))]
    pub(in crate::kernel) unsafe fn load_mask<S: Simd>(
        self,
        simd: S,
        at: *const u8,
        fill: Fill,
    ) -> [mask32x8<S>; 4] {
        // SAFETY: each read is of the `fill.count(i)` elements that the caller vouches for.
        let bytes: [[u8; WIDTH]; 4] = unsafe {
            if fill == Fill::FULL {
                quad!(|i| at.add(i * self.pitch).cast::<[u8; WIDTH]>().read())
            } else {
                quad!(|i| load_first_bytes(at.wrapping_add(i * self.pitch), fill.count(i))
                    .to_le_bytes())
            }
        };
        quad!(|i| widen_bytes(simd, bytes[i]).simd_gt(0))
    }

    /// Overwrites or accumulates, rounding once.
    ///
    /// # Safety
    ///
    /// The elements that `fill` names are writable from `at`, and readable if accumulating.
    #[cfg_attr(not(unoptimised), inline(always))]
    pub(in crate::kernel) unsafe fn store<S: Simd>(
        self,
        simd: S,
        at: *mut u8,
        fill: Fill,
        mut value: Quad<S>,
    ) {
        // SAFETY: each access is of the `fill.count(i)` elements that the caller vouches for.
        unsafe {
            if self.accumulate {
                let old = self.load(simd, at, fill);
                value = quad!(|i| old[i] + value[i]);
            }
            match self.data_type {
                DataType::F32 => self.write(simd, at, fill, quad!(|i| *value[i])),
                DataType::Bf16 if self.accumulate && self.source == Source::Selected => {
                    self.write(simd, at, fill, narrow_bf16(value, Source::Computed))
                }
                DataType::Bf16 => self.write(simd, at, fill, narrow_bf16(value, self.source)),
                _ => self.write(simd, at, fill, quad!(|i| *narrow_f16(simd, value[i]))),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`store`](Self::store), with `T` of the operand's size.
    #[inline(always)]
    unsafe fn write<S: Simd, T: Copy>(
        self,
        simd: S,
        at: *mut u8,
        fill: Fill,
        elements: [[T; WIDTH]; 4],
    ) {
        if fill == Fill::FULL && self.pitch == size_of::<[T; WIDTH]>() {
            // SAFETY: the quad lies in one piece, and is streamed only if it starts on a cache line.
            return unsafe {
                if self.streams && at.addr().is_multiple_of(LINE) {
                    stream(simd, at.cast(), elements)
                } else {
                    at.cast::<[[T; WIDTH]; 4]>().write_unaligned(elements)
                }
            };
        }
        quad!(|i| {
            let to = at.wrapping_add(i * self.pitch);
            // SAFETY: both arms write `fill.count(i)` elements, which the array holds.
            unsafe {
                match fill.count(i) {
                    WIDTH => to.cast::<[T; WIDTH]>().write_unaligned(elements[i]),
                    count => copy_tail::<T>({ elements[i] }.as_ptr().cast(), to, count),
                }
            }
        });
    }
}

/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`], and `count` is at most [`WIDTH`].
#[inline(always)]
unsafe fn copy_tail<T>(from: *const u8, to: *mut u8, count: usize) {
    macro_rules! both_ends {
        ($piece:literal) => {{
            let last = (count - $piece) * size_of::<T>();
            to.copy_from_nonoverlapping(from, $piece * size_of::<T>());
            to.add(last).copy_from_nonoverlapping(from.add(last), $piece * size_of::<T>());
        }};
    }
    // SAFETY: each arm's piece is at most `count`, so both ends lie inside it.
    unsafe {
        match count {
            0 => {}
            1 => to.copy_from_nonoverlapping(from, size_of::<T>()),
            2 | 3 => both_ends!(2),
            _ => both_ends!(4),
        }
    }
}
