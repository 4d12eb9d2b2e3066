//! Linux's transparent huge pages, which most systems give only to memory that asks for them.
#![allow(unsafe_code)]

pub(super) const HUGE_PAGE: usize = 2 << 20;

/// Asks for the huge pages that lie wholly within some memory, before its first use. Each spares 511 faults then, and
/// as many walks of the page table whenever it is read.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables, reason = "only Linux is asked"))]
pub(super) fn request(start: *mut u8, len: usize) {
    #[cfg(target_os = "linux")]
    {
        use std::ffi::c_int;
        const MADV_HUGEPAGE: c_int = 14;
        unsafe extern "C" {
            fn madvise(start: *mut u8, len: usize, advice: c_int) -> c_int;
        }
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
        let len = len.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: this advice changes no byte and no permission, so a refusal does no harm either.
        unsafe { madvise(start.wrapping_add(skipped), len, MADV_HUGEPAGE) };
    }
}
