//! The rayon pool that a context was given, if any. Without the feature `rayon` it is nothing.

#[cfg(not(feature = "rayon"))]
pub(crate) use absent::Pool;
#[cfg(feature = "rayon")]
pub(crate) use present::Pool;

impl Pool {
    /// Runs `work` on this thread and on the pool, in the floating-point mode of a call.
    #[inline(always)]
    pub(crate) fn compute<R>(&self, work: impl FnOnce() -> R) -> R {
        super::float_mode::for_computing(
            #[inline(always)]
            || self.enter(work),
        )
    }
}

#[cfg(feature = "rayon")]
mod present {
    use std::panic::{RefUnwindSafe, UnwindSafe};
    use std::sync::Arc;

    use onednn_sys::{Build, DNNL_RUNTIME_THREADPOOL};
    use rayon_core::ThreadPool;

    use crate::{Error, Result};

    #[derive(Clone, Debug, Default)]
    pub(crate) struct Pool(pub(in crate::context) Option<Arc<ThreadPool>>);

    // A pool outlives its tasks' panics, and the feature must take no trait from a public type.
    impl UnwindSafe for Pool {}
    impl RefUnwindSafe for Pool {}

    impl Pool {
        /// Runs `work` on this thread, and its parallel regions on the pool.
        #[inline(always)]
        pub(crate) fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
            match &self.0 {
                Some(pool) => onednn_sys::internal::with_pool(pool, work),
                None => work(),
            }
        }

        pub(in crate::context) fn check(&self) -> Result<()> {
            let library = Build::linked();
            if self.0.is_none() || library.cpu_runtime() == DNNL_RUNTIME_THREADPOOL {
                return Ok(());
            }
            Err(Error::unsupported(
                format_args!("a rayon pool with the installed oneDNN {library}"),
                "give the context no pool, or build without ONEDNN_ROOT and the feature `system`",
            ))
        }
    }
}

#[cfg(not(feature = "rayon"))]
mod absent {
    #[derive(Clone, Debug, Default)]
    pub(crate) struct Pool(());

    impl Pool {
        #[inline(always)]
        pub(crate) fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
            work()
        }

        pub(in crate::context) fn check(&self) -> crate::Result<()> {
            Ok(())
        }
    }
}
