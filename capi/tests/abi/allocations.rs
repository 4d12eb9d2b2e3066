//! A cached call allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

use onednn_rs::*;

use crate::support::*;

thread_local! {
    static REQUESTED_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Metered;

#[global_allocator]
static METERED: Metered = Metered;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Metered {
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc` below.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        REQUESTED_BYTES.set(REQUESTED_BYTES.get() + layout.size());
        // SAFETY: the caller's promise carries over.
        unsafe { System.alloc(layout) }
    }
}

#[test]
fn repeated_calls_allocate_nothing() {
    // A context of its own, since other tests could evict plans from the global one.
    let struct_size = size_of::<onednn_rs_settings>();
    let settings = onednn_rs_settings { struct_size, backend: 0, threads: 1, cache_capacity: 8 };
    let mut context = ptr::null_mut();
    // SAFETY: both pointers come from references.
    outcome(unsafe { onednn_rs_context_new(&settings, &mut context) }).unwrap();

    let (x, y) = (Buffer::f32(&[2, 100], 0), Buffer::f32(&[2, 100], 1));
    let columns: Vec<_> = (0..100).map(|at| y.window(at, &[2, 1], &[100, 1])).collect();
    let parts: Vec<_> = columns.iter().copied().map(write).collect();
    let (x, y) = (x.tensor(), y.tensor());
    let requested_by_calls = || {
        let before = REQUESTED_BYTES.get();
        let forward = |kind, inputs: &[_], outputs: &[_]| {
            run(&onednn_rs_op { context, ..op(kind) }, ONEDNN_RS_FORWARD, inputs, outputs).unwrap();
        };
        forward(ONEDNN_RS_SOFTMAX, &[x], &[write(y)]);
        forward(ONEDNN_RS_GELU, &[y], &[write(y)]);
        forward(ONEDNN_RS_CONCAT, &columns, &[write(x)]);
        forward(ONEDNN_RS_SPLIT, &[x], &parts);
        REQUESTED_BYTES.get() - before
    };
    assert!(requested_by_calls() > 0, "planning allocates, and the meter should see it");
    assert_eq!(requested_by_calls(), 0);
    // SAFETY: the context came from `onednn_rs_context_new`, and this is its last use.
    unsafe { onednn_rs_context_free(context) };
}
