//! The workers of a process whose main thread GCC's OpenMP has pinned.

use std::{fs, mem};

use onednn_test_support::notice::{default_threads, note_if_single_core};
use onednn_test_support::process::{in_forked_child, isolated_under};

use crate::{max_threads, parallel};

const THIS_THREAD: libc::pid_t = 0;

fn cores_of(thread: libc::pid_t) -> Vec<usize> {
    // SAFETY: all zeros are an empty set, the size is that of the set, and each core is below it.
    unsafe {
        let mut set = mem::zeroed();
        assert_eq!(libc::sched_getaffinity(thread, size_of_val(&set), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    }
}

fn confine_to(core: usize) {
    // SAFETY: all zeros are an empty set, the size is that of the set, and `CPU_SET` checks the core.
    unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(core, &mut set);
        assert_eq!(libc::sched_setaffinity(THIS_THREAD, size_of_val(&set), &set), 0);
    }
}

/// Loads it as Python would, with no global symbols.
fn load_openmp() {
    // SAFETY: the name ends in NUL.
    let library = unsafe { libc::dlopen(c"libgomp.so.1".as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null(), "this test needs GCC's OpenMP");
    assert_eq!(cores_of(THIS_THREAD).len(), 1, "OpenMP must have pinned this thread");
}

/// Runs a region, and gives the cores of each worker.
fn cores_of_workers() -> Vec<Vec<usize>> {
    parallel(2, |_, _| ());
    let threads = fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap);
    let workers = threads
        .filter(|thread| fs::read(thread.path().join("comm")).unwrap() == b"onednn-worker\n");
    workers.map(|thread| cores_of(thread.file_name().to_str().unwrap().parse().unwrap())).collect()
}

/// Gives `test` the cores of the process. A fork makes the test's thread the main one.
fn on_the_main_thread(test: impl FnOnce(Vec<usize>)) {
    note_if_single_core();
    let uncapped = ["-u", "OMP_NUM_THREADS", "-u", "OMP_THREAD_LIMIT"];
    let bindings = ["OMP_PROC_BIND=true", "OMP_PLACES=threads"];
    let [first, second] = bindings.map(|binding| [&uncapped[..], &[binding]].concat());
    isolated_under(&[&first, &second], || in_forked_child(|| test(cores_of(THIS_THREAD))));
}

#[test]
fn the_workers_get_the_cores_of_the_process_and_the_main_thread_stays_pinned() {
    on_the_main_thread(|all| {
        let count = default_threads();
        load_openmp();
        assert_eq!(max_threads() as usize, count);
        assert_eq!(cores_of_workers(), vec![all.clone(); count.min(2) - 1]);
        assert_eq!(cores_of(THIS_THREAD), all[..1]);
    });
}

#[test]
fn a_runtime_that_loads_after_the_first_call_pins_no_worker() {
    on_the_main_thread(|all| {
        let count = max_threads() as usize;
        load_openmp();
        assert_eq!(cores_of_workers(), vec![all; count.min(2) - 1]);
    });
}

#[test]
fn a_process_that_starts_confined_stays_so() {
    on_the_main_thread(|all| {
        confine_to(all[0]);
        load_openmp();
        assert_eq!((max_threads(), cores_of_workers().len()), (1, 0));
    });
}

#[test]
fn a_process_that_is_confined_after_openmp_has_loaded_stays_so() {
    on_the_main_thread(|all| {
        load_openmp();
        confine_to(all[all.len() - 1]);
        assert_eq!((max_threads(), cores_of_workers().len()), (1, 0));
    });
}
