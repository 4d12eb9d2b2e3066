//! This crate's one-call API, with its cache look-up, as a user calls it.

#[cfg_attr(not(feature = "layers"), path = "without_layers.rs")]
mod layers;

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{iter, panic, thread};

use anyhow::Result;
use onednn::{
    Concat, Context, Error, Output, Plan, Prelu, Reorder, Softmax, Sum, Tensor, TensorMut,
    TensorRef,
};

use layers::ReadyLayer;

use super::{Contender, Turn, skip};
use crate::case::Case;
use crate::choices::{Family, Mask, Pass, Request};
use crate::workload::{Views, Workload};

pub struct Ours {
    context: Context,
    plan: Plan,
    layer: Option<ReadyLayer>,
    /// The outputs of each caller but the first, who writes the workload's.
    other_outputs: Vec<Vec<Tensor>>,
}

impl Ours {
    pub fn new(workload: &mut Workload) -> Result<Self> {
        let case = workload.case.clone();
        let context = case.context()?;
        let outputs = || {
            let slots = workload.outputs.iter();
            slots.map(|slot| Tensor::zeros(slot.layout, slot.data_type)).collect()
        };
        let other_outputs =
            iter::repeat_with(outputs).take(case.callers.get() - 1).collect::<Result<_, _>>()?;
        let layer = ReadyLayer::of(workload, &context)?;
        let replaced = workload.replaced_input();
        let Views { mut inputs, mask, mut outputs } = workload.views()?;
        // The plan of a pass in place has that tensor among its outputs only.
        if let Some(index) = replaced {
            inputs.remove(index);
        }
        let call = Call {
            case: &case,
            context: &context,
            layer: layer.as_ref(),
            inputs: &inputs,
            mask: mask.as_ref(),
        };
        match call.plan(&mut outputs) {
            Err(error @ Error::Unsupported { .. }) => skip(error.to_string()),
            plan => Ok(Self { plan: plan?, layer, context, other_outputs }),
        }
    }

    /// Runs `work` for each caller at once, with a function that takes a turn and returns its time.
    pub fn on_each_caller<T: Send>(
        &mut self,
        workload: &mut Workload,
        work: impl Fn(&mut dyn FnMut(Turn) -> onednn::Result<Duration>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let case = workload.case.clone();
        let Views { inputs, mask, outputs } = workload.views()?;
        let (context, layer) = (&self.context, self.layer.as_ref());
        let call = Call { case: &case, context, layer, inputs: &inputs, mask: mask.as_ref() };
        let work =
            |mut outputs: Vec<TensorMut<'_>>| work(&mut |turn| call.time(&mut outputs, turn));
        thread::scope(|scope| {
            let others = self.other_outputs.iter_mut().map(|tensors| {
                scope.spawn(|| work(tensors.iter_mut().map(Tensor::view_mut).collect()))
            });
            let joined = Vec::from_iter(others).into_iter().map(|other| other.join());
            let others =
                joined.map(|joined| joined.unwrap_or_else(|cause| panic::resume_unwind(cause)));
            iter::once(work(outputs)).chain(others).collect()
        })
    }

    /// Times one call on tensors whose last dim is cut to `length`.
    pub fn call_shortened(&self, workload: &mut Workload, length: usize) -> Result<Duration> {
        let case = workload.case.clone();
        let Views { inputs, mut outputs, .. } = workload.shortened_views(length)?;
        let call =
            Call { case: &case, context: &self.context, layer: None, inputs: &inputs, mask: None };
        Ok(call.time(&mut outputs, Turn::ONE_CALL)?)
    }

    pub fn forget_plans(&self) {
        self.context.clear();
    }
}

impl Contender for Ours {
    fn implementation(&self) -> &str {
        self.plan.implementation()
    }

    fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
        let callers = workload.case.callers.get();
        if callers == 1 {
            return Ok(self.on_each_caller(workload, |take| Ok(take(turn)?))?[0]);
        }
        let warm = AtomicUsize::new(0);
        let spans = self.on_each_caller(workload, |take| {
            let warmed = take(Turn { warm_up: turn.warm_up, calls: 0 });
            // Waking from a barrier would take much of a turn.
            warm.fetch_add(1, SeqCst);
            while warm.load(SeqCst) < callers {
                thread::yield_now();
            }
            let start = Instant::now();
            Ok((start, start + warmed.and_then(|_| take(Turn { warm_up: 0, ..turn }))?))
        })?;
        // The clock runs until the last caller is done, so that callers who queue cannot look fast.
        let (start, end) =
            spans.iter().fold(spans[0], |(start, end), span| (start.min(span.0), end.max(span.1)));
        Ok((end - start) / callers as u32)
    }
}

struct Call<'a> {
    case: &'a Case,
    context: &'a Context,
    layer: Option<&'a ReadyLayer>,
    inputs: &'a [TensorRef<'a>],
    mask: Option<&'a TensorRef<'a>>,
}

impl<'a> Call<'a> {
    fn time(&self, outputs: &mut [TensorMut<'_>], turn: Turn) -> onednn::Result<Duration> {
        if let Some(layer) = self.layer {
            return layer.time(self, outputs, turn);
        }
        if self.case.request == Request::InPlace {
            return self.time_in_place(outputs, turn);
        }
        // The compiler must not lift the making of the cache key out of the loop.
        let input = |index: usize| black_box(&self.inputs[index]);
        match (self.case.op.family(), self.case.pass) {
            (Family::Softmax { is_log }, pass) => {
                let (softmax, result) = (self.softmax(is_log), &mut outputs[0]);
                match pass {
                    Pass::Forward => turn.time(|| softmax.forward(input(0), self.output(result))),
                    _ => turn.time(|| {
                        softmax.backward_from_output(input(0), input(1), self.output(result))
                    }),
                }
            }
            (Family::Activation(activation), pass) => {
                let (activation, result) = (activation.context(self.context), &mut outputs[0]);
                match pass {
                    Pass::Forward => {
                        turn.time(|| activation.forward(input(0), self.output(result)))
                    }
                    Pass::Backward => {
                        turn.time(|| activation.backward(input(0), input(1), self.output(result)))
                    }
                    _ => turn.time(|| {
                        activation.backward_from_output(input(0), input(1), self.output(result))
                    }),
                }
            }
            (Family::Concat, Pass::Forward) => turn.time(|| {
                self.concat().forward(black_box(self.inputs), self.output(&mut outputs[0]))
            }),
            (Family::Concat, Pass::Backward) => turn.time(|| {
                self.concat().backward(input(0), outputs.iter_mut().map(|part| self.output(part)))
            }),
            (Family::Prelu, Pass::Forward) => {
                turn.time(|| self.prelu().forward(input(0), input(1), self.output(&mut outputs[0])))
            }
            (Family::Prelu, Pass::Backward) => {
                let (dx, d_slope) = outputs.split_at_mut(1);
                turn.time(|| {
                    let (dx, d_slope) = (self.output(&mut dx[0]), self.output(&mut d_slope[0]));
                    self.prelu().backward(input(0), input(1), input(2), dx, d_slope)
                })
            }
            (Family::Sum, Pass::Forward) => turn
                .time(|| self.sum().forward(black_box(self.inputs), self.output(&mut outputs[0]))),
            (Family::Sum, Pass::Backward) => turn.time(|| {
                self.sum().backward(input(0), outputs.iter_mut().map(|term| self.output(term)))
            }),
            (Family::Reorder, Pass::Forward) => {
                turn.time(|| self.reorder().forward(input(0), self.output(&mut outputs[0])))
            }
            (Family::Reorder, Pass::Backward) => {
                turn.time(|| self.reorder().backward(input(0), self.output(&mut outputs[0])))
            }
            _ => unreachable!("`Case::validate` refuses {}", self.case),
        }
    }

    fn time_in_place(&self, outputs: &mut [TensorMut<'_>], turn: Turn) -> onednn::Result<Duration> {
        let ([data, others @ ..], inputs) = (outputs, self.inputs) else {
            unreachable!("every case has an output")
        };
        match (self.case.op.family(), self.case.pass) {
            (Family::Softmax { is_log }, pass) => {
                let softmax = self.softmax(is_log);
                turn.time(|| match pass {
                    Pass::Forward => softmax.forward_in_place(data),
                    _ => softmax.backward_from_output_in_place(&inputs[0], data),
                })
            }
            (Family::Activation(activation), pass) => {
                let activation = activation.context(self.context);
                turn.time(|| match pass {
                    Pass::Forward => activation.forward_in_place(data),
                    Pass::Backward => activation.backward_in_place(&inputs[0], data),
                    _ => activation.backward_from_output_in_place(&inputs[0], data),
                })
            }
            (Family::Prelu, Pass::Forward) => {
                turn.time(|| self.prelu().forward_in_place(data, &inputs[1]))
            }
            (Family::Prelu, Pass::Backward) => turn.time(|| {
                self.prelu().backward_in_place(&inputs[0], &inputs[1], data, &mut others[0])
            }),
            (Family::Sum, Pass::Forward) => {
                turn.time(|| self.sum().forward_in_place(data, &inputs[1..]))
            }
            _ => unreachable!("`Case::validate` refuses {}", self.case),
        }
    }

    fn plan(&self, outputs: &mut [TensorMut<'_>]) -> onednn::Result<Plan> {
        use onednn::Pass::*;

        if let Some(layer) = self.layer {
            return layer.plan(self, outputs);
        }
        let outputs: Vec<_> = outputs.iter_mut().map(|tensor| self.output(tensor)).collect();
        let family = self.case.op.family();
        let (apart, in_place) = match self.case.pass {
            Pass::Forward => (Forward, ForwardInPlace),
            _ if self.case.starts_from_output() => (BackwardFromOutput, BackwardFromOutputInPlace),
            _ => (Backward, BackwardInPlace),
        };
        let pass = if self.case.request == Request::InPlace { in_place } else { apart };
        match family {
            Family::Softmax { is_log } => self.softmax(is_log).plan(pass, self.inputs, &outputs),
            Family::Activation(activation) => {
                activation.context(self.context).plan(pass, self.inputs, &outputs)
            }
            Family::Prelu => self.prelu().plan(pass, self.inputs, &outputs),
            Family::Concat => self.concat().plan(pass, self.inputs, &outputs),
            Family::Sum => self.sum().plan(pass, self.inputs, &outputs),
            Family::Reorder => self.reorder().plan(pass, self.inputs, &outputs),
            Family::Layer(_) => unreachable!("`Ours::new` readies every layer"),
        }
    }

    fn softmax(&self, is_log: bool) -> Softmax<'a> {
        let along = if is_log { Softmax::log } else { Softmax::new };
        let softmax =
            along(self.case.axis as isize).temperature(self.case.temperature).context(self.context);
        match self.mask {
            Some(lengths) if self.case.mask == Mask::Lengths => softmax.lengths(lengths),
            Some(mask) => softmax.mask(mask),
            None => softmax,
        }
    }

    fn concat(&self) -> Concat<'a> {
        Concat::new(self.case.axis as isize).context(self.context)
    }

    fn prelu(&self) -> Prelu<'a> {
        Prelu::new().context(self.context)
    }

    fn sum(&self) -> Sum<'a> {
        Sum::new().context(self.context)
    }

    fn reorder(&self) -> Reorder<'a> {
        Reorder::new().context(self.context)
    }

    fn output<'t>(&self, tensor: &'t mut TensorMut<'_>) -> Output<'t> {
        match self.case.request {
            Request::Overwrite | Request::InPlace => black_box(tensor).overwrite(),
            Request::Accumulate => black_box(tensor).accumulate(),
        }
    }
}
