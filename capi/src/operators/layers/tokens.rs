//! Attention, and the other layers of a transformer.

use onednn::{ArgMax, Attention, Dropout, Embedding, Rotary, TopK};

use crate::operators::{Given, With, Work, onednn_rs_kind, unknown};
use crate::status::Result;

/// Fused attention. FORWARD: q, k, v -> y. BACKWARD: q, k, v, dy -> dq, dk, dv. BACKWARD_WEIGHTS:
/// q, k, v, dy -> d_bias. Settings: the real `scale`, the integer `causal`, and the tensors `bias`,
/// `mask` and `lengths`.
pub const ONEDNN_RS_ATTENTION: onednn_rs_kind = 440 as onednn_rs_kind;
/// Rotary embeddings. FORWARD: x, cos, sin -> y. BACKWARD: dy, cos, sin -> dx. Each may replace its
/// first input. It has the flag `interleaved`.
pub const ONEDNN_RS_ROTARY: onednn_rs_kind = 441 as onednn_rs_kind;
/// Looks rows up. FORWARD: indices, table -> y. BACKWARD: indices, dy -> d_table.
pub const ONEDNN_RS_EMBEDDING: onednn_rs_kind = 442 as onednn_rs_kind;
/// The largest elements along `axis`. FORWARD: x -> values, indices. BACKWARD: indices, dy -> dx.
/// It needs the integer `k`, and has the flag `smallest`.
pub const ONEDNN_RS_TOP_K: onednn_rs_kind = 443 as onednn_rs_kind;
/// The place of the largest element along `axis`. FORWARD: x -> indices. It has the flag `keep_dims`.
pub const ONEDNN_RS_ARG_MAX: onednn_rs_kind = 444 as onednn_rs_kind;
/// Seeded dropout. FORWARD: x -> y. BACKWARD: dy -> dx. Each may replace its input. It needs the real
/// `probability` and the integer `seed`.
pub const ONEDNN_RS_DROPOUT: onednn_rs_kind = 445 as onednn_rs_kind;

pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    match given.op.kind {
        ONEDNN_RS_ATTENTION => attention(given, work),
        ONEDNN_RS_ROTARY => {
            let is_interleaved = given.or("interleaved", false)?;
            let rotary = if is_interleaved { Rotary::interleaved() } else { Rotary::halves() };
            work(&rotary.context(given.context))
        }
        ONEDNN_RS_EMBEDDING => work(&Embedding::new().context(given.context)),
        ONEDNN_RS_TOP_K => {
            let top = TopK::new(given.settings.need("k")?, given.axis()?).context(given.context);
            work(&top.with_flag(given, "smallest", TopK::smallest)?)
        }
        ONEDNN_RS_ARG_MAX => {
            let search = ArgMax::new(given.axis()?).context(given.context);
            work(&search.with_flag(given, "keep_dims", ArgMax::keep_dims)?)
        }
        ONEDNN_RS_DROPOUT => {
            let seed = given.settings.need::<i64>("seed")?.cast_unsigned();
            work(&Dropout::new(given.settings.need("probability")?, seed).context(given.context))
        }
        kind => Err(unknown(kind)),
    }
}

fn attention(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let attention = Attention::new()
        .with(given, "scale", Attention::scale)?
        .with_tensor(given, "bias", Attention::bias)?
        .with_tensor(given, "mask", Attention::mask)?
        .with_tensor(given, "lengths", Attention::lengths)?;
    work(&given.causal()?.into_iter().fold(attention, Attention::causal).context(given.context))
}
