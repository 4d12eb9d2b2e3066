//! What a context is made from, in code or in the environment.

use std::env;
use std::str::FromStr;

use onednn_sys::internal::LentPool;

use super::{Cache, Context};
use crate::primitive::Engine;
use crate::runtime::{Pool, threads::MAX_THREADS};
use crate::{Backend, Error, Result};

/// The settings of a [`Context`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ContextBuilder {
    backend: Backend,
    threads: Option<usize>,
    pool: Pool,
    cache_capacity: usize,
}

impl Default for ContextBuilder {
    fn default() -> Self {
        Self { backend: Backend::Auto, threads: None, pool: Pool::default(), cache_capacity: 1024 }
    }
}

impl ContextBuilder {
    /// Sets who runs the operators.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Sets the most threads that a call uses, from 1 to 1,024. The default is one for each
    /// physical core that the process may use, capped by `OMP_NUM_THREADS`. On OpenMP it is the
    /// caller's setting, and with the feature `rayon` the size of the pool.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets the pool whose workers help with the calls, plans and primitives of this context. The
    /// default is the pool that the caller runs in, or else rayon's global one.
    ///
    /// An installed oneDNN keeps its own threads, so there [`build`](Self::build) refuses a pool.
    #[cfg(feature = "rayon")]
    pub fn pool(self, pool: std::sync::Arc<rayon_core::ThreadPool>) -> Self {
        self.host_pool(pool.current_num_threads(), move |task| pool.spawn(task))
    }

    /// Lets any other pool help with the calls, plans and primitives of this context. `threads` counts
    /// the caller, and `submit` queues a task on the pool.
    ///
    /// A call never waits for a task to start: it does whatever work no task has taken. So a task may run
    /// late, even after the context is gone, or be dropped. `submit` must not call this crate, and a panic
    /// in it ends the process.
    ///
    /// OpenMP and an installed oneDNN keep their own threads, so there [`build`](Self::build) refuses a pool.
    pub fn host_pool(
        self,
        threads: usize,
        submit: impl Fn(Box<dyn FnOnce() + Send>) + Send + Sync + 'static,
    ) -> Self {
        Self { pool: Pool::lent(LentPool { threads, submit: Box::new(submit) }), ..self }
    }

    /// Sets how many plans the cache holds. With 0, every call plans anew.
    pub fn cache_capacity(self, cache_capacity: usize) -> Self {
        Self { cache_capacity, ..self }
    }

    /// Makes the context.
    pub fn build(self) -> Result<Context> {
        if let Some(threads) = self.threads.filter(|threads| !(1..=MAX_THREADS).contains(threads)) {
            return Err(Error::invalid(
                "thread count",
                format_args!("1 to {MAX_THREADS}"),
                threads,
            ));
        }
        self.pool.check()?;
        // A wrong oneDNN is reported now, not by whichever call first needs a primitive.
        Engine::cpu()?;
        Ok(Context {
            backend: self.backend,
            threads: self.threads,
            pool: self.pool,
            cache: Cache::new(self.cache_capacity),
        })
    }

    pub(super) fn from_environment() -> Result<Self> {
        let default = Self::default();
        Ok(Self {
            backend: variable("ONEDNN_RS_BACKEND", Backend::NAMES)?.unwrap_or(default.backend),
            cache_capacity: variable("ONEDNN_RS_CACHE_CAPACITY", "a number of plans")?
                .unwrap_or(default.cache_capacity),
            ..default
        })
    }
}

/// An empty variable counts as unset.
fn variable<T: FromStr>(name: &str, expected: &str) -> Result<Option<T>> {
    let parse = |value: std::ffi::OsString| {
        let parsed = value.to_str().and_then(|text| text.trim().parse().ok());
        parsed.ok_or_else(|| Error::invalid(name, expected, format_args!("{value:?}")))
    };
    env::var_os(name).filter(|value| !value.is_empty()).map(parse).transpose()
}
