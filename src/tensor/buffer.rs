//! Owned bytes, aligned to a cache line, whose allocation may fail.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

use crate::{Error, Result};

/// The alignment of every buffer: a cache line, and the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

#[derive(Debug)]
pub(crate) struct Buffer {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a buffer owns its bytes alone, as a `Box<[u8]>` does.
unsafe impl Send for Buffer {}
// SAFETY: no method touches the bytes; whoever uses `as_ptr` answers for the access.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) const EMPTY: Self =
        Self { start: NonNull::new(ptr::without_provenance_mut(ALIGNMENT)).unwrap(), len: 0 };

    pub(crate) fn uninit(len: usize) -> Result<Self> {
        if len == 0 {
            return Ok(Self::EMPTY);
        }
        Layout::from_size_align(len, ALIGNMENT)
            .ok()
            // SAFETY: the size is not zero, checked above.
            .and_then(|layout| NonNull::new(unsafe { alloc::alloc(layout) }))
            .map(|start| Self { start, len })
            .ok_or(Error::OutOfMemory { bytes: len })
    }

    pub(crate) fn zeroed(len: usize) -> Result<Self> {
        let buffer = Self::uninit(len)?;
        // SAFETY: the buffer was just allocated with `len` bytes.
        unsafe { buffer.start.write_bytes(0, len) };
        Ok(buffer)
    }

    /// Makes room for `len` bytes. The old contents may be lost.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize) -> Result<()> {
        if self.len < len {
            // Freed first, so that the old and the new buffer never count together.
            *self = Self::EMPTY;
            *self = Self::uninit(len)?;
        }
        Ok(())
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: `uninit` checked this same layout, and allocated `start` with it.
            unsafe {
                let layout = Layout::from_size_align_unchecked(self.len, ALIGNMENT);
                alloc::dealloc(self.as_ptr(), layout);
            }
        }
    }
}
