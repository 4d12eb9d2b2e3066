//! The feature `rayon`.

use std::fs;
use std::sync::Arc;

use onednn::{Backend, Context, Error, Result};
use onednn_test_support::contexts::BACKENDS;
use onednn_test_support::process::{isolated, process_status, wait_until_asleep};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::job::{Batch, Job};

fn pool(threads: usize) -> Arc<ThreadPool> {
    Arc::new(ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
}

fn context_on(pool: &Arc<ThreadPool>, backend: Backend) -> Result<Context> {
    Context::builder().backend(backend).pool(pool.clone()).build()
}

/// How often the workers have gone to sleep. It grows only if something wakes them.
fn naps(workers: &[libc::pid_t]) -> usize {
    let of_worker = |id| {
        let status = fs::read_to_string(format!("/proc/self/task/{id}/status")).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse::<usize>().unwrap()
    };
    workers.iter().map(of_worker).sum()
}

#[test]
#[cfg_attr(onednn_installed, ignore = "an installed oneDNN keeps its runtime")]
fn calls_plans_and_primitives_wake_the_pool_of_their_context_and_start_no_other() {
    isolated(|| {
        let pool = pool(3);
        // SAFETY: the call has no arguments and cannot fail.
        let workers = pool.broadcast(|_| unsafe { libc::gettid() });
        let wakes_the_pool = |work: &dyn Fn()| {
            wait_until_asleep(&workers);
            let before = naps(&workers);
            work();
            wait_until_asleep(&workers);
            naps(&workers) > before
        };
        let threads = process_status("Threads");
        for backend in BACKENDS {
            for job in Job::each_kind(0) {
                let context = context_on(&pool, backend).unwrap();
                assert_eq!(context.threads(), 3);
                assert!(wakes_the_pool(&|| job.check(&context)), "{backend}");
                let prepared = job.prepare(&context);
                drop(context);
                assert!(wakes_the_pool(&|| job.check_prepared(&prepared)), "{backend}");

                let alone = Context::builder().backend(backend).pool(pool.clone()).threads(1);
                let alone = alone.build().unwrap();
                assert!(!wakes_the_pool(&|| job.check(&alone)), "{backend}");
            }
        }
        assert_eq!(process_status("Threads"), threads);
    });
}

#[test]
#[cfg_attr(onednn_installed, ignore = "an installed oneDNN keeps its runtime")]
fn calls_inside_par_iter_are_right_and_start_no_thread() {
    isolated(|| {
        let jobs = Vec::from_iter((0..3).flat_map(Job::each_kind));
        let (outer, other) = (pool(4), pool(2));
        let threads = process_status("Threads");
        for backend in BACKENDS {
            let following = Context::builder().backend(backend).build();
            for context in [following, context_on(&outer, backend), context_on(&other, backend)] {
                let context = context.unwrap();
                outer.install(|| {
                    let batch = Batch::new(&context);
                    (0..3).into_par_iter().for_each(|_| {
                        jobs.par_iter().for_each(|job| job.check(&context));
                        batch.check();
                    });
                });
            }
        }
        assert_eq!(process_status("Threads"), threads);
    });
}

#[test]
#[cfg_attr(not(onednn_installed), ignore = "needs an installed oneDNN")]
fn an_installed_library_works_on_its_own_threads_and_refuses_a_pool() {
    Batch::new(&Context::builder().build().unwrap()).check();
    let error = context_on(&pool(2), Backend::Auto).unwrap_err();
    assert!(matches!(error, Error::Unsupported { .. }), "{error}");
    assert!(error.to_string().contains("a pool"), "{error}");
}
