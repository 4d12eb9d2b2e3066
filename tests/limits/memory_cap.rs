//! What cannot be had under a cap on the address space is an error.

use std::fmt::Debug;

use onednn::primitive::{Memory, Operation};
use onednn::{Activation, Backend, Concat, DataType, Error, Prelu, Result, Tensor, TensorRef};
use onednn_test_support::contexts::{BACKENDS, context};
use onednn_test_support::cpu::generates_code;
use onednn_test_support::notice::not_checked;
use onednn_test_support::primitive::{execute, row_major, typed};
use onednn_test_support::process::{isolated, process_status};

use crate::job::Job;

/// Runs `work` with room for only `bytes` more.
fn with_room<R>(bytes: usize, work: impl FnOnce() -> R) -> R {
    let set_cap = |rlim_cur| {
        let cap = libc::rlimit { rlim_cur, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the call only reads `cap`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const cap) }, 0);
    };
    set_cap(((process_status("VmSize") << 10) + bytes) as _);
    let result = work();
    set_cap(libc::RLIM_INFINITY);
    result
}

#[track_caller]
fn assert_out_of_memory<T: Debug>(work: impl FnOnce() -> Result<T>) {
    let result = with_room(8 << 20, work);
    assert!(matches!(result, Err(Error::OutOfMemory { .. })), "{result:?}");
}

/// More f32s than the allocator holds in reserve for a thread.
const LEN: usize = 20 << 20;

#[test]
fn a_tensor_that_cannot_be_had_is_an_error() {
    isolated(|| {
        let x = TensorRef::strided(&[1.0_f32], &[LEN], &[0]).unwrap();
        assert_out_of_memory(|| Tensor::zeros(&[LEN], DataType::F32));
        assert_out_of_memory(|| Activation::Relu.apply(x));
        assert_out_of_memory(|| Concat::new(0).apply(&[x, x]));
        assert_out_of_memory(|| x.to_vec::<f32>().map(drop));
        assert_out_of_memory(|| Memory::zeros(&row_major(&[LEN])));
    });
}

#[test]
fn scratch_that_cannot_be_had_is_an_error_that_writes_nothing() {
    isolated(|| {
        let (context, mut x) = (context(Backend::OneDnn, 1), vec![-1.0_f32; LEN]);

        // oneDNN's prelu cannot work in place, so all of x goes through scratch.
        assert_out_of_memory(|| Prelu::new().context(&context).forward_in_place(&mut x, [0.5_f32]));
        assert!(x.iter().all(|&x| x == -1.0));

        // Its sum into i8 adds up in a scratchpad of f32.
        let desc = |data_type| typed(&[LEN], data_type, "a");
        let sum = Operation::sum(&[desc(DataType::F32)], &[1.0], &desc(DataType::I8));
        let (sum, mut y) = (context.primitive(&sum).unwrap(), vec![7_i8; LEN]);
        assert_out_of_memory(|| execute(&sum, &x, &mut y));
        assert!(y.iter().all(|&y| y == 7));
        execute(&sum, &x, &mut y).unwrap();
        assert!(y.iter().all(|&y| y == -1));
    });
}

#[test]
fn a_plan_of_many_parts_that_cannot_be_had_is_an_error() {
    isolated(|| {
        let parts = vec![TensorRef::new(&[1_u8], &[1]).unwrap(); 300_000];
        for backend in BACKENDS {
            assert_out_of_memory(|| Concat::new(0).context(&context(backend, 1)).apply(&parts));
        }
    });
}

#[test]
fn code_that_cannot_be_generated_is_an_error_and_works_once_there_is_room() {
    isolated(|| {
        let context = context(Backend::OneDnn, 1);
        Job::each_kind(0).iter().for_each(|job| job.check(&context));
        let [_, minor, _] = onednn_sys::Build::loaded().version();
        let mut refusals = 0;
        for variant in 1..12 {
            for job in Job::each_kind(variant) {
                let room = (variant - 1) * (64 << 10);
                refusals += usize::from(with_room(room, || job.try_check(&context)).is_err());
                if minor >= 14 {
                    job.check(&context);
                } else {
                    // The thread that failed once fails for good.
                    std::thread::scope(|scope| drop(scope.spawn(|| job.check(&context))));
                }
            }
        }
        assert_eq!(refusals > 0, generates_code(), "{refusals} refusals");
        if !generates_code() {
            not_checked("a failure to generate code, since oneDNN generates none below AVX2");
        }
    });
}

#[test]
#[cfg(feature = "layers")]
fn the_tables_of_a_long_axis_that_cannot_be_had_are_an_error() {
    use onednn::{Pad, Pooling, Resize};

    isolated(|| {
        let (context, x) =
            (context(Backend::Auto, 1), TensorRef::new(&[1.0_f32; 3], &[1, 3]).unwrap());
        let mut y = Tensor::zeros(&[1, LEN], DataType::F32).unwrap();
        let amounts = [0, LEN as isize - 3];
        assert_out_of_memory(|| Resize::linear(&[LEN]).context(&context).forward(x, &mut y));
        assert_out_of_memory(|| Pad::replicate(&amounts).context(&context).forward(x, &mut y));
        for pool in [Pooling::adaptive_max(&[LEN]), Pooling::adaptive_average(&[LEN])] {
            assert_out_of_memory(|| pool.context(&context).forward(x, &mut y));
        }
    });
}
