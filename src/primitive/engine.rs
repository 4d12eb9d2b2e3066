//! The device that primitives are made for.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;

use once_cell::race::OnceBox;
use onednn_sys::{self as sys, Build, dnnl_engine, dnnl_engine_kind_t};

use super::ffi::Handle;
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

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Engine::cpu")
    }
}
