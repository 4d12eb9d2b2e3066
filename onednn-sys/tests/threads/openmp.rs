use std::collections::HashSet;
use std::ffi::c_int;
use std::thread;

use crate::{max_threads, parallel, swap_max_threads};

#[test]
fn each_member_has_a_thread_of_its_own() {
    let ids = parallel(3, |_, _| thread::current().id());
    assert_eq!(HashSet::<_>::from_iter(ids).len(), 3);
}

#[cfg(unix)]
#[test]
fn a_fork_leaves_the_parent_its_team_and_the_child_its_settings() {
    unsafe extern "C" {
        fn fork() -> c_int;
        fn waitpid(child: c_int, status: *mut c_int, options: c_int) -> c_int;
        safe fn alarm(seconds: u32) -> u32;
        safe fn _exit(status: c_int) -> !;
        safe fn omp_get_max_active_levels() -> c_int;
    }
    let team = || HashSet::<_>::from_iter(parallel(2, |_, _| thread::current().id()));
    let settings = || (max_threads(), omp_get_max_active_levels());
    let (team_before, settings_before) = (team(), settings());

    // SAFETY: the child ends below, and never returns into its copy of the harness.
    let child = unsafe { fork() };
    if child == 0 {
        alarm(180);
        let (outer, inner) = (swap_max_threads(3), swap_max_threads(2));
        swap_max_threads(inner);
        let is_banned = settings() == (3, 0);
        swap_max_threads(outer);
        let runs_alone = parallel(2, |_, team_size| team_size) == [1];
        _exit(c_int::from(!(is_banned && runs_alone && settings() == settings_before)));
    }
    let mut status = -1;
    // SAFETY: `status` is a valid place for the result.
    assert_eq!(unsafe { waitpid(child, &raw mut status, 0) }, child);
    assert_eq!((status, team()), (0, team_before));
}
