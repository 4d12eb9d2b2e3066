//! `candle-nn`. Its operators own their tensors, and all but concat allocate their result.

use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use candle_core::{Device, Tensor};
use candle_nn::ops;

use super::{Contender, Turn, skip};
use crate::case::{ELU_ALPHA, Format, LEAKY_SLOPE, Op, Pass, Type};
use crate::memory::Slot;
use crate::threads;
use crate::workload::Workload;

/// Its threads cannot be suspended, but fall asleep on their own within this time.
const SPIN_TIME: Duration = Duration::from_millis(1);

/// Takes the inputs, and replaces or fills the outputs.
type Call = Box<dyn Fn(&[Tensor], &mut [Tensor]) -> candle_core::Result<()> + Send>;

pub struct Candle {
    implementation: &'static str,
    call: Call,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl Candle {
    /// Sizes its pools, which only the environment can do.
    ///
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn set_threads(threads: usize) {
        for name in ["RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"] {
            // SAFETY: the caller vouches that nobody else reads the environment.
            unsafe { env::set_var(name, threads.to_string()) };
        }
    }

    pub fn new(workload: &mut Workload) -> Result<Self> {
        let case = &workload.case;
        if (case.element, case.format) != (Type::F32, Format::Plain) {
            return skip("plain f32 only");
        }
        let axis = case.axis;
        macro_rules! unary {
            ($name:literal, $x:ident => $y:expr) => {
                (
                    $name,
                    Box::new(move |inputs: &[Tensor], outputs: &mut [Tensor]| {
                        let $x = &inputs[0];
                        $y.map(|y| outputs[0] = y)
                    }),
                )
            };
        }
        let (implementation, call): (_, Call) = match case.op {
            Op::Concat if case.pass == Pass::Forward => {
                ("slice_set", Box::new(move |parts, joined| join(parts, &joined[0], axis)))
            }
            Op::Concat => (
                "narrow, force_contiguous",
                Box::new(move |joined, parts| split(&joined[0], parts, axis)),
            ),
            _ if case.pass == Pass::Backward => return skip("gradients through autograd only"),
            Op::Softmax if axis + 1 == case.dims().len() => {
                unary!("softmax_last_dim", x => ops::softmax_last_dim(x))
            }
            Op::Softmax => unary!("softmax", x => ops::softmax(x, axis)),
            Op::LogSoftmax => unary!("log_softmax", x => ops::log_softmax(x, axis)),
            Op::Relu => unary!("relu", x => x.relu()),
            Op::LeakyRelu => unary!("leaky_relu", x => ops::leaky_relu(x, LEAKY_SLOPE)),
            Op::Elu => unary!("elu", x => x.elu(ELU_ALPHA)),
            Op::Gelu => unary!("gelu_erf", x => x.gelu_erf()),
            Op::GeluTanh => unary!("gelu", x => x.gelu()),
            Op::Sigmoid => unary!("sigmoid", x => ops::sigmoid(x)),
            Op::Tanh => unary!("tanh", x => x.tanh()),
            Op::Mish => unary!("mish", x => ops::mish(x)),
            Op::Silu => unary!("silu", x => x.silu()),
            op => return skip(format!("no {op}")),
        };
        let copy = |slot: &Slot| {
            let values: Vec<_> = workload.values(slot).map(|value| value as f32).collect();
            Tensor::from_vec(values, slot.layout.dims(), &Device::Cpu)
        };
        let inputs = workload.inputs.iter().map(copy).collect::<Result<_, _>>()?;
        // Zeros, since the workload's outputs hold the right answer of an earlier contender.
        let blank = |slot: &Slot| copy(slot)?.zeros_like();
        let outputs = workload.outputs.iter().map(blank).collect::<Result<_, _>>()?;
        Ok(Self { implementation, call, inputs, outputs })
    }
}

fn join(parts: &[Tensor], joined: &Tensor, axis: usize) -> candle_core::Result<()> {
    let mut start = 0;
    for part in parts {
        joined.slice_set(part, axis, start)?;
        start += part.dim(axis)?;
    }
    Ok(())
}

fn split(joined: &Tensor, parts: &mut [Tensor], axis: usize) -> candle_core::Result<()> {
    let mut start = 0;
    for part in parts {
        *part = joined.narrow(axis, start, part.dim(axis)?)?.force_contiguous()?;
        start += part.dim(axis)?;
    }
    Ok(())
}

impl Contender for Candle {
    fn implementation(&self) -> &str {
        self.implementation
    }

    fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
        threads::while_parked(workload.case.thread_count(), || {
            // Called from inside its pool, it need not hand each call over to it.
            let Self { call, inputs, outputs, .. } = self;
            let elapsed =
                candle_core::utils::with_threadpool(move || turn.time(|| call(inputs, outputs)));
            thread::sleep(SPIN_TIME);
            Ok(elapsed?)
        })
    }

    fn deliver(&mut self, workload: &mut Workload) -> Result<()> {
        for (slot, tensor) in workload.outputs.iter().zip(&self.outputs) {
            let values = tensor.flatten_all()?.to_vec1::<f32>()?;
            slot.write(&mut workload.memory.bytes, values.into_iter().map(f64::from));
        }
        Ok(())
    }
}
