//! oneDNN's threads, as `shim/openmp.cpp` lends them.

use core::ffi::{c_int, c_void};

unsafe extern "C" {
    /// The threads that a parallel region started by the caller would get: 1 inside an active one.
    pub fn dnnl_rs_max_threads() -> c_int;

    /// Sets the calling thread's thread count, and returns the previous setting for restoring it.
    ///
    /// A count below 1 changes nothing.
    pub fn dnnl_rs_swap_max_threads(threads: c_int) -> c_int;

    /// Calls `task(state, thread, team_size)` on each thread of one parallel region, and waits.
    ///
    /// The team may be smaller than `threads`. When `threads` is 1 or less, or inside an active
    /// region, the caller runs `task(state, 0, 1)` itself.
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
