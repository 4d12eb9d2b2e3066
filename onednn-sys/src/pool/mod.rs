//! The threads behind `shim/threadpool.cpp`: rayon's, or else workers of our own.

#[cfg(all(target_os = "linux", not(feature = "rayon")))]
mod affinity;
#[cfg_attr(feature = "rayon", path = "rayon.rs")]
#[cfg_attr(not(feature = "rayon"), path = "workers.rs")]
mod helpers;
#[cfg(all(target_os = "linux", not(feature = "rayon")))]
mod places;
#[cfg(not(feature = "rayon"))]
mod size;
mod team;

use core::ffi::{c_int, c_void};

#[cfg(feature = "rayon")]
pub use self::helpers::with_pool;
use self::team::{Region, Task};

#[unsafe(no_mangle)]
extern "C" fn dnnl_rs_pool_size() -> c_int {
    helpers::default_threads().try_into().unwrap_or(c_int::MAX)
}

/// Runs the members of a team on up to `threads` threads, of which the caller is one.
///
/// # Safety
///
/// As [`team::Team::run`], and `threads` is from 1 to `team_size`.
#[unsafe(no_mangle)]
unsafe extern "C" fn dnnl_rs_pool_run(
    team_size: c_int,
    threads: c_int,
    task: Task,
    state: *mut c_void,
) {
    // SAFETY: the caller vouches for the region.
    unsafe { helpers::run(Region { team_size, task, state }, threads as usize) };
}

/// Runs in a forked child. The threads are gone, and may have held any of their locks.
#[unsafe(no_mangle)]
extern "C" fn dnnl_rs_pool_forget() {
    helpers::forget();
}
