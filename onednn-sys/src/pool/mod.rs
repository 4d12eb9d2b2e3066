//! The threads behind `shim/threadpool.cpp`: a pool that the program lends, or else rayon's or our own workers.

#[cfg(all(target_os = "linux", not(feature = "rayon")))]
mod affinity;
#[cfg_attr(feature = "rayon", path = "rayon.rs")]
#[cfg_attr(not(feature = "rayon"), path = "workers.rs")]
mod helpers;
mod lent;
#[cfg(all(target_os = "linux", not(feature = "rayon")))]
mod places;
#[cfg(not(feature = "rayon"))]
mod size;
mod team;

use core::ffi::{c_int, c_void};
use std::boxed::Box;

use self::lent::Invitation;
pub use self::lent::{LentPool, with_pool};
use self::team::{Region, Task};

#[unsafe(no_mangle)]
extern "C" fn dnnl_rs_pool_size() -> c_int {
    let threads = lent::with_chosen(|pool| match pool {
        Some(pool) => lent::usable_threads(|| pool.threads),
        None => helpers::default_threads(),
    });
    threads.try_into().unwrap_or(c_int::MAX)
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
    let (region, threads) = (Region { team_size, task, state }, threads as usize);
    lent::with_chosen(|chosen| match chosen {
        Some(pool) => {
            let threads = lent::usable_threads(|| pool.threads).min(threads);
            let submit = |invitation: Invitation| (pool.submit)(Box::new(|| invitation.answer()));
            // SAFETY: the caller vouches for the region.
            unsafe { lent::run(region, threads, chosen, submit) }
        }
        // SAFETY: the caller vouches for the region.
        None => unsafe { helpers::run(region, threads) },
    });
}

/// Runs in a forked child. The threads are gone, and may have held any of their locks.
#[unsafe(no_mangle)]
extern "C" fn dnnl_rs_pool_forget() {
    lent::forget();
    #[cfg(not(feature = "rayon"))]
    helpers::forget();
}
