//! A value for each calling thread, owned by an object rather than by the thread.
//!
//! Unlike a `thread_local!`, the values die with their owner, and their number is bounded however
//! many threads come and go.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::num::NonZero;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread;

use once_cell::race::OnceNonZeroUsize;

fn slot_count() -> usize {
    static CORES: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let cores =
        CORES.get_or_init(|| thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN));
    (2 * cores.get()).next_power_of_two().clamp(8, 64)
}

static NEXT_FIRST_SLOT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The slot that this thread tries first. It starts out of range, which means that the thread has none.
    static FIRST_SLOT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// The slot that a calling thread tries first.
#[derive(Clone, Copy)]
pub(super) struct FirstSlot(usize);

impl FirstSlot {
    pub(super) fn of_this_thread() -> Self {
        if FIRST_SLOT.get() == usize::MAX {
            FIRST_SLOT.set(NEXT_FIRST_SLOT.fetch_add(1, Relaxed) % slot_count());
        }
        Self(FIRST_SLOT.get())
    }

    /// Runs one part of the caller's work with slots of that part's own. Whichever thread takes it,
    /// a repeated call then finds the values that the first one made.
    pub(super) fn lend<R>(self, part: usize, work: impl FnOnce() -> R) -> R {
        if part == 0 {
            return work();
        }
        let own = FIRST_SLOT.replace((self.0 + part) % slot_count());
        let result = work();
        FIRST_SLOT.set(own);
        result
    }
}

/// A lock that nobody sleeps on, so that releasing it is a plain store. A `Mutex` needs a second
/// atomic exchange for that, which shows in the time of a small call.
///
/// A slot fills two cache lines, since CPUs fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Slot<T> {
    is_claimed: AtomicBool,
    tally: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: only a `Claim` reaches the value, and `try_claim` lets one exist at a time.
unsafe impl<T: Send> Sync for Slot<T> {}

// A slot is unwind safe as a `Mutex` is. Public types hold slots, and get these traits from here.
impl<T> UnwindSafe for Slot<T> {}
impl<T> RefUnwindSafe for Slot<T> {}

impl<T> Slot<T> {
    #[inline]
    fn try_claim(&self) -> Option<Claim<'_, T>> {
        if self.is_claimed.swap(true, Acquire) { None } else { Some(Claim(self, PhantomData)) }
    }
}

pub(crate) struct Claim<'a, T>(&'a Slot<T>, PhantomData<&'a mut T>);

impl<T> Claim<'_, T> {
    /// Adds one to [`PerThread::tally`].
    #[inline]
    pub(crate) fn count(&self) {
        self.0.tally.store(self.0.tally.load(Relaxed) + 1, Relaxed);
    }
}

impl<T> Deref for Claim<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the slot's only claim.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Claim<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the slot's only claim, and it is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Claim<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_claimed.store(false, Release);
    }
}

pub(crate) struct PerThread<T> {
    slots: Box<[Slot<T>]>,
}

impl<T: Default> Default for PerThread<T> {
    fn default() -> Self {
        Self { slots: (0..slot_count()).map(|_| Slot::default()).collect() }
    }
}

impl<T> PerThread<T> {
    /// Claims a value without waiting, usually the one that this thread had last.
    /// `None` means that all are in use, and the caller makes do with a temporary.
    #[inline]
    pub(crate) fn claim(&self) -> Option<Claim<'_, T>> {
        self.slots.get(FIRST_SLOT.get()).and_then(Slot::try_claim).or_else(|| self.move_on())
    }

    /// Finds another slot, and makes it this thread's first. Threads that collide thus stop sharing a cache
    /// line.
    #[cold]
    fn move_on(&self) -> Option<Claim<'_, T>> {
        let first = NEXT_FIRST_SLOT.fetch_add(1, Relaxed) % self.slots.len();
        (first..self.slots.len())
            .chain(0..first)
            .find_map(|index| self.slots[index].try_claim().inspect(|_| FIRST_SLOT.set(index)))
    }

    /// Waits for each value in turn.
    #[cfg(unix)]
    pub(super) fn claim_all(&self) -> Vec<Claim<'_, T>> {
        let mut claims = Vec::with_capacity(self.slots.len());
        while let Some(slot) = self.slots.get(claims.len()) {
            slot.try_claim().map_or_else(thread::yield_now, |claim| claims.push(claim));
        }
        claims
    }

    /// The values that no thread is using now.
    pub(crate) fn idle(&self) -> impl Iterator<Item = Claim<'_, T>> {
        self.slots.iter().filter_map(Slot::try_claim)
    }

    /// What all claims have counted.
    pub(crate) fn tally(&self) -> u64 {
        self.slots.iter().map(|slot| slot.tally.load(Relaxed)).sum()
    }
}
