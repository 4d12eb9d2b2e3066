//! Callers that have changed the CPU's floating-point mode.

use onednn::primitive::{Eltwise, Operation};
use onednn::{
    Activation, Arithmetic, Backend, Context, Output, Pass, Softmax, Sum, TensorMut, TensorRef,
};
use onednn_catalog::{Op, Reduction, Views};
use onednn_test_support::contexts::{BACKENDS, context};
use onednn_test_support::notice::note_if_single_core;
use onednn_test_support::primitive::{execute, row_major};
use onednn_test_support::process::isolated;

use self::cpu::{DEFAULT, FLUSHING, UNUSUAL};
use crate::samples::sample;

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::arch::asm;

    pub const DEFAULT: u32 = 0x1f80;
    pub const FLUSHING: u32 = DEFAULT | 0x8040;
    /// Three ways to round, and traps on invalid operations, division by zero and overflow.
    pub const UNUSUAL: [u32; 4] =
        [DEFAULT | 0x2000, DEFAULT | 0x4000, DEFAULT | 0x6000, DEFAULT & !0x0680];

    /// Returns the previous mode.
    pub unsafe fn swap(mode: u32) -> u32 {
        let mut left = 0_u32;
        // SAFETY: both addresses hold four bytes, and the caller vouches for the mode.
        unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut left, in(reg) &mode) };
        left & !0x3f
    }
}

#[cfg(target_arch = "aarch64")]
mod cpu {
    use std::arch::asm;

    pub const DEFAULT: u32 = 0;
    pub const FLUSHING: u32 = 1 << 24;
    /// Three ways to round, and one NaN for all with another format of f16. Few CPUs have traps.
    pub const UNUSUAL: [u32; 4] = [1 << 22, 2 << 22, 3 << 22, 3 << 25];

    /// Returns the previous mode.
    pub unsafe fn swap(mode: u32) -> u32 {
        let left: u64;
        // SAFETY: the caller vouches for the mode.
        unsafe { asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) left, in(reg) u64::from(mode)) };
        left as u32
    }
}

const DIMS: [usize; 2] = [256, 512];
const LEN: usize = DIMS[0] * DIMS[1];

/// Runs a call in a mode, and checks that it leaves that mode as it is.
fn in_mode(mode: u32, call: &mut dyn FnMut()) {
    // SAFETY: only the call runs in the changed mode, as it would under a C host.
    let left = unsafe {
        cpu::swap(mode);
        call();
        cpu::swap(DEFAULT)
    };
    assert_eq!(left, mode);
}

type Call = fn(&Context, &[f32], &mut [f32]);

fn bits_of(call: Call, context: &Context, mode: u32, x: &[f32]) -> Vec<u32> {
    let mut y = vec![f32::NAN; x.len()];
    in_mode(mode, &mut || call(context, x, &mut y));
    y.into_iter().map(f32::to_bits).collect()
}

fn views<'a>(x: &'a [f32], y: &'a mut [f32]) -> (TensorRef<'a>, TensorMut<'a>) {
    (TensorRef::new(x, &DIMS).unwrap(), TensorMut::new(y, &DIMS).unwrap())
}

fn doubled_by_sum(context: &Context, x: &[f32], y: &mut [f32]) {
    let (x, y) = views(x, y);
    Sum::new().context(context).forward(&[x, x], y).unwrap();
}

/// Its checks and its scalars take arithmetic too. `Backend::OneDnn` has neither operator.
fn attention_and_loss(context: &Context, x: &[f32], y: &mut [f32]) {
    let (x, mut y) = views(x, y);

    let softmax = Softmax::new(1).temperature(0.3).context(context);
    softmax.temperatures(&[f32::NAN]).forward(x, &mut y).unwrap_err();
    softmax.temperatures(&[0.3_f32]).forward(x, &mut y).unwrap();
    let labels = TensorRef::strided(&[1], &DIMS[..1], &[0]).unwrap();
    let scaled = Arithmetic::multiply().context(context).apply(&y, 0.1).unwrap();
    let mut train = |smoothing| {
        let loss =
            Op::loss(1, Reduction::Mean, smoothing).operator(&Views::new(), context).unwrap();
        let outputs = &mut [y.overwrite(), Output::skip(&[])];
        loss.run(Pass::ForwardTraining, &[scaled.view(), labels], outputs)
    };
    train(f64::NAN).unwrap_err();
    train(0.1).unwrap();
}

fn doubled_by_activation(context: &Context, x: &[f32], y: &mut [f32]) {
    let (x, y) = views(x, y);
    Activation::LeakyRelu(2.0).context(context).forward(x, y).unwrap();
}

fn doubled_by_primitive(context: &Context, x: &[f32], y: &mut [f32]) {
    let desc = row_major(&DIMS);
    let operation = Operation::eltwise_forward(Eltwise::Relu { slope: 2.0 }, &desc, &desc);
    execute(&context.primitive(&operation).unwrap(), x, y).unwrap();
}

fn softmax(context: &Context, x: &[f32], y: &mut [f32]) {
    let (x, y) = views(x, y);
    Softmax::new(1).temperature(0.7).context(context).forward(x, y).unwrap();
}

fn elu(context: &Context, x: &[f32], y: &mut [f32]) {
    let (x, y) = views(x, y);
    Activation::Elu(0.3).context(context).forward(x, y).unwrap();
}

/// The threads start in the first of these modes.
fn check_flushing(modes: [u32; 2]) {
    const SIGN: u32 = 1 << 31;
    note_if_single_core();
    let x = vec![f32::from_bits(SIGN | 77); LEN];
    for context in BACKENDS.map(|backend| context(backend, 2)) {
        for call in [doubled_by_sum, doubled_by_activation, doubled_by_primitive] {
            // Often, since a worker need not join every call.
            for mode in modes.repeat(10) {
                let expected = if mode == FLUSHING { 0 } else { 2 * 77 };
                let y = bits_of(call, &context, mode, &x);
                let wrong = y.iter().filter(|&bits| bits & !SIGN != expected).count();
                assert_eq!(wrong, 0, "in mode {mode:#x} on {context:?}");
            }
        }
    }
}

#[test]
fn threads_that_started_flushing_follow_the_caller() {
    isolated(|| check_flushing([FLUSHING, DEFAULT]));
}

#[test]
fn threads_that_started_without_flushing_follow_the_caller() {
    isolated(|| check_flushing([DEFAULT, FLUSHING]));
}

#[test]
fn rounding_modes_and_traps_change_no_bit_of_a_result_or_a_plan() {
    isolated(|| {
        let mut x = Vec::from_iter((0..LEN).map(|index| sample(index) as f32 * 3.3));
        x[LEN - 2..].copy_from_slice(&[f32::MAX, f32::INFINITY]);
        for backend in BACKENDS {
            let ours = (backend != Backend::OneDnn).then_some(attention_and_loss as Call);
            for call in [softmax, elu, doubled_by_sum, doubled_by_primitive].into_iter().chain(ours)
            {
                for mode in UNUSUAL {
                    let planned_in_mode = context(backend, 2);
                    let first = bits_of(call, &planned_in_mode, mode, &x);
                    let later = bits_of(call, &planned_in_mode, DEFAULT, &x);
                    let usual = bits_of(call, &context(backend, 2), DEFAULT, &x);
                    assert!(first == usual && later == usual, "in mode {mode:#x} on {backend}");
                }
            }
        }
    });
}
