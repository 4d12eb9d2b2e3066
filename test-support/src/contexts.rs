//! Contexts for each backend.

use std::sync::LazyLock;

use onednn::{Backend, Context};

pub const BACKENDS: [Backend; 3] = [Backend::OneDnn, Backend::Auto, Backend::Native];

/// A context for each backend. Three threads split work unevenly, whatever the machine.
pub static CONTEXTS: LazyLock<[Context; 3]> =
    LazyLock::new(|| BACKENDS.map(|backend| context(backend, 3)));

/// One of [`CONTEXTS`].
pub fn shared_context(backend: Backend) -> &'static Context {
    CONTEXTS.iter().find(|context| context.backend() == backend).unwrap()
}

pub fn context(backend: Backend, threads: usize) -> Context {
    Context::builder().backend(backend).threads(threads).build().unwrap()
}

/// Has as many threads as its caller's settings allow.
pub fn default_context(backend: Backend) -> Context {
    Context::builder().backend(backend).build().unwrap()
}
