//! The part of the harness that every benchmark shares: rounds, results and baselines.
#![doc(hidden)]

pub mod baseline;
pub mod destination;
mod migration;
pub mod results;
pub mod rounds;
pub mod spread;
