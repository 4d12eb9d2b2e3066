//! Parallel regions on a rayon pool.
//!
//! The caller invites workers to help, and runs every member that none of them has taken. So it
//! waits only for members that are running: a busy pool cannot stall it. Unlike in `rayon::join`, it
//! steals no task meanwhile, which could enter oneDNN again in the middle of an execution.

use core::cell::{RefCell, UnsafeCell};
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicUsize};
use core::time::Duration;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Instant;
use std::vec::Vec;

use rayon_core::ThreadPool;

/// How long a thread polls before it gives up its core. Waking it again takes about as long.
const PATIENCE: Duration = Duration::from_micros(100);

/// How long a helper stays for further regions, before the pool's other tasks get their turn.
const STINT: Duration = Duration::from_millis(2);

pub(super) type Task = unsafe extern "C" fn(state: *mut c_void, thread: c_int, team_size: c_int);

#[derive(Clone, Copy)]
pub(super) struct Region {
    pub(super) team_size: c_int,
    pub(super) task: Task,
    pub(super) state: *mut c_void,
}

/// What one calling thread shares with its helpers from one pool.
struct Team {
    pool: Option<Weak<ThreadPool>>,
    /// The workers that are here or invited. It bounds what piles up in a busy pool's queues.
    helpers: AtomicUsize,
    region: UnsafeCell<Option<Region>>,
    /// Of the members after the first.
    untaken: AtomicI32,
    unfinished: AtomicI32,
    finish: (Mutex<()>, Condvar),
}

// SAFETY: `region` is written only while no member is unfinished, and read only by a thread that
// has taken one. The caller of `run` vouches for sharing its state.
unsafe impl Sync for Team {}
// SAFETY: as above.
unsafe impl Send for Team {}

/// Runs each member of `region` once, and returns when all have ended.
///
/// # Safety
///
/// The team size must be positive, and the task sound to call with the state on several threads.
/// The task must not call this function.
pub(super) unsafe fn run(pool: Option<&Arc<ThreadPool>>, region: Region) {
    let team = Team::of_this_thread(pool);
    // SAFETY: the team is this thread's, whose last region has ended: regions do not nest.
    unsafe { team.region.get().write(Some(region)) };
    team.unfinished.store(region.team_size - 1, SeqCst);
    team.untaken.store(region.team_size - 1, SeqCst);
    team.invite(pool, super::size_of_pool(pool).min(region.team_size as usize) - 1);
    // The first member is always the caller's, so that its share stays in that core's cache.
    // SAFETY: the caller vouches for the task.
    unsafe { (region.task)(region.state, 0, region.team_size) };
    team.run_untaken();
    team.wait();
}

impl Team {
    fn of_this_thread(pool: Option<&Arc<ThreadPool>>) -> Arc<Self> {
        std::thread_local! {
            static TEAMS: RefCell<Vec<Arc<Team>>> = const { RefCell::new(Vec::new()) };
        }

        let find_or_add = |teams: &RefCell<Vec<Arc<Self>>>| {
            let mut teams = teams.borrow_mut();
            teams.iter().find(|team| team.is_of(pool)).cloned().unwrap_or_else(|| {
                teams.retain(|team| team.pool.as_ref().is_none_or(|pool| pool.strong_count() > 0));
                let team = Self::new(pool);
                teams.push(Arc::clone(&team));
                team
            })
        };
        TEAMS.try_with(find_or_add).unwrap_or_else(|_| Self::new(pool))
    }

    fn new(pool: Option<&Arc<ThreadPool>>) -> Arc<Self> {
        Arc::new(Self {
            pool: pool.map(Arc::downgrade),
            helpers: AtomicUsize::new(0),
            region: UnsafeCell::new(None),
            untaken: AtomicI32::new(0),
            unfinished: AtomicI32::new(0),
            finish: Default::default(),
        })
    }

    fn is_of(&self, pool: Option<&Arc<ThreadPool>>) -> bool {
        self.pool.as_ref().map_or(ptr::null(), Weak::as_ptr)
            == pool.map_or(ptr::null(), Arc::as_ptr)
    }

    fn invite(self: &Arc<Self>, pool: Option<&Arc<ThreadPool>>, helpers: usize) {
        for _ in self.helpers.fetch_max(helpers, SeqCst)..helpers {
            let team = Arc::clone(self);
            match pool {
                Some(pool) => pool.spawn(move || team.help()),
                None => rayon_core::spawn(move || team.help()),
            }
        }
    }

    fn help(&self) {
        let (arrival, has_work) = (Instant::now(), || self.untaken.load(SeqCst) > 0);
        // An invitation that comes too late must cost nothing, or such could pile up.
        if has_work() {
            while arrival.elapsed() < STINT && poll(has_work) {
                self.run_and_report();
            }
        }
        self.helpers.fetch_sub(1, SeqCst);
        // The caller may have counted on this helper just before it left.
        self.run_and_report();
    }

    fn run_and_report(&self) {
        if self.run_untaken() {
            drop(self.finish.0.lock());
            self.finish.1.notify_one();
        }
    }

    /// Returns whether it finished a region.
    fn run_untaken(&self) -> bool {
        let take = |untaken: c_int| (untaken > 0).then(|| untaken - 1);
        while let Ok(untaken) = self.untaken.fetch_update(SeqCst, SeqCst, take) {
            // SAFETY: until the member just taken is finished, `run` neither returns nor writes.
            if let Some(Region { team_size, task, state }) = unsafe { *self.region.get() } {
                // SAFETY: so the state is alive, and the caller of `run` vouches for the task.
                unsafe { task(state, team_size - untaken, team_size) };
            }
            if self.unfinished.fetch_sub(1, SeqCst) == 1 {
                return true;
            }
        }
        false
    }

    fn wait(&self) {
        let is_finished = || self.unfinished.load(SeqCst) == 0;
        if !poll(is_finished) {
            let guard = self.finish.0.lock().unwrap_or_else(PoisonError::into_inner);
            drop(self.finish.1.wait_while(guard, |()| !is_finished()));
        }
    }
}

/// Whether `condition` comes true within [`PATIENCE`].
fn poll(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        thread::yield_now();
    }
    true
}
