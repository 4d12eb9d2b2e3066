//! The pool that a context was given, if any.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use onednn_sys::internal::{LentPool, with_pool};

use super::float_mode;
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct Pool {
    chosen: Option<Arc<LentPool>>,
}

// A pool outlives its tasks' panics. Public types hold pools, and must not lose these traits.
impl UnwindSafe for Pool {}
impl RefUnwindSafe for Pool {}

impl Pool {
    pub(crate) fn lent(pool: LentPool) -> Self {
        Self { chosen: Some(Arc::new(pool)) }
    }

    /// Runs `work` on this thread, and its parallel regions on the pool.
    #[inline(always)]
    pub(crate) fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        with_pool(self.chosen.as_ref(), work)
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
        let Some(pool) = &self.chosen else { return Ok(()) };
        if pool.threads == 0 {
            return Err(Error::invalid("thread count of the pool", "at least 1", 0));
        }
        let onednn = onednn_sys::Build::linked();
        if onednn.cpu_runtime() != onednn_sys::DNNL_RUNTIME_THREADPOOL {
            return Err(Error::unsupported(
                format_args!("a pool with the installed oneDNN {onednn}, or with OpenMP,"),
                "give the context no pool, or build without ONEDNN_ROOT and the features `system` and `openmp`",
            ));
        }
        Ok(())
    }
}
