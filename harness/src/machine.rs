//! What the results were measured on.

use std::ffi::{CStr, c_char};
use std::fs;
use std::time::Duration;

use onednn_sys as sys;
use onednn_timing::results::Machine;

pub fn describe(threads: usize) -> Machine {
    // SAFETY: the library answers every value with a string literal.
    let name = unsafe { text(sys::dnnl_cpu_isa2str(sys::dnnl_get_effective_cpu_isa())) };
    Machine::this_one(name.trim_start_matches("cpu_isa_"), threads)
}

pub fn onednn_version() -> String {
    let [major, minor, patch] = sys::Build::loaded().version();
    format!("{major}.{minor}.{patch}")
}

/// The bytes of physical memory.
pub fn memory_size() -> usize {
    // SAFETY: `sysconf` takes any name.
    let query = |name| usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(usize::MAX);
    query(libc::_SC_PHYS_PAGES).saturating_mul(query(libc::_SC_PAGESIZE))
}

/// What all threads of this process have used so far.
pub fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// # Safety
///
/// `pointer` must lead to a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller vouches for the string.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// In bytes, or 0 if the system does not say.
pub fn largest_cache_size() -> usize {
    let size = |index| {
        let path = format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size");
        fs::read_to_string(path).ok()?.trim().strip_suffix('K')?.parse::<usize>().ok()
    };
    (0..).map_while(size).max().unwrap_or(0) << 10
}
