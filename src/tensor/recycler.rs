//! Reuse of the memory of dropped tensors.

use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};
use std::{fmt, mem};

use super::buffer::Buffer;
use crate::Result;

/// Smaller tensors are not recycled, since an allocator reuses their blocks itself.
const MIN_SIZE: usize = 64 << 10;
/// The spares are limited, since tensors from other recyclers' runs would otherwise pile up.
const MAX_SPARES: usize = 256;

thread_local! {
    /// The spare buffers of the run that this thread is in. The last one dropped is at the end.
    static SPARES: RefCell<Option<Vec<Buffer>>> = const { RefCell::new(None) };
}

/// Gives the memory of dropped [`Tensor`](crate::Tensor)s to new ones.
///
/// A model that is written with `apply` makes and drops large tensors all the time. An allocator
/// returns those to the system, which then has to clear and map every page again.
///
/// ```
/// use onednn::{Activation, Recycler, Softmax, TensorRef};
///
/// let (recycler, data) = (Recycler::new(), vec![1.0_f32; 1 << 20]);
/// let x = TensorRef::new(&data, &[1024, 1024])?;
/// for _ in 0..3 {
///     recycler.run(|| Softmax::new(-1).apply(&Activation::Relu.apply(&x)?.view()).map(drop))?;
/// }
/// assert_eq!(recycler.size(), 2 * size_of_val(&data[..]));
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Default)]
pub struct Recycler(Mutex<Vec<Buffer>>);

impl Recycler {
    /// A recycler that holds nothing yet.
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Runs `work`, during which this thread's tensors of 64 KiB or more come from the recycler. Those
    /// that are dropped in a run go back to it. They may outlive it. Any number of threads may run at once.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        let own = self.with_spares(mem::take);
        let _lending = Lending { recycler: self, outer: replace_spares(Some(own)) };
        work()
    }

    /// The bytes that the recycler holds between runs. Dropping it frees them.
    pub fn size(&self) -> usize {
        self.with_spares(|spares| spares.iter().map(Buffer::len).sum())
    }

    fn with_spares<R>(&self, work: impl FnOnce(&mut Vec<Buffer>) -> R) -> R {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Debug for Recycler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recycler").field("size", &self.size()).finish()
    }
}

/// Swaps this thread's spares. A thread that is ending has none.
fn replace_spares(new: Option<Vec<Buffer>>) -> Option<Vec<Buffer>> {
    SPARES.try_with(|spares| spares.replace(new)).ok().flatten()
}

fn in_run<R>(size: usize, work: impl FnOnce(&mut Vec<Buffer>) -> Option<R>) -> Option<R> {
    if size < MIN_SIZE {
        return None;
    }
    SPARES.try_with(|spares| work(spares.borrow_mut().as_mut()?)).ok()?
}

/// Ends a run, also by a panic.
struct Lending<'a> {
    recycler: &'a Recycler,
    outer: Option<Vec<Buffer>>,
}

impl Drop for Lending<'_> {
    fn drop(&mut self) {
        let own = replace_spares(self.outer.take()).unwrap_or_default();
        // What a run on another thread has left is freed, since the next run takes all that there is.
        drop(self.recycler.with_spares(|spares| mem::replace(spares, own)));
    }
}

/// A tensor's memory.
pub(super) struct Recyclable {
    pub(super) buffer: Buffer,
    /// Only memory that was made in a run is kept. Any other would add a spare for each input that a step
    /// consumes.
    was_made_in_run: bool,
}

impl Recyclable {
    /// Memory from elsewhere, which is never kept.
    pub(super) fn foreign(buffer: Buffer) -> Self {
        Self { buffer, was_made_in_run: false }
    }

    /// At least `size` bytes, with any contents.
    pub(super) fn new(size: usize) -> Result<Self> {
        let spare = in_run(size, |spares| {
            // The best spare is the smallest that fits, and of those the likeliest to be in the cache. If none
            // fits, the largest is freed, so that there are never more spares than were once in use together.
            let misfit = |spare: &Buffer| (spare.len() < size, spare.len().abs_diff(size));
            let best = (0..spares.len()).rev().min_by_key(|&index| misfit(&spares[index]));
            Some(best.map_or(Buffer::EMPTY, |best| spares.remove(best)))
        });
        let (was_made_in_run, mut buffer) = (spare.is_some(), spare.unwrap_or_default());
        buffer.reserve(size).map(|()| Self { buffer, was_made_in_run })
    }
}

impl Drop for Recyclable {
    fn drop(&mut self) {
        in_run(self.buffer.len(), |spares| {
            let is_kept = self.was_made_in_run && spares.len() < MAX_SPARES;
            is_kept.then(|| spares.push(mem::take(&mut self.buffer)))
        });
    }
}
