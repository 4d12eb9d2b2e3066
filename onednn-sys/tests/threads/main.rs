//! The shim's view of the threads, on each runtime that has any.

#![cfg(not(onednn_runtime = "sequential"))]

#[cfg(all(target_os = "linux", any(onednn_runtime = "workers", clippy)))]
mod bound_by_openmp;
#[cfg(any(onednn_runtime = "openmp", clippy))]
mod openmp;
#[cfg(any(onednn_runtime = "rayon", all(clippy, feature = "rayon")))]
mod rayon;
#[cfg(any(onednn_runtime = "workers", clippy))]
mod workers;

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::thread;

use onednn_sys::internal::{dnnl_rs_max_threads, dnnl_rs_parallel, dnnl_rs_swap_max_threads};

fn max_threads() -> c_int {
    // SAFETY: the call only reads the calling thread's settings.
    unsafe { dnnl_rs_max_threads() }
}

fn swap_max_threads(threads: c_int) -> c_int {
    // SAFETY: the shim accepts any count.
    unsafe { dnnl_rs_swap_max_threads(threads) }
}

/// What `task(thread, team_size)` returns on each thread of a region, in no particular order.
fn parallel<T: Send>(threads: c_int, task: impl Fn(c_int, c_int) -> T + Sync) -> Vec<T> {
    type Task<'a> = &'a (dyn Fn(c_int, c_int) + Sync);

    unsafe extern "C" fn call(state: *mut c_void, thread: c_int, team_size: c_int) {
        // SAFETY: the state is the `Task` below, which outlives the region.
        let task = unsafe { *state.cast::<Task<'_>>() };
        task(thread, team_size);
    }

    let results = Mutex::new(Vec::new());
    let mut record: Task<'_> = &|thread, team_size| {
        let result = task(thread, team_size);
        results.lock().unwrap().push(result);
    };
    // SAFETY: `call` reads its state as a `Task`, which is `Sync`.
    unsafe { dnnl_rs_parallel(threads, Some(call), (&raw mut record).cast()) };
    results.into_inner().unwrap()
}

#[test]
fn one_thread_or_fewer_runs_inline() {
    for threads in [-1, 0, 1] {
        let calls = parallel(threads, |index, size| (index, size, thread::current().id()));
        assert_eq!(calls, [(0, 1, thread::current().id())]);
    }
}

#[test]
fn inside_a_region_there_is_one_thread() {
    assert_eq!(parallel(2, |_, _| max_threads()), [1, 1]);
    let nested = parallel(2, |_, _| parallel(4, |thread, size| (thread, size)));
    assert_eq!(nested, [[(0, 1)], [(0, 1)]]);
}

#[test]
fn each_member_of_a_team_runs_once() {
    let mut members = parallel(3, |thread, team_size| (thread, team_size));
    members.sort();
    assert_eq!(members, [(0, 3), (1, 3), (2, 3)]);
}

#[test]
fn a_swap_concerns_the_calling_thread_and_can_be_undone() {
    let default = max_threads();
    let previous = swap_max_threads(default + 1);
    assert_eq!(max_threads(), default + 1);
    assert_eq!(thread::spawn(max_threads).join().unwrap(), default);

    assert_eq!(swap_max_threads(previous), default + 1);
    assert_eq!(max_threads(), default);
}

#[test]
fn a_count_of_zero_changes_nothing() {
    swap_max_threads(3);
    assert_eq!(swap_max_threads(0), 3);
    assert_eq!(max_threads(), 3);
}
