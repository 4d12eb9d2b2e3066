//! Keeps `fork` from copying a lock that another thread holds, which the child could never take.
//!
//! Whoever may take a lock, ours or oneDNN's, first claims a slot of a gate. A forking thread claims them all.
//! The C++ shim deals with the worker threads that a child lacks.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::hash::BuildHasher;
use std::{ptr, thread};

use rustc_hash::FxBuildHasher;

use super::Finally;
use super::slot::Slot;

thread_local! {
    /// Whether this thread has a slot, or all of them.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Its size is fixed, so that no thread gets a new slot while a fork claims the others.
static GATE: [Slot<()>; 256] = [const { Slot::new(()) }; _];

/// Runs `work` while no other thread forks. It must be short, since a fork waits for it.
pub(crate) fn without_fork<R>(work: impl FnOnce() -> R) -> R {
    if IS_INSIDE.replace(true) {
        return work();
    }
    let _leave = Finally(|| IS_INSIDE.set(false));
    #[cfg(unix)]
    handlers::register();
    // Threads start at different slots. A thread's number would not do: a worker that takes one waits for the loader's
    // lock, which its caller may hold.
    let own = IS_INSIDE.with(|inside| FxBuildHasher.hash_one(ptr::from_ref(inside)));
    let (earlier, from_own) = GATE.split_at(own as usize % GATE.len());
    loop {
        match from_own.iter().chain(earlier).find_map(Slot::try_claim) {
            Some(_slot) => return work(),
            None => thread::yield_now(),
        }
    }
}

#[cfg(unix)]
mod handlers {
    use std::cell::Cell;
    use std::ffi::c_int;
    use std::mem::ManuallyDrop;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Release};
    use std::thread;

    use super::{GATE, IS_INSIDE};
    use crate::runtime::slot::Claim;

    type Handler = extern "C" fn();

    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> c_int;
    }

    thread_local! {
        /// The claims of a forking thread. They have no destructor, so that a thread may still fork while it
        /// ends.
        static SLOTS: Cell<Option<ManuallyDrop<Vec<Claim<'static, ()>>>>> = const { Cell::new(None) };
    }

    /// Registers the handlers. Two threads may both do so, since waiting for the other would be a lock again,
    /// and the handlers then run twice.
    pub(super) fn register() {
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        // SAFETY: the handlers are plain functions that do not unwind.
        if !IS_REGISTERED.load(Acquire) && unsafe { pthread_atfork(close, open, open) } == 0 {
            IS_REGISTERED.store(true, Release);
        }
    }

    extern "C" fn close() {
        if !IS_INSIDE.replace(true) {
            let mut claims = Vec::with_capacity(GATE.len());
            while let Some(slot) = GATE.get(claims.len()) {
                slot.try_claim().map_or_else(thread::yield_now, |claim| claims.push(claim));
            }
            SLOTS.set(Some(ManuallyDrop::new(claims)));
        }
    }

    extern "C" fn open() {
        if let Some(slots) = SLOTS.take() {
            drop(ManuallyDrop::into_inner(slots));
            IS_INSIDE.set(false);
        }
    }
}
