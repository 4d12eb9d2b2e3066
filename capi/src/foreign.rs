//! Checked access to what a C caller points at.

use std::mem::MaybeUninit;
use std::slice;

use crate::status::{Failure, Result, guard};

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
    // SAFETY: the caller's promise carries over.
    (!pointer.is_null()).then(|| unsafe { required(name, pointer) }).transpose()
}

/// # Safety
///
/// That of [`optional`].
#[inline]
pub(crate) unsafe fn required<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    check(name, pointer)?;
    // SAFETY: the pointer was just checked, and the caller vouches for what it points at.
    Ok(unsafe { &*pointer })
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

/// Stores in `*place` what `make` returns, and calls that only if the pointer passes [`check`].
///
/// # Safety
///
/// If `place` is aligned and not null, it has room for a `T`.
pub(crate) unsafe fn store<T>(
    name: &str,
    place: *mut T,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    check(name, place)?;
    // SAFETY: the pointer was just checked, and the caller vouches for the room.
    make().map(|value| unsafe { place.write(value) })
}

/// Stores a new handle, as [`store`] does.
///
/// # Safety
///
/// That of [`store`].
pub(crate) unsafe fn new_handle<T>(
    name: &str,
    place: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    // SAFETY: the caller's promise carries over.
    unsafe { store(name, place, || Ok(Box::into_raw(Box::new(make()?)))) }
}

/// # Safety
///
/// The handle is null, or came from [`new_handle`] and is never used again.
pub(crate) unsafe fn free_handle<T>(handle: *mut T) {
    if handle.is_null() {
        return;
    }
    guard(|| {
        // SAFETY: it is not null, so by the caller's promise it is a box that nobody else holds.
        drop(unsafe { Box::from_raw(handle) });
        Ok(())
    });
}

/// The size that a growable struct states in its first field. It is at least `first_size`, that of
/// the struct's first version.
///
/// # Safety
///
/// If `pointer` is aligned and not null, it points at a `usize`.
#[inline]
pub(crate) unsafe fn stated_size<T>(
    name: &str,
    pointer: *const T,
    first_size: usize,
) -> Result<usize> {
    check(name, pointer)?;
    // SAFETY: the pointer was just checked, and the caller vouches for the first field.
    let size = unsafe { pointer.cast::<usize>().read() };
    if !(first_size..=MAX_STRUCT_SIZE).contains(&size) {
        let expected = format!("a struct_size from {first_size} to {MAX_STRUCT_SIZE}");
        return Err(Failure::invalid(name, expected, size));
    }
    Ok(size)
}

/// Reads a growable struct of parameters as `T`, its version in this library. The fields that an older
/// header lacks are zero, so that must be their default. One from a newer header will do if its new
/// fields are zero.
///
/// # Safety
///
/// As for [`optional`], with as many bytes as the struct's first field says. Any bytes are a valid `T`.
#[inline]
pub(crate) unsafe fn growable<T>(name: &str, pointer: *const T, first_size: usize) -> Result<T> {
    // SAFETY: `stated_size` checks the pointer; the caller vouches for that many bytes.
    let (size, bytes) = (unsafe { stated_size(name, pointer, first_size)? }, pointer.cast::<u8>());
    let Some(extra) = size.checked_sub(size_of::<T>()) else {
        let mut older = MaybeUninit::<T>::zeroed();
        // SAFETY: `size` was just found to be below that of `T`, for which any bytes are valid.
        return Ok(unsafe {
            older.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(bytes, size);
            older.assume_init()
        });
    };
    // SAFETY: `size` covers a `T` and the extra bytes.
    let (known, newer) = unsafe {
        (
            bytes.cast::<T>().read_unaligned(),
            slice::from_raw_parts(bytes.add(size_of::<T>()), extra),
        )
    };
    if newer.iter().any(|&byte| byte != 0) {
        return Err(Failure::unsupported(
            format_args!("a field of {name} beyond its first {} bytes", size_of::<T>()),
            "leave it zero, or use the library that came with the header",
        ));
    }
    Ok(known)
}
