//! How long the threads of a team poll before they sleep.

use core::hint;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;
use std::thread;
use std::time::Instant;

/// Waking a thread again takes about this long.
pub(super) const LEAST_PATIENCE: Duration = Duration::from_micros(100);

/// Among long members, a thread polls for as long as they take, up to this. Shares of equal work differ by over
/// `LEAST_PATIENCE` then, and a virtual machine's core that has slept may come back milliseconds late.
const GREATEST_PATIENCE: Duration = Duration::from_millis(2);

/// The looks between two offers of the core to other threads. They take a microsecond or two.
const SPINS: usize = 32;

/// It has a cache line of its own, since any helper may write to it.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Patience {
    /// About how long the longest of the helpers' recent members took, in microseconds.
    member_time: AtomicU32,
}

impl Patience {
    fn duration(&self) -> Duration {
        Duration::from_micros(self.member_time.load(Relaxed).into()).max(LEAST_PATIENCE)
    }

    /// A long member is forgotten over a few short ones, since a layer has regions of both kinds.
    pub(super) fn note_member_time(&self, time: Duration) {
        let known = self.duration();
        if time.max(known) > LEAST_PATIENCE {
            let time = time.clamp(known * 3 / 4, GREATEST_PATIENCE);
            self.member_time.store(time.as_micros() as u32, Relaxed);
        }
    }

    /// About how long it took for `condition` to come true, if it did in time and while the thread `may_go_on`.
    pub(super) fn poll(
        &self,
        condition: impl Fn() -> bool,
        may_go_on: impl Fn() -> bool,
    ) -> Option<Duration> {
        let (mut start, mut waited) = (None, Duration::ZERO);
        loop {
            for _ in 0..SPINS {
                if condition() {
                    return Some(waited);
                }
                hint::spin_loop();
            }
            waited = start.get_or_insert_with(Instant::now).elapsed();
            if waited > self.duration() || !may_go_on() {
                return None;
            }
            thread::yield_now();
        }
    }
}
