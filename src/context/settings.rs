//! What a context is made from, in code or in the environment.

use std::str::FromStr;
use std::{env, fmt};

use super::parallel::MAX_THREADS;
use super::{Cache, Context, Pool};
use crate::primitive::Engine;
use crate::{Error, Result};

const BACKEND_NAMES: &str = "auto, onednn or native";

/// Who runs an operator. The choice changes a result by rounding only, but for the special values
/// that the manual lists for `OneDnn`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Our kernels where oneDNN gets a value wrong on some CPU, has no tuned code, or was measured to
    /// be clearly slower, and oneDNN elsewhere. [`Plan::reason`](crate::Plan::reason) tells which.
    #[default]
    Auto,
    /// oneDNN's primitives alone. What they cannot do is [`Error::Unsupported`].
    OneDnn,
    /// Our kernels wherever one exists; for tests and benchmarks.
    Native,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::OneDnn => "onednn",
            Self::Native => "native",
        })
    }
}

impl FromStr for Backend {
    type Err = Error;

    /// Reads `auto`, `onednn` or `native`, in any letter case.
    fn from_str(name: &str) -> Result<Self> {
        [Self::Auto, Self::OneDnn, Self::Native]
            .into_iter()
            .find(|backend| backend.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::invalid("backend", BACKEND_NAMES, format_args!("{name:?}")))
    }
}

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

    /// Sets the most threads that a call uses, from 1 to 1,024. The default is one for each core
    /// that the process may use, capped by `OMP_NUM_THREADS`. On OpenMP it is the caller's setting,
    /// and with the feature `rayon` the size of the pool.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets the pool whose workers help with the calls, plans and primitives of this context. The
    /// default is the pool that the caller runs in, or else rayon's global one.
    ///
    /// An installed oneDNN keeps its own threads, so there [`build`](Self::build) refuses a pool.
    #[cfg(feature = "rayon")]
    pub fn pool(self, pool: std::sync::Arc<rayon_core::ThreadPool>) -> Self {
        Self { pool: Pool(Some(pool)), ..self }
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
        // A wrong library is reported now, not by whichever call first needs a primitive.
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
            backend: variable("ONEDNN_RS_BACKEND", BACKEND_NAMES)?.unwrap_or(default.backend),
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
