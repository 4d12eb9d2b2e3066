//! Repeated calls allocate nothing on many threads either, and from many callers.

use std::sync::Barrier;
use std::thread;

use onednn::{Backend, Prelu};
use onednn_test_support::allocations::allocations_on_this_thread;
use onednn_test_support::contexts::{BACKENDS, context};

use crate::{every_pass, isolated, usage_of};

#[test]
fn a_call_that_is_planned_for_64_threads_allocates_nothing() {
    isolated(|| {
        let dims = [4_000, 500];
        let (x, mut y) = (vec![0.5; dims[0] * dims[1]], vec![0.0; dims[0] * dims[1]]);
        for backend in BACKENDS {
            let context = context(backend, 64);
            let counts =
                [(); 3].map(|()| usage_of(|| every_pass(&context, dims, &x, &mut y)).allocations);
            assert!(counts[0] > 0, "planning allocates, so the count works");
            assert_eq!(counts[1..], [0; 2], "on {backend}");
        }
        Ok(())
    });
}

#[test]
fn the_scratch_of_64_threads_is_kept_and_a_small_call_does_not_free_it() {
    isolated(|| {
        let context = context(Backend::OneDnn, 64);
        let (prelu, mut x) = (Prelu::new().context(&context), vec![1.0_f32; 5 << 20]);
        // oneDNN's prelu cannot work in place, so all of x goes through scratch.
        let lens = [x.len(), 10];
        let mut calls =
            || lens.iter().try_for_each(|&len| prelu.forward_in_place(&mut x[..len], [0.5_f32]));
        assert!(usage_of(&mut calls).kept_bytes > 16 << 20);
        assert_eq!(usage_of(&mut calls).allocations, 0);
        Ok(())
    });
}

#[test]
fn none_of_200_callers_allocates_in_a_repeated_call() {
    const CALLERS: usize = 200;
    isolated(|| {
        let (context, dims, all_here) =
            (context(Backend::OneDnn, 1), [8, 10], Barrier::new(CALLERS));
        // One thread plans, since callers that all did so at once would replace each other's plans.
        every_pass(&context, dims, &[0.5; 80], &mut [0.0; 80])?;
        let call = || {
            let calls = || every_pass(&context, dims, &[0.5; 80], &mut [0.0; 80]).unwrap();
            [(); 3].map(|()| {
                all_here.wait();
                allocations_on_this_thread(calls)
            })
        };
        let counts = thread::scope(|scope| {
            [(); CALLERS].map(|()| scope.spawn(call)).map(|caller| caller.join().unwrap())
        });
        // The first calls allocate because each caller binds oneDNN's objects for itself.
        assert!(counts.iter().all(|counts| counts[0] > 0 && counts[1..] == [0; 2]), "{counts:?}");
        Ok(())
    });
}
