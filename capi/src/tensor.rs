//! Tensors as C describes them.

use std::ffi::c_void;

/// DLPack's device type for ordinary memory. Host memory that CUDA or ROCm has pinned, of the
/// types 3 and 11, is accepted too.
pub const ONEDNN_RS_DL_CPU: i32 = 1;

/// DLPack's type code for signed integers: 8, 32 or 64 bits.
pub const ONEDNN_RS_DL_INT: u8 = 0;
/// DLPack's type code for unsigned integers: 8 or 32 bits.
pub const ONEDNN_RS_DL_UINT: u8 = 1;
/// DLPack's type code for IEEE floats: 16, 32 or 64 bits.
pub const ONEDNN_RS_DL_FLOAT: u8 = 2;
/// DLPack's type code for bfloat16: 16 bits.
pub const ONEDNN_RS_DL_BFLOAT: u8 = 4;
/// DLPack's type code for masks: 8 bits, holding 0 or 1.
pub const ONEDNN_RS_DL_BOOL: u8 = 6;

/// Where memory lives. It has the layout of DLPack's `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct onednn_rs_dl_device {
    /// `ONEDNN_RS_DL_CPU`, or pinned host memory.
    pub device_type: i32,
    /// Ignored.
    pub device_id: i32,
}

/// An element type. It has the layout of DLPack's `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct onednn_rs_dl_data_type {
    /// A type code, such as `ONEDNN_RS_DL_FLOAT`.
    pub code: u8,
    /// The width of an element.
    pub bits: u8,
    /// 1.
    pub lanes: u16,
}

/// DLPack's `DLTensor` under a name of our own, so that `dlpack.h` is neither needed nor in the way.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct onednn_rs_dl_tensor {
    /// The buffer. It may be null if a dim is 0.
    pub data: *mut c_void,
    /// Where the buffer lives.
    pub device: onednn_rs_dl_device,
    /// The rank, from 0 to 12.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: onednn_rs_dl_data_type,
    /// `ndim` dims.
    pub shape: *const i64,
    /// `ndim` strides, in elements; or null, for row-major order with no gaps. Only that of a dim
    /// of 1 may be negative.
    pub strides: *const i64,
    /// Added to `data`, it gives the first element, which must be aligned to its own size.
    pub byte_offset: u64,
}

/// A view of the caller's memory. No call keeps any of its pointers.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct onednn_rs_tensor {
    /// The memory, the type, and the logical dims.
    pub dl: onednn_rs_dl_tensor,
    /// The axis that is cut into blocks, if `block_size` is not 0. Index i of that axis lies at
    /// `i / block_size * stride + i % block_size`, and the last block is padded.
    pub block_axis: i32,
    /// 0 for no blocking, or a power of two up to 64. oneDNN's nChw8c is size 8 on axis 1.
    pub block_size: i32,
    /// Null, or what a function of this library has put here. It lets a tensor say more, such as
    /// that it is read-only, without changing the size of this struct.
    pub reserved: *const c_void,
}

/// What to do with a result. The numbers are those of MXNet's `OpReqType`.
pub type onednn_rs_request = i32;

/// Compute nothing. Only the tensor's `ndim` and `shape` are read.
pub const ONEDNN_RS_SKIP: onednn_rs_request = 0;
/// Overwrite the tensor. It may be the very input that the operator can replace.
pub const ONEDNN_RS_OVERWRITE: onednn_rs_request = 1;
/// Overwrite the tensor, which must be the very input that the operator can replace.
pub const ONEDNN_RS_IN_PLACE: onednn_rs_request = 2;
/// Add the result to the tensor.
pub const ONEDNN_RS_ACCUMULATE: onednn_rs_request = 3;

/// Where a result goes, and how.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct onednn_rs_output {
    /// The destination. Writing a blocked one sets its padding to zero.
    pub tensor: onednn_rs_tensor,
    /// What to do with it.
    pub request: onednn_rs_request,
}
