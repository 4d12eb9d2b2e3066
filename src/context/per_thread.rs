//! A value for each calling thread, owned by an object rather than by the thread.
//!
//! Unlike a `thread_local!`, the values die with their owner, and their number is bounded however
//! many threads come and go.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard, TryLockError};
use std::thread;

static SLOT_COUNT: LazyLock<usize> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    (2 * cores).next_power_of_two().clamp(8, 64)
});

static NEXT_HOME: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The slot that this thread tries first.
    static HOME: Cell<usize> = Cell::new(NEXT_HOME.fetch_add(1, Relaxed) % *SLOT_COUNT);
}

/// Two cache lines, since CPUs fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

fn slots<T: Default>() -> Box<[Padded<T>]> {
    (0..*SLOT_COUNT).map(|_| Padded::default()).collect()
}

impl<T> Padded<Mutex<T>> {
    #[inline]
    fn try_claim(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

pub(crate) struct PerThread<T> {
    slots: Box<[Padded<Mutex<T>>]>,
}

impl<T: Default> Default for PerThread<T> {
    fn default() -> Self {
        Self { slots: slots() }
    }
}

impl<T> PerThread<T> {
    /// Claims a value without waiting, usually the one that this thread had last.
    /// `None` means that all are in use, and the caller makes do with a temporary.
    #[inline]
    pub(crate) fn claim(&self) -> Option<MutexGuard<'_, T>> {
        let home = HOME.get();
        self.slots[home].try_claim().or_else(|| self.move_from(home))
    }

    /// Threads that collide part for good, so that they stop sharing a cache line.
    #[cold]
    fn move_from(&self, home: usize) -> Option<MutexGuard<'_, T>> {
        (home + 1..self.slots.len())
            .chain(0..home)
            .find_map(|index| self.slots[index].try_claim().inspect(|_| HOME.set(index)))
    }

    /// The values that no thread is using now.
    pub(crate) fn idle(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.slots.iter().filter_map(Padded::try_claim)
    }
}

/// A count that threads raise without sharing a cache line.
pub(crate) struct Counter(Box<[Padded<AtomicU64>]>);

impl Default for Counter {
    fn default() -> Self {
        Self(slots())
    }
}

impl Counter {
    #[inline]
    pub(crate) fn increment(&self) {
        self.0[HOME.get()].0.fetch_add(1, Relaxed);
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|share| share.0.load(Relaxed)).sum()
    }
}
