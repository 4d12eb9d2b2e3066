//! Parallel regions with no barrier.
//!
//! The caller invites helpers, and runs every member that none of them has taken. So it waits only
//! for members that are running: a busy pool or a busy core cannot stall it. Unlike in `rayon::join`,
//! it runs no other task meanwhile, which could enter oneDNN again in the middle of an execution.
//!
//! Each helper has a rank, which gives it the same members in every region of one size, so that their
//! data stays in its cache. A member is taken and finished on a cache line of its own.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::mem::transmute;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use core::time::Duration;
use std::boxed::Box;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use super::patience::{LEAST_PATIENCE, Patience};
use super::ticket::Ticket;

pub(super) type Task = unsafe extern "C" fn(state: *mut c_void, thread: c_int, team_size: c_int);

#[derive(Clone, Copy)]
pub(super) struct Region {
    pub(super) team_size: c_int,
    pub(super) task: Task,
    pub(super) state: *mut c_void,
}

/// How a region gets its helpers. The ranks form a tree, whose root is the caller's rank 0, and whoever
/// starts the work of a rank first invites the missing ones below it. So no late helper keeps others away.
#[derive(Clone, Copy)]
pub(super) struct Recruiter<'a> {
    /// The threads that are wanted, with the caller.
    pub(super) threads: usize,
    /// The ranks right below each one.
    pub(super) fan_out: usize,
    pub(super) invite: &'a (dyn Fn(Invitation) + Sync),
}

/// What one calling thread shares with its helpers.
pub(super) struct Team {
    notice: Notice,
    patience: Patience,
    /// One for each member.
    seats: Box<[Seat]>,
    /// One for each rank.
    posts: Box<[Post]>,
    finish: (Mutex<()>, Condvar),
}

/// The cache line that the helpers poll. Only the caller writes to it.
#[derive(Default)]
#[repr(C, align(128))]
struct Notice {
    ticket: AtomicU64,
    orders: UnsafeCell<Option<(Region, Recruiter<'static>)>>,
}

// SAFETY: `orders` is written only while no member is unfinished, and read only by a thread that
// has taken one. The caller of `run` vouches for sharing its state.
unsafe impl Sync for Notice {}
// SAFETY: as above.
unsafe impl Send for Notice {}

/// The tickets of the last regions in which a member was taken and finished.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    taken: AtomicU64,
    finished: AtomicU64,
    caller_sleeps: AtomicBool,
}

struct Post {
    /// Whether a helper is here or invited. It bounds what piles up in a busy pool's queue.
    is_filled: AtomicBool,
    last_worker: AtomicUsize,
}

impl Team {
    pub(super) fn new(members: usize) -> Arc<Self> {
        let members = members.next_power_of_two();
        let post = |rank: usize| Post {
            is_filled: AtomicBool::new(false),
            last_worker: AtomicUsize::new(rank.saturating_sub(1)),
        };
        Arc::new(Self {
            notice: Notice::default(),
            patience: Patience::default(),
            seats: (0..members).map(|_| Seat::default()).collect(),
            posts: (0..members).map(post).collect(),
            finish: Default::default(),
        })
    }

    /// Whether the team can run this region. If not, a new team must take its place.
    pub(super) fn suits(&self, region: Region) -> bool {
        region.team_size as usize <= self.seats.len() && !self.ticket().is_last()
    }

    /// Runs each member of `region` once, and returns when all have ended.
    ///
    /// # Safety
    ///
    /// The team must suit the region, whose size is from 1 to [`Ticket::MAX_MEMBERS`], and the task must be
    /// sound to call with the state on several threads. No other region may be running on this team.
    pub(super) unsafe fn run(self: &Arc<Self>, region: Region, recruiter: Recruiter<'_>) {
        let ticket = self.ticket().next(region.team_size as usize, recruiter.threads);
        // SAFETY: no region is running, so no helper has a member. The recruiter is used only for an
        // unfinished member, and so before this call returns.
        unsafe {
            let recruiter = transmute::<Recruiter<'_>, Recruiter<'static>>(recruiter);
            self.notice.orders.get().write(Some((region, recruiter)));
        }
        self.notice.ticket.store(ticket.0, SeqCst);
        // SAFETY: no helper takes the first member.
        unsafe { self.run_member(ticket, 0) };
        // They are taken in order, so that a member may wait for an earlier one.
        (1..ticket.members()).for_each(|member| _ = self.try_member(ticket, member));
        self.seats[1..ticket.members()].iter().for_each(|seat| self.wait_for(seat, ticket));
    }

