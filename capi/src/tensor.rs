//! Tensors as C describes them.

use std::ffi::c_void;

use onednn::DataType;

use crate::status::{Failure, Result};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct onednn_rs_dl_data_type {
    /// A type code, such as `ONEDNN_RS_DL_FLOAT`.
    pub code: u8,
    /// The width of an element.
    pub bits: u8,
    /// 1.
    pub lanes: u16,
}

/// Each element type, with its code in DLPack.
const TYPE_CODES: [(DataType, u8); 10] = [
    (DataType::F32, ONEDNN_RS_DL_FLOAT),
    (DataType::F64, ONEDNN_RS_DL_FLOAT),
    (DataType::F16, ONEDNN_RS_DL_FLOAT),
    (DataType::Bf16, ONEDNN_RS_DL_BFLOAT),
    (DataType::I8, ONEDNN_RS_DL_INT),
    (DataType::I32, ONEDNN_RS_DL_INT),
    (DataType::I64, ONEDNN_RS_DL_INT),
    (DataType::U8, ONEDNN_RS_DL_UINT),
    (DataType::U32, ONEDNN_RS_DL_UINT),
    (DataType::Bool, ONEDNN_RS_DL_BOOL),
];

impl onednn_rs_dl_data_type {
    pub(crate) fn of(data_type: DataType) -> Self {
        let found = TYPE_CODES.iter().find(|&&(known, _)| known == data_type);
        let &(_, code) = found.expect("every element type has a code");
        Self { code, bits: 8 * data_type.size() as u8, lanes: 1 }
    }

    #[inline]
    pub(crate) fn known(self) -> Result<DataType> {
        let Self { code, bits, lanes } = self;
        let is_named = |&&(known, known_code): &&(DataType, u8)| {
            (known_code, 8 * known.size(), 1) == (code, bits.into(), lanes)
        };
        TYPE_CODES.iter().find(is_named).map(|&(known, _)| known).ok_or_else(|| {
            Failure::unsupported(
                format_args!("the element type with code {code}, {bits} bits and {lanes} lanes"),
                "f32, f64, bf16, f16, i8, u8, i32, u32, i64 and bool work",
            )
        })
    }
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

/// What a tensor can say through `reserved`. The pointer is only ever compared, so any other is safe to refuse.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    ReadOnly,
    /// The tensor's `data` is a handle of packed weights.
    Packed,
}

impl Mark {
    #[inline]
    pub(crate) fn pointer(self) -> *const c_void {
        static PLACES: [u8; 2] = [0; 2];
        (&raw const PLACES[self as usize]).cast()
    }
}

impl onednn_rs_tensor {
    #[inline]
    pub(crate) fn is_packed(&self) -> bool {
        self.reserved == Mark::Packed.pointer()
    }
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
