//! Makes oneDNN throw, by replacing C++'s `operator new` in this test binary.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use onednn_sys::*;

type Throw = extern "C-unwind" fn() -> !;

thread_local! {
    static NEXT_ALLOCATION_THROWS: Cell<Option<Throw>> = const { Cell::new(None) };
}

unsafe extern "C" {
    safe fn malloc(size: usize) -> *mut c_void;
}

unsafe extern "C-unwind" {
    #[link_name = "_ZSt17__throw_bad_allocv"]
    safe fn throw_bad_alloc() -> !;
    #[link_name = "_ZSt16__throw_bad_castv"]
    safe fn throw_bad_cast() -> !;
}

// SAFETY: C++ lets a program replace this function, and the stock `operator delete` calls `free`.
#[cfg_attr(not(windows), unsafe(export_name = "_Znwm"))]
#[cfg_attr(windows, unsafe(export_name = "_Znwy"))]
extern "C-unwind" fn operator_new(size: usize) -> *mut c_void {
    match NEXT_ALLOCATION_THROWS.take() {
        Some(throw) => throw(),
        None => malloc(size),
    }
}

/// Appends to an empty list of post-ops, which has to allocate.
fn append_post_op(throw: Option<Throw>) -> dnnl_status_t {
    let mut post_ops = null_mut();
    // SAFETY: the list is used only once its creation has succeeded, and is destroyed last.
    unsafe {
        let created = dnnl_rs_post_ops_create(&mut post_ops);
        assert_eq!(created, dnnl_status_t::dnnl_success);
        NEXT_ALLOCATION_THROWS.set(throw);
        let status = dnnl_rs_post_ops_append_prelu(post_ops, 0);
        dnnl_post_ops_destroy(post_ops);
        status
    }
}

#[test]
fn bad_alloc_becomes_out_of_memory() {
    let status = append_post_op(Some(throw_bad_alloc));
    assert_eq!(status, dnnl_status_t::dnnl_out_of_memory);
}

#[test]
fn any_other_exception_becomes_a_runtime_error() {
    let status = append_post_op(Some(throw_bad_cast));
    assert_eq!(status, dnnl_status_t::dnnl_runtime_error);
}

#[test]
fn the_same_call_succeeds_when_nothing_throws() {
    assert_eq!(append_post_op(None), dnnl_status_t::dnnl_success);
}
