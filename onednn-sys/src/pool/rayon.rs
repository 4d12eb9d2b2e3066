//! Helpers from a rayon pool.

use core::cell::{Cell, RefCell};
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;
use std::sync::{Arc, Weak};
use std::time::Instant;
use std::vec::Vec;

use rayon_core::ThreadPool;

use super::team::{Region, Team};

/// How long a helper stays for further regions, before the pool's other tasks get their turn.
const STINT: Duration = Duration::from_millis(2);

/// Rayon cannot replace the threads that a fork left behind, so the child keeps away from every pool.
static ARE_POOLS_LOST: AtomicBool = AtomicBool::new(false);

/// A pool that was chosen, or else the caller's own.
type Pool<'a> = Option<&'a Arc<ThreadPool>>;

std::thread_local! {
    /// The argument of the innermost [`with_pool`], or null.
    static CHOSEN: Cell<*const Arc<ThreadPool>> = const { Cell::new(ptr::null()) };
    static TEAMS: RefCell<Vec<PoolTeam>> = const { RefCell::new(Vec::new()) };
}

struct PoolTeam {
    pool: Option<Weak<ThreadPool>>,
    team: Arc<Team>,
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

fn with_chosen<R>(work: impl FnOnce(Pool<'_>) -> R) -> R {
    // SAFETY: `with_pool` borrows the pool for as long as the pointer is set.
    work(unsafe { CHOSEN.get().as_ref() })
}

pub(super) fn default_threads() -> usize {
    if ARE_POOLS_LOST.load(Relaxed) {
        return 1;
    }
    with_chosen(|pool| {
        pool.map_or_else(rayon_core::current_num_threads, |pool| pool.current_num_threads())
    })
}

pub(super) fn forget() {
    ARE_POOLS_LOST.store(true, Relaxed);
}

/// # Safety
///
/// As [`Team::run`], with no other region running on this thread.
pub(super) unsafe fn run(region: Region, threads: usize) {
    with_chosen(|pool| {
        let team = team_for(pool);
        let invite = |count| (0..count).for_each(|_| invite(pool, Arc::clone(&team)));
        // SAFETY: the team is this thread's, and the caller vouches for the region.
        unsafe { team.run(region, default_threads().min(threads) - 1, invite) };
    });
}

fn invite(pool: Pool<'_>, team: Arc<Team>) {
    let help = move || {
        // An invitation that comes too late must cost nothing, or such could pile up.
        let (arrival, is_in_time) = (Instant::now(), team.has_work());
        team.help(|| is_in_time && arrival.elapsed() < STINT);
    };
    match pool {
        Some(pool) => pool.spawn(help),
        None => rayon_core::spawn(help),
    }
}

fn team_for(pool: Pool<'_>) -> Arc<Team> {
    let is_of_pool =
        |known: &&PoolTeam| known.pool.as_ref().map(Weak::as_ptr) == pool.map(Arc::as_ptr);
    let find_or_add = |teams: &RefCell<Vec<PoolTeam>>| {
        let mut teams = teams.borrow_mut();
        if let Some(known) = teams.iter().find(is_of_pool) {
            return Arc::clone(&known.team);
        }
        teams.retain(|known| known.pool.as_ref().is_none_or(|pool| pool.strong_count() > 0));
        let team = Arc::<Team>::default();
        teams.push(PoolTeam { pool: pool.map(Arc::downgrade), team: Arc::clone(&team) });
        team
    };
    TEAMS.try_with(find_or_add).unwrap_or_default()
}
