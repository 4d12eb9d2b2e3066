//! Those who are timed: this crate, a copy as the yardstick, and the peers.

#[cfg(feature = "candle")]
mod candle;
#[cfg(feature = "layers")]
mod composed;
mod copy;
mod ours;
mod peers;
mod python;
mod raw;
mod read;
#[cfg(feature = "rten")]
mod rten;
mod scaled;
mod worker;

use std::time::Duration;

use anyhow::Result;

#[cfg(feature = "candle")]
pub use candle::Candle;
pub use copy::Yardstick;
pub use onednn_timing::rounds::Turn;
pub use ours::Ours;
pub use peers::{Interpreters, Peer, PeerName};
pub use worker::Worker;

use crate::workload::{Refill, Workload};

/// One way to run a case, ready to be called on the workload that it was made for.
pub trait Contender {
    /// The code that runs.
    fn implementation(&self) -> &str;

    /// Makes the calls one after another, and returns what the timed ones took together.
    fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration>;

    /// Like `run`, but a call in place gets its input back first, while the clock is stopped. Fed its
    /// own results, it would soon work on zeros, denormals or infinities.
    fn take_turn(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
        let Some(Refill { from, to, size }) = workload.refill() else {
            return self.run(workload, turn);
        };
        let mut call = |_| {
            workload.memory.bytes.copy_within(from..from + size, to);
            self.run(workload, Turn::ONE_CALL)
        };
        (0..turn.warm_up).map(&mut call).sum::<Result<Duration>>()?;
        (0..turn.calls).map(call).sum()
    }

    /// Puts the last result into the workload, for a library that cannot write it there itself.
    fn deliver(&mut self, _workload: &mut Workload) -> Result<()> {
        Ok(())
    }
}

/// The error of a contender that has no way to run a case, as opposed to one that tried and failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Skip(pub String);

fn skip<T>(reason: impl Into<String>) -> Result<T> {
    Err(Skip(reason.into()).into())
}
