//! Helpers from a pool that belongs to the program, such as rayon's or that of a C++ host.

use core::cell::{Cell, RefCell};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;
use core::{fmt, ptr};
use std::boxed::Box;
use std::sync::{Arc, Weak};
use std::time::Instant;
use std::vec::Vec;

use super::team::{Invitation, Recruiter, Region, Team};

/// How long a helper stays for further regions, before the pool's other tasks get their turn.
const STINT: Duration = Duration::from_millis(2);

/// A pool cannot replace the threads that a fork left behind, so the child keeps away from every pool.
static ARE_POOLS_LOST: AtomicBool = AtomicBool::new(false);

std::thread_local! {
    /// The pool of the innermost [`with_pool`], or null.
    static CHOSEN: Cell<*const Arc<LentPool>> = const { Cell::new(ptr::null()) };
    static IS_INVITING: Cell<bool> = const { Cell::new(false) };
    static TEAMS: RefCell<Vec<PoolTeam>> = const { RefCell::new(Vec::new()) };
}

type PoolTask = Box<dyn FnOnce() + Send>;

/// A pool, known only by its size and by the function that queues a task on it.
pub struct LentPool {
    /// The most threads that work on a region, the caller included.
    pub threads: usize,
    /// It may run the task at any time and on any thread, or drop it.
    pub submit: Box<dyn Fn(PoolTask) + Send + Sync>,
}

impl fmt::Debug for LentPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LentPool").field("threads", &self.threads).finish_non_exhaustive()
    }
}

/// Runs `work` on the calling thread, with the parallel regions that it starts on `pool`, if there is one.
///
/// An installed oneDNN keeps to its own runtime: see [`Build::cpu_runtime`](crate::Build::cpu_runtime).
#[inline(always)]
pub fn with_pool<R>(pool: Option<&Arc<LentPool>>, work: impl FnOnce() -> R) -> R {
    struct Restore(*const Arc<LentPool>);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CHOSEN.set(self.0);
        }
    }

    let _restore = pool.map(|pool| Restore(CHOSEN.replace(pool)));
    work()
}

#[inline]
pub(super) fn with_chosen<R>(work: impl FnOnce(Option<&Arc<LentPool>>) -> R) -> R {
    // SAFETY: `with_pool` borrows the pool for as long as the pointer is set.
    work(unsafe { CHOSEN.get().as_ref() })
}

/// The threads that a pool of this size still has in this process.
pub(super) fn usable_threads(size: impl FnOnce() -> usize) -> usize {
    if ARE_POOLS_LOST.load(Relaxed) { 1 } else { size() }
}

pub(super) fn forget() {
    ARE_POOLS_LOST.store(true, Relaxed);
}

/// Runs a region on up to `threads` threads. `pool` is `None` for the rayon pool that the caller runs in.
///
/// # Safety
///
/// The region must be as [`Team::run`] says, with no other running on this thread.
pub(super) unsafe fn run(
    region: Region,
    threads: usize,
    pool: Option<&Arc<LentPool>>,
    submit: impl Fn(Invitation) + Sync,
) {
    let invite = &|invitation| {
        IS_INVITING.set(true);
        submit(invitation);
        IS_INVITING.set(false);
    };
    // The caller invites every helper itself. A pool whose queue is full may block in `submit`, and must
    // not have its own threads wait there.
    let recruiter = Recruiter { threads, fan_out: threads, invite };
    // SAFETY: the team suits the region and is this thread's, and the caller vouches for the rest.
    unsafe { team_for(pool, region).run(region, recruiter) };
}

pub(super) fn answer(invitation: Invitation) {
    // A full pool may run a task inside `submit`, where it would take members out of their order.
    if !IS_INVITING.get() {
        // An invitation that comes too late must cost nothing, or such could pile up.
        let (arrival, is_in_time) = (Instant::now(), invitation.is_in_time());
        invitation.help(|| is_in_time && arrival.elapsed() < STINT);
        invitation.leave();
    }
}

struct PoolTeam {
    pool: Option<Weak<LentPool>>,
    team: Arc<Team>,
}

fn team_for(pool: Option<&Arc<LentPool>>, region: Region) -> Arc<Team> {
    let new_team = || Team::new(region.team_size as usize);
    let is_of_pool =
        |known: &&mut PoolTeam| known.pool.as_ref().map(Weak::as_ptr) == pool.map(Arc::as_ptr);
    let find_or_add = |teams: &RefCell<Vec<PoolTeam>>| {
        let mut teams = teams.borrow_mut();
        if let Some(known) = teams.iter_mut().find(is_of_pool) {
            if !known.team.suits(region) {
                known.team = new_team();
            }
            return Arc::clone(&known.team);
        }
        teams.retain(|known| known.pool.as_ref().is_none_or(|pool| pool.strong_count() > 0));
        let team = new_team();
        teams.push(PoolTeam { pool: pool.map(Arc::downgrade), team: Arc::clone(&team) });
        team
    };
    TEAMS.try_with(find_or_add).unwrap_or_else(|_| new_team())
}
