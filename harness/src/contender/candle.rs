//! `candle-nn`. Its operators own their tensors, and all but concat allocate their result.

use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{PReLU, ops};
use onednn::DataType;

use super::{Contender, Turn, skip};
use crate::choices::{
    ELU_ALPHA, Format, LEAKY_SLOPE, Op, Pass, Request, SELU_ALPHA, SELU_SCALE, Type,
};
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
        let formats = [case.format, case.to_format.unwrap_or(case.format)];
        let is_known = |format| {
            format == Format::Plain || (format, case.op) == (Format::ChannelsLast, Op::Reorder)
        };
        if !formats.into_iter().all(is_known) {
            return skip("plain tensors only, and channels-last in a reorder");
        }
        if case.request == Request::InPlace {
            return skip("nothing in place");
        }
        let (axis, temperature) = (case.axis, case.temperature);
        let cooled =
            move |x: &Tensor| if temperature == 1.0 { Ok(x.clone()) } else { x / temperature };
        let (implementation, call): (_, Call) = match case.op {
            Op::Concat if case.pass == Pass::Forward => {
                ("slice_set", Box::new(move |parts, joined| join(parts, &joined[0], axis)))
            }
            Op::Concat => (
                "narrow, force_contiguous",
                Box::new(move |joined, parts| split(&joined[0], parts, axis)),
            ),
            Op::Reorder => {
                let target = workload.outputs[0].clone();
                single("to_dtype or force_contiguous", move |x| convert(&x[0], &target))
            }
            Op::Sum if case.pass == Pass::Backward => (
                "force_contiguous",
                Box::new(|dy, terms| {
                    terms
                        .iter_mut()
                        .try_for_each(|term| dy[0].force_contiguous().map(|copy| *term = copy))
                }),
            ),
            _ if case.pass != Pass::Forward => return skip("gradients through autograd only"),
            Op::Softmax if axis + 1 == case.dims().len() => {
                single("softmax_last_dim", move |x| ops::softmax_last_dim(&cooled(&x[0])?))
            }
            Op::Softmax => single("softmax", move |x| ops::softmax(&cooled(&x[0])?, axis)),
            Op::LogSoftmax => {
                single("log_softmax", move |x| ops::log_softmax(&cooled(&x[0])?, axis))
            }
            Op::Relu => single("relu", |x| x[0].relu()),
            Op::LeakyRelu => single("leaky_relu", |x| ops::leaky_relu(&x[0], LEAKY_SLOPE)),
            Op::Elu => single("elu", |x| x[0].elu(ELU_ALPHA)),
            Op::Selu if case.element != Type::F32 => return skip("selu in f32 only"),
            Op::Selu => single("selu", |x| ops::selu(&x[0], SELU_ALPHA as f32, SELU_SCALE as f32)),
            Op::Prelu => single("PReLU", |x| PReLU::new(x[1].clone(), false).forward(&x[0])),
            Op::Sum => single("add", add),
            Op::Add => single("broadcast_add", |x| x[0].broadcast_add(&x[1])),
            Op::Subtract => single("broadcast_sub", |x| x[0].broadcast_sub(&x[1])),
            Op::Multiply => single("broadcast_mul", |x| x[0].broadcast_mul(&x[1])),
            Op::Divide => single("broadcast_div", |x| x[0].broadcast_div(&x[1])),
            Op::Min => single("broadcast_minimum", |x| x[0].broadcast_minimum(&x[1])),
            Op::Max => single("broadcast_maximum", |x| x[0].broadcast_maximum(&x[1])),
            Op::Gelu => single("gelu_erf", |x| x[0].gelu_erf()),
            Op::GeluTanh => single("gelu", |x| x[0].gelu()),
            Op::Sigmoid => single("sigmoid", |x| ops::sigmoid(&x[0])),
            Op::Tanh => single("tanh", |x| x[0].tanh()),
            Op::Mish => single("mish", |x| ops::mish(&x[0])),
            Op::Silu => single("silu", |x| x[0].silu()),
            op => return skip(format!("no {op}")),
        };
        let copy = |slot: &Slot| {
            let values: Vec<_> = workload.values(slot).collect();
            convert(&Tensor::from_vec(values, slot.layout.dims(), &Device::Cpu)?, slot)
        };
        let inputs = workload.inputs.iter().map(copy).collect::<Result<_, _>>()?;
        // Zeros, since the workload's outputs hold the right answer of an earlier contender.
        let blank = |slot: &Slot| copy(slot)?.zeros_like();
        let outputs = workload.outputs.iter().map(blank).collect::<Result<_, _>>()?;
        Ok(Self { implementation, call, inputs, outputs })
    }
}

/// The name and the call of an operator that returns its one result.
fn single(
    name: &'static str,
    operator: impl Fn(&[Tensor]) -> candle_core::Result<Tensor> + Send + 'static,
) -> (&'static str, Call) {
    (name, Box::new(move |inputs, outputs| operator(inputs).map(|y| outputs[0] = y)))
}

/// A copy in the type and the format of `slot`.
fn convert(x: &Tensor, slot: &Slot) -> candle_core::Result<Tensor> {
    let dtype = match slot.data_type {
        DataType::Bf16 => DType::BF16,
        DataType::F16 => DType::F16,
        DataType::F64 => DType::F64,
        _ => DType::F32,
    };
    // Both write row-major, but `to_dtype` copies nothing if the type stays.
    let copy =
        |x: &Tensor| if x.dtype() == dtype { x.force_contiguous() } else { x.to_dtype(dtype) };
    if slot.format == Format::Plain {
        return copy(x);
    }
    let last = x.rank() - 1;
    let channels_last: Vec<_> = [0].into_iter().chain(2..=last).chain([1]).collect();
    let back: Vec<_> = [0, last].into_iter().chain(1..last).collect();
    copy(&x.permute(channels_last)?)?.permute(back)
}

fn add(terms: &[Tensor]) -> candle_core::Result<Tensor> {
    match terms {
        [only] => only.force_contiguous(),
        _ => terms[1..].iter().try_fold(terms[0].clone(), |sum, term| sum + term),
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
            let values = tensor.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>()?;
            slot.write(&mut workload.memory.bytes, values.into_iter());
        }
        Ok(())
    }
}
