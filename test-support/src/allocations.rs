//! Counts what Rust allocates, in a program whose global allocator is [`Counting`].

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static ALLOCATIONS_OF_THREAD: Cell<usize> = const { Cell::new(0) };
}

pub struct Counting<A>(pub A);

// SAFETY: both methods pass their arguments on to another allocator unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Counting<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS_OF_THREAD.set(ALLOCATIONS_OF_THREAD.get() + 1);
        ALLOCATIONS.fetch_add(1, Relaxed);
        // Sizes that no allocator can grant may add up to any number.
        let live_bytes = LIVE_BYTES.fetch_add(layout.size(), Relaxed).wrapping_add(layout.size());
        PEAK_BYTES.fetch_max(live_bytes, Relaxed);
        // SAFETY: the caller's promise carries over.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise carries over.
        unsafe { self.0.dealloc(start, layout) }
    }
}

/// What some work allocated, on all threads.
#[derive(Debug)]
pub struct Usage {
    pub allocations: usize,
    pub peak_bytes: usize,
    pub kept_bytes: usize,
}

/// Other tests would count too, so the caller must be [`isolated`](crate::process::isolated).
pub fn usage_of(work: impl FnOnce()) -> Usage {
    let (allocations, bytes_before) = (ALLOCATIONS.load(Relaxed), live_bytes());
    PEAK_BYTES.store(bytes_before, Relaxed);
    work();
    Usage {
        allocations: ALLOCATIONS.load(Relaxed) - allocations,
        peak_bytes: PEAK_BYTES.load(Relaxed) - bytes_before,
        kept_bytes: live_bytes().saturating_sub(bytes_before),
    }
}

pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
}

pub fn allocations_on_this_thread(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS_OF_THREAD.get();
    work();
    ALLOCATIONS_OF_THREAD.get() - before
}
