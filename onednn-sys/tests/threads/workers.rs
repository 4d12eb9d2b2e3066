use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use onednn_test_support::notice::{cores, note_if_single_core};

use crate::parallel;

#[test]
fn a_worker_helps_with_a_region() {
    note_if_single_core();
    let is_helped = || {
        let names = parallel(2, |_, _| {
            thread::sleep(Duration::from_millis(2));
            thread::current().name().map(str::to_owned)
        });
        names.contains(&Some("onednn-worker".into()))
    };
    // Other tests' regions may leave no core to spare for a while.
    let tries = if cores() > 1 { 10_000 } else { 10 };
    assert_eq!((0..tries).any(|_| is_helped()), cores() > 1);
}

#[test]
fn a_region_ends_though_other_callers_hold_every_worker() {
    let (entered, released) = (Barrier::new(2), Barrier::new(2));
    thread::scope(|scope| {
        // The last member blocks whoever runs it.
        scope.spawn(|| {
            parallel(2, |member, _| (member == 1).then(|| [entered.wait(), released.wait()]))
        });
        entered.wait();
        assert_eq!(parallel(4, |_, _| ()).len(), 4);
        released.wait();
    });
}

#[test]
fn every_member_runs_once_in_regions_of_all_sizes_from_many_callers() {
    for callers in [1, 4] {
        thread::scope(|scope| {
            for _ in 0..callers {
                scope.spawn(|| {
                    for size in (2..9).cycle().take(20_000) {
                        let mut members = parallel(size, |member, _| member);
                        members.sort();
                        assert_eq!(members, Vec::from_iter(0..size));
                    }
                });
            }
        });
    }
}
