//! Advice to Linux on the pages of a buffer. Other systems get none.
#![allow(unsafe_code)]

use std::ffi::c_int;

pub(super) const HUGE_PAGE: usize = 2 << 20;
/// Every ordinary page size divides this one.
const LARGEST_PAGE: usize = 64 << 10;

/// Asks for the huge pages that lie wholly within some memory, before its first use. Each spares 511 faults then, and
/// as many walks of the page table whenever it is read. Most systems give them only to memory that asks.
pub(super) fn request_huge(start: *mut u8, len: usize) {
    const MADV_HUGEPAGE: c_int = 14;
    // SAFETY: this advice changes no byte and no permission.
    unsafe { advise(start, len, HUGE_PAGE, MADV_HUGEPAGE) };
}

/// Gives the pages that lie wholly within some memory back to the system.
///
/// # Safety
///
/// The caller must own that memory, and no longer need its contents.
pub(super) unsafe fn give_back(start: *mut u8, len: usize) {
    const MADV_DONTNEED: c_int = 4;
    // SAFETY: this advice at most clears the bytes, which the caller allows.
    unsafe { advise(start, len, LARGEST_PAGE, MADV_DONTNEED) };
}

/// A refusal is ignored, since advice only saves time or memory.
///
/// # Safety
///
/// The advice must be harmless for those `len` bytes.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables, reason = "only Linux is advised"))]
unsafe fn advise(start: *mut u8, len: usize, page: usize, advice: c_int) {
    #[cfg(target_os = "linux")]
    {
        unsafe extern "C" {
            fn madvise(start: *mut u8, len: usize, advice: c_int) -> c_int;
        }
        let skipped = start.addr().wrapping_neg() % page;
        let len = len.saturating_sub(skipped) / page * page;
        if len > 0 {
            // SAFETY: these whole pages lie within the bytes that the caller answers for.
            unsafe { madvise(start.wrapping_add(skipped), len, advice) };
        }
    }
}
