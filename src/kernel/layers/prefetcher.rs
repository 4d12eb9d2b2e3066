//! Fetches what a thread will touch next, a little between the blocks of its products, so that it never waits for it.

use std::cell::Cell;

use crate::kernel::vector::LINE;
use crate::kernel::vector::isa::prefetch;

/// Rows of bytes. They are only prefetched, so any address will do.
#[derive(Clone, Copy, Default)]
pub(super) struct Stripes {
    pub(super) start: usize,
    pub(super) rows: usize,
    pub(super) len: usize,
    pub(super) stride: usize,
}

impl Stripes {
    /// Asks for all of it at once.
    pub(super) fn prefetch(self) {
        for start in (0..self.rows).map(|row| self.start.wrapping_add(row * self.stride)) {
            (0..self.len.div_ceil(LINE)).for_each(|line| {
                prefetch(std::ptr::without_provenance(start.wrapping_add(line * LINE)))
            });
        }
    }
}

#[derive(Default)]
pub(super) struct Prefetcher {
    queue: [Cell<Stripes>; 4],
    /// The first stripes that have rows left, and the bytes of their first row that have been asked for.
    current: Cell<usize>,
    done: Cell<usize>,
    /// How many multiplications of vectors lie between two lines.
    pace: Cell<usize>,
}

impl Prefetcher {
    /// Takes some stripes at the pace of memory.
    pub(super) fn aim_at(&self, queue: [Stripes; 4]) {
        /// A line arrives from memory in about the time of this many multiplications.
        const PACE: usize = 32;
        self.aim_with_pace(queue, PACE);
    }

    /// Takes the next panel of some weights, during the product of this many rows with one as large.
    pub(super) fn aim_at_panel(&self, start: usize, len: usize, rows: usize) {
        let none = Stripes::default();
        self.aim_with_pace([Stripes { start, rows: 1, len, stride: 0 }, none, none, none], rows);
    }

    fn aim_with_pace(&self, queue: [Stripes; 4], pace: usize) {
        self.pace.set(pace);
        for (own, stripes) in self.queue.iter().zip(queue) {
            let flat = Stripes { rows: 1, len: stripes.rows * stripes.len, ..stripes };
            own.set(if stripes.stride == stripes.len { flat } else { stripes });
        }
        self.current.set(0);
        self.done.set(0);
    }

    /// Asks for as much as can arrive during this many multiplications of vectors.
    #[inline(always)]
    pub(super) fn advance(&self, multiplications: usize) {
        let Some(cell) = self.queue.get(self.current.get()).filter(|_| self.pace.get() > 0) else {
            return;
        };
        let (mut stripes, mut done) = (cell.get(), self.done.get());
        for _ in 0..multiplications.div_ceil(self.pace.get()) {
            prefetch(std::ptr::without_provenance(stripes.start.wrapping_add(done)));
            done += LINE;
            if done >= stripes.len {
                (stripes.start, done) = (stripes.start.wrapping_add(stripes.stride), 0);
                stripes.rows = stripes.rows.saturating_sub(1);
                if stripes.rows == 0 {
                    self.current.set(self.current.get() + 1);
                    break;
                }
            }
        }
        cell.set(stripes);
        self.done.set(done);
    }
}
