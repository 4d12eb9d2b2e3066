//! The CPU, the threads, `fork`, scratch memory and per-thread state.

pub(crate) mod cpu;
pub(crate) mod float_mode;
pub(crate) mod fork;
pub(crate) mod heap;
pub(crate) mod per_thread;
mod pool;
pub(crate) mod scratch;
mod slot;
pub(crate) mod threads;

pub(crate) use pool::Pool;

/// Runs a function when it is dropped, also in a panic.
pub(crate) struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0();
    }
}
