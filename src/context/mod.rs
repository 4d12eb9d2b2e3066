pub(crate) mod parallel;
pub(crate) mod per_thread;
