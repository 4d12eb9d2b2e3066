//! How many threads the process may use.

use core::num::NonZero;
use std::{env, thread};

#[cfg(target_os = "linux")]
pub(super) use super::affinity::on_all_cores;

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
