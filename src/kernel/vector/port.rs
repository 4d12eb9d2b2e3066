//! The one way in which vector kernels touch tensors.
#![allow(unsafe_code)]

use super::isa::{finish_streaming, prefetch};
use super::{Fill, LINE, Partial, Quad, Storage, Vector, four, opaque};
use crate::DataType;
use crate::kernel::Strided;

/// Moves quads between registers and an operand, with its write request.
#[derive(Clone, Copy, Debug)]
pub(in crate::kernel) struct Port {
    pub(super) data_type: DataType,
    accumulate: bool,
    streams: bool,
    /// Whether the stored values need no rounding.
    pub(super) is_exact: bool,
    /// The bytes from one vector of a quad to the next.
    pitch: usize,
}

impl Port {
    /// An operand may stream only if its vectors lie end to end.
    #[inline(always)]
    pub(in crate::kernel) fn new<const N: usize>(operand: &Strided<N>, pitch: usize) -> Self {
        Self {
            data_type: operand.data_type,
            accumulate: operand.accumulate,
            streams: operand.streams,
            is_exact: false,
            pitch,
        }
    }

    /// Contiguous f32, overwritten.
    #[inline(always)]
    pub(in crate::kernel) fn of_f32<V: Vector>() -> Self {
        let pitch = size_of::<V>();
        Self { data_type: DataType::F32, accumulate: false, streams: false, is_exact: false, pitch }
    }

    /// The same port, for values that are zeros or elements of its own type if `is_exact`.
    #[inline(always)]
    pub(in crate::kernel) fn storing_exact(self, is_exact: bool) -> Self {
        Self { is_exact, ..self }
    }

    /// The same port, with the compiler told that it overwrites, in the cache, if `is_plain`.
    #[inline(always)]
    pub(in crate::kernel) fn assuming_plain(self, is_plain: bool) -> Self {
        Self {
            accumulate: self.accumulate && !is_plain,
            streams: self.streams && !is_plain,
            ..self
        }
    }

    /// The same port, with the compiler told its pitch.
    #[inline(always)]
    pub(in crate::kernel) fn assuming_pitch(self, pitch: usize) -> Self {
        Self { pitch, ..self }
    }

    /// Whether the port overwrites, in the cache.
    #[inline(always)]
    pub(in crate::kernel) fn is_plain(self) -> bool {
        !self.accumulate && !self.streams
    }

    #[inline(always)]
    pub(in crate::kernel) fn streams(self) -> bool {
        self.streams
    }

    /// The elements from `at` to the next cache line.
    #[inline(always)]
    pub(in crate::kernel) fn lead_in(self, at: *const u8) -> usize {
        let bytes = at.addr().wrapping_neg() % LINE;
        if self.data_type == DataType::F32 { bytes / 4 } else { bytes / 2 }
    }

    /// Fetches the lines at both ends of a streamed row, which are written through the cache. A store
    /// that waits for such a line would hold up all the streamed ones behind it.
    #[inline(always)]
    pub(in crate::kernel) fn prefetch_ends(self, row: *const u8, len: usize) {
        let element_size = if self.data_type == DataType::F32 { 4 } else { 2 };
        for end in [row, row.wrapping_add(len * element_size)] {
            if !end.addr().is_multiple_of(LINE) {
                prefetch(end);
            }
        }
    }

    /// Must follow a kernel's last `store`.
    #[inline(always)]
    pub(in crate::kernel) fn finish(self) {
        if self.streams {
            finish_streaming();
        }
    }

    /// The addresses of a quad's vectors.
    #[inline(always)]
    pub(in crate::kernel) fn vectors(self, at: *mut u8) -> [*mut u8; 4] {
        four!(|i| at.wrapping_add(i * self.pitch))
    }

    #[inline(always)]
    pub(super) fn streams_at(self, at: *mut u8) -> bool {
        self.streams && opaque(at).addr().is_multiple_of(LINE)
    }

    /// How many of a partial quad's vectors, of `size` bytes each, fill whole lines that may be streamed.
    #[inline(always)]
    pub(super) fn streamed_vectors<V: Vector>(
        self,
        at: *mut u8,
        fill: Partial,
        size: usize,
    ) -> usize {
        if !self.streams_at(at) {
            return 0;
        }
        let [a, b, c, d] = four!(|i| fill.count(i));
        (a + b + c + d) / V::WIDTH * size / LINE * LINE / size
    }

    /// Elements that do not exist read as 0.
    ///
    /// # Safety
    ///
    /// `T` is the port's type or `Any`, and the elements that `fill` names are readable from `at`.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn load<V: Vector, T: Storage>(
        self,
        at: *const u8,
        fill: impl Fill,
    ) -> Quad<V> {
        // SAFETY: the caller's promise carries over.
        unsafe { T::read(self, at, fill) }
    }

    /// Reads an operand of bools. Elements that do not exist read as false.
    ///
    /// # Safety
    ///
    /// The bools that `fill` names are readable from `at`.
    #[cfg_attr(not(unoptimised), inline(always))]
    pub(in crate::kernel) unsafe fn load_mask<V: Vector, F: Fill>(
        self,
        at: *mut u8,
        fill: F,
    ) -> Quad<V::Mask> {
        let at = self.vectors(at);
        // SAFETY: each read is of the bools that the caller vouches for.
        Quad(unsafe {
            if const { F::IS_FULL } {
                four!(|i| V::read_bools(at[i]))
            } else {
                four!(|i| V::read_first_bools(at[i], fill.counts::<V>().count(i)))
            }
        })
    }

    /// Overwrites or accumulates, rounding once.
    ///
    /// # Safety
    ///
    /// As for [`load`](Self::load), and the elements are writable.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn store<V: Vector, T: Storage>(
        mut self,
        at: *mut u8,
        fill: impl Fill,
        mut value: Quad<V>,
    ) {
        // SAFETY: the caller's promise carries over.
        unsafe {
            if self.accumulate {
                (value, self.is_exact) = (T::read(self, at, fill) + value, false);
            }
            T::write(self, at, fill, value);
        }
    }
}
