use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use onednn_sys::internal::{self, LentPool};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::{max_threads, parallel};

/// A rayon pool, and the same pool as a context lends it.
struct Pool {
    rayon: Arc<ThreadPool>,
    lent: Arc<LentPool>,
}

impl Deref for Pool {
    type Target = ThreadPool;

    fn deref(&self) -> &ThreadPool {
        &self.rayon
    }
}

fn pool(name: &'static str, threads: usize) -> Pool {
    let builder = ThreadPoolBuilder::new().num_threads(threads).thread_name(move |_| name.into());
    let rayon = Arc::new(builder.build().unwrap());
    let shared = Arc::clone(&rayon);
    let lent = Arc::new(LentPool { threads, submit: Box::new(move |task| shared.spawn(task)) });
    Pool { rayon, lent }
}

fn with_pool<R>(pool: &Pool, work: impl FnOnce() -> R) -> R {
    internal::with_pool(Some(&pool.lent), work)
}

/// The names of the threads that help the caller, in a region whose members all run at once.
fn helpers(threads: i32) -> Vec<String> {
    let (all_here, name) =
        (Barrier::new(threads as usize), || thread::current().name().map(Into::into));
    let names = parallel(threads, |member, _| {
        all_here.wait();
        name().filter(|_| member > 0)
    });
    names.into_iter().flatten().collect()
}

#[test]
fn a_region_runs_on_the_chosen_pool_or_else_on_the_callers() {
    let (left, right) = (pool("left", 3), pool("right", 2));
    for _ in 0..20 {
        assert_eq!(with_pool(&left, || (max_threads(), helpers(3))), (3, vec!["left".into(); 2]));
        assert_eq!(with_pool(&right, || helpers(2)), ["right"]);
        assert_eq!(right.install(|| (max_threads(), helpers(2))), (2, vec!["right".into()]));
        assert_eq!(right.install(|| with_pool(&left, || helpers(2))), ["left"]);
    }
    assert_eq!(max_threads() as usize, rayon_core::current_num_threads());
}

#[test]
fn a_region_ends_though_every_worker_is_blocked() {
    let (pool, release) = (pool("blocked", 2), Arc::new(Barrier::new(3)));
    let (blocked, waiting) = mpsc::channel();
    let barrier = release.clone();
    pool.spawn_broadcast(move |_| {
        blocked.send(()).unwrap();
        barrier.wait();
    });
    assert_eq!(waiting.iter().take(2).count(), 2);
    let ids = with_pool(&pool, || parallel(4, |_, _| thread::current().id()));
    release.wait();
    assert_eq!(ids, [thread::current().id(); 4]);
}

#[test]
fn a_worker_runs_no_other_task_while_it_waits_for_a_member() {
    thread_local!(static IS_WAITING: AtomicBool = const { AtomicBool::new(false) });
    let (intrusions, both_here) = (AtomicUsize::new(0), Barrier::new(2));
    pool("waiting", 2).scope(|scope| {
        IS_WAITING.with(|flag| flag.store(true, SeqCst));
        parallel(2, |member, _| {
            both_here.wait();
            if member == 1 {
                scope.spawn(|_| {
                    intrusions.fetch_add(IS_WAITING.with(|flag| flag.load(SeqCst)).into(), SeqCst);
                });
                thread::sleep(Duration::from_millis(20));
            }
        });
        IS_WAITING.with(|flag| flag.store(false, SeqCst));
    });
    assert_eq!(intrusions.into_inner(), 0);
}

#[test]
fn an_endless_run_of_regions_leaves_the_pool_to_its_other_tasks_too() {
    let (pool, stop) = (pool("shared", 2), Arc::new(AtomicBool::new(false)));
    let (started, has_started) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            pool.install(|| {
                started.send(helpers(2)).unwrap();
                while !stop.load(SeqCst) {
                    parallel(2, |_, _| ());
                }
            })
        });
        assert_eq!(has_started.recv().unwrap(), ["shared"]);
        pool.install(|| stop.store(true, SeqCst));
    });
}

#[test]
fn every_member_runs_once_in_regions_of_all_sizes_from_many_callers() {
    let pool = pool("busy", 3);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for size in (2..9).cycle().take(5_000) {
                    let mut members = with_pool(&pool, || parallel(size, |member, _| member));
                    members.sort();
                    assert_eq!(members, Vec::from_iter(0..size));
                }
            });
        }
    });
}

#[test]
fn invitations_do_not_pile_up_in_pools_that_are_blocked() {
    let (pools, release) = ([pool("left", 2), pool("right", 2)], Arc::new(Barrier::new(5)));
    for pool in &pools {
        let barrier = release.clone();
        pool.spawn_broadcast(move |_| _ = barrier.wait());
    }
    for pool in pools.iter().cycle().take(1_000) {
        with_pool(pool, || parallel(2, |_, _| ()));
    }
    // Each team has one weak pointer to its pool, and one invitation.
    let teams = pools.each_ref().map(|pool| Arc::weak_count(&pool.lent));
    release.wait();
    assert_eq!(teams, [1, 1]);
}
