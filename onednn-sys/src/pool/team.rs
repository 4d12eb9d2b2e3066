//! Parallel regions with no barrier.
//!
//! The caller invites helpers, and runs every member that none of them has taken. So it waits only
//! for members that are running: a busy pool or a busy core cannot stall it. Unlike in `rayon::join`,
//! it runs no other task meanwhile, which could enter oneDNN again in the middle of an execution.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::hint;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize};
use core::time::Duration;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Instant;

/// How long a thread polls before it sleeps. Waking it again takes about as long.
const PATIENCE: Duration = Duration::from_micros(100);

/// Among long members, a thread polls for as long as they take, up to this. Shares of equal work differ by over
/// `PATIENCE` then, and a virtual machine's core that has slept may come back milliseconds late.
const GREATEST_PATIENCE: Duration = Duration::from_millis(2);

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
    /// About how long the longest of the helpers' recent members took, in microseconds.
    member_time: AtomicU32,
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
    /// are missing from the `helpers` that are wanted, and must have [`help`](Self::help) or
    /// [`decline`](Self::decline) called as often.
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
        let mut last_end = Instant::now();
        let mut last_offer = last_end;
        while let Some(waited) = poll(|| self.has_work(), &may_stay, self.patience())
            && may_stay()
        {
            self.run_untaken();
            let end = Instant::now();
            self.note_member_time((end - last_end).saturating_sub(waited));
            last_end = end;
            // If the core is wanted, it had better be lost now than with a member half done.
            if end - last_offer > PATIENCE {
                thread::yield_now();
                last_offer = Instant::now();
                last_end = last_offer;
            }
        }
        self.helpers.fetch_sub(1, SeqCst);
        // The caller may have counted on this helper just before it left.
        self.run_untaken();
    }

    fn patience(&self) -> Duration {
        Duration::from_micros(self.member_time.load(Relaxed).into()).max(PATIENCE)
    }

    /// A long member is forgotten over a few short ones, since a layer has regions of both kinds.
    fn note_member_time(&self, time: Duration) {
        let known = self.patience();
        if time.max(known) > PATIENCE {
            let time = time.clamp(known * 3 / 4, GREATEST_PATIENCE);
            self.member_time.store(time.as_micros() as u32, Relaxed);
        }
    }

    /// Turns an invitation down.
    pub(super) fn decline(&self) {
        self.helpers.fetch_sub(1, SeqCst);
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
        if poll(is_finished, || true, self.patience()).is_none() {
            let guard = self.finish.0.lock().unwrap_or_else(PoisonError::into_inner);
            self.caller_sleeps.store(true, SeqCst);
            drop(self.finish.1.wait_while(guard, |()| !is_finished()));
            self.caller_sleeps.store(false, SeqCst);
        }
    }
}

/// About how long it took for `condition` to come true, if it did with this patience and while it `may_go_on`.
fn poll(
    condition: impl Fn() -> bool,
    may_go_on: impl Fn() -> bool,
    patience: Duration,
) -> Option<Duration> {
    let (mut start, mut waited) = (None, Duration::ZERO);
    loop {
        for _ in 0..SPINS {
            if condition() {
                return Some(waited);
            }
            hint::spin_loop();
        }
        waited = start.get_or_insert_with(Instant::now).elapsed();
        if waited > patience || !may_go_on() {
            return None;
        }
        thread::yield_now();
    }
}
