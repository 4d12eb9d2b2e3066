//! Owned bytes: aligned to a cache line by an allocation that may fail, or those of a `Vec`.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use super::pages::{self, HUGE_PAGE};
use crate::{Element, Error, Result};

/// The alignment of every buffer that is allocated here: a cache line, and the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

#[derive(Debug)]
pub(crate) struct Buffer {
    start: NonNull<u8>,
    len: usize,
    /// Together with `len`, this is the layout of the allocation.
    alignment: usize,
}

// SAFETY: a buffer owns its bytes alone, as a `Box<[u8]>` does.
unsafe impl Send for Buffer {}
// SAFETY: no method touches the bytes; whoever uses `as_ptr` answers for the access.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) const EMPTY: Self = Self {
        start: NonNull::new(ptr::without_provenance_mut(ALIGNMENT)).unwrap(),
        len: 0,
        alignment: ALIGNMENT,
    };

    pub(crate) fn uninit(len: usize) -> Result<Self> {
        Self::aligned(len, ALIGNMENT)
    }

    /// Memory for weights, which starts at a huge page if it can fill one. That would be too dear for memory that comes
    /// and goes, since an allocator cannot reuse such blocks well.
    #[cfg(feature = "layers")]
    pub(crate) fn lasting(len: usize) -> Result<Self> {
        Self::aligned(len, if len >= HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT })
    }

    fn aligned(len: usize, alignment: usize) -> Result<Self> {
        if len == 0 {
            return Ok(Self::EMPTY);
        }
        let start = Layout::from_size_align(len, alignment)
            .ok()
            // SAFETY: the size is not zero, checked above.
            .and_then(|layout| NonNull::new(unsafe { alloc::alloc(layout) }))
            .ok_or(Error::OutOfMemory { bytes: len })?;
        if len >= 2 * HUGE_PAGE || alignment == HUGE_PAGE {
            pages::request_huge(start.as_ptr(), len);
        }
        Ok(Self { start, len, alignment })
    }

    pub(crate) fn zeroed(len: usize) -> Result<Self> {
        let buffer = Self::uninit(len)?;
        // SAFETY: the buffer was just allocated with `len` bytes.
        unsafe { buffer.start.write_bytes(0, len) };
        Ok(buffer)
    }

    /// Takes over a vector's memory, spare capacity included.
    pub(super) fn adopt<T: Element>(vector: Vec<T>) -> Self {
        let mut vector = ManuallyDrop::new(vector);
        let start = NonNull::new(vector.as_mut_ptr().cast()).expect("a vector is never null");
        Self { start, len: vector.capacity() * size_of::<T>(), alignment: align_of::<T>() }
    }

    /// Gives an adopted vector back, and is empty afterwards.
    ///
    /// # Safety
    ///
    /// If the buffer was adopted, it must have been from a `Vec<T>` of this length.
    pub(super) unsafe fn release<T: Element>(&mut self, len: usize) -> Option<Vec<T>> {
        self.is_adopted().then(|| {
            let own = ManuallyDrop::new(std::mem::take(self));
            // SAFETY: by the caller's promise these are that vector's parts, and `own` is not dropped.
            unsafe { Vec::from_raw_parts(own.as_ptr().cast(), len, own.len / size_of::<T>()) }
        })
    }

    fn is_adopted(&self) -> bool {
        self.alignment < ALIGNMENT
    }

    /// Makes room for `len` bytes. The old contents may be lost.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize) -> Result<()> {
        if self.len < len {
            // The old buffer is freed first, so that it and the new one never take memory together.
            *self = Self::EMPTY;
            *self = Self::uninit(len)?;
        }
        Ok(())
    }

    /// Frees the buffer and its pages. An allocator would keep those resident, in the hope of reusing them.
    #[cold]
    pub(crate) fn give_back(&mut self) {
        let own = std::mem::take(self);
        // SAFETY: the buffer owns these bytes, and is dropped next.
        unsafe { pages::give_back(own.as_ptr(), own.len) };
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
            // SAFETY: `aligned`, or the adopted vector, allocated `start` with this same layout.
            unsafe {
                let layout = Layout::from_size_align_unchecked(self.len, self.alignment);
                alloc::dealloc(self.as_ptr(), layout);
            }
        }
    }
}
