//! Fetches what a thread will touch next, a little between the blocks of its products, so that it never waits for it.

use std::cell::Cell;

use crate::kernel::vector::LINE;
use crate::kernel::vector::isa::prefetch;

/// Rows of bytes. They are only prefetched, so any address will do.
#[derive(Clone, Copy, Default)]
pub(super) struct Region {
    pub(super) start: usize,
    pub(super) rows: usize,
    pub(super) len: usize,
    pub(super) stride: usize,
}

impl Region {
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
pub(super) struct Lookahead {
    regions: [Cell<Region>; 4],
    /// The first region that has rows left, and the bytes of its first row that have been asked for.
    current: Cell<usize>,
    done: Cell<usize>,
    /// How many multiplications of vectors lie between two lines.
    pace: Cell<usize>,
}

impl Lookahead {
    /// Takes the regions at the pace of memory.
    pub(super) fn aim_at(&self, regions: [Region; 4]) {
        /// A line arrives from memory in about the time of this many multiplications.
        const PACE: usize = 32;
        self.aim_with_pace(regions, PACE);
    }

    /// Takes the next panel of some weights, during the product of this many rows with one as large.
    pub(super) fn aim_at_panel(&self, start: usize, len: usize, rows: usize) {
        let none = Region::default();
        self.aim_with_pace([Region { start, rows: 1, len, stride: 0 }, none, none, none], rows);
    }

    fn aim_with_pace(&self, regions: [Region; 4], pace: usize) {
        self.pace.set(pace);
        for (own, region) in self.regions.iter().zip(regions) {
            let flat = Region { rows: 1, len: region.rows * region.len, ..region };
            own.set(if region.stride == region.len { flat } else { region });
        }
        self.current.set(0);
        self.done.set(0);
    }

    /// Asks for as much as can arrive during this many multiplications of vectors.
    #[inline(always)]
    pub(super) fn advance(&self, multiplications: usize) {
        let Some(cell) = self.regions.get(self.current.get()).filter(|_| self.pace.get() > 0)
        else {
            return;
        };
        let (mut region, mut done) = (cell.get(), self.done.get());
        for _ in 0..multiplications.div_ceil(self.pace.get()) {
            prefetch(std::ptr::without_provenance(region.start.wrapping_add(done)));
            done += LINE;
            if done >= region.len {
                (region.start, done) = (region.start.wrapping_add(region.stride), 0);
                region.rows = region.rows.saturating_sub(1);
                if region.rows == 0 {
                    self.current.set(self.current.get() + 1);
                    break;
                }
            }
        }
        cell.set(region);
        self.done.set(done);
    }
}
