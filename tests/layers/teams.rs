//! Some layers wait for every thread that they were made for, or leave its share undone.

use std::ffi::{c_int, c_void};

use onednn::primitive::Role::{DiffSrc, DiffWeights, Dst};
use onednn::{Backend, Matmul, TensorMut, TensorRef};
use onednn_catalog::{Over, Problem, Slide};
use onednn_sys::internal::{dnnl_rs_assured_threads, dnnl_rs_parallel};
use onednn_test_support::contexts::context;
use onednn_test_support::layers::call::check_each_pass;
use onednn_test_support::layers::primitive::LayerCase;
use onednn_test_support::operators::Arrangement;
use onednn_test_support::process::{in_forked_child, isolated, isolated_under};
use onednn_test_support::tensors::forward_plan;

fn check_layers_that_share_their_work() {
    for (problem, outputs, tag) in [
        (Problem::norm(Over::Batch, &[8, 16, 16, 16]), &[Dst, DiffSrc][..], "acdb"),
        (
            Problem::convolution(&[8, 16, 8, 8], 16, 1, &[Slide::new(3, 1, 1); 2]),
            &[DiffWeights],
            "acdb",
        ),
        (Problem::matmul(&[192, 16], &[16, 128]), &[Dst], "ab"),
    ] {
        check_each_pass(&problem, &Arrangement::channels_last());
        for &output in outputs {
            LayerCase {
                threads: 5,
                is_training: true,
                ..LayerCase::new(problem.clone(), output, tag)
            }
            .check();
        }
    }
}

/// Calls `task` on the first thread of a parallel region.
fn in_region(mut task: &dyn Fn()) {
    unsafe extern "C" fn run(task: *mut c_void, thread: c_int, _: c_int) {
        if thread == 0 {
            // SAFETY: the state is the reference below, and this thread is the one that holds it.
            unsafe { (*task.cast::<&dyn Fn()>())() };
        }
    }
    // SAFETY: `run` reads its state as that reference.
    unsafe { dnnl_rs_parallel(2, Some(run), (&raw mut task).cast()) };
}

#[test]
fn a_limited_or_dynamic_team_neither_hangs_nor_skips_work() {
    isolated_under(
        &[&["OMP_THREAD_LIMIT=1"], &["OMP_THREAD_LIMIT=3"], &["OMP_DYNAMIC=true"]],
        check_layers_that_share_their_work,
    );
}

#[test]
fn nor_does_a_nested_team() {
    isolated(|| {
        check_layers_that_share_their_work();
        in_region(&check_layers_that_share_their_work);
    });
}

#[test]
#[cfg_attr(not(unix), ignore = "needs fork")]
fn nor_does_the_team_of_a_forked_child() {
    isolated(|| {
        check_layers_that_share_their_work();
        in_forked_child(check_layers_that_share_their_work);
    });
}

#[test]
fn a_plan_that_cannot_get_its_team_is_refused_with_nothing_written() {
    let (context, ones, dims) = (context(Backend::Auto, 2), vec![1.0_f32; 1 << 16], [256, 256]);
    let (matmul, factors) =
        (Matmul::new().context(&context), [TensorRef::new(&ones, &dims).unwrap(); 2]);
    let plan = forward_plan(matmul, &factors, &dims);
    in_region(&|| {
        let mut c = ones.clone();
        let outcome = plan.run(&factors, &mut [TensorMut::new(&mut c, &dims).unwrap().into()]);
        if (dnnl_rs_assured_threads() as usize) < plan.threads() {
            assert!(outcome.unwrap_err().to_string().contains("a layer made for 2 threads"));
            assert_eq!(c, ones);
        } else {
            assert_eq!((outcome, c), (Ok(()), vec![256.0; 1 << 16]));
        }
        // The same context has a plan for two threads, which the method must not take.
        let c = matmul.apply(factors[0], factors[1]).unwrap();
        assert_eq!(c.as_slice::<f32>().unwrap(), vec![256.0; 1 << 16]);
    });
}
