//! Ownership of oneDNN's objects.

use std::ptr::null_mut;

use anyhow::{Result, bail};
use onednn_sys::*;

use crate::contender::skip;
use crate::machine::text;

pub type Engine = Handle<dnnl_engine>;
pub type MemoryDesc = Handle<dnnl_memory_desc>;
pub type PrimitiveDesc = Handle<dnnl_primitive_desc>;

type Destructor<T> = unsafe extern "C" fn(*mut T) -> dnnl_status_t;

pub struct Handle<T> {
    pointer: *mut T,
    destroy: Destructor<T>,
}

impl<T> Handle<T> {
    /// # Safety
    ///
    /// On success, `create` must store a new object that `destroy` frees.
    pub unsafe fn new(
        destroy: Destructor<T>,
        create: impl FnOnce(*mut *mut T) -> dnnl_status_t,
    ) -> Result<Self> {
        let mut pointer = null_mut();
        check(create(&raw mut pointer))?;
        Ok(Self { pointer, destroy })
    }

    pub fn get(&self) -> *mut T {
        self.pointer
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: `new` checked that the object was created, and nothing else frees it.
        unsafe { (self.destroy)(self.pointer) };
    }
}

#[inline]
pub fn check(status: dnnl_status_t) -> Result<()> {
    match status {
        dnnl_status_t::dnnl_success => Ok(()),
        dnnl_status_t::dnnl_unimplemented => skip("unimplemented on this CPU"),
        // SAFETY: the library answers every status with a string literal.
        _ => bail!("oneDNN answered {}", unsafe { text(dnnl_status2str(status)) }),
    }
}
