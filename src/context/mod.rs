//! Settings, and a cache that holds programs and primitives without knowing the operators.

mod cache;
mod settings;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cache::Cache;
pub use cache::CacheStats;
pub(crate) use cache::Cached;
use once_cell::race::OnceBox;
use rustc_hash::FxHasher;
pub use settings::ContextBuilder;

use crate::primitive::{Operation, Primitive};
use crate::runtime::{Pool, heap, threads};
use crate::{Backend, Error, Result};

/// Like every lazy value in this crate, it is set with no lock, which a fork could catch held.
static GLOBAL: OnceBox<Context> = OnceBox::new();

/// A backend, a thread count and a cache of plans. Any number of threads may share one.
///
/// An operator uses [`Context::global`] unless its `context` method names another.
///
/// ```
/// use onednn::{Backend, Context, Softmax, TensorMut};
///
/// let context = Context::builder().backend(Backend::OneDnn).threads(1).build()?;
/// let mut data = [1.0_f32; 8];
/// for _ in 0..3 {
///     Softmax::new(-1).context(&context).forward_in_place(&mut TensorMut::new(&mut data, &[2, 4])?)?;
/// }
/// assert_eq!((context.stats().misses, context.stats().hits), (1, 2));
/// # Ok::<(), onednn::Error>(())
/// ```
pub struct Context {
    backend: Backend,
    threads: Option<usize>,
    pub(crate) pool: Pool,
    cache: Cache,
}

struct KeyedPrimitive {
    /// The operation, and the thread count.
    key: (Operation, usize),
    primitive: Primitive,
}

impl Cached for KeyedPrimitive {
    fn footprint(&self) -> usize {
        self.primitive.footprint()
    }

    #[cfg(feature = "tracing")]
    fn describe(&self) -> (&dyn fmt::Debug, &str, &str) {
        (&self.key, self.primitive.desc().implementation(), "`Context::primitive` asked for it")
    }
}

impl Context {
    /// Starts from [`Backend::Auto`], all threads, and room for 1,024 plans.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// The process-wide context. Unless [`set_global`](Self::set_global) came first, the first call
    /// makes it from `ONEDNN_RS_BACKEND` and `ONEDNN_RS_CACHE_CAPACITY`.
    #[inline]
    pub fn global() -> Result<&'static Self> {
        GLOBAL.get_or_try_init(|| ContextBuilder::from_environment()?.build().map(Box::new))
    }

    /// Makes a context the process-wide one. It is an error once there is one.
    pub fn set_global(context: Self) -> Result<()> {
        GLOBAL.set(Box::new(context)).map_err(|_| {
            Error::invalid(
                "call of `Context::set_global`",
                "one, before the global context's first use",
                "a later one",
            )
        })
    }

    /// Who runs the operators.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The most threads that a call from this thread would use.
    #[inline]
    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(|| self.pool.enter(threads::available_threads))
    }

    /// The cache's counts.
    pub fn stats(&self) -> CacheStats {
        self.cache.stats()
    }

    /// Empties the cache, and gives its memory back to the system. The counts stay, and plans in use stay valid.
    pub fn clear(&self) {
        self.cache.clear();
        heap::release_freed_memory();
    }

    /// The primitive for an operation, from this context's cache and for its thread count.
    pub fn primitive(&self, operation: &Operation) -> Result<Primitive> {
        let threads = self.threads();
        let matches = |KeyedPrimitive { key, .. }: &_| (&key.0, key.1) == (operation, threads);
        let build = || {
            let primitive = Primitive::for_threads(operation, threads, self.pool.clone())?;
            Ok(KeyedPrimitive { key: (operation.clone(), threads), primitive })
        };
        self.with_cached((operation, threads), matches, build, |keyed, _| {
            Ok(keyed.primitive.clone())
        })
    }

    /// Lends `work` the value that `matches` a key, and the `Arc` that owns it. If there is none, `build` makes
    /// it.
    #[inline(always)]
    pub(crate) fn with_cached<T: Cached, R>(
        &self,
        (key, threads): (&impl Hash, usize),
        matches: impl Fn(&T) -> bool,
        build: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&T, &Arc<dyn Cached>) -> Result<R>,
    ) -> Result<R> {
        let mut hasher = FxHasher::with_seed(threads);
        key.hash(&mut hasher);
        self.cache.with_entry(hasher.finish(), matches, build, work)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("backend", &self.backend)
            .field("threads", &self.threads())
            .field("cache", &self.stats())
            .finish()
    }
}
