//! Which vectors and which pattern suit a tile.

use super::Lanes;
use super::pattern::Pattern;
use crate::kernel::Strided;
use crate::kernel::vector::{Vector, with_vector};
use crate::runtime::cpu::InstructionSet;

/// From this many quads on, a row is walked alone, and may stream or hold its own exponentials.
pub(super) const LONG_ROW_QUADS: usize = 8;
/// The steps of one group may be far apart, and a CPU follows only so many streams.
pub(super) const MAX_STREAMS: usize = 6;

/// A vector may not straddle two blocks, so narrow blocks may call for narrower vectors.
pub(super) fn widest_fit(lanes: &Lanes) -> (InstructionSet, usize, Pattern) {
    let fit = |set| {
        let width = with_vector!(set, V => V::WIDTH);
        let pattern = choose(lanes, width);
        let straddles =
            |operand: &Strided<3>| (2..pattern.positions_per_step(width)).contains(&operand.block);
        (!lanes.tensors().iter().any(straddles)).then_some((set, width, pattern))
    };
    InstructionSet::ALL
        .into_iter()
        .rev()
        .find_map(fit)
        .expect("blocks under `MIN_BLOCK` are staged")
}

fn choose(lanes: &Lanes, width: usize) -> Pattern {
    let ([rows, len, columns], tensors) = (lanes.dims, lanes.tensors());
    let steps_by = |operand: &Strided<3>, axis: usize, elements: usize| {
        operand.strides[axis] == elements * operand.data_type.size()
    };
    let interleaves =
        |lanes| tensors.iter().all(|operand| operand.block == 1 && steps_by(operand, 1, lanes));
    let piece = |operand: &Strided<3>| if operand.block == 1 { len } else { operand.block };
    let short = piece(&tensors[0]);
    let has_short_rows = short <= width / 2
        && !lanes.has_limits
        && len.is_multiple_of(short)
        && tensors.iter().all(|operand| piece(operand) == short && steps_by(operand, 0, short));
    // Each group's folds count as a step.
    let (steps_alone, steps_beside) = (len.div_ceil(4 * width), len.div_ceil(width));
    // A gradient waits on memory, which serves one row best, unless it has a tail to mask.
    let has_cheap_tail = !lanes.is_masked || 4 * steps_alone == steps_beside;
    let goes_alone = steps_alone >= LONG_ROW_QUADS
        || (lanes.function.is_backward && steps_beside > MAX_STREAMS && has_cheap_tail)
        || rows * (steps_alone + 1) <= rows.div_ceil(4) * (steps_beside + 1);
    match columns {
        1 if has_short_rows => Pattern::ShortRows { len: short },
        1 if goes_alone && interleaves(1) => Pattern::ROW,
        1 => Pattern::Rows,
        _ if columns <= 2 * width && interleaves(columns) => {
            Pattern::Interleaved { lanes: columns }
        }
        _ => Pattern::Columns,
    }
}
