//! Limits: how many of each lane's first places are kept. A kernel that takes none gets them as a mask.
#![allow(unsafe_code)]

use crate::kernel::vector::{Vector, with_vector};
use crate::kernel::{Addresses, Kernel, Strided};

/// The limits of a causal softmax, as i32s. Those too large for one get the largest.
///
/// Operands: the limits; an address that is the index of the query; the offset as a u64; and any lengths.
pub(crate) struct CausalLimits {
    pub(crate) dims: [usize; 2],
    pub(crate) limits: Strided<2>,
    pub(crate) queries: Strided<2>,
    /// Checked to fit an i32, so that of an i64 the low half is read.
    pub(crate) lengths: Option<Strided<2>>,
}

impl Kernel for CausalLimits {
    fn name(&self) -> &'static str {
        "native:softmax"
    }

    unsafe fn run(&self, at: &Addresses) {
        const MOST: usize = i32::MAX as usize;
        // SAFETY: the operands are as above, and every index lies inside `dims`.
        unsafe {
            let first = (at[2].cast::<u64>().read() as usize).min(MOST) + 1;
            for row in 0..self.dims[0] {
                for column in 0..self.dims[1] {
                    let seen =
                        (first + self.queries.element(at[1], row, column).addr()).min(MOST) as i32;
                    let length = self
                        .lengths
                        .map(|lengths| lengths.element(at[3], row, column).cast::<i32>().read());
                    self.limits
                        .element(at[0], row, column)
                        .cast::<i32>()
                        .write(seen.min(length.unwrap_or(seen)));
                }
            }
        }
    }
}

/// Operands: the mask, contiguous along its fastest dim; the limits, as i32s or the low halves of
/// i64s; and an address that is the position in the lane at which the tile starts.
pub(crate) struct LimitsToMask {
    pub(crate) dims: [usize; 3],
    pub(crate) mask: Strided<3>,
    pub(crate) limits: Strided<3>,
    /// Whether the mask already holds the caller's, of which only places are to be cleared.
    pub(crate) narrows: bool,
}

impl Kernel for LimitsToMask {
    fn name(&self) -> &'static str {
        "native:softmax"
    }

    unsafe fn run(&self, at: &Addresses) {
        // SAFETY: the caller's promise carries over.
        with_vector!(V => V::enter(#[inline(always)] || unsafe { self.write_mask(at) }));
    }
}

impl LimitsToMask {
    /// # Safety
    ///
    /// As for [`Kernel::run`].
    #[inline(always)]
    unsafe fn write_mask(&self, at: &Addresses) {
        let [rows, len, columns] = self.dims;
        let (mask, limits, start) = (self.mask.strides, self.limits.strides, at[2].addr());
        for row in 0..rows {
            let line = at[0].wrapping_add(row * mask[0]);
            let first = at[1].wrapping_add(row * limits[0]).cast::<i32>();
            // SAFETY: every index lies inside `dims`; a lane with no inner dim is contiguous.
            unsafe {
                if columns == 1 && self.mask.is_contiguous_along(1) {
                    let kept = (first.read() as usize).saturating_sub(start).min(len);
                    let room = if mask[0] == len { (rows - row) * len } else { len };
                    match self.narrows {
                        true => line.add(kept).write_bytes(0, len - kept),
                        false => write_prefix(line, len, room, kept),
                    }
                    continue;
                }
                for position in 0..len {
                    let line = line.add(position * mask[1]);
                    let position = i32::try_from(start + position).unwrap_or(i32::MAX);
                    let write = |stride: usize, narrows: bool| {
                        for column in 0..columns {
                            let is_within = position < first.byte_add(column * stride).read();
                            let place = line.add(column);
                            place.write(u8::from(is_within & (!narrows || place.read() != 0)));
                        }
                    };
                    // With a constant stride, the loop is vectorised.
                    match (limits[2], self.narrows) {
                        (4, false) => write(4, false),
                        (stride, narrows) => write(stride, narrows),
                    }
                }
            }
        }
    }
}

/// Writes `len` bools, the first `kept` of them true. No branch depends on `kept`, which is unpredictable.
///
/// # Safety
///
/// `room` bytes, and at least `len`, are writable at `line`. Those past `len` may get any bool.
#[inline(always)]
unsafe fn write_prefix(line: *mut u8, len: usize, room: usize, kept: usize) {
    const PIECE: usize = 32;
    static EDGE: [[u8; PIECE]; 2] = [[1; PIECE], [0; PIECE]];
    let write = |position: usize, count: usize| {
        let piece = &EDGE.as_flattened()[PIECE - kept.saturating_sub(position).min(PIECE)..];
        // SAFETY: `piece` has at least `PIECE` bytes, and each call below ends inside the room.
        unsafe { line.add(position).copy_from_nonoverlapping(piece.as_ptr(), count) };
    };
    if room < PIECE {
        return write(0, len);
    }
    // Pieces of a constant size need no call of `memcpy`. The last overlaps the one before it.
    for piece in 0..(len - 1) / PIECE {
        write(piece * PIECE, PIECE);
    }
    write(len.saturating_sub(PIECE), PIECE);
}
