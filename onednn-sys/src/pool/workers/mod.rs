//! Helpers of our own, which all calling threads share.

#[cfg(target_os = "linux")]
mod affinity;
#[cfg(target_os = "linux")]
mod places;
mod size;
#[cfg(test)]
mod tests;
#[cfg(target_os = "linux")]
mod topology;
mod worker;

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicUsize};
use core::time::Duration;
use std::boxed::Box;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use self::size::Size;
use self::worker::{State, Worker};
use super::team::{Invitation, Recruiter, Region, Team};

/// The most workers that a thread wakes before it starts a member. Each takes a system call.
const FAN_OUT: usize = 4;
/// How long workers outlive the last thread that called, in case another comes.
const LINGER: Duration = Duration::from_secs(1);
/// How long a caller waits for new workers. They may need a lock that it holds, such as the loader's.
const START_TIMEOUT: Duration = Duration::from_millis(200);
const STACK_SIZE: usize = 2 << 20;

/// Set with no lock, which a fork could catch held. A pool is never freed, so calls work during exit.
static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

std::thread_local! {
    static CALLER: Cell<Option<Caller>> = const { Cell::new(None) };
}

pub(super) fn default_threads() -> usize {
    Pool::get().size.default_threads
}

/// The child makes a pool of its own when it needs one.
pub(super) fn forget() {
    POOL.store(ptr::null_mut(), Relaxed);
}

/// # Safety
///
/// As [`Caller::run`].
pub(super) unsafe fn run(region: Region, threads: usize) {
    let pool = Pool::get();
    // Taken out rather than borrowed, so that a call while the thread ends gets one of its own.
    let kept = CALLER.try_with(Cell::take).ok().flatten().filter(|it| ptr::eq(it.pool, pool));
    let mut caller = kept.unwrap_or_else(|| Caller::new(pool));
    // SAFETY: the caller's promise carries over.
    unsafe { caller.run(region, threads) };
    let _ = CALLER.try_with(|kept| kept.set(Some(caller)));
}

/// A calling thread's tie to the pool.
struct Caller {
    pool: &'static Pool,
    team: Arc<Team>,
    /// The most helpers that it has wanted.
    wanted: usize,
    /// The workers that there were then: fewer, if the system refused to start one.
    workers: usize,
}

impl Caller {
    fn new(pool: &'static Pool) -> Self {
        let _roster = pool.lock();
        pool.callers.fetch_add(1, Relaxed);
        Self { pool, team: Team::new(pool.size.default_threads), wanted: 0, workers: 0 }
    }

    /// # Safety
    ///
    /// The region must be as [`Team::run`] says, and `threads` positive.
    unsafe fn run(&mut self, region: Region, threads: usize) {
        let pool = self.pool;
        let wanted = threads.min(pool.size.cpus) - 1;
        if wanted > self.wanted {
            (self.workers, self.wanted) = (pool.grow_by(wanted - self.wanted), wanted);
        }
        if !self.team.suits(region) {
            self.team = Team::new(region.team_size as usize);
        }
        pool.calls.fetch_add(1, Relaxed);
        let threads = 1 + wanted.min(self.workers).min(pool.spare_cpus());
        let recruiter = Recruiter { threads, fan_out: FAN_OUT, invite: &|it| pool.invite(it) };
        // SAFETY: the team suits the region and is borrowed exclusively, and the caller vouches for the rest.
        unsafe { self.team.run(region, recruiter) };
        pool.calls.fetch_sub(1, Relaxed);
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        // A forked child must not touch its parent's pool, whose locks may be held.
        if ptr::eq(self.pool, POOL.load(Relaxed)) {
            let mut roster = self.pool.lock();
            roster.wanted -= self.wanted;
            if self.pool.callers.fetch_sub(1, Relaxed) == 1 {
                self.pool.workers.iter().filter(|it| !it.is(State::Absent)).for_each(Worker::nudge);
            }
        }
    }
}

