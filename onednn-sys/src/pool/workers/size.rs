//! How many threads the process may use.

use core::num::NonZero;
use std::{env, thread};

#[cfg(target_os = "linux")]
pub(super) use super::affinity::on_all_cores;

/// The variables that capped the threads under OpenMP, which deployments set.
const CAPS: [&str; 2] = ["OMP_NUM_THREADS", "OMP_THREAD_LIMIT"];

#[derive(Clone, Copy)]
pub(super) struct Size {
    /// The logical CPUs of the process, within any quota of its container.
    pub(super) cpus: usize,
    pub(super) default_threads: usize,
}

/// What the system tells of the CPUs that the process may run on.
pub(super) struct Topology {
    pub(super) cpus: usize,
    /// Two logical CPUs of one core count once.
    pub(super) cores: usize,
    /// The CPUs' worth of time that its container gets.
    pub(super) quota: Option<f64>,
}

impl Size {
    pub(super) fn of_process() -> Self {
        on_all_cores(|| {
            let available = thread::available_parallelism().map_or(1, NonZero::get);
            Self::new(available, Topology::of_this_thread(), cap())
        })
    }

    /// `available` is the standard library's count, which finds a quota wherever it is, but rounds it down.
    fn new(available: usize, topology: Option<Topology>, cap: Option<usize>) -> Self {
        let Topology { cpus, cores, quota } =
            topology.unwrap_or(Topology { cpus: available, cores: available, quota: None });
        let rounds_up = quota.is_some_and(|quota| quota.round() as usize == available + 1);
        let cpus = if rounds_up && cpus > available { available + 1 } else { available };
        // The logical CPUs of a core share its multipliers and its cache, so oneDNN advises one thread for
        // each core. The smallest virtual machines have just one, and keep both of its CPUs.
        Self { cpus, default_threads: cores.max(2).min(cpus).min(cap.unwrap_or(cpus)) }
    }
}

#[cfg(not(target_os = "linux"))]
impl Topology {
    fn of_this_thread() -> Option<Self> {
        None
    }
}

/// The least of the caps that the environment sets. As in OpenMP, a bad value counts as none.
fn cap() -> Option<usize> {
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
    use super::{Size, Topology};

    fn size(available: usize, [cpus, cores]: [usize; 2], quota: Option<f64>) -> [usize; 2] {
        let size = Size::new(available, Some(Topology { cpus, cores, quota }), None);
        [size.cpus, size.default_threads]
    }

    #[test]
    fn the_default_is_a_thread_for_each_physical_core() {
        assert_eq!(size(128, [128, 64], None), [128, 64]);
        assert_eq!(size(16, [128, 64], Some(16.0)), [16, 16]);
        assert_eq!(size(2, [2, 1], None), [2, 2]);
        assert_eq!(size(1, [1, 1], None), [1, 1]);
    }

    #[test]
    fn a_quota_is_rounded_to_the_nearest_cpu_that_there_is() {
        assert_eq!(size(1, [128, 64], Some(1.9)), [2, 2]);
        assert_eq!(size(1, [128, 64], Some(1.2)), [1, 1]);
        assert_eq!(size(1, [128, 64], Some(0.1)), [1, 1]);
        assert_eq!(size(1, [1, 1], Some(1.9)), [1, 1]);
    }

    #[test]
    fn a_cap_is_read_as_openmp_reads_it() {
        let counts = ["3", " 3 ", "3,2", "0", "-1", "", "many"].map(super::first_count);
        assert_eq!(counts, [Some(3), Some(3), Some(3), None, None, None, None]);
    }
}
