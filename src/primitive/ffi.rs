//! Ownership of oneDNN's objects, and its statuses as errors.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};

use onednn_sys::{self as sys, dnnl_status_t};

use crate::runtime::{float_mode, fork::without_fork};
use crate::{Error, Result};

/// A kind of object that oneDNN allocates.
pub(crate) trait Object {
    const DESTROY: unsafe extern "C" fn(*mut Self) -> dnnl_status_t;
}

macro_rules! objects {
    ($($object:ty => $destroy:path,)*) => {$(
        impl Object for $object {
            const DESTROY: unsafe extern "C" fn(*mut Self) -> dnnl_status_t = $destroy;
        }
    )*};
}

objects! {
    sys::dnnl_engine => sys::dnnl_engine_destroy,
    sys::dnnl_memory => sys::dnnl_memory_destroy,
    sys::dnnl_memory_desc => sys::dnnl_memory_desc_destroy,
    sys::dnnl_post_ops => sys::dnnl_post_ops_destroy,
    sys::dnnl_primitive => sys::dnnl_primitive_destroy,
    sys::dnnl_primitive_attr => sys::dnnl_primitive_attr_destroy,
    sys::dnnl_primitive_desc => sys::dnnl_primitive_desc_destroy,
    sys::internal::dnnl_rs_call => sys::internal::dnnl_rs_call_destroy,
    sys::dnnl_stream => sys::dnnl_stream_destroy,
}

/// The sole owner of one of oneDNN's objects.
pub(crate) struct Handle<T: Object>(NonNull<T>);

// SAFETY: only a primitive with oneDNN's own scratchpad is tied to a thread, and
// `create::attributes` always asks for a user scratchpad.
unsafe impl<T: Object> Send for Handle<T> {}
// SAFETY: a shared handle only gives out a pointer; whoever uses it answers for the access.
unsafe impl<T: Object> Sync for Handle<T> {}

impl<T: Object> Handle<T> {
    /// Runs a constructor of the C API, which stores a new object in its first parameter.
    ///
    /// # Safety
    ///
    /// On success, `constructor` must store an object that nothing else owns.
    pub(crate) unsafe fn create(
        action: &'static str,
        constructor: impl FnOnce(*mut *mut T) -> dnnl_status_t,
    ) -> Result<Self> {
        let mut object = ptr::null_mut();
        // Constructors lock oneDNN's cache, and initialise its statics.
        check(action, without_fork(|| float_mode::for_planning(|| constructor(&raw mut object))))?;
        NonNull::new(object)
            .map(Self)
            .ok_or_else(|| failure(action, dnnl_status_t::dnnl_out_of_memory))
    }

    /// As [`create`](Self::create), with an error of its own for one status that is foreseen.
    pub(crate) unsafe fn create_or(
        action: &'static str,
        (foreseen, error): (dnnl_status_t, impl FnOnce() -> Error),
        constructor: impl FnOnce(*mut *mut T) -> dnnl_status_t,
    ) -> Result<Self> {
        let mut status = dnnl_status_t::dnnl_success;
        // SAFETY: the caller vouches for the constructor.
        let created = unsafe {
            Self::create(action, |object| {
                status = constructor(object);
                status
            })
        };
        if status == foreseen { Err(error()) } else { created }
    }

    /// # Safety
    ///
    /// `object` is null, or nothing else owns it.
    pub(crate) unsafe fn adopt(object: *mut T) -> Option<Self> {
        NonNull::new(object).map(Self)
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T: Object> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `create`, this handle is the object's only owner.
        let _always_success = unsafe { T::DESTROY(self.as_ptr()) };
    }
}

#[inline]
pub(crate) fn check(action: &'static str, status: dnnl_status_t) -> Result<()> {
    if status == dnnl_status_t::dnnl_success { Ok(()) } else { Err(failure(action, status)) }
}

#[cold]
pub(crate) fn failure(action: &'static str, status: dnnl_status_t) -> Error {
    // SAFETY: oneDNN names each of its statuses with a string literal.
    let status = unsafe { text(sys::dnnl_status2str(status)) };
    Error::Library { action: action.to_owned(), status }
}

/// Copies a string of oneDNN's.
///
/// # Safety
///
/// `text` must be null or a live C string.
pub(crate) unsafe fn text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for the string, and null was ruled out above.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
