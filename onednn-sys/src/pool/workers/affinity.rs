//! The cores of the process, which on Linux may be more than those of any one of its threads.

use core::ffi::c_int;
use core::ops::BitOr;

use super::places::Places;

const THIS_THREAD: u32 = 0;

unsafe extern "C" {
    fn sched_getaffinity(thread: u32, size: usize, cores: *mut Cores) -> c_int;
    fn sched_setaffinity(thread: u32, size: usize, cores: *const Cores) -> c_int;
}

/// Runs `work` with the cores of the process. The caller may be pinned to one, which would
/// otherwise limit the count, and pass to the threads that it starts.
///
/// It may take the loader's lock before `work` starts, so the caller must hold no lock of the pool.
pub(super) fn on_all_cores<R>(work: impl FnOnce() -> R) -> R {
    let threads = Cores::of(THIS_THREAD).zip(Cores::of(std::process::id()));
    let Some((own, main)) = threads else { return work() };
    let all = own | main | taken_by_openmp(own, main).unwrap_or_default();
    if all == own { work() } else { all.lend(own, work) }
}

/// OpenMP's places, if it has bound the main thread to the first one. OpenMP chose them from the
/// cores that the process had, so a process that was confined, before or since, stays so.
fn taken_by_openmp(own: Cores, main: Cores) -> Option<Cores> {
    // Asking starts LLVM's runtime, so it is left alone if the main thread has lost no core.
    if !Places::are_requested() || Cores::EVERY.lend(own, || Cores::of(THIS_THREAD)) == Some(main) {
        return None;
    }
    // That runtime also binds the thread that asks, which `lend` undoes.
    let runtimes = (own | main).lend(own, Places::of_each_runtime);
    runtimes.into_iter().find(|places| places.first == main).map(|places| places.all)
}

/// A bit for each of 1,024 cores, as in `cpu_set_t`.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub(super) struct Cores([u64; 16]);

impl Cores {
    /// Linux narrows this set to the cores that the cpuset allows.
    const EVERY: Self = Self([u64::MAX; _]);

    /// Leaves out any core that has no bit.
    pub(super) fn numbered(numbers: &[c_int]) -> Self {
        let mut cores = Self::default();
        for &number in numbers {
            if let Some(word) = cores.0.get_mut(number as usize / 64) {
                *word |= 1 << (number % 64);
            }
        }
        cores
    }

    /// The numbers of the logical CPUs that the calling thread may run on.
    pub(super) fn of_this_thread() -> Option<impl Iterator<Item = usize>> {
        let Self(words) = Self::of(THIS_THREAD)?;
        Some((0..64 * words.len()).filter(move |cpu| words[cpu / 64] >> (cpu % 64) & 1 == 1))
    }

    fn of(thread: u32) -> Option<Self> {
        let mut cores = Self::default();
        // SAFETY: the size is that of the set.
        (unsafe { sched_getaffinity(thread, size_of::<Self>(), &mut cores) } == 0).then_some(cores)
    }

    /// Gives the calling thread these cores for `work`, and then its `own` again.
    fn lend<R>(self, own: Self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the size is that of the set.
        let set =
            |cores: Self| unsafe { sched_setaffinity(THIS_THREAD, size_of::<Self>(), &cores) };
        set(self);
        let result = work();
        set(own);
        result
    }
}

impl BitOr for Cores {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(core::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}