struct Pool {
    size: Size,
    workers: Box<[Worker]>,
    /// The regions that are running.
    calls: AtomicUsize,
    /// The live threads that have called. It changes only under the roster's lock.
    callers: AtomicUsize,
    /// Only threads that start or end lock it.
    roster: Mutex<Roster>,
    started: Condvar,
}

#[derive(Default)]
struct Roster {
    /// The helpers that all callers together have wanted.
    wanted: usize,
    workers: usize,
    /// Of the workers, those that have not reached their loop yet.
    starting: usize,
}

impl Pool {
    fn new(size: Size) -> Self {
        Self {
            size,
            workers: (1..size.cpus).map(|_| Worker::default()).collect(),
            calls: AtomicUsize::new(0),
            callers: AtomicUsize::new(0),
            roster: Mutex::default(),
            started: Condvar::new(),
        }
    }

    #[inline]
    fn get() -> &'static Self {
        // SAFETY: the pointer is null or a leaked box.
        unsafe { POOL.load(Acquire).as_ref() }.unwrap_or_else(Self::create)
    }

    #[cold]
    fn create() -> &'static Self {
        let pool = Box::into_raw(Box::new(Self::new(Size::of_process())));
        if POOL.compare_exchange(ptr::null_mut(), pool, AcqRel, Acquire).is_err() {
            // SAFETY: another thread was first, so this box was never shared.
            drop(unsafe { Box::from_raw(pool) });
        }
        Self::get()
    }

    fn lock(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The helpers that each running call can have without taking a CPU from another.
    fn spare_cpus(&self) -> usize {
        (self.size.cpus / self.calls.load(Relaxed).max(1)).saturating_sub(1)
    }

    /// Returns how many workers there are. It waits for them, since a thread allocates as it starts.
    #[cold]
    fn grow_by(&'static self, helpers: usize) -> usize {
        let mut roster = self.lock();
        roster.wanted += helpers;
        let lacks_workers = roster.workers < roster.wanted.min(self.workers.len());
        drop(roster);
        if lacks_workers {
            size::on_all_cores(|| self.start_workers());
        }
        let roster = self.lock();
        let waited = self.started.wait_timeout_while(roster, START_TIMEOUT, |now| now.starting > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.workers
    }

    fn start_workers(&'static self) {
        let mut roster = self.lock();
        let thread = || thread::Builder::new().name("onednn-worker".into()).stack_size(STACK_SIZE);
        for worker in self.workers.iter().filter(|worker| worker.is(State::Absent)) {
            if roster.workers >= roster.wanted || thread().spawn(|| self.work(worker)).is_err() {
                break;
            }
            worker.turn(State::Absent, State::Idle);
            roster.workers += 1;
            roster.starting += 1;
        }
    }

    /// Prefers an idle worker, and the one that had this rank last. Failing that, it calls one away from
    /// another team, which is between its regions or has more than its part of the workers.
    fn invite(&self, invitation: Invitation) {
        let (last, count) = (invitation.last_worker().load(Relaxed), self.workers.len());
        let reserve = |state| {
            let mut indices = (last..last + count).map(|index| index % count);
            indices.find(|&index| self.workers[index].turn(state, State::Invited))
        };
        // A worker may turn idle between the first two looks.
        if let Some(index) =
            [State::Idle, State::Helping, State::Idle].into_iter().find_map(reserve)
        {
            invitation.last_worker().store(index, Relaxed);
            self.workers[index].deliver(invitation);
        }
    }

    fn work(&self, worker: &Worker) {
        self.lock().starting -= 1;
        self.started.notify_all();
        let has_callers = || self.callers.load(Relaxed) > 0;
        loop {
            if let Some(invitation) =
                worker.receive(|| if has_callers() { Duration::MAX } else { LINGER })
            {
                invitation
                    .help(|| worker.is(State::Helping) && invitation.rank <= self.spare_cpus());
                // It is idle before its rank is free, so that the team's next invitation comes to it again.
                worker.turn(State::Helping, State::Idle);
                invitation.leave();
            } else {
                let mut roster = self.lock();
                if !has_callers() && worker.turn(State::Idle, State::Absent) {
                    roster.workers -= 1;
                    return;
                }
            }
        }
    }
}
