//! A plain read of memory. Decoding reads every weight for each token, so this is its limit.

use std::hint::black_box;
use std::thread;

use onednn::{DataType, Tensor};

pub struct Memory {
    /// A tensor has the same kind of pages as the weights.
    bytes: Tensor,
    threads: usize,
}

impl Memory {
    pub fn new(size: usize, threads: usize) -> onednn::Result<Self> {
        let mut bytes = Tensor::zeros(&[size], DataType::U8)?;
        // The bytes are not zeros, for which the system could map one page many times.
        bytes.as_mut_slice()?.fill(1_u8);
        Ok(Self { bytes, threads })
    }

    pub fn read(&self) {
        let bytes = self.bytes.as_slice::<u8>().expect("it is plain");
        let mut shares = bytes.chunks(bytes.len().div_ceil(self.threads));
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
