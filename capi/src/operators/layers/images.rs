//! The layers that choose, resize or pad.

use onednn::{Pad, Resize, Select};

use crate::operators::{Given, With, Work, onednn_rs_kind, unknown};
use crate::status::Result;

/// a where the mask is true, else b. All three broadcast. FORWARD: mask, a, b -> y. BACKWARD: mask,
/// dy -> da, db.
pub const ONEDNN_RS_SELECT: onednn_rs_kind = 460 as onednn_rs_kind;
/// Gives the last axes the lengths in the list `size`, by the nearest element at or before each
/// position. FORWARD: x -> y. BACKWARD: dy -> dx.
pub const ONEDNN_RS_RESIZE_NEAREST: onednn_rs_kind = 461 as onednn_rs_kind;
/// The same by the element whose centre is nearest.
pub const ONEDNN_RS_RESIZE_NEAREST_EXACT: onednn_rs_kind = 462 as onednn_rs_kind;
/// The same by linear interpolation. It has the flag `align_corners`.
pub const ONEDNN_RS_RESIZE_LINEAR: onednn_rs_kind = 463 as onednn_rs_kind;
/// Pads with the real `value`, by default 0. The list `amounts` says how much before and after the last
/// axis, then the one before it, and so on; a negative one crops. FORWARD: x -> y. BACKWARD: dy -> dx.
pub const ONEDNN_RS_PAD_CONSTANT: onednn_rs_kind = 464 as onednn_rs_kind;
/// Pads by `amounts` with the mirror image of x.
pub const ONEDNN_RS_PAD_REFLECT: onednn_rs_kind = 465 as onednn_rs_kind;
/// Pads by `amounts` with the first and the last element.
pub const ONEDNN_RS_PAD_REPLICATE: onednn_rs_kind = 466 as onednn_rs_kind;

pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let (size, amounts) = (|| given.settings.need("size"), || given.settings.need("amounts"));
    match given.op.kind {
        ONEDNN_RS_SELECT => work(&Select::new().context(given.context)),
        ONEDNN_RS_RESIZE_NEAREST => resize(given, Resize::nearest(size()?), work),
        ONEDNN_RS_RESIZE_NEAREST_EXACT => resize(given, Resize::nearest_exact(size()?), work),
        ONEDNN_RS_RESIZE_LINEAR => resize(given, Resize::linear(size()?), work),
        ONEDNN_RS_PAD_CONSTANT => {
            work(&Pad::constant(amounts()?, given.or("value", 0.0)?).context(given.context))
        }
        ONEDNN_RS_PAD_REFLECT => work(&Pad::reflect(amounts()?).context(given.context)),
        ONEDNN_RS_PAD_REPLICATE => work(&Pad::replicate(amounts()?).context(given.context)),
        kind => Err(unknown(kind)),
    }
}

fn resize<'a>(given: &Given<'a>, resize: Resize<'a>, work: Work<'_>) -> Result<()> {
    work(&resize.with_flag(given, "align_corners", Resize::align_corners)?.context(given.context))
}
