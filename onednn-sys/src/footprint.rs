//! The memory that oneDNN's primitives keep.

/// Whether other code in the process may use the same oneDNN, whose settings are then not ours to change.
pub const IS_SHARED: bool = cfg!(onednn_installed);

/// The code that a thread has generated since it started. Both counts may wrap.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct CodeTally {
    /// The functions, each of which is also an object on the heap.
    pub kernels: usize,
    /// The bytes of the pages that hold them.
    pub bytes: usize,
}

/// The calling thread's tally. Only the slim library keeps one.
pub fn generated_code() -> Option<CodeTally> {
    #[cfg(onednn_slim)]
    {
        unsafe extern "C" {
            safe fn dnnl_rs_generated_code() -> CodeTally;
        }
        Some(dnnl_rs_generated_code())
    }
    #[cfg(not(onednn_slim))]
    None
}
