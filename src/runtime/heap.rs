//! The C library's heap, on which oneDNN keeps its objects.
#![allow(unsafe_code)]

/// Gives freed memory back to the system. glibc would keep all that lies below its last live block.
pub(crate) fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        unsafe extern "C" {
            safe fn malloc_trim(kept: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
