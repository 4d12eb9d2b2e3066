//! How many threads the process may use.

use core::num::NonZero;
use std::{env, thread};

/// The variables that capped the threads under OpenMP, which deployments set.
const CAPS: [&str; 2] = ["OMP_NUM_THREADS", "OMP_THREAD_LIMIT"];

/// The cores of the process, within any quota of its container.
pub(super) fn cores() -> usize {
    on_all_cores(thread::available_parallelism).map_or(1, NonZero::get)
}

/// The least of the caps that the environment sets. As in OpenMP, a bad value counts as none.
pub(super) fn cap() -> Option<usize> {
    CAPS.iter().filter_map(|name| first_count(&env::var(name).ok()?)).min()
}

/// A list has a count for each level of nested regions.
fn first_count(list: &str) -> Option<usize> {
    list.split(',').next()?.trim().parse().ok().map(NonZero::get)
}

/// Runs `work` with the cores of the main thread. The caller may be pinned to one, which would
/// otherwise limit the count, and pass to the threads that it starts.
#[cfg(target_os = "linux")]
pub(super) fn on_all_cores<R>(work: impl FnOnce() -> R) -> R {
    /// A bit for each of 1,024 cores, as in `cpu_set_t`.
    type Cores = [u64; 16];
    const THIS_THREAD: u32 = 0;

    unsafe extern "C" {
        fn sched_getaffinity(thread: u32, size: usize, cores: *mut Cores) -> i32;
        fn sched_setaffinity(thread: u32, size: usize, cores: *const Cores) -> i32;
    }
    let get = |thread| {
        let mut cores = Cores::default();
        // SAFETY: the size is that of the array.
        (unsafe { sched_getaffinity(thread, size_of::<Cores>(), &mut cores) } == 0).then_some(cores)
    };
    // SAFETY: the size is that of the array.
    let set = |cores: Cores| unsafe { sched_setaffinity(THIS_THREAD, size_of::<Cores>(), &cores) };

    let pinned = get(THIS_THREAD).zip(get(std::process::id())).filter(|(own, all)| own != all);
    let Some((own, all)) = pinned else { return work() };
    set(core::array::from_fn(|word| own[word] | all[word]));
    let result = work();
    set(own);
    result
}

#[cfg(not(target_os = "linux"))]
pub(super) fn on_all_cores<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cap_is_read_as_openmp_reads_it() {
        let counts = ["3", " 3 ", "3,2", "0", "-1", "", "many"].map(super::first_count);
        assert_eq!(counts, [Some(3), Some(3), Some(3), None, None, None, None]);
    }
}
