//! A lock that nobody sleeps on, so that releasing it is a plain store. A `Mutex` needs a second
//! atomic exchange for that, which shows in the time of a small call.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// A slot fills two cache lines, since CPUs fetch them in pairs.
#[repr(align(128))]
pub(super) struct Slot<T> {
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
    pub(super) const fn new(value: T) -> Self {
        let value = UnsafeCell::new(value);
        Self { is_claimed: AtomicBool::new(false), tally: AtomicU64::new(0), value }
    }

    #[inline]
    pub(super) fn try_claim(&self) -> Option<Claim<'_, T>> {
        if self.is_claimed.swap(true, Acquire) { None } else { Some(Claim(self, PhantomData)) }
    }

    pub(super) fn tally(&self) -> u64 {
        self.tally.load(Relaxed)
    }
}

pub(crate) struct Claim<'a, T>(&'a Slot<T>, PhantomData<&'a mut T>);

impl<T> Claim<'_, T> {
    /// Adds one to the slot's tally.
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
