//! Raw bindings to the CPU C API of [oneDNN](https://uxlfoundation.github.io/oneDNN/), which this
//! crate compiles, or finds installed. The `onednn` crate is the safe layer above it.
//!
//! Names are those of `dnnl.h` and `dnnl_debug.h`. A C enum is an integer newtype with a constant
//! for each value:
//!
//! ```
//! use onednn_sys::{dnnl_engine_destroy, dnnl_engine_kind_t, dnnl_rs_engine_create, dnnl_status_t};
//!
//! let mut engine = std::ptr::null_mut();
//! // SAFETY: `engine` is a valid place for the handle.
//! let status = unsafe { dnnl_rs_engine_create(&mut engine, dnnl_engine_kind_t::dnnl_cpu, 0) };
//! assert_eq!(status, dnnl_status_t::dnnl_success);
//! // SAFETY: the engine was created, and nothing else uses it.
//! unsafe { dnnl_engine_destroy(engine) };
//! ```
//!
//! # Which oneDNN
//!
//! By default, a slim static one with softmax, eltwise, prelu, binary, concat, sum and reorder. The
//! functions of the other primitives, and gemm, link and answer
//! [`dnnl_status_t::dnnl_unimplemented`]. The feature `full` compiles them all.
//!
//! The variable `ONEDNN_ROOT`, or the feature `system`, links an installed library instead. The
//! bindings, [`DNNL_VERSION_MINOR`] included, are still those of the bundled version. [`Build`]
//! tells which library is in use.
//!
//! The bindings follow upstream: an upgrade of the bundled version changes the `DNNL_VERSION_`
//! constants, and ends of lists such as [`dnnl_format_tag_t::dnnl_format_tag_last`].
//!
//! # The `dnnl_rs_` functions
//!
//! oneDNN lets C++ exceptions out through its C API, and one that unwinds into Rust is undefined
//! behaviour. Where a function has a twin, as [`dnnl_primitive_create`] has
//! [`dnnl_rs_primitive_create`], call the twin. It has the same signature, and returns
//! [`dnnl_status_t::dnnl_out_of_memory`] for `std::bad_alloc` and
//! [`dnnl_status_t::dnnl_runtime_error`] for any other exception.
//!
//! # Threads
//!
//! On its own, this crate runs on OpenMP. With the feature `rayon` it runs on a rayon pool, and beside
//! the `onednn` crate on that crate's workers, unless the feature `openmp` is on. On either pool, only a
//! stream from [`dnnl_rs_stream_create`] gets threads; one from [`dnnl_stream_create`] has a single one.

#![no_std]

#[cfg(any(feature = "rayon", feature = "_workers"))]
extern crate std;

#[allow(missing_docs, non_camel_case_types, non_snake_case)]
#[allow(non_upper_case_globals)]
mod bindings;
mod call;
mod footprint;
mod macros;
#[cfg(any(feature = "rayon", feature = "_workers"))]
mod pool;
mod threads;
mod version;

pub use bindings::*;
pub use macros::*;
pub use version::Build;

/// A part of the `onednn` crate, with no stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::call::*;
    pub use crate::footprint::*;
    #[cfg(any(feature = "rayon", feature = "_workers"))]
    pub use crate::pool::{LentPool, with_pool};
    pub use crate::threads::*;
}
