//! A plain read of memory. Decoding reads every weight for each token, so this is its limit.

use std::hint::black_box;
use std::thread;

pub struct Memory {
    bytes: Vec<u8>,
    threads: usize,
}

impl Memory {
    pub fn new(size: usize, threads: usize) -> Self {
        // The bytes are not zeros, for which the system could map one page many times.
        Self { bytes: vec![1; size], threads }
    }

    pub fn read(&self) {
        let mut shares = self.bytes.chunks(self.bytes.len().div_ceil(self.threads));
        let own = shares.next().unwrap_or_default();
        thread::scope(|scope| {
            for share in shares {
                scope.spawn(|| read(share));
            }
            read(own);
        });
    }
}

/// Compares the equal halves. The C library does that with wide vectors, which a loop of ours lacks.
fn read(bytes: &[u8]) {
    let (first, second) = black_box(bytes).split_at(bytes.len() / 2);
    assert!(second.starts_with(first));
}
