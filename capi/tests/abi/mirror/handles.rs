//! Handles that free themselves.

use std::mem::MaybeUninit;
use std::ptr;

use onednn::Backend;
use onednn_rs::*;

pub type Made<T> = Result<T, onednn_rs_status>;

/// What a function stores in its last argument. After a failure it must have stored nothing.
fn made<T>(make: impl FnOnce(*mut *mut T) -> onednn_rs_status) -> Made<*mut T> {
    let mut handle = ptr::null_mut();
    let status = make(&mut handle);
    assert_eq!(handle.is_null(), status != ONEDNN_RS_OK);
    if handle.is_null() { Err(status) } else { Ok(handle) }
}

pub const SETTINGS: onednn_rs_settings = onednn_rs_settings {
    struct_size: size_of::<onednn_rs_settings>(),
    backend: ONEDNN_RS_BACKEND_AUTO,
    threads: 0,
    cache_capacity: 2,
    submit: None,
    pool: ptr::null_mut(),
};

pub struct Context(pub *mut onednn_rs_context);

impl Context {
    pub fn new(settings: &onednn_rs_settings) -> Self {
        // SAFETY: both pointers come from references.
        Self(made(|place| unsafe { onednn_rs_context_new(settings, place) }).unwrap())
    }

    /// It has as many threads as the tests' shared contexts, since that count can change the rounding.
    pub fn like_shared(backend: Backend) -> Self {
        let backend = match backend {
            Backend::OneDnn => ONEDNN_RS_BACKEND_ONEDNN,
            Backend::Native => ONEDNN_RS_BACKEND_NATIVE,
            _ => ONEDNN_RS_BACKEND_AUTO,
        };
        Self::new(&onednn_rs_settings { backend, threads: 3, ..SETTINGS })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is null or came from `onednn_rs_context_new`, and this is its last use.
        unsafe { onednn_rs_context_free(self.0) };
    }
}

pub struct Plan(pub *mut onednn_rs_plan);

impl Plan {
    /// # Safety
    ///
    /// That of `onednn_rs_plan_new`.
    pub unsafe fn new(
        op: &onednn_rs_op,
        pass: onednn_rs_pass,
        inputs: &[onednn_rs_tensor],
        outputs: &[onednn_rs_output],
    ) -> Made<Self> {
        let (read, written) = (inputs.as_ptr(), outputs.as_ptr());
        // SAFETY: the caller's promise carries over.
        made(|place| unsafe {
            onednn_rs_plan_new(op, pass, read, inputs.len(), written, outputs.len(), place)
        })
        .map(Self)
    }

    /// # Safety
    ///
    /// That of `onednn_rs_plan_run`.
    pub unsafe fn run(
        &self,
        inputs: &[onednn_rs_tensor],
        outputs: &[onednn_rs_output],
    ) -> onednn_rs_status {
        let (read, written) = (inputs.as_ptr(), outputs.as_ptr());
        // SAFETY: the caller's promise carries over.
        unsafe { onednn_rs_plan_run(self.0, read, inputs.len(), written, outputs.len()) }
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the plan is null or came from `onednn_rs_plan_new`, and this is its last use.
        unsafe { onednn_rs_plan_free(self.0) };
    }
}

pub struct Weights(pub *mut onednn_rs_weights);

impl Weights {
    /// # Safety
    ///
    /// That of `onednn_rs_weights_new`.
    pub unsafe fn new(values: &onednn_rs_tensor, bits: onednn_rs_quantization) -> Made<Self> {
        // SAFETY: the caller's promise carries over.
        made(|place| unsafe { onednn_rs_weights_new(values, bits, place) }).map(Self)
    }

    /// # Safety
    ///
    /// That of `onednn_rs_weights_import`.
    pub unsafe fn import(
        [values, scales, zero_points]: &[onednn_rs_tensor; 3],
        bits: onednn_rs_quantization,
        group: usize,
    ) -> Made<Self> {
        // SAFETY: the caller's promise carries over.
        made(|place| unsafe {
            onednn_rs_weights_import(values, scales, zero_points, bits, group, place)
        })
        .map(Self)
    }

    pub fn tensor(&self) -> onednn_rs_tensor {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the weights are alive, and a call that succeeds has filled the tensor.
        unsafe {
            assert_eq!(onednn_rs_weights_tensor(self.0, tensor.as_mut_ptr()), ONEDNN_RS_OK);
            tensor.assume_init()
        }
    }

    pub fn size(&self) -> usize {
        let mut size = 0;
        // SAFETY: the weights are alive.
        assert_eq!(unsafe { onednn_rs_weights_size(self.0, &mut size) }, ONEDNN_RS_OK);
        size
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        // SAFETY: the weights came from the library, and this is their last use.
        unsafe { onednn_rs_weights_free(self.0) };
    }
}
