//! Buffers that touch a protected page. Sanitizers do not see generated code; a fault does.

use std::alloc::{GlobalAlloc, Layout, System};
use std::mem::ManuallyDrop;
use std::{ptr, slice};

use onednn::Element;

use crate::pages::{self, Access, page_size};

/// The end of a buffer that touches a protected page.
#[derive(Clone, Copy, Debug, PartialEq)]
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

// SAFETY: the buffer owns its mapping, and writes need `&mut self`.
unsafe impl Send for Guarded {}
// SAFETY: as above.
unsafe impl Sync for Guarded {}

impl Guarded {
    /// `len` bytes of zeros. Only the pages that are touched take memory.
    pub fn new(len: usize, edge: Edge) -> Self {
        let mut buffer = Self::unmapped(len, edge);
        buffer.mapping = pages::reserve(buffer.mapping_len);
        buffer.protect(Access::ReadAndWrite);
        ManuallyDrop::into_inner(buffer)
    }

    fn unmapped(len: usize, edge: Edge) -> ManuallyDrop<Self> {
        let (page, room) = (page_size(), len.next_multiple_of(page_size()));
        let offset = match edge {
            Edge::Start => page,
            Edge::End => page + room - len,
        };
        let mapping_len = room + 2 * page;
        ManuallyDrop::new(Self { mapping: ptr::null_mut(), mapping_len, offset, len })
    }

    /// From here on, a write is a fault.
    pub fn freeze(&mut self) {
        self.protect(Access::Read);
    }

    fn protect(&mut self, access: Access) {
        let (start, room) = (page_size(), self.mapping_len - 2 * page_size());
        if room > 0 {
            // SAFETY: the pages lie within the mapping, and `&mut self` rules out a live slice.
            unsafe { pages::protect(self.mapping.add(start), room, access) };
        }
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
        unsafe { pages::release(self.mapping, self.mapping_len) };
    }
}

/// Ends the crate's own buffers, which are scratch and owned tensors, at a protected page. They
/// start out as NaN, so that a read before the first write shows in the result.
pub struct GuardedScratch;

impl GuardedScratch {
    fn guarded_len(layout: Layout) -> Option<usize> {
        let is_buffer = layout.align() == 64 && layout.size() < 64 << 20;
        is_buffer.then(|| layout.pad_to_align().size())
    }
}

// SAFETY: a mapping is as long and as aligned as its layout asks, and the layout alone decides
// who allocates and frees.
unsafe impl GlobalAlloc for GuardedScratch {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(len) = Self::guarded_len(layout) else {
            // SAFETY: the caller's contract is the same.
            return unsafe { System.alloc(layout) };
        };
        let mut buffer = ManuallyDrop::new(Guarded::new(len, Edge::End));
        buffer.as_mut_slice().fill(0xff_u8);
        buffer.mapping.wrapping_add(buffer.offset)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        let Some(len) = Self::guarded_len(layout) else {
            // SAFETY: the caller's contract is the same.
            return unsafe { System.dealloc(start, layout) };
        };
        let mut buffer = ManuallyDrop::into_inner(Guarded::unmapped(len, Edge::End));
        buffer.mapping = start.wrapping_sub(buffer.offset);
        drop(buffer);
    }
}
