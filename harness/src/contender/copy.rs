//! The yardstick: a copy that reads and writes as many bytes as the case does.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;

use super::{Contender, Turn};
use crate::memory::ALIGNMENT;
use crate::threads::Shares;
use crate::workload::Workload;

/// A thread with less to copy would only measure how long it takes to wake.
const MIN_SHARE: usize = 32 * 1024;

pub struct Yardstick;

impl Contender for Yardstick {
    fn implementation(&self) -> &str {
        "memcpy"
    }

    fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
        let len = workload.traffic / 2;
        let share =
            len.div_ceil(workload.case.thread_count()).next_multiple_of(ALIGNMENT).max(MIN_SHARE);
        let (source, target) = workload.memory.bytes.split_at_mut(workload.copy_target);
        let mut shares =
            Shares::new(source[..len].chunks(share).zip(target[..len].chunks_mut(share)));
        turn.time(|| {
            shares.run(|(source, target)| black_box(&mut **target).copy_from_slice(source));
            Ok(())
        })
    }
}
