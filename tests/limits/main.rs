//! The limits and bounds of `docs/limits.md`: threads, exit, fork, size and memory.
#![cfg(target_os = "linux")]

#[cfg(target_arch = "x86_64")]
mod float_mode;
mod job;
mod large;
mod leaks;
mod memory_cap;
#[cfg(feature = "rayon")]
mod pools;
mod process;
mod samples;
mod size;
mod threads;
#[cfg(any(onednn_runtime = "workers", clippy))]
mod workers;
