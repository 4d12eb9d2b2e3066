//! The rayon pool behind `shim/rayon.cpp`.

mod team;

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ptr;
use std::sync::Arc;

use rayon_core::ThreadPool;

use self::team::{Region, Task};

std::thread_local! {
    /// The argument of the innermost [`with_pool`], or null.
    static CHOSEN: Cell<*const Arc<ThreadPool>> = const { Cell::new(ptr::null()) };
}

/// Runs `work` on the calling thread, with the parallel regions that it starts on `pool`.
///
/// Elsewhere they go to the pool that the thread belongs to, or else to rayon's global one. An
/// installed oneDNN keeps to its own runtime: see [`Build::cpu_runtime`](crate::Build::cpu_runtime).
#[inline]
pub fn with_pool<R>(pool: &Arc<ThreadPool>, work: impl FnOnce() -> R) -> R {
    struct Restore(*const Arc<ThreadPool>);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CHOSEN.set(self.0);
        }
    }

    let _restore = Restore(CHOSEN.replace(pool));
    work()
}

fn with_chosen<R>(work: impl FnOnce(Option<&Arc<ThreadPool>>) -> R) -> R {
    // SAFETY: `with_pool` borrows the pool for as long as the pointer is set.
    work(unsafe { CHOSEN.get().as_ref() })
}

fn size_of_pool(pool: Option<&Arc<ThreadPool>>) -> usize {
    pool.map_or_else(rayon_core::current_num_threads, |pool| pool.current_num_threads())
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_rs_pool_size() -> c_int {
    with_chosen(size_of_pool).try_into().unwrap_or(c_int::MAX)
}

/// # Safety
///
/// As [`team::run`].
#[unsafe(no_mangle)]
unsafe extern "C" fn dnnl_rs_pool_run(team_size: c_int, task: Task, state: *mut c_void) {
    // SAFETY: the caller vouches for the region.
    with_chosen(|pool| unsafe { team::run(pool, Region { team_size, task, state }) });
}
