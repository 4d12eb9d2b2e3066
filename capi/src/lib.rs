//! The C ABI of the `onednn` crate. `docs/cpp.md` is its manual.
//!
//! Each public item has its name in C, and its comment goes into `include/onednn_rs.h`.
//! Enumerations are plain integers, so that an unknown value is an error and not undefined behaviour.
#![allow(non_camel_case_types)]

mod call;
mod context;
mod dlpack;
mod foreign;
mod layout;
mod op;
mod operators;
mod overlap;
mod plan;
mod pool;
mod run;
mod scale;
mod settings;
mod status;
mod tensor;
mod view;
mod weights;

use std::ffi::c_char;

pub use context::*;
pub use dlpack::*;
pub use layout::*;
pub use op::*;
pub use operators::*;
pub use plan::*;
pub use pool::*;
pub use run::*;
pub use scale::*;
pub use settings::*;
pub use status::*;
pub use tensor::*;
pub use weights::*;

/// The library's version, as "major.minor.patch". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn onednn_rs_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
