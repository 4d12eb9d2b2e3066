//! Settings, the keyed cache, scratch memory, and the one parallel-for.

mod cache;
pub(crate) mod cpu;
#[cfg(feature = "tracing")]
mod events;
pub(crate) mod float_mode;
pub(crate) mod fork;
pub(crate) mod parallel;
pub(crate) mod per_thread;
mod pool;
pub(crate) mod scratch;
mod settings;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use once_cell::race::OnceBox;
use rustc_hash::FxHasher;

use cache::Cache;
pub use cache::CacheStats;
pub(crate) use pool::Pool;
pub use settings::{Backend, ContextBuilder};

use crate::ops::{Call, KeyedProgram};
use crate::primitive::{Engine, Operation, Primitive, PrimitiveDesc};
use crate::{Error, Result};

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
    pool: Pool,
    cache: Cache<Cached>,
}

enum Cached {
    Program(Arc<KeyedProgram>),
    Primitive { operation: Operation, threads: usize, primitive: Primitive },
}

impl cache::Value for Cached {
    fn footprint(&self) -> usize {
        match self {
            Self::Program(program) => program.footprint,
            Self::Primitive { primitive, .. } => primitive_footprint(primitive),
        }
    }

    #[cfg(feature = "tracing")]
    fn on_built(&self) {
        events::built(self);
    }

    #[cfg(feature = "tracing")]
    fn on_evicted(&self, cause: &str) {
        events::evicted(self, cause);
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
        self.threads.unwrap_or_else(|| self.pool.enter(parallel::available_threads))
    }

    /// The cache's counts.
    pub fn stats(&self) -> CacheStats {
        self.cache.stats()
    }

    /// Empties the cache, and keeps its counts. Plans in use stay valid.
    pub fn clear(&self) {
        self.cache.clear();
    }

    /// The primitive for an operation, from this context's cache and for its thread count.
    pub fn primitive(&self, operation: &Operation) -> Result<Primitive> {
        let threads = self.threads();
        let select = |cached: &Cached| match cached {
            Cached::Primitive { operation: known, threads: count, primitive } => {
                (known == operation && *count == threads).then(|| primitive.clone())
            }
            Cached::Program(_) => None,
        };
        let build = || {
            let primitive = create_primitive(operation, threads, self.pool.clone())?;
            Ok(Cached::Primitive { operation: operation.clone(), threads, primitive })
        };
        self.cache.with_entry(
            hash(operation, threads),
            |cached| select(cached).is_some(),
            build,
            |cached| Ok(select(cached).expect("the entry matched, or was built for this key")),
        )
    }

    /// Lends `work` the program whose key the call matches.
    #[inline]
    pub(crate) fn with_program<R>(
        &self,
        call: &Call<'_>,
        work: impl FnOnce(&Arc<KeyedProgram>) -> Result<R>,
    ) -> Result<R> {
        let threads = self.threads();
        self.cache.with_entry(
            hash(call, threads),
            |cached| matches!(cached, Cached::Program(known) if known.threads == threads && known.fits(call)),
            || KeyedProgram::build(call, self.backend, threads, &self.pool).map(|program| Cached::Program(Arc::new(program))),
            |cached| match cached {
                Cached::Program(program) => work(program),
                Cached::Primitive { .. } => unreachable!("the entry matched, or was built for this key"),
            },
        )
    }
}

pub(crate) fn create_primitive(
    operation: &Operation,
    threads: usize,
    pool: Pool,
) -> Result<Primitive> {
    parallel::with_threads(threads, || {
        Primitive::on_pool(&PrimitiveDesc::new(Engine::cpu()?, operation)?, pool)
    })
}

/// oneDNN does not tell a primitive's size. A sum or concat may generate code for each source.
pub(crate) fn primitive_footprint(primitive: &Primitive) -> usize {
    primitive.argument_sizes().count() * (16 << 10)
}

#[inline(always)]
fn hash(key: &impl Hash, threads: usize) -> u64 {
    let mut hasher = FxHasher::with_seed(threads);
    key.hash(&mut hasher);
    hasher.finish()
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
