//! Parallel regions with no barrier.
//!
//! The caller invites helpers, and runs every member that none of them has taken. So it waits only
//! for members that are running: a busy pool or a busy core cannot stall it. Unlike in `rayon::join`,
//! it runs no other task meanwhile, which could enter oneDNN again in the middle of an execution.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::hint;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use core::time::Duration;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Instant;

/// How long a thread polls before it sleeps. Waking it again takes about as long.
const PATIENCE: Duration = Duration::from_micros(100);

/// The looks between two offers of the core to other threads. They take a microsecond or two.
const SPINS: usize = 32;

pub(super) type Task = unsafe extern "C" fn(state: *mut c_void, thread: c_int, team_size: c_int);

#[derive(Clone, Copy)]
pub(super) struct Region {
    pub(super) team_size: c_int,
    pub(super) task: Task,
    pub(super) state: *mut c_void,
}

/// What one calling thread shares with its helpers. A hand-over touches one cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Team {
    region: UnsafeCell<Option<Region>>,
    /// Of the members after the first.
    untaken: AtomicI32,
    unfinished: AtomicI32,
    /// Those that are here or invited. It bounds what piles up in a busy pool's queue.
    helpers: AtomicUsize,
    caller_sleeps: AtomicBool,
    finish: (Mutex<()>, Condvar),
}

// SAFETY: `region` is written only while no member is unfinished, and read only by a thread that
// has taken one. The caller of `run` vouches for sharing its state.
unsafe impl Sync for Team {}
// SAFETY: as above.
unsafe impl Send for Team {}

impl Team {
    /// Runs each member of `region` once, and returns when all have ended. `invite` is told how many
    /// are missing from the `helpers` that are wanted, and must have [`help`](Self::help) called as often.
    ///
    /// # Safety
    ///
    /// The team size must be positive, and the task sound to call with the state on several threads.
    /// No other region may be running on this team.
    pub(super) unsafe fn run(&self, region: Region, helpers: usize, invite: impl FnOnce(usize)) {
        // SAFETY: no region is running, so no helper has a member.
        unsafe { self.region.get().write(Some(region)) };
        self.unfinished.store(region.team_size - 1, SeqCst);
        self.untaken.store(region.team_size - 1, SeqCst);
        if self.helpers() < helpers {
            invite(helpers.saturating_sub(self.helpers.fetch_max(helpers, SeqCst)));
        }
        // The first member is always the caller's, so that its share stays in that core's cache.
        // SAFETY: the caller vouches for the task.
        unsafe { (region.task)(region.state, 0, region.team_size) };
        self.run_untaken();
        self.wait();
    }

    pub(super) fn helpers(&self) -> usize {
        self.helpers.load(SeqCst)
    }

    pub(super) fn has_work(&self) -> bool {
        self.untaken.load(SeqCst) > 0
    }

    /// Answers an invitation: runs members for as long as they keep coming and it `may_stay`.
    pub(super) fn help(&self, may_stay: impl Fn() -> bool) {
        let mut last_offer = Instant::now();
        while poll(|| self.has_work(), &may_stay) && may_stay() {
            self.run_untaken();
            // If the core is wanted, it had better be lost now than with a member half done.
            if last_offer.elapsed() > PATIENCE {
                thread::yield_now();
                last_offer = Instant::now();
            }
        }
        self.helpers.fetch_sub(1, SeqCst);
        // The caller may have counted on this helper just before it left.
        self.run_untaken();
    }

    fn run_untaken(&self) {
        let take = |untaken: c_int| (untaken > 0).then(|| untaken - 1);
        while let Ok(untaken) = self.untaken.fetch_update(SeqCst, SeqCst, take) {
            // SAFETY: until the member just taken is finished, `run` neither returns nor writes.
            if let Some(Region { team_size, task, state }) = unsafe { *self.region.get() } {
                // SAFETY: so the state is alive, and the caller of `run` vouches for the task.
                unsafe { task(state, team_size - untaken, team_size) };
            }
            if self.unfinished.fetch_sub(1, SeqCst) == 1 && self.caller_sleeps.load(SeqCst) {
                drop(self.finish.0.lock());
                self.finish.1.notify_one();
            }
        }
    }

    fn wait(&self) {
        let is_finished = || self.unfinished.load(SeqCst) == 0;
        if !poll(is_finished, || true) {
            let guard = self.finish.0.lock().unwrap_or_else(PoisonError::into_inner);
            self.caller_sleeps.store(true, SeqCst);
            drop(self.finish.1.wait_while(guard, |()| !is_finished()));
            self.caller_sleeps.store(false, SeqCst);
        }
    }
}

/// Whether `condition` comes true within [`PATIENCE`], and while it `may_go_on`.
fn poll(condition: impl Fn() -> bool, may_go_on: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..SPINS {
            if condition() {
                return true;
            }
            hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE || !may_go_on() {
            return false;
        }
        thread::yield_now();
    }
}
