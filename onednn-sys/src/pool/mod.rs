//! The threads behind `shim/threadpool.cpp`: a pool that the program lends, or else rayon's or our own workers.

#[cfg_attr(feature = "rayon", path = "rayon.rs")]
#[cfg_attr(not(feature = "rayon"), path = "workers/mod.rs")]
mod helpers;
mod lent;
mod patience;
mod team;
mod ticket;

use core::ffi::{c_int, c_void};
use std::boxed::Box;

pub use self::lent::{LentPool, with_pool};
use self::team::{Region, Task};
use self::ticket::Ticket;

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
/// The task must be sound to call with the state on several threads, and `threads` is from 1 to `team_size`.
#[unsafe(no_mangle)]
unsafe extern "C" fn dnnl_rs_pool_run(
    team_size: c_int,
    threads: c_int,
    task: Task,
    state: *mut c_void,
) {
    if team_size as usize > Ticket::MAX_MEMBERS {
        // SAFETY: the caller vouches for the task.
        return (0..team_size).for_each(|member| unsafe { task(state, member, team_size) });
    }
    let (region, threads) = (Region { team_size, task, state }, threads as usize);
    lent::with_chosen(|chosen| match chosen {
        Some(pool) => {
            let threads = lent::usable_threads(|| pool.threads).min(threads);
            let submit = |invitation| (pool.submit)(Box::new(|| lent::answer(invitation)));
            // SAFETY: the size is within the limit, and the caller vouches for the task.
            unsafe { lent::run(region, threads, chosen, submit) }
        }
        // SAFETY: the size is within the limit, and the caller vouches for the task.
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
