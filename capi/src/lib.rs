//! The C ABI of the `onednn` crate. `docs/cpp.md` is its manual.
//!
//! Each public item has its name in C, and its comment goes into `include/onednn_rs.h`.
//! Enumerations are plain integers, so that an unknown value is an error and not undefined behaviour.
#![allow(non_camel_case_types)]

mod context;
mod dlpack;
mod foreign;
mod op;
mod operator;
mod overlap;
mod run;
mod status;
mod tensor;
mod view;

use std::ffi::c_char;

pub use context::*;
pub use dlpack::*;
pub use op::*;
pub use run::*;
pub use status::*;
pub use tensor::*;

/// The library's version, as "major.minor.patch". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn onednn_rs_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
