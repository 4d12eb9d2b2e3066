//! One worker's mailbox. Each has its own, so that waking many takes no lock that they share.

use core::sync::atomic::{AtomicU8, Ordering::SeqCst};
use core::time::Duration;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::pool::team::Invitation;

#[derive(Clone, Copy, Default)]
pub(super) enum State {
    /// It has no thread.
    #[default]
    Absent,
    Idle,
    Helping,
    /// An invitation is in the mailbox or on its way. The worker leaves any other team for it.
    Invited,
}

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Worker {
    state: AtomicU8,
    mailbox: Mutex<Option<Invitation>>,
    bell: Condvar,
}

impl Worker {
    pub(super) fn is(&self, state: State) -> bool {
        self.state.load(SeqCst) == state as u8
    }

    /// Changes the state if it is `from`, and tells whether it was.
    pub(super) fn turn(&self, from: State, to: State) -> bool {
        self.is(from) && self.state.compare_exchange(from as u8, to as u8, SeqCst, SeqCst).is_ok()
    }

    /// Only the thread that turned the worker to [`State::Invited`] may call this.
    pub(super) fn deliver(&self, invitation: Invitation) {
        *self.mailbox() = Some(invitation);
        self.bell.notify_one();
    }

    /// Has a sleeping worker ask for its timeout again.
    pub(super) fn nudge(&self) {
        drop(self.mailbox());
        self.bell.notify_one();
    }

    /// Sleeps until an invitation comes, or until `timeout` has passed with no nudge.
    pub(super) fn receive(&self, timeout: impl Fn() -> Duration) -> Option<Invitation> {
        let (mut mailbox, mut has_timed_out) = (self.mailbox(), false);
        while mailbox.is_none() && !has_timed_out {
            let waited = self.bell.wait_timeout(mailbox, timeout());
            let (woken, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
            (mailbox, has_timed_out) = (woken, outcome.timed_out());
        }
        mailbox.take().inspect(|_| self.state.store(State::Helping as u8, SeqCst))
    }

    fn mailbox(&self) -> MutexGuard<'_, Option<Invitation>> {
        self.mailbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
