//! Scratch memory: one buffer for each run, reused by the calling thread.

use std::cell::Cell;

use super::threads::scaled_to_threads;
use crate::Result;
use crate::tensor::buffer::Buffer;

/// The most bytes that a thread keeps between calls, if those run on a few threads.
const KEPT_SIZE: usize = 16 << 20;

thread_local! {
    static KEPT: Cell<Buffer> = const { Cell::new(Buffer::EMPTY) };
}

/// Lends `size` bytes to a run on `threads`, aligned to a cache line. Failing to get them is an error before
/// `run` starts.
#[inline]
pub(crate) fn with_scratch(
    size: usize,
    threads: usize,
    run: impl FnOnce(*mut u8) -> Result<()>,
) -> Result<()> {
    if size == 0 {
        return run(Buffer::EMPTY.as_ptr());
    }
    // The buffer is taken out rather than borrowed, so that a nested call, or one made while the thread ends,
    // gets its own.
    let mut buffer = KEPT.try_with(Cell::take).unwrap_or_default();
    let is_kept = size <= buffer.len() || size <= scaled_to_threads(KEPT_SIZE, threads);
    if is_kept && size > buffer.len() {
        // No later scratch fits where this one was, so a growing sequence would leave one such hole after another.
        buffer.give_back();
    }
    buffer.reserve(size)?;
    let result = run(buffer.as_ptr());
    if is_kept {
        let _ = KEPT.try_with(|kept| kept.set(buffer));
    }
    result
}
