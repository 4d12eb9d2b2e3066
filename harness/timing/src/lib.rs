//! The part of the harness that every benchmark shares: rounds, results and baselines.
#![doc(hidden)]

pub mod baseline;
pub mod destination;
pub mod logs;
mod migration;
pub mod results;
pub mod rounds;
pub mod spread;
