//! oneDNN's threads, as `shim/openmp.cpp` lends them.

use core::ffi::{c_int, c_void};

unsafe extern "C" {
    /// The threads that a parallel region started by the caller would get: 1 inside an active one.
    pub fn dnnl_rs_max_threads() -> c_int;

    /// Sets the calling thread's thread count, and returns the value that restores the previous one.
    ///
    /// Any other value below 1 changes nothing. In a forked child, the thread that forked may have
    /// lost its team: there, oneDNN's regions run on that thread alone until the count is restored.
    pub fn dnnl_rs_swap_max_threads(threads: c_int) -> c_int;

    /// Calls `task(state, thread, team_size)` on each thread of one parallel region, and waits.
    ///
    /// The team may be smaller than `threads`. When `threads` is 1 or less, inside an active
    /// region, or after losing its team in a fork, the caller runs `task(state, 0, 1)` itself.
    ///
    /// # Safety
    ///
    /// `task` must not be `None`, and must be sound to call with `state` on several threads at once.
    pub fn dnnl_rs_parallel(
        threads: c_int,
        task: Option<unsafe extern "C" fn(state: *mut c_void, thread: c_int, team_size: c_int)>,
        state: *mut c_void,
    );
}
