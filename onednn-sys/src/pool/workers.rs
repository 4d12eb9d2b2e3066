//! Helpers of our own, which all calling threads share.

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use core::time::Duration;
use std::boxed::Box;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use super::size;
use super::team::{Region, Team};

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
    Pool::get().default_threads
}

/// The child makes a pool of its own when it needs one.
pub(super) fn forget() {
    POOL.store(ptr::null_mut(), Relaxed);
}

/// # Safety
///
/// As [`Team::run`].
pub(super) unsafe fn run(region: Region, threads: usize) {
    let pool = Pool::get();
    // Taken out rather than borrowed, so that a call while the thread ends gets one of its own.
    let kept = CALLER.try_with(Cell::take).ok().flatten().filter(Caller::is_current);
    let mut caller = kept.unwrap_or_else(|| Caller::new(pool));
    caller.prepare_for(threads.min(pool.cores) - 1);

    pool.calls.fetch_add(1, Relaxed);
    let helpers = pool.spare_cores().min(threads - 1).min(caller.workers);
    // SAFETY: the team is out of any other call's reach, and the caller vouches for the region.
    unsafe { caller.team.run(region, helpers, |count| pool.invite(&caller.team, count)) };
    pool.calls.fetch_sub(1, Relaxed);

    let _ = CALLER.try_with(|kept| kept.set(Some(caller)));
}

struct Pool {
    cores: usize,
    default_threads: usize,
    /// The regions that are running.
    calls: AtomicUsize,
    /// Whether an invitation waits that no idle worker will answer.
    is_short_handed: AtomicBool,
    roster: Mutex<Roster>,
    invited: Condvar,
    started: Condvar,
}

#[derive(Default)]
struct Roster {
    invitations: VecDeque<Arc<Team>>,
    /// The live threads that have called.
    callers: usize,
    workers: usize,
    /// Of the workers, those that have not reached their loop yet.
    starting: usize,
    /// Of the workers, those that are with a team.
    helping: usize,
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
        let mut roster = pool.lock();
        roster.callers += 1;
        // Now, so that no later invitation allocates.
        let room = roster.callers * pool.cores;
        roster.invitations.reserve(room);
        Self { pool, team: Arc::default(), wanted: 0, workers: 0 }
    }

    fn is_current(&self) -> bool {
        ptr::eq(self.pool, POOL.load(Relaxed))
    }

    fn prepare_for(&mut self, helpers: usize) {
        if helpers > self.wanted {
            (self.wanted, self.workers) = (helpers, self.pool.grow_to(helpers));
        }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if self.is_current() {
            let mut roster = self.pool.lock();
            roster.callers -= 1;
            if roster.callers == 0 {
                self.pool.invited.notify_all();
            }
        }
    }
}

impl Pool {
    #[inline]
    fn get() -> &'static Self {
        // SAFETY: the pointer is null or a leaked box.
        unsafe { POOL.load(Acquire).as_ref() }.unwrap_or_else(Self::create)
    }

    #[cold]
    fn create() -> &'static Self {
        let cores = size::cores();
        let pool = Box::into_raw(Box::new(Self {
            cores,
            default_threads: size::cap().map_or(cores, |cap| cap.min(cores)),
            calls: AtomicUsize::new(0),
            is_short_handed: AtomicBool::new(false),
            roster: Mutex::default(),
            invited: Condvar::new(),
            started: Condvar::new(),
        }));
        if POOL.compare_exchange(ptr::null_mut(), pool, AcqRel, Acquire).is_err() {
            // SAFETY: another thread was first, so this box was never shared.
            drop(unsafe { Box::from_raw(pool) });
        }
        Self::get()
    }

    fn lock(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The helpers that each running call can have without taking a core from another.
    fn spare_cores(&self) -> usize {
        (self.cores / self.calls.load(Relaxed).max(1)).saturating_sub(1)
    }

    /// Returns how many workers there are. It waits for them, since a thread allocates as it starts.
    #[cold]
    fn grow_to(&'static self, workers: usize) -> usize {
        let lacks_workers = self.lock().workers < workers;
        if lacks_workers {
            size::on_all_cores(|| self.start_up_to(workers));
        }
        let roster = self.lock();
        let waited = self.started.wait_timeout_while(roster, START_TIMEOUT, |now| now.starting > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.workers
    }

    fn start_up_to(&'static self, workers: usize) {
        let mut roster = self.lock();
        let thread = || thread::Builder::new().name("onednn-worker".into()).stack_size(STACK_SIZE);
        while roster.workers < workers && thread().spawn(|| self.work()).is_ok() {
            roster.workers += 1;
            roster.starting += 1;
        }
    }

    fn invite(&self, team: &Arc<Team>, count: usize) {
        let mut roster = self.lock();
        roster.invitations.extend((0..count).map(|_| Arc::clone(team)));
        self.note_shortage(&roster);
        let wakes_all = count >= roster.workers - roster.helping;
        drop(roster);
        match wakes_all {
            true => self.invited.notify_all(),
            false => (0..count).for_each(|_| self.invited.notify_one()),
        }
    }

    fn note_shortage(&self, roster: &Roster) {
        let idle = roster.workers - roster.helping;
        self.is_short_handed.store(roster.invitations.len() > idle, Relaxed);
    }

    fn work(&self) {
        let mut roster = self.lock();
        roster.starting -= 1;
        self.started.notify_all();
        loop {
            roster = self.wait_for_invitation(roster);
            let Some(team) = roster.invitations.pop_front() else { break };
            roster.helping += 1;
            self.note_shortage(&roster);
            drop(roster);
            team.help(|| {
                !self.is_short_handed.load(Relaxed) && team.helpers() <= self.spare_cores()
            });
            roster = self.lock();
            roster.helping -= 1;
        }
        roster.workers -= 1;
    }

    /// Returns with none if there has been no caller for [`LINGER`].
    fn wait_for_invitation<'a>(
        &self,
        mut roster: MutexGuard<'a, Roster>,
    ) -> MutexGuard<'a, Roster> {
        let mut has_lingered = false;
        while roster.invitations.is_empty() && !(has_lingered && roster.callers == 0) {
            let timeout = if roster.callers == 0 { LINGER } else { Duration::MAX };
            let waited = self.invited.wait_timeout(roster, timeout);
            let (woken, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
            (roster, has_lingered) = (woken, outcome.timed_out());
        }
        roster
    }
}
