//! `rten-vecmath`. It has no threads, so it is given ours, a run of rows for each.

use std::mem::MaybeUninit;
use std::ptr;
use std::time::Duration;

use anyhow::Result;
use onednn::{DataType, f16};
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath as vecmath;

use super::{Contender, Turn, skip};
use crate::choices::{ELU_ALPHA, Format, LEAKY_SLOPE, Op, Pass, Request, Type};
use crate::threads::Shares;
use crate::workload::{Views, Workload};

/// Fewer elements are done sooner than another thread starts on them.
const MIN_SHARE: usize = 4096;

type Apart<X, Y> = fn(&[X], &mut [MaybeUninit<Y>]);

enum Kernel {
    F32 { apart: Apart<f32, f32>, in_place: fn(&mut [f32]) },
    ToF16,
    FromF16,
}

pub struct Rten {
    kernel: Kernel,
    implementation: &'static str,
}

impl Rten {
    pub fn new(workload: &mut Workload) -> Result<Self> {
        macro_rules! softmax {
            ($name:ident) => {
                Self {
                    kernel: Kernel::F32 {
                        apart: |x, y| _ = vecmath::$name::new(x, y).dispatch(),
                        in_place: |x| _ = vecmath::$name::new_mut(x).dispatch(),
                    },
                    implementation: stringify!($name),
                }
            };
        }
        macro_rules! map {
            ($name:ident $($fields:tt)*) => {
                Self {
                    kernel: Kernel::F32 {
                        apart: |x, y| _ = vecmath::$name { $($fields)* }.map(x, y),
                        in_place: |x| vecmath::$name { $($fields)* }.map_mut(x),
                    },
                    implementation: stringify!($name),
                }
            };
        }

        let case = &workload.case;
        if case.op == Op::Reorder {
            let ends = [&workload.inputs[0], &workload.outputs[0]]
                .map(|slot| (slot.format, slot.data_type));
            let (f32, f16) = ((Format::Plain, DataType::F32), (Format::Plain, DataType::F16));
            return match ends {
                _ if ends == [f32, f16] => {
                    Ok(Self { kernel: Kernel::ToF16, implementation: "F32ToF16" })
                }
                _ if ends == [f16, f32] => {
                    Ok(Self { kernel: Kernel::FromF16, implementation: "F16ToF32" })
                }
                _ => skip("no reorder but between plain f32 and f16"),
            };
        }
        if (case.pass, case.element, case.format) != (Pass::Forward, Type::F32, Format::Plain) {
            return skip("forward passes on plain f32 only");
        }
        Ok(match case.op {
            Op::Softmax | Op::LogSoftmax if case.extents()[2] > 1 => {
                return skip("the last axis only");
            }
            _ if case.temperature != 1.0 => return skip("no temperature"),
            Op::Softmax => softmax!(Softmax),
            Op::LogSoftmax => softmax!(LogSoftmax),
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
        let is_in_place = case.request == Request::InPlace;

        let input = workload.inputs[0].name;
        let Views { inputs, mut outputs } = workload.views()?;
        let (x, y, rows) = (&inputs[&input], &mut outputs[0], Rows { share, row });
        match self.kernel {
            Kernel::F32 { in_place, .. } if is_in_place => {
                let mut shares = Shares::new(y.as_mut_slice()?.chunks_mut(share));
                turn.time(|| {
                    shares.run(|x| x.chunks_mut(row).for_each(in_place));
                    Ok(())
                })
            }
            Kernel::F32 { apart, .. } => rows.time(turn, x.as_slice()?, y.as_mut_slice()?, apart),
            Kernel::ToF16 => {
                rows.time::<f32, f16>(turn, x.as_slice()?, y.as_mut_slice()?, |x, y| {
                    // SAFETY: both crates declare their f16 as a transparent u16.
                    let y =
                        unsafe { &mut *(ptr::from_mut(y) as *mut [MaybeUninit<rten_simd::f16>]) };
                    vecmath::F32ToF16::new(x, y).dispatch();
                })
            }
            Kernel::FromF16 => {
                rows.time::<f16, f32>(turn, x.as_slice()?, y.as_mut_slice()?, |x, y| {
                    // SAFETY: both crates declare their f16 as a transparent u16.
                    let x = unsafe { &*(ptr::from_ref(x) as *const [rten_simd::f16]) };
                    vecmath::F16ToF32::new(x, y).dispatch();
                })
            }
        }
    }
}

/// How many elements a thread gets, and how many of them a kernel takes at once.
struct Rows {
    share: usize,
    row: usize,
}

impl Rows {
    fn time<X: Sync, Y: Send>(
        self,
        turn: Turn,
        x: &[X],
        y: &mut [Y],
        kernel: Apart<X, Y>,
    ) -> Result<Duration> {
        let Self { share, row } = self;
        // SAFETY: the types have one layout, and the kernels store initialised values only.
        let y = unsafe { &mut *(ptr::from_mut(y) as *mut [MaybeUninit<Y>]) };
        let mut shares = Shares::new(x.chunks(share).zip(y.chunks_mut(share)));
        turn.time(|| {
            shares
                .run(|(x, y)| x.chunks(row).zip(y.chunks_mut(row)).for_each(|(x, y)| kernel(x, y)));
            Ok(())
        })
    }
}
