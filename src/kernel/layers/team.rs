//! The threads and the scratch of a routine, or of a kernel that takes its tensors whole. Both cut their own work into items.
#![allow(unsafe_code)]

use std::iter::{from_fn, once, successors};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::number::Number;
use super::row::{Row, Sheet};
use super::slab::Slab;
use crate::Result;
use crate::kernel::vector::LINE;
use crate::runtime::threads::{SCRATCH_GAP, parallel_for};

/// What a routine has to do in one call.
pub(crate) trait Workload {
    /// The threads that the work deserves.
    fn threads(&self) -> usize;

    fn scratch_size(&self) -> usize {
        0
    }

    /// Does the work, in a room of that size.
    fn run(&self, room: &mut Room<'_>) -> Result<()>;
}

/// Scratch, from which sheets are taken one after another.
pub(crate) struct Room<'a> {
    /// It is null in a room that only measures.
    start: *mut u8,
    size: usize,
    used: usize,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Room<'a> {
    /// # Safety
    ///
    /// `size` bytes at `start` are aligned to a cache line, and belong to the room for `'a`.
    pub(crate) unsafe fn new(start: *mut u8, size: usize) -> Self {
        Self { start, size, used: 0, memory: PhantomData }
    }

    /// The bytes that `furnish` takes from a room. The sheets that it gets here have no elements.
    pub(super) fn size_for<R>(furnish: impl FnOnce(&mut Room<'a>) -> R) -> usize {
        let mut room =
            Self { start: std::ptr::null_mut(), size: usize::MAX, used: 0, memory: PhantomData };
        furnish(&mut room);
        room.used
    }

    fn take(&mut self, size: usize) -> *mut u8 {
        let start = self.start.wrapping_add(self.used);
        self.used =
            self.used.saturating_add(size.checked_next_multiple_of(LINE).unwrap_or(usize::MAX));
        assert!(self.used <= self.size);
        start
    }

    /// Takes rows that lie end to end. Their values are left over from earlier calls.
    pub(super) fn sheet<T: Number>(&mut self, rows: usize, len: usize) -> Sheet<'a, true, T> {
        let start = self.take(rows.saturating_mul(len).saturating_mul(size_of::<T>()));
        let rows = if self.start.is_null() { 0 } else { rows };
        // SAFETY: `take` checks that the room has these bytes, and gives them out only once.
        unsafe { Sheet::from_raw_parts(start.cast(), rows, len, len) }
    }

    pub(super) fn row<T: Number>(&mut self, len: usize) -> Row<'a, true, T> {
        let sheet = self.sheet(1, len);
        if sheet.rows() > 0 { sheet.row(0) } else { Row::of_mut(&mut []) }
    }

    /// Takes the room for `count` sets of what `furnish` takes.
    pub(super) fn shelves<R>(
        &mut self,
        count: usize,
        furnish: impl FnOnce(&mut Room<'a>) -> R,
    ) -> Shelves<'a> {
        Shelves(self.sheet(count, Self::size_for(furnish)))
    }

    /// Takes `count` rooms of `size` bytes each, for different threads.
    pub(super) fn rooms(&mut self, count: usize, size: usize) -> Rooms<'a> {
        let stride = size.saturating_add(if count > 1 { SCRATCH_GAP } else { 0 });
        let start = self.take(count.saturating_mul(stride));
        let count = if self.start.is_null() { 0 } else { count };
        Rooms { start, count, size, stride, memory: PhantomData }
    }
}

/// Rooms that one thread enters again and again, and finds as it left them.
#[derive(Clone, Copy)]
pub(super) struct Shelves<'a>(Sheet<'a, true, u8>);

impl<'a> Shelves<'a> {
    pub(super) fn get(self, index: usize) -> Room<'a> {
        let (start, size) = self.0.narrow_rows(index, 1).extent();
        Room { start, size, used: 0, memory: PhantomData }
    }
}

