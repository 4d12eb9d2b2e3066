//! Tells of what a passing test could not check on this machine.

use std::collections::HashSet;
use std::io::{self, Write};
use std::{fs, thread};

const PREFIX: &str = "NOT CHECKED in ";

pub fn not_checked(what: &str) {
    write_line(&format!("{PREFIX}{}: {what}", thread::current().name().unwrap_or("a test")));
}

/// For a test of worker threads, which a single core never starts.
pub fn note_if_single_core() {
    if cores() == 1 {
        not_checked("worker threads, since there is only one core");
    }
}

/// The logical CPUs that this thread may use. A container's quota is rounded to the nearest, as the workers do.
pub fn cores() -> usize {
    let of_quota = || {
        let read = |name| fs::read_to_string(format!("/sys/fs/cgroup/{name}")).ok();
        let of_version_1 = || Some(read("cpu/cpu.cfs_quota_us")? + &read("cpu/cpu.cfs_period_us")?);
        let text = read("cpu.max").or_else(of_version_1)?;
        let (quota, period) = text.trim().split_once(char::is_whitespace)?;
        let cpus = quota.parse::<u32>().ok().map(f64::from)? / period.parse::<f64>().ok()?;
        Some(allowed_cpus()?.len().min(cpus.round() as usize).max(1))
    };
    of_quota().unwrap_or_else(|| thread::available_parallelism().unwrap().get())
}

/// The workers' default: a thread for each physical core, or two on a single one.
pub fn default_threads() -> usize {
    let core_of =
        |cpu| fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")).ok();
    let physical = allowed_cpus().and_then(|cpus| cpus.into_iter().map(core_of).collect());
    physical.map_or(cores(), |physical: HashSet<_>| physical.len().max(2).min(cores()))
}

fn allowed_cpus() -> Option<Vec<usize>> {
    let status = fs::read_to_string("/proc/thread-self/status").ok()?;
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let ranges =
        list.trim().split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    Some(ranges.flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap()).collect())
}

/// Repeats the notices in what a child process wrote.
pub(crate) fn relay(log: &str) {
    log.lines().filter(|line| line.starts_with(PREFIX)).for_each(write_line);
}

/// The test runner captures `eprintln!`, but not this.
fn write_line(line: &str) {
    io::stderr().write_all(format!("\n{line}\n").as_bytes()).unwrap();
}
