//! A primitive with its arguments bound once, which spares each execution that work.

use core::ffi::c_int;

use crate::{const_dnnl_primitive_t, dnnl_exec_arg_t, dnnl_status_t, dnnl_stream_t};

/// A primitive, a stream and memory objects, bound together. One thread may use it at a time.
#[repr(C)]
#[allow(non_camel_case_types)]
pub struct dnnl_rs_call {
    _opaque: [u8; 0],
}

unsafe extern "C" {
    /// Binds what [`dnnl_primitive_execute`](crate::dnnl_primitive_execute) takes. None of it may be
    /// null, and all must outlive the call. The memory objects may get new data handles later.
    pub fn dnnl_rs_call_create(
        call: *mut *mut dnnl_rs_call,
        primitive: const_dnnl_primitive_t,
        stream: dnnl_stream_t,
        count: c_int,
        arguments: *const dnnl_exec_arg_t,
    ) -> dnnl_status_t;

    /// Executes the primitive. An exception becomes a status.
    pub fn dnnl_rs_call_execute(call: *mut dnnl_rs_call) -> dnnl_status_t;

    /// Frees the call, and none of what it was bound to.
    pub fn dnnl_rs_call_destroy(call: *mut dnnl_rs_call) -> dnnl_status_t;
}
