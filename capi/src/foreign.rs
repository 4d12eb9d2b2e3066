//! Checked access to what a C caller points at.

use std::slice;

use crate::status::{Failure, Result};

/// No version of a struct will be larger, so a larger size was never initialised.
const MAX_STRUCT_SIZE: usize = 4096;

/// Refuses a pointer that is null or misaligned.
#[inline]
pub(crate) fn check<T>(name: &str, pointer: *const T) -> Result<()> {
    if pointer.is_null() || !pointer.is_aligned() {
        return Err(Failure::invalid(name, "a non-null, aligned pointer", format!("{pointer:?}")));
    }
    Ok(())
}

/// # Safety
///
/// If `pointer` is aligned and not null, it points at a `T` that nothing changes for `'a`.
#[inline]
pub(crate) unsafe fn optional<'a, T>(name: &str, pointer: *const T) -> Result<Option<&'a T>> {
    if pointer.is_null() {
        return Ok(None);
    }
    check(name, pointer)?;
    // SAFETY: the pointer was just checked, and the caller vouches for what it points at.
    Ok(Some(unsafe { &*pointer }))
}

/// An array, which may be null if it is empty.
///
/// # Safety
///
/// As for [`optional`], with `len` elements.
#[inline]
pub(crate) unsafe fn array<'a, T>(name: &str, first: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check(name, first)?;
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::invalid(name, "a count that fits in memory", len));
    }
    // SAFETY: the pointer and the length were just checked, and the caller vouches for the elements.
    Ok(unsafe { slice::from_raw_parts(first, len) })
}

/// The size that a growable struct states in its first field. It is at least that of `T`.
///
/// Each struct is still in its first version. When one gains a field, that field's default must be
/// zero, and sizes down to the first version's must be accepted here.
///
/// # Safety
///
/// If `pointer` is aligned and not null, it points at a `usize`.
#[inline]
pub(crate) unsafe fn stated_size<T>(name: &str, pointer: *const T) -> Result<usize> {
    check(name, pointer)?;
    // SAFETY: the pointer was just checked, and the caller vouches for the first field.
    let size = unsafe { pointer.cast::<usize>().read() };
    if !(size_of::<T>()..=MAX_STRUCT_SIZE).contains(&size) {
        let expected = format!("a struct_size from {} to {MAX_STRUCT_SIZE}", size_of::<T>());
        return Err(Failure::invalid(name, expected, size));
    }
    Ok(size)
}

/// A growable struct of parameters. One from a newer header will do if its new fields are zero.
///
/// # Safety
///
/// As for [`optional`], with as many bytes as the struct's first field says.
#[inline]
pub(crate) unsafe fn growable<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: `stated_size` checks the pointer and that the size covers a `T`; the caller vouches
    // for that many bytes.
    let (known, newer) = unsafe {
        let extra = stated_size(name, pointer)? - size_of::<T>();
        (&*pointer, slice::from_raw_parts(pointer.add(1).cast::<u8>(), extra))
    };
    if newer.iter().any(|&byte| byte != 0) {
        return Err(Failure::unsupported(
            format_args!("a field of {name} beyond its first {} bytes", size_of::<T>()),
            "leave it zero, or use the library that came with the header",
        ));
    }
    Ok(known)
}
