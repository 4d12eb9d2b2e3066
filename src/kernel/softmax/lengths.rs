//! Turns a length per lane into a tile of mask, so that the kernels know one kind of masking.
#![allow(unsafe_code)]

use crate::kernel::vector::{Vector, with_vector};
use crate::kernel::{Addresses, Kernel, Strided};

/// Operands: the mask, contiguous along its fastest dim; the i32 lengths; and an address that is
/// the position in the lane at which the tile starts.
pub(crate) struct LengthsToMask {
    pub(crate) dims: [usize; 3],
    pub(crate) mask: Strided<3>,
    pub(crate) lengths: Strided<3>,
}

impl Kernel for LengthsToMask {
    fn name(&self) -> &'static str {
        "native:softmax"
    }

    unsafe fn run(&self, at: &Addresses) {
        // SAFETY: the caller's promise carries over.
        with_vector!(V => V::enter(#[inline(always)] || unsafe { self.write_mask(at) }));
    }
}

impl LengthsToMask {
    /// # Safety
    ///
    /// As for [`Kernel::run`].
    #[inline(always)]
    unsafe fn write_mask(&self, at: &Addresses) {
        let [rows, len, columns] = self.dims;
        let (mask, lengths, start) = (self.mask.strides, self.lengths.strides, at[2].addr());
        for row in 0..rows {
            let line = at[0].wrapping_add(row * mask[0]);
            let first = at[1].wrapping_add(row * lengths[0]).cast::<i32>();
            // SAFETY: every index lies inside `dims`; a lane with no inner dim is contiguous.
            unsafe {
                if columns == 1 && self.mask.is_contiguous_along(1) {
                    let room = if mask[0] == len { (rows - row) * len } else { len };
                    write_prefix(line, len, room, (first.read() as usize).saturating_sub(start));
                    continue;
                }
                for position in 0..len {
                    let line = line.add(position * mask[1]);
                    let position = i32::try_from(start + position).unwrap_or(i32::MAX);
                    let write = |stride: usize| {
                        for column in 0..columns {
                            line.add(column)
                                .write((position < first.byte_add(column * stride).read()).into());
                        }
                    };
                    // With a constant stride, the loop is vectorised.
                    match lengths[2] {
                        4 => write(4),
                        stride => write(stride),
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
