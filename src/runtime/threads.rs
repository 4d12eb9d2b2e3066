//! oneDNN's threads. Our kernels run on them too: two pools on the same cores starve each other.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};

use onednn_sys::internal::{
    dnnl_rs_assured_threads, dnnl_rs_lend_float_mode, dnnl_rs_max_threads, dnnl_rs_parallel,
    dnnl_rs_reclaim_float_mode, dnnl_rs_swap_dynamic_teams, dnnl_rs_swap_max_threads,
};

use super::Finally;
use super::per_thread::as_part;
use crate::{Error, Result};

/// OpenMP ends the process when it cannot start a thread, so it is never asked for more.
pub(crate) const MAX_THREADS: usize = 1024;

/// The bytes left free between the scratch of two threads. A CPU prefetches past the end of what it reads, and
/// would keep taking the next thread's first cache lines away from it.
pub(crate) const SCRATCH_GAP: usize = 4096;

/// The threads that a layer's work deserves, given as a number of elements that could be copied in its time.
#[cfg(feature = "layers")]
pub(crate) fn threads_for(elements: usize, max_threads: usize) -> usize {
    /// Waking a thread costs about as much as copying this many elements.
    const ELEMENTS_PER_THREAD: usize = 16 * 1024;
    threads_for_wakings(elements / ELEMENTS_PER_THREAD, max_threads)
}

/// The threads for work that takes as long as waking a thread this many times.
///
/// The workers wake each other in a tree, so a larger team takes more wakings to assemble. Each
/// thread's share must be worth those.
pub(crate) fn threads_for_wakings(wakings: usize, max_threads: usize) -> usize {
    /// The threads that 1, 2 and more wakings in a row reach, if each thread wakes four.
    const REACHED: [usize; 5] = [5, 21, 85, 341, 1365];
    let teams = REACHED.iter().zip(1..).map(|(&reached, depth)| reached.min(wakings / depth));
    teams.fold(1, usize::max).min(max_threads)
}

/// Scales a size that suits the caches of up to four threads to those of `threads`.
pub(crate) fn scaled_to_threads(size: usize, threads: usize) -> usize {
    size.saturating_mul(threads.div_ceil(4))
}

/// The threads that a parallel region would get here: 1 inside another region.
#[inline]
pub(crate) fn available_threads() -> usize {
    // SAFETY: the call only reads the calling thread's settings.
    unsafe { dnnl_rs_max_threads() }.clamp(1, MAX_THREADS as c_int) as usize
}

/// The largest team that would run whole here. Only OpenMP ever drops members.
#[inline]
pub(crate) fn assured_threads() -> usize {
    dnnl_rs_assured_threads().clamp(1, MAX_THREADS as c_int) as usize
}

/// Gets OpenMP's start out of the way, in a build that uses it. LLVM's starts at its first call, and the child of a
/// fork in that moment hangs.
///
/// `without_fork` cannot guard the start: it registers fork handlers, which some C libraries block during a fork.
pub(crate) fn start_openmp() {
    assured_threads();
}

/// Refuses a team that would not run whole here.
pub(crate) fn check_team(threads: usize) -> Result<()> {
    match assured_threads() {
        assured if assured < threads => Err(Error::unsupported(
            format_args!("a layer made for {threads} threads, where OpenMP gives {assured},"),
            "make the plan or the primitive where it runs, or call the operator's method",
        )),
        _ => Ok(()),
    }
}

/// Makes sure that each region gets all of `threads`, for as long as the result lives.
pub(crate) fn hold_team(threads: usize) -> Result<Finally<impl Fn()>> {
    check_team(threads)?;
    let were_dynamic = dnnl_rs_swap_dynamic_teams(false);
    Ok(Finally(move || _ = dnnl_rs_swap_dynamic_teams(were_dynamic)))
}

/// Runs `work` with oneDNN's thread count set to `threads`, then restores the caller's count.
#[inline]
pub(crate) fn with_threads<R>(threads: usize, work: impl FnOnce() -> R) -> R {
    let previous = swap_max_threads(team_size(threads));
    let _restore = Finally(|| _ = swap_max_threads(previous));
    work()
}

/// Runs a primitive. If it `computes`, its threads get the caller's floating-point mode.
#[inline]
pub(crate) fn executing_on<R>(threads: usize, computes: bool, execute: impl FnOnce() -> R) -> R {
    with_threads(threads, || {
        // SAFETY: the count is within bounds, and the threads get their own modes back below.
        let is_lent =
            computes && threads > 1 && unsafe { dnnl_rs_lend_float_mode(team_size(threads)) };
        let result = execute();
        if is_lent {
            // SAFETY: the count is the one for which the mode was lent.
            unsafe { dnnl_rs_reclaim_float_mode(team_size(threads)) };
        }
        result
    })
}

/// Calls `task(part)` once for each part below `parts`, on up to as many threads.
///
/// A smaller team, as in a nested region, still runs the same parts, so results do not depend on it.
/// A panic cannot unwind through the region, so it is resumed after it.
pub(crate) fn parallel_for(parts: usize, task: &(dyn Fn(usize) + Sync)) {
    type Job<'a> = (usize, &'a (dyn Fn(usize) + Sync));

    unsafe extern "C" fn run_share(job: *mut c_void, thread: c_int, team_size: c_int) {
        // SAFETY: the shim hands back the `Job` below, which outlives the region.
        let (parts, task) = unsafe { *job.cast::<Job<'_>>() };
        (thread as usize..parts).step_by(team_size as usize).for_each(task);
    }

    let panic = Mutex::new(None);
    let catching = |part| {
        if let Err(payload) = as_part(part, || catch_unwind(AssertUnwindSafe(|| task(part)))) {
            *panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    };
    let mut job: Job<'_> = (parts, &catching);
    // SAFETY: `run_share` reads its state as a `Job`, and the task is `Sync`.
    unsafe {
        dnnl_rs_parallel(team_size(parts), Some(run_share), (&raw mut job).cast());
    }
    if let Ok(Some(payload)) = panic.into_inner() {
        resume_unwind(payload);
    }
}

#[inline]
fn swap_max_threads(threads: c_int) -> c_int {
    // SAFETY: the count is positive or came from the shim, and concerns the calling thread alone.
    unsafe { dnnl_rs_swap_max_threads(threads) }
}

#[inline]
fn team_size(threads: usize) -> c_int {
    threads.clamp(1, MAX_THREADS) as c_int
}

#[cfg(test)]
mod tests {
    #[test]
    #[should_panic(expected = "part 1")]
    fn a_panic_on_a_worker_reaches_the_caller() {
        super::parallel_for(2, &|part| assert_eq!(part, 0, "part {part}"));
    }
}
