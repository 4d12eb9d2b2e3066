//! The rayon pool that a context was given, if any. Without the feature `rayon` the type is empty.

use std::panic::{RefUnwindSafe, UnwindSafe};

use super::float_mode;
use crate::Result;

#[derive(Clone, Debug, Default)]
pub(crate) struct Pool {
    #[cfg(feature = "rayon")]
    pub(crate) chosen: Option<std::sync::Arc<rayon_core::ThreadPool>>,
}

// A pool outlives its tasks' panics. Public types hold pools, and must not lose these traits when the feature
// `rayon` is on.
impl UnwindSafe for Pool {}
impl RefUnwindSafe for Pool {}

impl Pool {
    /// Runs `work` on this thread, and its parallel regions on the pool.
    #[inline(always)]
    pub(crate) fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        #[cfg(feature = "rayon")]
        if let Some(pool) = &self.chosen {
            return onednn_sys::internal::with_pool(pool, work);
        }
        work()
    }

    /// Runs `work` as [`enter`](Self::enter) does, in the floating-point mode of a call.
    #[inline(always)]
    pub(crate) fn compute<R>(&self, work: impl FnOnce() -> R) -> R {
        float_mode::for_computing(
            #[inline(always)]
            || self.enter(work),
        )
    }

    pub(crate) fn check(&self) -> Result<()> {
        #[cfg(feature = "rayon")]
        if let (Some(_), onednn) = (&self.chosen, onednn_sys::Build::linked())
            && onednn.cpu_runtime() != onednn_sys::DNNL_RUNTIME_THREADPOOL
        {
            return Err(crate::Error::unsupported(
                format_args!("a rayon pool with the installed oneDNN {onednn}"),
                "give the context no pool, or build without ONEDNN_ROOT and the feature `system`",
            ));
        }
        Ok(())
    }
}
