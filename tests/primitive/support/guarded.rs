//! Buffers that touch a protected page. Sanitizers do not see generated code; a fault does.

use std::{ptr, slice};

use onednn::Element;

/// The end of a buffer that touches a protected page.
#[derive(Clone, Copy)]
pub enum Edge {
    Start,
    End,
}

pub struct Guarded {
    mapping: *mut u8,
    mapping_len: usize,
    offset: usize,
    len: usize,
}

fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Guarded {
    /// `len` bytes of zeros.
    pub fn new(len: usize, edge: Edge) -> Self {
        let (page, room) = (page_size(), len.next_multiple_of(page_size()));
        let (mapping_len, flags) = (room + 2 * page, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: an anonymous mapping at an address of the kernel's choice disturbs nothing.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), mapping_len, 0, flags, -1, 0) };
        assert_ne!(mapping, libc::MAP_FAILED);
        let offset = match edge {
            Edge::Start => page,
            Edge::End => page + room - len,
        };
        let mut buffer = Self { mapping: mapping.cast(), mapping_len, offset, len };
        buffer.protect(libc::PROT_READ | libc::PROT_WRITE);
        buffer
    }

    /// From here on, a write is a fault.
    pub fn freeze(&mut self) {
        self.protect(libc::PROT_READ);
    }

    fn protect(&mut self, access: libc::c_int) {
        let (start, room) = (page_size(), self.mapping_len - 2 * page_size());
        // SAFETY: the pages lie within the mapping, and `&mut self` rules out a live slice.
        let status = unsafe { libc::mprotect(self.mapping.add(start).cast(), room, access) };
        assert_eq!(status, 0);
    }

    /// `T` is a number type whose size divides the buffer's.
    pub fn as_slice<T: Element>(&self) -> &[T] {
        let start = self.mapping.wrapping_add(self.offset);
        // SAFETY: the bytes are mapped, and aligned since one edge lies on a page boundary.
        unsafe { slice::from_raw_parts(start.cast(), self.len / size_of::<T>()) }
    }

    pub fn as_mut_slice<T: Element>(&mut self) -> &mut [T] {
        let start = self.mapping.wrapping_add(self.offset);
        // SAFETY: as in `as_slice`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(start.cast(), self.len / size_of::<T>()) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no slice of it is left.
        unsafe { libc::munmap(self.mapping.cast(), self.mapping_len) };
    }
}
