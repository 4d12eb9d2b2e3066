//! The cross-entropy of lanes of logits with their labels, and its gradient.
//!
//! `lane` does what is done once for each lane, in f64. `vectors` and `exact` sweep the elements.

mod exact;
mod lane;
mod strip;
mod vectors;

pub(crate) use exact::ExactLoss;
pub(crate) use lane::{IGNORED_LABEL, LossLanes, SHARE, SMOOTHING, TOTAL_WEIGHT};
pub(crate) use strip::MAX_STRIP_CLASSES;
pub(crate) use vectors::VectorLoss;
