//! Fork and exit.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{process, thread};

use onednn::{Activation, Backend, Context, Tensor};
use onednn_test_support::contexts::{BACKENDS, context};
use onednn_test_support::process::{in_forked_child, isolated};

use crate::job::{Batch, Job};

/// Spends nearly all its time in planning, if `len` is new to oneDNN.
fn plan_and_check_tanh(context: &Context, len: usize) {
    let mut x = Tensor::from_slice(&vec![100.0_f32; len], &[len]).unwrap();
    Activation::Tanh.context(context).forward_in_place(&mut x).unwrap();
    assert_eq!(x.as_slice::<f32>().unwrap(), vec![1.0; len]);
}

#[test]
#[cfg_attr(not(unix), ignore = "needs fork")]
fn a_forked_child_runs_old_plans_and_new_ones_after_its_parent_used_threads() {
    isolated(|| {
        for backend in BACKENDS {
            let context = context(backend, 2);
            let batch = Batch::new(&context);
            let check = |variant| {
                batch.check();
                Job::each_kind(variant).iter().for_each(|job| job.check(&context));
            };
            check(0);
            in_forked_child(|| {
                check(1);
                thread::scope(|scope| drop(scope.spawn(|| check(2))));
                in_forked_child(|| check(3));
            });
            check(4);
        }
    });
}

#[test]
#[cfg_attr(not(unix), ignore = "needs fork")]
fn a_child_can_plan_though_it_was_forked_while_others_planned_and_cleared() {
    isolated(|| {
        let context = Context::builder().backend(Backend::OneDnn).threads(1).cache_capacity(2);
        let context = context.build().unwrap();
        let (next, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
        let plan = |round: usize| plan_and_check_tanh(&context, 1 + round % 2_000);
        let keep_on = |work: &dyn Fn()| {
            while !is_done.load(Relaxed) {
                work();
            }
        };
        let fork_often = || {
            for _ in 0..50 {
                // The last few are the very keys that the lost threads were working on.
                in_forked_child(|| {
                    let next = next.load(Relaxed);
                    (next.saturating_sub(4)..=next).for_each(plan);
                });
            }
        };
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| keep_on(&|| plan(next.fetch_add(1, Relaxed))));
            }
            scope.spawn(|| keep_on(&|| context.clear()));
            let forkers = [scope.spawn(fork_often), scope.spawn(fork_often)];
            let outcomes = forkers.map(|forker| forker.join().is_ok());
            is_done.store(true, Relaxed);
            assert_eq!(outcomes, [true; 2]);
        });
    });
}

#[test]
#[cfg_attr(any(onednn_installed, feature = "full"), ignore = "only the slim oneDNN outlives exit")]
fn threads_work_on_while_the_process_exits() {
    static ROUNDS: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

    extern "C" fn wait_for_more_rounds() {
        for rounds in &ROUNDS {
            let goal = rounds.load(Relaxed) + 3;
            while rounds.load(Relaxed) < goal {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }

    isolated(|| {
        // Handlers run in reverse, so this one holds the exit open after those of oneDNN have run.
        // SAFETY: the handler is a plain function.
        assert_eq!(unsafe { libc::atexit(wait_for_more_rounds) }, 0);
        for (backend, rounds) in BACKENDS.into_iter().zip(&ROUNDS) {
            thread::spawn(move || {
                let context = context(backend, 2);
                let work = || loop {
                    let jobs = Job::each_kind(rounds.fetch_add(1, Relaxed) % 100);
                    jobs.iter().for_each(|job| job.check(&context));
                };
                let _: Result<(), _> = panic::catch_unwind(AssertUnwindSafe(work));
                process::abort();
            });
        }
        wait_for_more_rounds();
        process::exit(0);
    });
}

/// Once it has AMX, a process may no longer have small signal stacks.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn only_a_product_asks_linux_for_amx() {
    fn has_tiles() -> bool {
        const ARCH_GET_XCOMP_PERM: libc::c_long = 0x1022;
        const TILE_DATA: u64 = 1 << 18;
        let mut granted = 0_u64;
        // SAFETY: the call writes one u64, or fails on a kernel that does not know it.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_GET_XCOMP_PERM, &raw mut granted) };
        granted & TILE_DATA != 0
    }
    isolated(|| {
        // The generators of any other library than the slim one ask by themselves.
        let is_slim = onednn_sys::internal::generated_code().is_some();
        let x = Tensor::from_slice(&[1.0_f32; 64], &[8, 8]).unwrap();
        for backend in BACKENDS.into_iter().filter(|&it| is_slim || it == Backend::Native) {
            let context = context(backend, 2);
            onednn::Softmax::new(-1).context(&context).apply(&x).unwrap();
            Job::each_kind(0).iter().for_each(|job| job.check(&context));
            assert!(!has_tiles(), "{backend} asked");
        }
        #[cfg(feature = "layers")]
        {
            let x = Tensor::from_slice(&[onednn::bf16::ONE; 64 * 64], &[64, 64]).unwrap();
            let mut y = x.clone();
            let (inputs, outputs) = ([x.view(); 2], [y.overwrite()]);
            let plan =
                onednn::Matmul::new().plan(onednn::Pass::Forward, &inputs, &outputs).unwrap();
            assert!(has_tiles() || !plan.implementation().contains("amx"));
            let has_amx = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains("amx_bf16");
            if has_amx && is_slim && std::env::var_os("ONEDNN_MAX_CPU_ISA").is_none() {
                assert!(plan.implementation().contains("amx"), "{plan:?}");
            }
        }
    });
}