type Task<'t, Item = usize> =
    dyn Fn(&mut Room<'_>, &mut dyn Iterator<Item = Item>) -> Result<()> + Sync + 't;

pub(super) struct Rooms<'a> {
    start: *mut u8,
    count: usize,
    size: usize,
    stride: usize,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: `enter` leaves it to its caller to keep the threads apart.
unsafe impl Sync for Rooms<'_> {}

impl<'a> Rooms<'a> {
    /// # Safety
    ///
    /// No other thread uses the parts of this room that the caller does, unless both only read them.
    pub(super) unsafe fn enter(&self, index: usize) -> Room<'a> {
        assert!(index < self.count && self.stride.is_multiple_of(LINE));
        // SAFETY: the assertion keeps the room inside those that were taken, and the caller vouches for the threads.
        unsafe { Room::new(self.start.add(index * self.stride), self.size) }
    }

    /// The next item of a part. It lies in the gap after the part's room, and so on a cache line of its own.
    fn next_item(&self, part: usize) -> *mut usize {
        assert!(part < self.count && self.stride - self.size >= LINE);
        assert!(self.size.is_multiple_of(LINE));
        self.start.wrapping_add(part * self.stride + self.size).cast()
    }

    /// Runs `task` on a thread for each room, and deals it some of the items. They go round in turn, so that a
    /// thread has the same ones in each call. A thread that has done its own takes those that others have not
    /// started, so an item's result must not depend on what its room held before.
    pub(super) fn deal(&mut self, items: usize, task: &Task<'_>) -> Result<()> {
        let (parts, failure, rooms) = (self.count.min(items), OnceLock::new(), &*self);
        let has_further = parts > 1 && items > parts;
        for part in (0..parts).filter(|_| has_further) {
            // SAFETY: `next_item` checks that the place is aligned and in a gap, which no thread uses yet.
            unsafe { rooms.next_item(part).write(part + parts) };
        }
        let take_from = |part| {
            // SAFETY: the place was initialised above, and is only used atomically from then on.
            let next = unsafe { AtomicUsize::from_ptr(rooms.next_item(part)) };
            next.fetch_update(Relaxed, Relaxed, |item| (item < items).then_some(item + parts)).ok()
        };
        let run_part = |part: usize| {
            // Threads that all looked at every part would fight over those cache lines.
            let doubling = successors(Some(1), |distance| Some(2 * distance));
            let distances = once(0).chain(doubling).take_while(|&it| has_further && it < parts);
            let owners = distances.map(|distance| (part + distance) % parts);
            let further = owners.flat_map(|owner| from_fn(move || take_from(owner)));
            let first = part..if parts == 1 { items } else { part + 1 };
            let mut dealt = first.chain(further);
            // SAFETY: each part runs once, and enters only its own room.
            if let Err(error) = task(&mut unsafe { rooms.enter(part) }, &mut dealt) {
                failure.get_or_init(|| error);
            }
        };
        match parts {
            0 => {}
            1 => run_part(0),
            _ => parallel_for(parts, &run_part),
        }
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Cuts a matrix of some dims into rectangles of a size, and deals their rows and columns as [`deal`](Self::deal) does.
    pub(super) fn deal_rectangles(
        &mut self,
        [rows, columns]: [usize; 2],
        [height, width]: [usize; 2],
        task: &Task<'_, [Range<usize>; 2]>,
    ) -> Result<()> {
        let across = columns.div_ceil(width);
        let rectangle = |item: usize| {
            let (top, left) = (item / across * height, item % across * width);
            [top..rows.min(top + height), left..columns.min(left + width)]
        };
        self.deal(rows.div_ceil(height) * across, &|room, dealt| {
            task(room, &mut dealt.map(rectangle))
        })
    }
}

/// Cuts `0..len` into a range for each thread, and runs `task` on each.
pub(super) fn in_ranges(len: usize, threads: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    let share = len.div_ceil(threads).max(1);
    match len.div_ceil(share) {
        0 => {}
        1 => task(0..len),
        parts => parallel_for(parts, &|part| task(part * share..len.min((part + 1) * share))),
    }
}

struct SharedTask<T>(T);

// SAFETY: the caller of `share_out` keeps the threads apart.
unsafe impl<T> Sync for SharedTask<T> {}

/// Gives each thread a range of the items, and one row of a kernel's scratch as its room. The ranges are fixed, so that a
/// thread mostly reads the rows that it wrote in the layer before.
///
/// # Safety
///
/// The task shares nothing but its operands, and no item writes what another touches.
pub(super) unsafe fn share_out(
    scratch: Slab<'_, true>,
    items: usize,
    task: &dyn Fn(&mut Room<'_>, Range<usize>),
) {
    let rows = scratch.sheet_of::<u8>([0, 0]);
    let (parts, shared) = (rows.rows().min(items), &SharedTask((Shelves(rows), task)));
    in_ranges(parts, parts.max(1), &|own| {
        let SharedTask((rooms, task)) = { shared };
        task(&mut rooms.get(own.start), items * own.start / parts..items * own.end / parts);
    });
}

/// Into how many pieces, up to `most`, to cut each of some equal jobs, so that the threads finish together.
pub(super) fn pieces_for(jobs: usize, threads: usize, most: usize) -> usize {
    /// With this many items for each thread, the last one holds the others up only a little.
    const ENOUGH: usize = 4;
    let most = most.min((ENOUGH * threads).div_ceil(jobs.max(1)));
    let turns = |pieces: usize| (jobs * pieces).div_ceil(threads);
    // The time is the turns over the pieces, and of equal times the fewest pieces win.
    (2..=most).fold(
        1,
        |best, pieces| if turns(pieces) * best < turns(best) * pieces { pieces } else { best },
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::runtime::scratch::with_scratch;

    /// The items of each of 64 parts, whose threads take up to `most` each.
    fn dealt_to_parts(items: usize, most: usize) -> Vec<Vec<usize>> {
        let (size, parts) = (Room::size_for(|room| room.rooms(64, LINE)), Mutex::new(Vec::new()));
        let task = |_: &mut Room<'_>, dealt: &mut dyn Iterator<Item = usize>| {
            let items = Vec::from_iter(dealt.take(most));
            parts.lock().unwrap().push(items);
            Ok(())
        };
        // SAFETY: the scratch has that size, is aligned, and is lent to this call alone.
        let deal = |start| unsafe { Room::new(start, size) }.rooms(64, LINE).deal(items, &task);
        with_scratch(size, 64, deal).unwrap();
        let mut parts = parts.into_inner().unwrap();
        parts.sort();
        parts
    }

    #[test]
    fn threads_that_keep_pace_get_the_same_items_in_each_call() {
        let expected = Vec::from_iter((0..64).map(|part| vec![part, part + 64, part + 128]));
        assert_eq!(dealt_to_parts(3 * 64, 3), expected);
    }

    #[test]
    fn each_item_is_dealt_once_however_the_threads_run() {
        for items in [1, 2, 63, 64, 65, 1_000] {
            let mut all = dealt_to_parts(items, usize::MAX).concat();
            all.sort();
            assert_eq!(all, Vec::from_iter(0..items));
        }
    }
}
