//! `rten-vecmath`. It has no threads, so it is given ours, a run of rows for each.

use std::mem::MaybeUninit;
use std::time::Duration;

use anyhow::Result;
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath as vecmath;

use super::{Contender, Turn, skip};
use crate::case::{ELU_ALPHA, Format, LEAKY_SLOPE, Op, Pass, Type};
use crate::threads::Shares;
use crate::workload::{Views, Workload};

/// Fewer elements are done sooner than another thread starts on them.
const MIN_SHARE: usize = 4096;

pub struct Rten {
    kernel: fn(&[f32], &mut [MaybeUninit<f32>]),
    implementation: &'static str,
}

impl Rten {
    pub fn new(workload: &mut Workload) -> Result<Self> {
        macro_rules! kernel {
            ($name:ident, $kernel:expr) => {
                Self { kernel: $kernel, implementation: stringify!($name) }
            };
        }
        macro_rules! map {
            ($name:ident $($fields:tt)*) => {
                kernel!($name, |x, y| _ = vecmath::$name { $($fields)* }.map(x, y))
            };
        }

        let case = &workload.case;
        if (case.pass, case.element, case.format) != (Pass::Forward, Type::F32, Format::Plain) {
            return skip("forward passes on plain f32 only");
        }
        Ok(match case.op {
            Op::Softmax | Op::LogSoftmax if case.extents()[2] > 1 => {
                return skip("the last axis only");
            }
            Op::Softmax => kernel!(Softmax, |x, y| _ = vecmath::Softmax::new(x, y).dispatch()),
            Op::LogSoftmax => {
                kernel!(LogSoftmax, |x, y| _ = vecmath::LogSoftmax::new(x, y).dispatch())
            }
            Op::Relu => map!(LeakyRelu alpha: 0.0),
            Op::LeakyRelu => map!(LeakyRelu alpha: LEAKY_SLOPE as f32),
            Op::Elu => map!(Elu alpha: ELU_ALPHA as f32),
            Op::Gelu => map!(Gelu),
            Op::GeluTanh => map!(ApproxGelu),
            Op::Sigmoid => map!(Sigmoid),
            Op::Tanh => map!(Tanh),
            Op::Softplus => map!(Softplus),
            Op::Silu => map!(Silu),
            op => return skip(format!("no {op}")),
        })
    }
}

impl Contender for Rten {
    fn implementation(&self) -> &str {
        self.implementation
    }

    fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
        let case = &workload.case;
        let share = case.elements().div_ceil(case.thread_count()).max(MIN_SHARE);
        let row = if case.op.has_axis() { case.extents()[1] } else { share.next_multiple_of(16) };
        let share = share.next_multiple_of(row);

        let Views { inputs, mut outputs, .. } = workload.views()?;
        let (x, y) = (inputs[0].as_slice::<f32>()?, outputs[0].as_mut_slice::<f32>()?);
        // SAFETY: the types have one layout, and the kernels store initialised values only.
        let y = unsafe { &mut *(std::ptr::from_mut(y) as *mut [MaybeUninit<f32>]) };
        let mut shares = Shares::new(x.chunks(share).zip(y.chunks_mut(share)));
        turn.time(|| {
            shares.run(|(x, y)| {
                x.chunks(row).zip(y.chunks_mut(row)).for_each(|(x, y)| (self.kernel)(x, y))
            });
            Ok(())
        })
    }
}
