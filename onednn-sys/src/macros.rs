//! The C macros that bindgen cannot translate.

use core::ffi::{c_int, c_void};
use core::ptr;

use crate::{DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE, dnnl_dim_t};

/// As the handle of a new memory object: it has no buffer yet.
pub const DNNL_MEMORY_NONE: *mut c_void = ptr::null_mut();

/// As the handle of a new memory object: the library allocates and owns the buffer.
pub const DNNL_MEMORY_ALLOCATE: *mut c_void = ptr::without_provenance_mut(usize::MAX);

/// A dimension or stride that is not known until execution.
pub const DNNL_RUNTIME_DIM_VAL: dnnl_dim_t = dnnl_dim_t::MIN;

/// The size of a memory descriptor that holds a [`DNNL_RUNTIME_DIM_VAL`].
pub const DNNL_RUNTIME_SIZE_VAL: usize = DNNL_RUNTIME_DIM_VAL as usize;

/// An `f32` that is not known until execution. It is a NaN, so compare its bits.
pub const DNNL_RUNTIME_F32_VAL: f32 = f32::from_bits(0x7fc0_00d0);

/// An `i32` that is not known until execution.
pub const DNNL_RUNTIME_S32_VAL: i32 = i32::MIN;

/// The bits that mark an execution argument as belonging to post-op number `index`.
#[allow(non_snake_case)]
pub const fn DNNL_ARG_ATTR_MULTIPLE_POST_OP(index: c_int) -> c_int {
    DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE * (index + 1)
}
