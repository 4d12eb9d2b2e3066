//! The memory that a pass walks, each kind in a fixed slot.

use super::Lanes;
use crate::DataType;
use crate::kernel::Operand;
use crate::kernel::vector::QUAD;

pub(super) const OUTPUT: usize = 0;
/// x, or y if backward.
pub(super) const INPUT: usize = 1;
pub(super) const DY: usize = 2;
pub(super) const MASK: usize = 3;
/// The table in which chunks of a lane meet.
pub(super) const TABLE: usize = 4;
/// A quad for each step of a forward batch.
pub(super) const BUFFER: usize = 5;
/// Two quads for each group of a batch.
pub(super) const STATISTICS: usize = 6;
/// Added to the slot of the output, the input or dy: what to prefetch of it.
pub(super) const AHEAD: usize = 7;
pub(super) const COUNT: usize = AHEAD + MASK;

pub(super) const QUAD_SIZE: usize = QUAD * size_of::<f32>();

/// Bytes, for each slot.
pub(super) type Offsets = [usize; COUNT];
pub(super) type Cursors = [*mut u8; COUNT];

/// For each slot up to the table, the index of its operand, if there is one.
pub(super) fn operand_indices(lanes: &Lanes) -> [Option<usize>; BUFFER] {
    let tensors = lanes.tensors().len();
    [
        Some(0),
        Some(1),
        lanes.function.is_backward.then_some(2),
        lanes.is_masked.then_some(lanes.function.mask_index()),
        (lanes.operands.len() > tensors).then_some(tensors),
    ]
}

/// The operands by slot. The other slots stand still.
pub(super) fn arrange(lanes: &Lanes) -> [Operand<3>; COUNT] {
    let still = Operand {
        data_type: DataType::F32,
        accumulate: false,
        streams: false,
        strides: [0; 3],
        block: 1,
    };
    let indices = operand_indices(lanes);
    std::array::from_fn(|slot| {
        indices.get(slot % AHEAD).copied().flatten().map_or(still, |index| lanes.operands[index])
    })
}

#[inline(always)]
pub(super) fn moved(mut cursors: Cursors, by: &Offsets, times: usize) -> Cursors {
    for slot in 0..COUNT {
        cursors[slot] = cursors[slot].wrapping_add(by[slot] * times);
    }
    cursors
}
