//! Threads that share, come and go, and differ in number from those that were planned for.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use onednn::{Backend, Context, Split};
use onednn_test_support::contexts::{BACKENDS, context, default_context};
use onednn_test_support::process::{isolated, isolated_under, process_status};

use crate::job::{Batch, Job};

#[test]
fn sixteen_teams_share_plans_and_a_cache_of_two_that_is_cleared_under_them() {
    isolated(|| {
        let jobs = &Vec::from_iter((0..2).flat_map(Job::each_kind));
        for backend in BACKENDS {
            let context = Context::builder().backend(backend).threads(2).cache_capacity(2);
            let context = &context.build().unwrap();
            let shared = &Batch::new(context);
            thread::scope(|scope| {
                for first in 0..16 {
                    scope.spawn(move || {
                        for round in first..first + 20 {
                            jobs[round % jobs.len()].check(context);
                            if round % 7 == 0 {
                                context.clear();
                                shared.check();
                            }
                        }
                    });
                }
            });
            assert!(context.stats().evictions > 0 && context.stats().len <= 2);
        }
    });
}

#[test]
fn plans_outlive_the_thread_and_the_context_that_made_them() {
    for backend in BACKENDS {
        let make = move || {
            let batch = Batch::new(&context(backend, 2));
            batch.check();
            batch
        };
        let batch = thread::spawn(make).join().unwrap();
        thread::spawn(move || batch.check()).join().unwrap();
    }
}

#[test]
fn plans_are_right_whatever_team_they_get() {
    unsafe extern "C" fn check_in_region(batch: *mut c_void, _: c_int, _: c_int) {
        // SAFETY: the state is the `Batch` below, which outlives the region.
        unsafe { &*batch.cast::<Batch>() }.check();
    }
    // SAFETY: the shim accepts any count.
    let set_threads = |threads| unsafe { onednn_sys::internal::dnnl_rs_swap_max_threads(threads) };

    isolated_under(&[&[], &["OMP_THREAD_LIMIT=2"], &["OMP_DYNAMIC=true"]], || {
        for backend in BACKENDS {
            let following = default_context(backend);
            for (planned, running) in [(1, 3), (3, 1), (2, 5)] {
                set_threads(planned);
                for mut batch in [Batch::new(&following), Batch::new(&context(backend, 3))] {
                    set_threads(running);
                    batch.check();
                    let state = (&raw mut batch).cast();
                    // SAFETY: the task reads its state as a `Batch`, which is `Sync`.
                    unsafe {
                        onednn_sys::internal::dnnl_rs_parallel(2, Some(check_in_region), state)
                    };
                }
            }
        }
    });
}

#[test]
fn an_absurd_default_thread_count_is_capped() {
    isolated_under(&[&["OMP_NUM_THREADS=1000000"]], || {
        let context = default_context(Backend::OneDnn);
        assert!(context.threads() <= 1024, "{context:?}");
    });
}

fn llvms_openmp_is_loaded() -> bool {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.contains("/libomp.so") || maps.contains("/libiomp5.so")
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's /proc")]
fn threads_that_end_by_the_thousand_leave_no_team_and_no_memory() {
    isolated(|| {
        let (contexts, jobs) = (BACKENDS.map(|backend| context(backend, 2)), Job::each_kind(0));
        // A pool's threads stay, so it is started before the count.
        #[cfg(feature = "rayon")]
        rayon::current_num_threads();
        // LLVM's OpenMP keeps the second thread of each ended team, for the next one.
        let kept = if llvms_openmp_is_loaded() { jobs.len() } else { 0 };
        let most_threads = process_status("Threads") + kept;
        let resident_after = |rounds: usize| {
            for round in 0..rounds {
                let context = &contexts[round % contexts.len()];
                thread::scope(|scope| {
                    // Unlike the scope's end, `join` waits until a thread has given up its team.
                    let callers = jobs.each_ref().map(|job| scope.spawn(|| job.check(context)));
                    callers.into_iter().for_each(|caller| caller.join().unwrap());
                });
            }
            // A team ends a little after its caller. One that never does is the watchdog's.
            while process_status("Threads") > most_threads {
                thread::sleep(Duration::from_millis(1));
            }
            process_status("VmRSS")
        };
        let (before, after) = (resident_after(60), resident_after(400));
        assert!(after < before + (8 << 10), "grew from {before} to {after} KiB");
    });
}

#[test]
fn calls_work_from_the_destructor_of_a_thread_local() {
    struct CallsOnDrop(Context, Arc<AtomicUsize>);

    impl CallsOnDrop {
        fn call(&self) {
            Job::each_kind(0).iter().for_each(|job| job.check(&self.0));
            let mut part = [0_u8];
            Split::new(0).context(&self.0).forward([7_u8], [&mut part]).unwrap();
            self.1.fetch_add(usize::from(part == [7]), Relaxed);
        }
    }

    impl Drop for CallsOnDrop {
        fn drop(&mut self) {
            self.call();
        }
    }

    thread_local! {
        static EARLY: Cell<Option<CallsOnDrop>> = const { Cell::new(None) };
        static LATE: Cell<Option<CallsOnDrop>> = const { Cell::new(None) };
    }

    isolated(|| {
        for backend in BACKENDS {
            let calls = Arc::new(AtomicUsize::new(0));
            let [early, late] = [(); 2].map(|()| CallsOnDrop(context(backend, 2), calls.clone()));
            // The crate's own thread-locals are made between these two, and so die between them.
            let worker = thread::spawn(move || {
                EARLY.set(Some(early));
                late.call();
                LATE.set(Some(late));
            });
            worker.join().unwrap();
            assert_eq!(calls.load(Relaxed), 3);
        }
    });
}

#[test]
fn a_stack_of_256_kib_is_enough() {
    isolated_under(&[&["OMP_STACKSIZE=256K"]], || {
        let work = || BACKENDS.map(|backend| Batch::new(&context(backend, 2)).check());
        thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
    });
}

#[test]
#[cfg_attr(onednn_installed, ignore = "an installed oneDNN loads what it needs")]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's /proc")]
fn an_openmp_library_is_loaded_only_on_request() {
    Batch::new(&Context::builder().build().unwrap()).check();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(maps.contains("/libc.so"), "{maps}");
    assert_eq!(maps.contains("omp.so"), cfg!(all(feature = "openmp", not(feature = "rayon"))));
}
