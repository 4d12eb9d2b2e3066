//! A cached call allocates nothing.

use std::alloc::System;

use onednn_rs::*;
use onednn_test_support::allocations::{Counting, allocations_on_this_thread};

use crate::mirror::Setting;
use crate::mirror::handles::{Context, Plan, SETTINGS};
use crate::support::*;

#[global_allocator]
static ALLOCATOR: Counting<System> = Counting(System);

#[test]
fn repeated_calls_allocate_nothing() {
    // A context of its own, since other tests could evict plans from the global one.
    let owner = Context::new(&onednn_rs_settings { threads: 1, cache_capacity: 8, ..SETTINGS });
    let context = owner.0;

    let (x, y) = (Buffer::f32(&[2, 100], 0), Buffer::f32(&[2, 100], 1));
    let columns: Vec<_> = (0..100).map(|at| y.window(at, &[2, 1], &[100, 1])).collect();
    let parts: Vec<_> = columns.iter().copied().map(write).collect();
    let (x, y) = (x.tensor(), y.tensor());
    let (norm, scale) = (Setting::real(c"epsilon", 0.5), Buffer::f32(&[100], 2));
    let (held, mut list) = (scale.tensor(), [norm.in_c(); 2]);
    list[1] = onednn_rs_op_setting {
        name: c"scale".as_ptr(),
        value_type: ONEDNN_RS_TENSOR,
        items: (&raw const held).cast(),
        ..list[1]
    };
    let norm = onednn_rs_op { context, ..with(ONEDNN_RS_RMS_NORM, &list) };
    // SAFETY: the buffers are alive.
    let plan = unsafe { Plan::new(&norm, ONEDNN_RS_FORWARD, &[x], &[write(y)]) }.unwrap();
    let calls = || {
        run(&norm, ONEDNN_RS_FORWARD, &[x], &[write(y)]).unwrap();
        // SAFETY: the buffers are alive.
        outcome(unsafe { plan.run(&[x, held], &[write(y)]) }).unwrap();
        let forward = |kind, inputs: &[_], outputs: &[_]| {
            run(&onednn_rs_op { context, ..op(kind) }, ONEDNN_RS_FORWARD, inputs, outputs).unwrap();
        };
        forward(ONEDNN_RS_SOFTMAX, &[x], &[write(y)]);
        forward(ONEDNN_RS_GELU, &[y], &[write(y)]);
        forward(ONEDNN_RS_CONCAT, &columns, &[write(x)]);
        forward(ONEDNN_RS_SPLIT, &[x], &parts);
    };
    assert!(allocations_on_this_thread(calls) > 0, "planning allocates, so the count works");
    assert_eq!(allocations_on_this_thread(calls), 0);
}
