//! The device that primitives are made for.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;

use once_cell::race::OnceBox;
use onednn_sys::{self as sys, Build, dnnl_engine, dnnl_engine_kind_t};

use super::ffi::{Handle, check};
use crate::runtime::fork::without_fork;
use crate::runtime::threads::start_openmp;
use crate::{Error, Result};

/// The CPU, as oneDNN sees it.
#[derive(Clone, Copy)]
pub struct Engine(&'static Handle<dnnl_engine>);

impl Engine {
    /// The one engine of this process, created on first use.
    ///
    /// It is [`Error::WrongLibrary`] if the loader has picked a oneDNN that does not fit the build.
    pub fn cpu() -> Result<Self> {
        // Never freed, since every other object keeps a bare pointer to it.
        static CPU: OnceBox<Handle<dnnl_engine>> = OnceBox::new();

        CPU.get_or_try_init(|| {
            check_loaded_onednn()?;
            turn_off_own_cache()?;
            start_openmp();
            // SAFETY: the constructor takes no pointer but that for its result.
            unsafe {
                Handle::create("create the CPU engine", |engine| {
                    sys::dnnl_rs_engine_create(engine, dnnl_engine_kind_t::dnnl_cpu, 0)
                })
            }
            .map(Box::new)
        })
        .map(Self)
    }

    /// The `dnnl_engine_t`, which lives as long as the process.
    pub fn as_raw(self) -> *mut c_void {
        self.as_ptr().cast()
    }

    pub(crate) fn as_ptr(self) -> *mut dnnl_engine {
        self.0.as_ptr()
    }
}

/// Every primitive needs the engine, so none runs on a library that fails this.
fn check_loaded_onednn() -> Result<()> {
    let (linked, loaded) = (Build::linked(), Build::loaded());
    if loaded.can_replace(linked) {
        return Ok(());
    }
    Err(Error::WrongLibrary { linked: linked.to_string(), loaded: loaded.to_string() })
}

/// oneDNN's cache would keep the code that a context has evicted, and is bounded only in entries. That
/// of an installed library stays as it is, since its host may count on it.
fn turn_off_own_cache() -> Result<()> {
    if sys::internal::IS_SHARED {
        return Ok(());
    }
    // SAFETY: the call takes only a number, and oneDNN locks its cache.
    let status = without_fork(|| unsafe { sys::dnnl_set_primitive_cache_capacity(0) });
    check("turn off oneDNN's cache", status)
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Engine::cpu")
    }
}
