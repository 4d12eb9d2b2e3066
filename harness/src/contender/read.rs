//! A plain read of cold weights. A product of a few rows can at best keep up with it.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context as _, Result};
use onednn::Tensor;
use onednn_catalog::name::W;

use super::{Contender, Turn};
use crate::threads::Shares;
use crate::workload::Workload;

const CACHE_LINE: usize = 64;

pub struct Read {
    /// The bytes of the weights, allocated as our own copies of them are.
    copies: Vec<Tensor>,
    calls: usize,
}

impl Read {
    pub fn new(workload: &mut Workload) -> Result<Self> {
        let weights = workload.input(W).context("the pass reads no weights")?;
        let bytes = &workload.memory.bytes[weights.offset..][..weights.size()];
        let copy = |_| Tensor::from_slice(bytes, &[bytes.len()]);
        let copies = (0..workload.cold_copies()).map(copy).collect::<Result<_, _>>()?;
        Ok(Self { copies, calls: 0 })
    }
}

/// One byte brings in its whole line, so the memory sets the pace, whatever the instruction set.
fn read(bytes: &[u8]) -> u8 {
    bytes.as_chunks::<CACHE_LINE>().0.iter().fold(0, |seen, line| seen ^ line[0])
}

impl Contender for Read {
    fn implementation(&self) -> &str {
        "a load from each cache line"
    }

    fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
        let threads = workload.case.thread_count();
        let mut shares = Shares::new(0..threads);
        turn.time(|| {
            let bytes = self.copies[self.calls % self.copies.len()].as_slice::<u8>()?;
            let share = bytes.len().div_ceil(threads).next_multiple_of(CACHE_LINE);
            shares.run(|thread| _ = black_box(bytes.chunks(share).nth(*thread).map(read)));
            self.calls += 1;
            Ok(())
        })
    }
}
