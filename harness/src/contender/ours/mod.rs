//! This crate's one-call API, with its cache look-up, as a user calls it.

mod call;
#[cfg_attr(not(feature = "layers"), path = "without_layers.rs")]
mod layers;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{iter, panic, thread};

use anyhow::Result;
use onednn::{Context, Error, Plan, Tensor, TensorMut};

use call::Call;
use layers::ReadyLayer;

use super::{Contender, Turn, skip};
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
        let Views { mut inputs, held, mut outputs } = workload.views()?;
        // The plan of a pass in place has that tensor among its outputs only.
        if let Some(index) = replaced {
            inputs.remove(index);
        }
        let call = Call {
            case: &case,
            context: &context,
            layer: layer.as_ref(),
            inputs: &inputs,
            held: &held,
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
        let Views { inputs, held, outputs } = workload.views()?;
        let (context, layer) = (&self.context, self.layer.as_ref());
        let call = Call { case: &case, context, layer, inputs: &inputs, held: &held };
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
        let call = Call {
            case: &case,
            context: &self.context,
            layer: None,
            inputs: &inputs,
            held: &[None; _],
        };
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
