//! Contexts, and the counts of their caches.

use std::ffi::c_void;
use std::mem::offset_of;

use onednn::{Backend, Context};

use crate::pool::HostPool;
use crate::status::{Failure, Result, guard};
use crate::{foreign, onednn_rs_status, onednn_rs_submit};

/// A backend, a thread count and a cache of plans. Any number of threads may share one.
pub struct onednn_rs_context(Context);

/// Who runs the operators.
pub type onednn_rs_backend = i32;

/// oneDNN, except where a kernel of ours is more exact or clearly faster.
pub const ONEDNN_RS_BACKEND_AUTO: onednn_rs_backend = 0;
/// oneDNN's primitives alone. What they cannot do is `ONEDNN_RS_UNSUPPORTED`.
pub const ONEDNN_RS_BACKEND_ONEDNN: onednn_rs_backend = 1;
/// Our kernels wherever one exists; for tests and benchmarks.
pub const ONEDNN_RS_BACKEND_NATIVE: onednn_rs_backend = 2;

/// What a context is made from. Start from `onednn_rs_settings_init`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct onednn_rs_settings {
    /// The size of this struct in the caller's header, which lets later versions add fields.
    pub struct_size: usize,
    /// Who runs the operators.
    pub backend: onednn_rs_backend,
    /// The most threads that a call uses, up to 1,024; or 0, for the default of the runtime.
    pub threads: u32,
    /// How many plans the cache holds. With 0, every call plans anew.
    pub cache_capacity: usize,
    /// Null, or the function that queues a task on your pool, whose threads then take the place of
    /// the library's. Set `threads` too, and count the caller in it.
    pub submit: onednn_rs_submit,
    /// What `submit` gets as its first argument. It must outlive the context and its plans.
    pub pool: *mut c_void,
}

/// What a context's cache has done so far.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct onednn_rs_stats {
    /// The caller sets this to the size of the struct, and the library to how much of it was filled.
    pub struct_size: usize,
    /// Calls that found their plan.
    pub hits: u64,
    /// Calls that built their plan.
    pub misses: u64,
    /// Plans dropped to make room.
    pub evictions: u64,
    /// The plans held now.
    pub len: usize,
    /// The most plans that are held.
    pub capacity: usize,
}

/// Makes a context, and stores it in `*context` on success.
///
/// # Safety
///
/// Each pointer that is not null leads to a value of its type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_context_new(
    settings: *const onednn_rs_settings,
    context: *mut *mut onednn_rs_context,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for both pointers.
    guard(|| unsafe {
        foreign::new_handle("context", context, || build(settings).map(onednn_rs_context))
    })
}

/// Makes the global context from these settings. It is an error after that context's first use.
///
/// # Safety
///
/// `settings` is null, or leads to a value of its type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_context_set_global(
    settings: *const onednn_rs_settings,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for the settings.
    guard(|| Ok(Context::set_global(unsafe { build(settings)? })?))
}

/// # Safety
///
/// `settings` is null, or leads to a value of its type, whose `submit` keeps its contract.
unsafe fn build(settings: *const onednn_rs_settings) -> Result<Context> {
    let first_size = offset_of!(onednn_rs_settings, submit);
    // SAFETY: the caller vouches for the settings, which hold only integers and nullable pointers.
    let settings = unsafe { foreign::growable("settings", settings, first_size)? };
    let backend = match settings.backend {
        ONEDNN_RS_BACKEND_AUTO => Backend::Auto,
        ONEDNN_RS_BACKEND_ONEDNN => Backend::OneDnn,
        ONEDNN_RS_BACKEND_NATIVE => Backend::Native,
        other => return Err(Failure::invalid("backend", "0 to 2", other)),
    };
    let threads = settings.threads as usize;
    let mut builder = Context::builder().backend(backend).cache_capacity(settings.cache_capacity);
    if threads > 0 {
        builder = builder.threads(threads);
    }
    if let Some(submit) = settings.submit {
        // SAFETY: the caller vouches for the function and its argument.
        let pool = unsafe { HostPool::new(submit, settings.pool) };
        builder = builder.host_pool(threads, move |task| pool.submit(task));
    }
    Ok(builder.build()?)
}

/// Frees a context and its plans. Null is allowed.
///
/// # Safety
///
/// The context came from `onednn_rs_context_new`, and no call uses it now or later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_context_free(context: *mut onednn_rs_context) {
    // SAFETY: the caller's promise carries over.
    unsafe { foreign::free_handle(context) }
}

/// Reads the counts of a context's cache. A null context is the global one.
///
/// # Safety
///
/// The context is null or alive, and `stats` is null or has its `struct_size` set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_context_stats(
    context: *const onednn_rs_context,
    stats: *mut onednn_rs_stats,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for both pointers, and `stated_size` checks that there is room.
    guard(|| unsafe {
        let struct_size = size_of::<onednn_rs_stats>();
        foreign::stated_size("stats", stats, struct_size)?;
        let onednn::CacheStats { hits, misses, evictions, len, capacity, .. } =
            or_global(context)?.stats();
        stats.write(onednn_rs_stats { struct_size, hits, misses, evictions, len, capacity });
        Ok(())
    })
}

/// Empties a context's cache, and keeps its counts. A null context is the global one.
///
/// # Safety
///
/// The context is null or alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_context_clear(
    context: *const onednn_rs_context,
) -> onednn_rs_status {
    // SAFETY: the caller's promise carries over.
    guard(|| unsafe { or_global(context) }.map(Context::clear))
}

/// # Safety
///
/// The context is null, or alive for `'a`.
#[inline]
pub(crate) unsafe fn or_global<'a>(context: *const onednn_rs_context) -> Result<&'a Context> {
    // SAFETY: the caller's promise carries over.
    match unsafe { foreign::optional("context", context)? } {
        Some(context) => Ok(&context.0),
        None => Ok(Context::global()?),
    }
}
