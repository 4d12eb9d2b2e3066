//! Bounds the work and the memory of planning, which grow with a call's tensors and their
//! blockings, and not with its elements.

use std::hint::black_box;

use super::Call;
use crate::tensor::buffer::Buffer;
use crate::{Error, Layout, Result, TensorRef};

/// The most pieces that a call may have. A tensor is one piece, unless blocks cut it into more.
const MAX_PIECES: usize = 1 << 20;

/// Planning needs no more than this many bytes for a piece, primitives aside.
const PIECE_SIZE: usize = 4 << 10;

/// Up to this many pieces need so little memory that planning does not check for it.
const FEW_PIECES: usize = 256;

/// Refuses a call that would take too much to plan.
pub(super) fn check(call: &Call<'_>) -> Result<()> {
    let outputs = call.outputs.iter().map(|output| &output.spec().layout);
    let layouts = call.inputs.iter().map(TensorRef::layout).chain(outputs);
    let blocked_axes =
        layouts.clone().filter_map(Layout::block).map(|block| block.axis() + 1).max();
    let pieces = (0..blocked_axes.unwrap_or(0))
        .map(|axis| cuts_along(axis, layouts.clone()))
        .fold(call.inputs.len() + call.outputs.len(), usize::saturating_mul);
    check_pieces(pieces)?;
    if pieces > FEW_PIECES {
        check_memory(pieces * PIECE_SIZE)?;
    }
    Ok(())
}

/// The planner's collections abort if memory runs out, so this trial allocation fails cleanly first. It touches no page.
pub(super) fn check_memory(bytes: usize) -> Result<()> {
    Buffer::uninit(bytes).map(|trial| drop(black_box(trial)))
}

pub(super) fn check_pieces(pieces: usize) -> Result<()> {
    if pieces <= MAX_PIECES {
        return Ok(());
    }
    Err(Error::unsupported(
        format_args!("a call of more than {MAX_PIECES} tensors, or pieces of blocked tensors,"),
        "take the tensors in groups, or reorder them into one format",
    ))
}

/// The pieces that `Nest::unblock` makes of an axis: one for each of the smallest blocks in the
/// largest, and a remainder.
fn cuts_along<'a>(axis: usize, layouts: impl Iterator<Item = &'a Layout>) -> usize {
    let (mut smallest, mut largest, mut longest) = (usize::MAX, 0, 1);
    for layout in layouts {
        if let Some(block) = layout.block().filter(|block| block.axis() == axis) {
            (smallest, largest) = (smallest.min(block.size()), largest.max(block.size()));
            longest = longest.max(layout.dims()[axis]);
        }
    }
    (largest / smallest + 1).min(longest)
}
