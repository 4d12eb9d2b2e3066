//! A value for each calling thread, owned by an object rather than by the thread.
//!
//! Unlike a `thread_local!`, the values die with their owner, and their number is bounded however
//! many threads come and go. Each live thread has a slot of its own, and so has each part of a
//! parallel region. The two kinds alternate, so that the first few of both need no further block.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use super::slot::{Claim, Slot};
use super::threads::MAX_THREADS;

const FIRST_SLOTS: usize = 8;
/// Each further block doubles the slots.
const FURTHER_BLOCKS: usize = (2 * MAX_THREADS / FIRST_SLOTS).ilog2() as usize;

thread_local! {
    static NUMBER: ThreadNumber = ThreadNumber::take();
    /// The slot that this thread tries first. It starts out of range, which means that the thread has none.
    static PREFERRED: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// The least number that no other live thread had, so that a new thread inherits the values of an ended one.
struct ThreadNumber(Option<usize>);

static IS_NUMBER_TAKEN: [AtomicBool; MAX_THREADS] = [const { AtomicBool::new(false) }; _];

impl ThreadNumber {
    fn take() -> Self {
        Self(IS_NUMBER_TAKEN.iter().position(|it| !it.load(Relaxed) && !it.swap(true, Relaxed)))
    }
}

impl Drop for ThreadNumber {
    fn drop(&mut self) {
        self.0.inspect(|&number| IS_NUMBER_TAKEN[number].store(false, Relaxed));
    }
}

/// A thread that is ending, or is one too many, shares the number 0.
fn thread_number() -> usize {
    NUMBER.try_with(|number| number.0).ok().flatten().unwrap_or(0)
}

/// Runs one part of the caller's work with slots of that part's own. Whichever thread takes it,
/// a repeated call then finds the values that the first one made.
pub(super) fn as_part<R>(part: usize, work: impl FnOnce() -> R) -> R {
    if part == 0 {
        return work();
    }
    let own = PREFERRED.replace(2 * (part % MAX_THREADS) + 1);
    let result = work();
    PREFERRED.set(own);
    result
}

pub(crate) struct PerThread<T> {
    first: Box<[Slot<T>; FIRST_SLOTS]>,
    further: [OnceBox<Vec<Slot<T>>>; FURTHER_BLOCKS],
}

impl<T: Default> Default for PerThread<T> {
    fn default() -> Self {
        let first = Box::new(std::array::from_fn(|_| Slot::new(T::default())));
        Self { first, further: Default::default() }
    }
}

impl<T: Default> PerThread<T> {
    /// Claims a value without waiting, usually the one that this thread or part had last.
    /// `None` means that all are in use, and the caller makes do with a temporary.
    #[inline]
    pub(crate) fn claim(&self) -> Option<Claim<'_, T>> {
        self.first.get(PREFERRED.get()).and_then(Slot::try_claim).or_else(|| self.claim_further())
    }

    /// A part's slot may be in use by that part of another call, and it then takes that of a later part. It does not ask for
    /// its thread's number, whose destructor is registered under the loader's lock, which its caller may hold.
    #[inline(never)]
    fn claim_further(&self) -> Option<Claim<'_, T>> {
        let preferred = PREFERRED.get();
        if preferred != usize::MAX && preferred % 2 == 1 {
            return (preferred..)
                .step_by(2)
                .map_while(|index| self.slot(index))
                .find_map(Slot::try_claim);
        }
        PREFERRED.set(2 * thread_number());
        self.slot(PREFERRED.get())?.try_claim().or_else(|| self.idle().next())
    }

    fn slot(&self, index: usize) -> Option<&Slot<T>> {
        let Some(block) = (index / FIRST_SLOTS).checked_ilog2() else {
            return self.first.get(index);
        };
        let len = FIRST_SLOTS << block;
        let make = || Box::new((0..len).map(|_| Slot::new(T::default())).collect());
        Some(&self.further.get(block as usize)?.get_or_init(make)[index - len])
    }

    fn slots(&self) -> impl Iterator<Item = &Slot<T>> {
        self.first.iter().chain(self.further.iter().filter_map(OnceBox::get).flatten())
    }

    /// The values that no thread is using now.
    pub(crate) fn idle(&self) -> impl Iterator<Item = Claim<'_, T>> {
        self.slots().filter_map(Slot::try_claim)
    }

    /// What all claims have counted.
    pub(crate) fn tally(&self) -> u64 {
        self.slots().map(Slot::tally).sum()
    }
}
