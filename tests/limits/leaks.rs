//! valgrind's view of a process that computes, fails, evicts and ends its threads.

use std::{env, mem, thread};

use onednn::primitive::{self, FormatTag, MemoryDesc, Operation};
use onednn::{
    Backend, Concat, Context, DataType, Format, Layout, Reorder, Softmax, TensorRef, bf16,
};
use onednn_test_support::contexts::{BACKENDS, context};
use onednn_test_support::primitive::execute;
use onednn_test_support::process::{child_command, current_test, is_child};

use crate::job::{Batch, Job};

const LEAK_ON_PURPOSE: &str = "ONEDNN_RS_TEST_LEAK";

/// Errors from before planning, from within it, from oneDNN, and from after it.
fn fail_in_every_stage(context: &Context) {
    let x = TensorRef::new(&[bf16::ONE; 6], &[2, 3]).unwrap();
    let softmax = Softmax::new(1).context(context);
    softmax.temperature(0.0).apply(x).unwrap_err();
    Concat::new(0).context(context).apply(&[x, x.permute(&[1, 0]).unwrap()]).unwrap_err();
    softmax.lengths(&[9]).apply(x).unwrap_err();
    softmax.apply(TensorRef::strided(&[1.0_f32], &[1 << 58, 2], &[0, 0]).unwrap()).unwrap_err();
    let plain = Layout::new(x.dims(), Format::Plain).unwrap();
    let converted = Reorder::new().context(context).apply(x, plain, DataType::F16);
    assert_eq!(converted.is_err(), context.backend() == Backend::OneDnn);

    let desc = |data_type| MemoryDesc::new(&[2, 3], data_type, FormatTag::AB).unwrap();
    let softmax =
        |desc| Operation::softmax_forward(primitive::SoftmaxAlgorithm::Log, &desc, &desc, 1);
    context.primitive(&softmax(desc(DataType::I32))).unwrap_err();
    let primitive = context.primitive(&softmax(desc(DataType::F32))).unwrap();
    execute(&primitive, &[0.0_f32; 6], &mut [0.0_f32; 5]).unwrap_err();
}

fn use_everything() {
    for backend in BACKENDS {
        let context = Context::builder().backend(backend).threads(2).cache_capacity(2);
        let context = context.build().unwrap();
        let batch = Batch::new(&context);
        Job::each_kind(1).iter().for_each(|job| job.check(&context));
        fail_in_every_stage(&context);
        context.clear();
        batch.check();
    }
    if env::var_os(LEAK_ON_PURPOSE).is_some() {
        mem::forget(Batch::new(&context(Backend::OneDnn, 1)));
    }
}

#[test]
#[ignore = "needs valgrind"]
fn valgrind_finds_no_leak_and_no_bad_address() {
    if is_child() {
        return thread::spawn(use_everything).join().unwrap();
    }
    let valgrind = [
        "valgrind",
        "--error-exitcode=99",
        // Optimised Rust may test an `Option`'s payload before its tag, which would be reported.
        "--undef-value-errors=no",
        "--leak-check=full",
        "--show-leak-kinds=definite,indirect",
        "--errors-for-leak-kinds=definite,indirect",
    ];
    assert_eq!(child_command(&current_test(), &valgrind).status().unwrap().code(), Some(0));
    let control =
        child_command(&current_test(), &valgrind).env(LEAK_ON_PURPOSE, "1").output().unwrap();
    assert_eq!(control.status.code(), Some(99), "a leak on purpose went unseen");
}
