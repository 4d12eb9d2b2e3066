use std::collections::HashSet;
use std::ffi::c_int;
use std::thread;

use onednn_test_support::process::in_forked_child;

use crate::{max_threads, parallel, swap_max_threads};

#[test]
fn each_member_has_a_thread_of_its_own() {
    let ids = parallel(3, |_, _| thread::current().id());
    assert_eq!(HashSet::<_>::from_iter(ids).len(), 3);
}

#[test]
#[cfg_attr(not(unix), ignore = "needs fork")]
fn a_fork_leaves_the_parent_its_team_and_the_child_its_settings() {
    unsafe extern "C" {
        safe fn omp_get_max_active_levels() -> c_int;
    }
    let team = || HashSet::<_>::from_iter(parallel(2, |_, _| thread::current().id()));
    let settings = || (max_threads(), omp_get_max_active_levels());
    let (team_before, settings_before) = (team(), settings());

    in_forked_child(|| {
        let (outer, inner) = (swap_max_threads(3), swap_max_threads(2));
        swap_max_threads(inner);
        assert_eq!(settings(), (3, 0));
        swap_max_threads(outer);
        assert_eq!(parallel(2, |_, team_size| team_size), [1]);
        assert_eq!(settings(), settings_before);
    });
    assert_eq!(team(), team_before);
}
