//! oneDNN's threads, which the harness borrows so that no second pool spins beside them.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock};

pub fn available() -> usize {
    // SAFETY: the call only reads the calling thread's settings.
    unsafe { onednn_sys::internal::dnnl_rs_max_threads() }.max(1) as usize
}

/// Runs `work` with oneDNN's thread count set to `threads`.
pub fn limited_to<R>(threads: usize, work: impl FnOnce() -> R) -> R {
    // SAFETY: the call accepts any count, and concerns the calling thread alone.
    let swap = |count| unsafe { onednn_sys::internal::dnnl_rs_swap_max_threads(count) };
    let previous = swap(threads as c_int);
    let result = work();
    swap(previous);
    result
}

/// Calls `task(thread, team_size)` on each thread of a team of up to `threads`.
#[inline]
fn team<F: Fn(usize, usize) + Sync>(threads: usize, task: F) {
    unsafe extern "C" fn enter<F: Fn(usize, usize)>(task: *mut c_void, thread: c_int, size: c_int) {
        // SAFETY: the shim hands back the pointer to `task` below, which outlives the region.
        let task = unsafe { &*task.cast::<F>() };
        task(thread as usize, size as usize);
    }

    let state = (&raw const task).cast_mut().cast();
    // SAFETY: `enter` reads its state as an `F`, which is `Sync`.
    unsafe { onednn_sys::internal::dnnl_rs_parallel(threads as c_int, Some(enter::<F>), state) }
}

/// Work divided in advance, a share for each thread, that can be done again and again.
pub struct Shares<T>(Vec<Share<T>>);

/// On cache lines of its own, so that its lock is always local to the thread that takes it.
#[repr(align(128))]
struct Share<T>(Mutex<T>);

impl<T: Send> Shares<T> {
    pub fn new(shares: impl Iterator<Item = T>) -> Self {
        Self(shares.map(|share| Share(Mutex::new(share))).collect())
    }

    /// Works on all the shares in one parallel region, or in none if there is only one.
    #[inline]
    pub fn run(&mut self, work: impl Fn(&mut T) + Sync) {
        const UNPOISONED: &str = "a panic in a parallel region ends the process";
        if let [only] = &mut self.0[..] {
            return work(only.0.get_mut().expect(UNPOISONED));
        }
        team(self.0.len(), |thread, team_size| {
            for share in self.0.iter().skip(thread).step_by(team_size) {
                work(&mut share.0.lock().expect(UNPOISONED));
            }
        });
    }
}

/// Runs `work` while our other threads sleep.
///
/// Between regions, OpenMP threads spin for milliseconds, which would take cores from a peer. Inside
/// a region they can be made to block, whatever `OMP_WAIT_POLICY` says.
pub fn while_parked<R: Send + Sync>(threads: usize, work: impl FnOnce() -> R + Send) -> R {
    let (work, result) = (Mutex::new(Some(work)), OnceLock::new());
    team(threads, |thread, _| {
        if thread == 0 {
            result.get_or_init(|| work.lock().ok()?.take().map(|work| work()));
        }
        result.wait();
    });
    result.into_inner().flatten().expect("every team has a thread 0")
}
