//! Reads from Linux which logical CPUs share a core, and the quota of the process's container.

use std::collections::BTreeSet;
use std::path::Path;
use std::string::String;
use std::vec::Vec;
use std::{format, fs};

use super::affinity::Cores;
use super::size::Topology;

impl Topology {
    pub(super) fn of_this_thread() -> Option<Self> {
        let cpus = Vec::from_iter(Cores::of_this_thread()?);
        Some(Self::read(&cpus, &|path| fs::read_to_string(path).ok()))
    }

    fn read(cpus: &[usize], file: File<'_>) -> Self {
        let siblings = |cpu| {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            file(Path::new(&path))
        };
        let cores: Option<BTreeSet<_>> = cpus.iter().map(siblings).collect();
        let cores = cores.map_or(cpus.len(), |cores| cores.len());
        Self { cpus: cpus.len(), cores, quota: quota(file) }
    }
}

/// Gives the text of a file, if it exists.
type File<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// The least quota of the process's control groups and of those above them, in either version of cgroups.
fn quota(file: File<'_>) -> Option<f64> {
    let of_group = |group: &Path| {
        let read = |mount: &str, name| file(&Path::new(mount).join(group).join(name));
        let of_version_1 = |name| read("/sys/fs/cgroup/cpu", name);
        let text = read("/sys/fs/cgroup", "cpu.max").or_else(|| {
            Some(of_version_1("cpu.cfs_quota_us")? + &of_version_1("cpu.cfs_period_us")?)
        })?;
        // A group without a quota has "max" or -1, which do not parse.
        let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
        Some(numbers.next()?? as f64 / numbers.next()?? as f64)
    };
    let memberships = file(Path::new("/proc/self/cgroup"))?;
    let groups = memberships.lines().filter_map(|line| Some(Path::new(line.split_once(":/")?.1)));
    groups.flat_map(Path::ancestors).filter_map(of_group).reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cpus: &[usize], files: &[(&str, &str)]) -> Topology {
        let file = |path: &Path| files.iter().find(|(name, _)| path.ends_with(name));
        Topology::read(cpus, &|path| file(path).map(|&(_, text)| text.into()))
    }

    #[test]
    fn the_allowed_cpus_of_one_core_count_once() {
        let files = [
            ("cpu0/topology/thread_siblings_list", "0,64\n"),
            ("cpu1/topology/thread_siblings_list", "1,65\n"),
            ("cpu64/topology/thread_siblings_list", "0,64\n"),
        ];
        assert_eq!(read(&[0, 1, 64], &files).cores, 2);
        assert_eq!(read(&[0, 1, 64], &[]).cores, 3);
    }

    #[test]
    fn the_least_quota_above_the_process_counts() {
        let version_2 = [
            ("/proc/self/cgroup", "0::/pod/container\n"),
            ("/sys/fs/cgroup/pod/container/cpu.max", "max 100000\n"),
            ("/sys/fs/cgroup/pod/cpu.max", "190000 100000\n"),
            ("/sys/fs/cgroup/cpu.max", "800000 100000\n"),
        ];
        let version_1 = |quota| {
            [
                ("/proc/self/cgroup", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n"),
                ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota),
                ("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
            ]
        };
        assert_eq!(read(&[0], &version_2).quota, Some(1.9));
        assert_eq!(read(&[0], &version_1("250000\n")).quota, Some(2.5));
        assert_eq!(read(&[0], &version_1("-1\n")).quota, None);
    }
}
