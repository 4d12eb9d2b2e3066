//! A buffer, checked against its descriptor.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::{fmt, slice};

use super::MemoryDesc;
use super::layout::MemoryLayout;
use crate::tensor::buffer::Buffer;
use crate::{Element, Error, Result};

/// A descriptor and a buffer that fits it, borrowed or owned.
///
/// The padding of a blocked layout is zero for as long as the memory lives, as oneDNN requires.
///
/// ```
/// use onednn::DataType::F32;
/// use onednn::primitive::{FormatTag, Memory, MemoryDesc};
///
/// let desc = MemoryDesc::new(&[2], F32, FormatTag::A)?;
/// let values = vec![1.0_f32, 2.0];
/// let memory = Memory::borrowed(&values, &desc)?;
/// assert_eq!(memory.as_slice::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// It cannot outlive a buffer that it borrows:
///
/// ```compile_fail,E0505
/// # use onednn::{DataType::F32, primitive::*};
/// # let desc = MemoryDesc::new(&[2], F32, FormatTag::A)?;
/// let values = vec![1.0_f32, 2.0];
/// let memory = Memory::borrowed(&values, &desc)?;
/// drop(values);
/// memory.as_slice::<f32>()?;
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// Nor can it share a buffer that it may write:
///
/// ```compile_fail,E0502
/// # use onednn::{DataType::F32, primitive::*};
/// # let desc = MemoryDesc::new(&[2], F32, FormatTag::A)?;
/// let mut values = vec![1.0_f32, 2.0];
/// let src = Memory::borrowed(&values, &desc)?;
/// let dst = Memory::borrowed_mut(&mut values, &desc)?;
/// src.as_slice::<f32>()?;
/// # Ok::<(), onednn::Error>(())
/// ```
pub struct Memory<'a> {
    desc: MemoryDesc,
    /// Aligned for the element type, and followed by `desc.size()` bytes. They are initialised and
    /// this memory's to use, except for the gaps unless `has_its_gaps`.
    start: *mut u8,
    writable: bool,
    has_its_gaps: bool,
    _owned: Buffer,
    _borrowed: PhantomData<&'a mut [u8]>,
}

// SAFETY: a memory stands for a slice of numbers, and writes need `&mut self`.
unsafe impl Send for Memory<'_> {}
// SAFETY: as above.
unsafe impl Sync for Memory<'_> {}

impl Memory<'static> {
    /// Allocates a buffer of zeros, aligned to 64 bytes.
    ///
    /// # Errors
    ///
    /// If the layout is [`ANY`](super::FormatTag::ANY), or the allocation fails.
    pub fn zeros(desc: &MemoryDesc) -> Result<Self> {
        settled_layout(desc)?;
        let buffer = Buffer::zeroed(desc.size())?;
        Ok(Self::assemble(desc, buffer.as_ptr(), true, buffer))
    }
}

impl<'a> Memory<'a> {
    /// Borrows `data` for reading.
    ///
    /// # Errors
    ///
    /// If the layout is [`ANY`](super::FormatTag::ANY), or `data` has another element type, is too
    /// short, or is not zero in the padding.
    pub fn borrowed<T: Element>(data: &'a [T], desc: &MemoryDesc) -> Result<Self> {
        check_buffer(desc, data)?;
        let start = data.as_ptr().cast_mut().cast();
        Ok(Self::assemble(desc, start, false, Buffer::EMPTY))
    }

    /// Borrows `data` for reading and writing.
    ///
    /// # Errors
    ///
    /// As [`borrowed`](Self::borrowed).
    pub fn borrowed_mut<T: Element>(data: &'a mut [T], desc: &MemoryDesc) -> Result<Self> {
        check_buffer(desc, data)?;
        let start = data.as_mut_ptr().cast();
        Ok(Self::assemble(desc, start, true, Buffer::EMPTY))
    }

    fn assemble(desc: &MemoryDesc, start: *mut u8, writable: bool, owned: Buffer) -> Self {
        Self {
            desc: desc.clone(),
            start,
            writable,
            has_its_gaps: true,
            _owned: owned,
            _borrowed: PhantomData,
        }
    }

    /// # Safety
    ///
    /// The elements and the zeroed padding of `desc` lie at `start`, which is aligned and not null.
    /// They are borrowed for `'a`, and exclusively if `writable`.
    pub(super) unsafe fn over_view(desc: &MemoryDesc, start: *mut u8, writable: bool) -> Self {
        Self { has_its_gaps: false, ..Self::assemble(desc, start, writable, Buffer::EMPTY) }
    }

