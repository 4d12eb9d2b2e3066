//! oneDNN's threads, as the shim for its runtime lends them.

use core::ffi::{c_int, c_void};

unsafe extern "C" {
    /// The threads that a parallel region started by the caller would get: 1 inside an active one.
    pub fn dnnl_rs_max_threads() -> c_int;

    /// Sets the calling thread's thread count, and returns the value that restores the previous one.
    ///
    /// 0 changes nothing, and a negative value must be one that this function returned. In a forked
    /// child that may have lost its OpenMP team, oneDNN's regions run on the caller alone until the
    /// count is restored.
    pub fn dnnl_rs_swap_max_threads(threads: c_int) -> c_int;

    /// The largest team all of whose members would run, with dynamic teams off. A pool runs every
    /// member of any team, but OpenMP drops those for which it has no thread.
    pub safe fn dnnl_rs_assured_threads() -> c_int;

    /// Sets whether OpenMP may shrink the calling thread's teams, and returns the previous setting.
    pub safe fn dnnl_rs_swap_dynamic_teams(are_allowed: bool) -> bool;

    /// Calls `task(state, thread, team_size)` for each member of one parallel region, and waits.
    ///
    /// The team may be smaller than `threads`. When `threads` is 1 or less, inside an active
    /// region, or after losing its OpenMP team in a fork, the caller runs `task(state, 0, 1)` itself. On
    /// a pool, one thread may run several members in turn, so a member must wait for no later one.
    /// Every member runs in the caller's floating-point mode.
    ///
    /// # Safety
    ///
    /// `task` must not be `None`, and must be sound to call with `state` on several threads at once.
    pub fn dnnl_rs_parallel(
        threads: c_int,
        task: Option<unsafe extern "C" fn(state: *mut c_void, thread: c_int, team_size: c_int)>,
        state: *mut c_void,
    );

    /// Gives the caller's floating-point mode to the threads of oneDNN's next regions, and tells
    /// whether any had another. Only OpenMP needs it: a pool's regions pass the mode on themselves.
    pub fn dnnl_rs_lend_float_mode(threads: c_int) -> bool;

    /// Gives those threads their own modes back.
    pub fn dnnl_rs_reclaim_float_mode(threads: c_int);
}
