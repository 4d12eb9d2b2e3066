//! A thread pool that belongs to the host.

use std::ffi::c_void;

use crate::status::guard;

/// Queues `task(state)` on a pool, to be called once, and returns 1. If the pool is full or closed,
/// it returns 0 and never calls the task. Any thread that calls the library may call it, and it must
/// neither call the library nor throw.
///
/// A call never waits for a task to start, since it does whatever work no task has taken. A task
/// may run late, even after the context is freed, and then returns at once.
pub type onednn_rs_submit = Option<
    unsafe extern "C" fn(
        pool: *mut c_void,
        task: unsafe extern "C" fn(state: *mut c_void),
        state: *mut c_void,
    ) -> i32,
>;

type Submit =
    unsafe extern "C" fn(*mut c_void, unsafe extern "C" fn(*mut c_void), *mut c_void) -> i32;

type Task = Box<dyn FnOnce() + Send>;

pub(crate) struct HostPool {
    submit: Submit,
    pool: *mut c_void,
}

// SAFETY: whoever makes one vouches that any thread may call the function with the pointer.
unsafe impl Send for HostPool {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostPool {}

impl HostPool {
    /// # Safety
    ///
    /// The function keeps the contract of [`onednn_rs_submit`] for as long as the result lives.
    pub(crate) unsafe fn new(submit: Submit, pool: *mut c_void) -> Self {
        Self { submit, pool }
    }

    pub(crate) fn submit(&self, task: Task) {
        unsafe extern "C" fn run(state: *mut c_void) {
            // SAFETY: the state is the box below, and the host calls an accepted task only once.
            let task = unsafe { Box::from_raw(state.cast::<Task>()) };
            guard(|| {
                task();
                Ok(())
            });
        }

        let state = Box::into_raw(Box::new(task));
        // SAFETY: `new` vouches for the function, which has not kept a state that it refused.
        unsafe {
            if (self.submit)(self.pool, run, state.cast()) == 0 {
                drop(Box::from_raw(state));
            }
        }
    }
}