    fn ticket(&self) -> Ticket {
        Ticket(self.notice.ticket.load(SeqCst))
    }

    fn is_untaken(&self, ticket: Ticket, member: usize) -> bool {
        member > 0 && self.seats[member].taken.load(SeqCst) < ticket.0
    }

    /// Runs a member if no thread has taken it. An old ticket takes none, since all its members were taken.
    fn try_member(self: &Arc<Self>, ticket: Ticket, member: usize) -> bool {
        let seat = &self.seats[member];
        if !self.is_untaken(ticket, member) || seat.taken.fetch_max(ticket.0, SeqCst) >= ticket.0 {
            return false;
        }
        // SAFETY: this thread has just taken the member.
        unsafe { self.run_member(ticket, member) };
        seat.finished.store(ticket.0, SeqCst);
        if seat.caller_sleeps.load(SeqCst) {
            drop(self.finish.0.lock());
            self.finish.1.notify_one();
        }
        true
    }

    /// # Safety
    ///
    /// The member is this thread's to run, and is unfinished.
    unsafe fn run_member(self: &Arc<Self>, ticket: Ticket, member: usize) {
        // SAFETY: until the member is finished, `run` neither returns nor writes.
        let Some((region, recruiter)) = (unsafe { *self.notice.orders.get() }) else { return };
        for rank in ticket.ranks_below(member, recruiter.fan_out) {
            let is_filled = &self.posts[rank].is_filled;
            if !is_filled.load(SeqCst) && !is_filled.swap(true, SeqCst) {
                (recruiter.invite)(Invitation { team: Arc::clone(self), rank });
            }
        }
        // SAFETY: so the state is alive, and the caller of `run` vouches for the task.
        unsafe { (region.task)(region.state, member as c_int, region.team_size) };
    }

    /// Runs a rank's own members, and then those of helpers that are late. Returns whether it ran any.
    fn serve(self: &Arc<Self>, rank: usize) -> bool {
        let ticket = self.ticket();
        ticket.walk(rank, |member| self.try_member(ticket, member))
    }

    fn wait_for(&self, seat: &Seat, ticket: Ticket) {
        let is_finished = || seat.finished.load(SeqCst) == ticket.0;
        if self.patience.poll(is_finished, || true).is_none() {
            let guard = self.finish.0.lock().unwrap_or_else(PoisonError::into_inner);
            seat.caller_sleeps.store(true, SeqCst);
            drop(self.finish.1.wait_while(guard, |()| !is_finished()));
            seat.caller_sleeps.store(false, SeqCst);
        }
    }
}

/// A request to fill a rank. Dropping it frees the rank, so that the team asks again in its next region.
pub(super) struct Invitation {
    team: Arc<Team>,
    pub(super) rank: usize,
}

impl Invitation {
    /// The index of the worker that had this rank last, for a pool that can choose.
    #[cfg_attr(feature = "rayon", allow(dead_code, reason = "rayon chooses the thread itself"))]
    pub(super) fn last_worker(&self) -> &AtomicUsize {
        &self.team.posts[self.rank].last_worker
    }

    pub(super) fn is_in_time(&self) -> bool {
        let ticket = self.team.ticket();
        (0..ticket.members()).any(|member| self.team.is_untaken(ticket, member))
    }

    /// Runs members for as long as they keep coming and the helper `may_stay`.
    pub(super) fn help(&self, may_stay: impl Fn() -> bool) {
        let Self { team, rank } = self;
        let has_work = || {
            let ticket = team.ticket();
            ticket.first_member_of(*rank).is_some_and(|member| team.is_untaken(ticket, member))
        };
        let (mut last_end, mut waited) = (Instant::now(), Duration::ZERO);
        let mut last_offer = last_end;
        loop {
            let has_served = team.serve(*rank);
            let end = Instant::now();
            if has_served {
                team.patience.note_member_time((end - last_end).saturating_sub(waited));
            }
            last_end = end;
            // If the core is wanted, it had better be lost now than with a member half done.
            if end - last_offer > LEAST_PATIENCE {
                thread::yield_now();
                last_offer = Instant::now();
                last_end = last_offer;
            }
            match may_stay().then(|| team.patience.poll(has_work, &may_stay)).flatten() {
                Some(time) => waited = time,
                None => return,
            }
        }
    }

    pub(super) fn leave(self) {
        let (team, rank) = (Arc::clone(&self.team), self.rank);
        drop(self);
        // The caller may have counted on this helper just before it left.
        team.serve(rank);
    }
}

impl Drop for Invitation {
    fn drop(&mut self) {
        self.team.posts[self.rank].is_filled.store(false, SeqCst);
    }
}
