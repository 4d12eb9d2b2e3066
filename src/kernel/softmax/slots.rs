//! The memory that a pass walks, each kind in a fixed slot.

use crate::kernel::vector::opaque;

pub(super) const OUTPUT: usize = 0;
/// x, or y if backward.
pub(super) const INPUT: usize = 1;
pub(super) const DY: usize = 2;
/// The bias shares its slot with dy, which a forward pass does not have.
pub(super) const BIAS: usize = DY;
pub(super) const MASK: usize = 3;
/// Where the exponentials wait for their sum.
pub(super) const BUFFER: usize = 4;
/// The table in which the chunks of a lane meet.
pub(super) const TABLE: usize = 5;
/// The limits share their slot with the table, since lanes that have limits are never cut into chunks.
pub(super) const LIMITS: usize = TABLE;
pub(super) const TEMPERATURES: usize = 6;
/// Added to the slot of the output, the input or dy: what a pass prefetches in its name.
pub(super) const AHEAD: usize = 7;
pub(super) const COUNT: usize = AHEAD + MASK;

/// An offset in bytes for each slot.
pub(super) type Offsets = [usize; COUNT];
pub(super) type Cursors = [*mut u8; COUNT];

/// An array over the slots. It has no loop, so that the slots which a pass does not use cost it nothing.
macro_rules! each_slot {
    (|$slot:ident| $body:expr) => {
        $crate::kernel::vector::unrolled!(|$slot| $body, for 0 1 2 3 4 5 6 7 8 9)
    };
}

pub(super) use each_slot;

#[inline(always)]
pub(super) fn moved(cursors: Cursors, by: &Offsets, times: usize) -> Cursors {
    each_slot!(|slot| cursors[slot].wrapping_add(by[slot] * times))
}

/// The next cursors in a loop.
#[inline(always)]
pub(super) fn advanced(cursors: Cursors, by: &Offsets) -> Cursors {
    each_slot!(|slot| opaque(cursors[slot].wrapping_add(by[slot])))
}
