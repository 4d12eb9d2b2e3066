//! Pages of memory, straight from the system.

pub use system::{page_size, protect, release, reserve};

#[derive(Clone, Copy)]
pub enum Access {
    Read,
    ReadAndWrite,
}

#[cfg(unix)]
mod system {
    use super::Access;

    pub fn page_size() -> usize {
        // SAFETY: the call has no preconditions.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    /// Addresses that fault until they are given an [`Access`], and then hold zeros.
    pub fn reserve(len: usize) -> *mut u8 {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: an anonymous mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        start.cast()
    }

    /// # Safety
    ///
    /// These are one or more whole pages of a reservation, and nothing borrows them.
    pub unsafe fn protect(start: *mut u8, len: usize, access: Access) {
        let access = match access {
            Access::Read => libc::PROT_READ,
            Access::ReadAndWrite => libc::PROT_READ | libc::PROT_WRITE,
        };
        // SAFETY: the caller vouches for the pages.
        assert_eq!(unsafe { libc::mprotect(start.cast(), len, access) }, 0);
    }

    /// # Safety
    ///
    /// This is one whole reservation, and nothing borrows it.
    pub unsafe fn release(start: *mut u8, len: usize) {
        // SAFETY: the caller vouches for the pages.
        assert_eq!(unsafe { libc::munmap(start.cast(), len) }, 0);
    }
}

/// The same functions, with the same contracts.
#[cfg(windows)]
#[allow(clippy::missing_safety_doc)]
mod system {
    use super::Access;

    const MEM_COMMIT: u32 = 0x1000;
    const MEM_RESERVE: u32 = 0x2000;
    const MEM_RELEASE: u32 = 0x8000;
    const PAGE_NOACCESS: u32 = 1;
    const PAGE_READONLY: u32 = 2;
    const PAGE_READWRITE: u32 = 4;

    unsafe extern "system" {
        fn VirtualAlloc(start: *mut u8, len: usize, action: u32, access: u32) -> *mut u8;
        fn VirtualProtect(start: *mut u8, len: usize, access: u32, previous: *mut u32) -> i32;
        fn VirtualFree(start: *mut u8, len: usize, action: u32) -> i32;
    }

    pub fn page_size() -> usize {
        4096
    }

    pub fn reserve(len: usize) -> *mut u8 {
        // SAFETY: a reservation at an address of the system's choice disturbs nothing.
        let start = unsafe { VirtualAlloc(std::ptr::null_mut(), len, MEM_RESERVE, PAGE_NOACCESS) };
        assert!(!start.is_null());
        start
    }

    pub unsafe fn protect(start: *mut u8, len: usize, access: Access) {
        let access = match access {
            Access::Read => PAGE_READONLY,
            Access::ReadAndWrite => PAGE_READWRITE,
        };
        // SAFETY: the caller vouches for the pages, and committing one twice keeps its contents.
        unsafe {
            assert_eq!(VirtualAlloc(start, len, MEM_COMMIT, access), start);
            assert_ne!(VirtualProtect(start, len, access, &mut 0), 0);
        }
    }

    pub unsafe fn release(start: *mut u8, _: usize) {
        // SAFETY: the caller vouches for the pages.
        assert_ne!(unsafe { VirtualFree(start, 0, MEM_RELEASE) }, 0);
    }
}
