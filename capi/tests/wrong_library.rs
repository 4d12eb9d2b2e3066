//! A program of its own, since no call in it can work.

use std::ffi::CStr;
use std::ptr;

use onednn_rs::*;
use onednn_sys::{dnnl_version, dnnl_version_t};

/// The linker takes this in place of the shim's, so the program seems built for a later oneDNN.
// SAFETY: it has the signature of the shim's, which is alone in its object file and so is left out.
#[unsafe(no_mangle)]
extern "C" fn dnnl_rs_header_version() -> &'static dnnl_version_t {
    // SAFETY: the library returns the address of a static.
    let loaded = unsafe { *dnnl_version() };
    Box::leak(Box::new(dnnl_version_t { minor: loaded.minor + 1, ..loaded }))
}

#[test]
fn a_wrong_library_has_a_status_of_its_own() {
    // SAFETY: null names the global context, which this is the first call to need.
    assert_eq!(unsafe { onednn_rs_context_clear(ptr::null()) }, ONEDNN_RS_WRONG_LIBRARY);
    // SAFETY: the message ends in NUL, and this thread makes no later call.
    let message = unsafe { CStr::from_ptr(onednn_rs_last_error()) }.to_string_lossy();
    assert!(message.contains("is loaded, but this program needs"), "{message}");
}