    /// The layout, if a slice of `T` may span it.
    fn sliceable<T: Element>(&self) -> Result<&MemoryLayout> {
        let layout = typed_layout::<T>(&self.desc)?;
        if !self.has_its_gaps && layout.has_gaps() {
            let what = "a slice over the gaps of a view, which it does not borrow,";
            return Err(Error::unsupported(what, "convert the memory back into a view"));
        }
        Ok(layout)
    }

    /// The dims, element type and layout.
    pub fn desc(&self) -> &MemoryDesc {
        &self.desc
    }

    /// The buffer, in the order of memory, with any gaps and padding.
    ///
    /// # Errors
    ///
    /// If `T` is not the element type, or the memory came from a view with gaps.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let len = self.sliceable::<T>()?.len;
        // SAFETY: `T` is the element type, and the constructors checked the buffer's length.
        Ok(unsafe { slice::from_raw_parts(self.start.cast(), len) })
    }

    /// The buffer, for writing.
    ///
    /// # Errors
    ///
    /// As [`as_slice`](Self::as_slice), or if the memory is read-only or its layout has padding.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let layout = self.sliceable::<T>()?;
        self.check_writable("memory")?;
        if layout.has_padding() {
            return Err(Error::unsupported(
                "a mutable slice over padding, which must stay zero,",
                "fill the memory by a reorder from a plain layout",
            ));
        }
        // SAFETY: as in `as_slice`; the buffer is writable, and `self` is borrowed exclusively.
        Ok(unsafe { slice::from_raw_parts_mut(self.start.cast(), layout.len) })
    }

    /// The buffer's address. A memory has no `dnnl_memory_t`, since threads could not share one:
    /// this address and [`MemoryDesc::as_raw`] make one.
    pub fn as_ptr(&self) -> *const c_void {
        self.start.cast()
    }

    /// The buffer's address, for writing. Whoever writes must leave the padding zero.
    ///
    /// # Errors
    ///
    /// If the memory is read-only.
    pub fn as_mut_ptr(&mut self) -> Result<*mut c_void> {
        self.check_writable("memory").map(|()| self.start.cast())
    }

    pub(crate) fn check_writable(&self, name: impl fmt::Display) -> Result<()> {
        if self.writable {
            return Ok(());
        }
        let expected = "memory from `borrowed_mut`, `zeros` or a `TensorMut`";
        Err(Error::invalid(name, expected, "read-only memory"))
    }
}

pub(super) fn settled_layout(desc: &MemoryDesc) -> Result<&MemoryLayout> {
    let expected = "a layout, such as the one that `PrimitiveDesc::desc` reports";
    desc.layout().ok_or_else(|| Error::invalid("memory descriptor", expected, "FormatTag::ANY"))
}

fn typed_layout<T: Element>(desc: &MemoryDesc) -> Result<&MemoryLayout> {
    if T::DATA_TYPE != desc.data_type() {
        return Err(Error::data_type("slice", desc.data_type(), T::DATA_TYPE));
    }
    if desc.is_opaque() {
        let what = format_args!("a slice over {desc:?}");
        return Err(Error::unsupported(what, "allocate it with `zeros`, and fill it by a reorder"));
    }
    settled_layout(desc)
}

fn check_buffer<T: Element>(desc: &MemoryDesc, data: &[T]) -> Result<()> {
    let layout = typed_layout::<T>(desc)?;
    let (needed, found) = (layout.len, data.len());
    if found < needed {
        return Err(Error::ShortBuffer { needed, found });
    }
    // SAFETY: the layout fits `data`, just checked.
    unsafe { check_padding(layout, data.as_ptr().cast(), size_of::<T>()) }
}

/// # Safety
///
/// The layout's padding is readable from `start`, in elements of `size` bytes.
pub(super) unsafe fn check_padding(
    layout: &MemoryLayout,
    start: *const u8,
    size: usize,
) -> Result<()> {
    let mut dirty = None;
    layout.for_each_padding(|range| {
        // SAFETY: the caller vouches for the range, and all the bytes of a number are initialised.
        let bytes =
            unsafe { slice::from_raw_parts(start.add(range.start * size), range.len() * size) };
        if let Some(byte) = bytes.iter().position(|&byte| byte != 0) {
            dirty.get_or_insert(range.start + byte / size);
        }
    });
    dirty.map_or(Ok(()), |index| {
        let found = format_args!("another value at index {index}");
        Err(Error::invalid("padding", "zeros", found))
    })
}

impl fmt::Debug for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory")
            .field("desc", &self.desc)
            .field("writable", &self.writable)
            .finish()
    }
}
