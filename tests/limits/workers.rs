//! The default threads.

use std::sync::Barrier;
use std::time::Duration;
use std::{env, fs, mem, thread};

use onednn::Backend;
use onednn_test_support::contexts::{BACKENDS, context, default_context};
use onednn_test_support::notice::{cores, default_threads, note_if_single_core};
use onednn_test_support::process::{in_forked_child, isolated, isolated_under};
use rayon::prelude::*;

use crate::job::{Batch, Job};

/// The status file of each worker.
fn workers() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let statuses =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    statuses.filter(|status| status.contains("onednn-worker")).collect()
}

/// One that never comes true is the watchdog's.
fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn the_default_is_a_thread_for_each_physical_core_within_the_caps_of_openmp() {
    note_if_single_core();
    let environments: [&[&str]; 6] = [
        &["-u", "OMP_NUM_THREADS"],
        &["OMP_NUM_THREADS=1", "CAP=1"],
        &["OMP_NUM_THREADS= 1,4", "CAP=1"],
        &["OMP_NUM_THREADS=4096", "OMP_THREAD_LIMIT=1", "CAP=1"],
        &["OMP_NUM_THREADS=4096"],
        &["OMP_NUM_THREADS=none"],
    ];
    isolated_under(&environments, || {
        let expected =
            env::var("CAP").map_or_else(|_| default_threads(), |cap| cap.parse().unwrap());
        let default = default_context(Backend::Auto);
        assert_eq!(default.threads(), expected);
        Batch::new(&default).check();
        assert!(workers().len() < expected);

        // A context's own count wins over the variables, but not over the cores.
        Batch::new(&context(Backend::OneDnn, 3)).check();
        assert!((cores().min(3) - 1..cores()).contains(&workers().len()));
    });
}

#[test]
fn eight_callers_start_no_more_threads_than_there_are_cores() {
    note_if_single_core();
    isolated(|| {
        let (context, all_here) = (default_context(Backend::Auto), Barrier::new(8));
        let work = || Batch::new(&context).check();
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    all_here.wait();
                    work();
                    all_here.wait();
                    let started = workers().len();
                    all_here.wait();
                    assert!((cores().min(9) - 1..cores()).contains(&started));
                });
            }
        });
    });
}

#[test]
fn workers_sleep_between_calls_and_end_after_the_last_caller() {
    note_if_single_core();
    isolated(|| {
        for _ in 0..2 {
            let caller = thread::spawn(|| {
                Batch::new(&context(Backend::Auto, 2)).check();
                assert_eq!(workers().len(), cores().min(2) - 1);
                wait_until(|| workers().iter().all(|status| status.contains("S (sleeping)")));
            });
            caller.join().unwrap();
            wait_until(|| workers().is_empty());
        }
    });
}

#[test]
fn a_pinned_first_caller_pins_no_worker_and_stays_pinned() {
    note_if_single_core();
    let allowed = |status: &str| {
        status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap().to_owned()
    };
    let own = move || allowed(&fs::read_to_string("/proc/thread-self/status").unwrap());
    isolated(|| {
        let (all_cores, unpinned) = (cores(), own());
        let caller = thread::spawn(move || {
            // SAFETY: all zeros are an empty set, and the size is that of the set.
            unsafe {
                let mut one = mem::zeroed();
                libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
                assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
            }
            let pinned = own();
            Batch::new(&context(Backend::Auto, 2)).check();
            assert_eq!(own(), pinned);
            let expected = vec![unpinned; all_cores.min(2) - 1];
            assert_eq!(Vec::from_iter(workers().iter().map(|status| allowed(status))), expected);
        });
        caller.join().unwrap();
    });
}

#[test]
fn a_forked_child_gets_workers_of_its_own() {
    note_if_single_core();
    isolated(|| {
        let batch = Batch::new(&context(Backend::OneDnn, 2));
        batch.check();
        in_forked_child(|| {
            batch.check();
            assert_eq!(workers().len(), cores().min(2) - 1);
        });
    });
}

#[test]
fn rayon_can_be_set_up_after_the_first_call_and_its_tasks_may_call() {
    note_if_single_core();
    isolated(|| {
        Batch::new(&default_context(Backend::Auto)).check();
        rayon::ThreadPoolBuilder::new().num_threads(4).build_global().unwrap();
        let jobs = Vec::from_iter((0..3).flat_map(Job::each_kind));
        for backend in BACKENDS {
            let context = context(backend, 2);
            (0..3)
                .into_par_iter()
                .for_each(|_| jobs.par_iter().for_each(|job| job.check(&context)));
        }
        assert!(workers().len() < cores());
    });
}
