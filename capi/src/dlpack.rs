//! DLPack's versioned tensors, which may be read-only.

use std::ffi::c_void;
use std::ptr;

use crate::status::{Failure, guard};
use crate::tensor::Mark;
use crate::{foreign, onednn_rs_dl_tensor, onednn_rs_status, onednn_rs_tensor};

const READ_ONLY_FLAG: u64 = 1;

/// `DLManagedTensorVersioned`, in major version 1.
#[repr(C)]
struct ManagedTensor {
    version: [u32; 2],
    owner_and_deleter: [*const c_void; 2],
    flags: u64,
    tensor: onednn_rs_dl_tensor,
}

/// Stores in `*tensor` the tensor that a `DLManagedTensorVersioned` describes. If that is read-only,
/// every call refuses it as an output. The managed tensor stays yours, and owns the dims and strides.
///
/// # Safety
///
/// Each pointer that is not null leads to a value of its type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_tensor_from_dlpack_versioned(
    managed: *const c_void,
    tensor: *mut onednn_rs_tensor,
) -> onednn_rs_status {
    guard(|| {
        let managed = managed.cast::<ManagedTensor>();
        foreign::check("managed tensor", managed)?;
        foreign::check("tensor", tensor)?;
        // SAFETY: the pointer was just checked, and every version starts with its own number.
        let [major, minor] = unsafe { managed.cast::<[u32; 2]>().read() };
        if major != 1 {
            let what = format_args!("a managed tensor of DLPack {major}.{minor}");
            return Err(Failure::unsupported(what, "any version 1 works"));
        }
        // SAFETY: both pointers were checked above, and the version says that the fields are these.
        unsafe {
            let ManagedTensor { flags, tensor: dl, .. } = managed.read();
            let reserved =
                if flags & READ_ONLY_FLAG == 0 { ptr::null() } else { Mark::ReadOnly.pointer() };
            tensor.write(onednn_rs_tensor { dl, block_axis: 0, block_size: 0, reserved });
        }
        Ok(())
    })
}
