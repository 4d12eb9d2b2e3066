//! The operators that the feature `layers` adds. Each family has ten kinds.
//!
//! The header has the kinds in the order of these modules.

mod products;

mod poolings;

mod norms;

mod reductions;

mod tokens;

mod conversions;

mod images;

mod activations;

pub use activations::*;
pub use conversions::*;
pub use images::*;
pub use norms::*;
pub use poolings::*;
pub use products::*;
pub use reductions::*;
pub use tokens::*;

use super::{Given, Work, unknown};
use crate::status::Result;

pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    match given.op.kind {
        400..410 => products::lend(given, work),
        410..420 => poolings::lend(given, work),
        420..430 => norms::lend(given, work),
        430..440 => reductions::lend(given, work),
        440..450 => tokens::lend(given, work),
        450..460 => conversions::lend(given, work),
        460..470 => images::lend(given, work),
        kind => {
            let activation = further_activation(kind, given)?.ok_or_else(|| unknown(kind))?;
            work(&activation.context(given.context))
        }
    }
}
