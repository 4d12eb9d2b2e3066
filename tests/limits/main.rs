//! The limits and bounds of `docs/limits.md`: threads, exit, fork, size and memory.

mod float_mode;
mod job;
#[cfg(target_os = "linux")]
mod large;
mod leaks;
#[cfg(all(feature = "layers", any(onednn_runtime = "workers", clippy)))]
mod many_threads;
#[cfg(target_os = "linux")]
mod memory_cap;
#[cfg(all(target_os = "linux", feature = "rayon"))]
mod pools;
mod process;
mod samples;
mod size;
mod threads;
#[cfg(all(target_os = "linux", any(onednn_runtime = "workers", clippy)))]
mod workers;

/// Puts the modules that are left out on the runner's list of ignored tests.
#[cfg(not(target_os = "linux"))]
#[test]
#[ignore = "they need Linux's view of a process"]
fn large_memory_cap_pools_and_workers() {
    panic!("these modules compile on Linux only");
}
