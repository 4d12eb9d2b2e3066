//! This crate's one-call API, with its cache look-up, as a user calls it.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{iter, panic, thread};

use anyhow::Result;
use onednn::{Context, Error, Output, Plan, Tensor, TensorMut};
use onednn_catalog::{Call, Problem, name};

use super::scaled::{self, Scaled};
use super::{Contender, Turn, skip};
use crate::choices::{Cache, Request, Weights};
use crate::workload::{Views, Workload};

pub struct Ours {
    prepared: Prepared,
    plan: Plan,
    /// The outputs of each caller but the first, who writes the workload's.
    other_outputs: Vec<Vec<Tensor>>,
}

/// What a user keeps between calls.
struct Prepared {
    problem: Problem,
    pass: onednn::Pass,
    accumulates: bool,
    /// So many of the pass's last outputs are skipped.
    skipped: usize,
    context: Context,
    /// What stands for the workload's weights, if they are packed or cold. The calls go round these.
    weights: Vec<Box<dyn onednn::Input + Sync>>,
    calls: AtomicUsize,
    /// The tensors whose scales the operator is given.
    scaled: Vec<Scaled>,
}

impl Prepared {
    fn new(workload: &mut Workload) -> Result<Self> {
        let (case, problem) = (workload.case.clone(), workload.problem.clone());
        let skipped = problem.outputs(case.timed_pass()).len() - workload.outputs.len();
        let is_packed = case.weights != Weights::Plain;
        let scale =
            workload.input(name::W).and_then(|slot| slot.steps).map_or(1.0, |it| it.scale as f32);
        let copies =
            if case.cache == Cache::Cold { workload.cold_copies() } else { is_packed.into() };
        let given = workload.views()?.inputs.remove(&name::W);
        let copy = |w| {
            if is_packed {
                pack(w, case.weights, scale)
            } else {
                Ok(Box::new(w.to_type(w.data_type())?) as _)
            }
        };
        Ok(Self {
            weights: given.into_iter().cycle().take(copies).map(copy).collect::<Result<_>>()?,
            calls: AtomicUsize::new(0),
            scaled: Scaled::all_of(workload),
            pass: case.timed_pass(),
            accumulates: case.request == Request::Accumulate,
            context: case.context()?,
            problem,
            skipped,
        })
    }

    /// One call for each copy of the weights, or else just one.
    fn calls<'a>(&'a self, mut inputs: onednn_catalog::Views<'a>) -> Result<Vec<Call<'a>>> {
        let call = |copy: usize| {
            if let Some(weights) = self.weights.get(copy) {
                inputs.insert(name::W, weights.tensor()?);
            }
            let mut call = self.problem.call(self.pass, &inputs, &self.context)?;
            if !self.scaled.is_empty() {
                call.operator =
                    scaled::operator(&self.problem, &inputs, &self.scaled, &self.context)?;
            }
            Ok(call)
        };
        (0..self.weights.len().max(1)).map(call).collect()
    }

    /// `black_box` keeps the compiler from lifting the making of the cache's key out of the loop.
    fn time(
        &self,
        calls: &[Call<'_>],
        outputs: &mut [Output<'_>],
        turn: Turn,
    ) -> onednn::Result<Duration> {
        match calls {
            [call] => turn.time(|| black_box(call).run(black_box(outputs))),
            _ => turn.time(|| calls[self.calls.fetch_add(1, Relaxed) % calls.len()].run(outputs)),
        }
    }

    fn outputs<'t>(&self, tensors: Vec<TensorMut<'t>>) -> Vec<Output<'t>> {
        let request = if self.accumulates { Output::accumulate } else { Output::from };
        let skipped = iter::repeat_with(|| Output::skip(&[])).take(self.skipped);
        tensors.into_iter().map(request).chain(skipped).collect()
    }
}

/// The scale is that of compressed weights.
#[cfg(feature = "layers")]
fn pack(
    w: onednn::TensorRef<'_>,
    kind: Weights,
    scale: f32,
) -> Result<Box<dyn onednn::Input + Sync>> {
    use onednn::PackedWeights;

    /// The fewest inputs that share a scale, as in `PackedWeights::quantized`.
    const GROUP: usize = 32;
    Ok(Box::new(match kind {
        Weights::Int8 => PackedWeights::from_int8(w, [scale], [0_i8]),
        Weights::Int4 => PackedWeights::from_int4(w, GROUP, [scale], [0_i8]),
        Weights::Plain | Weights::Packed => PackedWeights::new(w),
    }?))
}

#[cfg(not(feature = "layers"))]
fn pack(_: onednn::TensorRef<'_>, _: Weights, _: f32) -> Result<Box<dyn onednn::Input + Sync>> {
    anyhow::bail!("packed weights need the feature `layers`")
}

impl Ours {
    pub fn new(workload: &mut Workload) -> Result<Self> {
        let outputs = || {
            let slots = workload.outputs.iter();
            slots.map(|slot| Tensor::zeros(slot.layout, slot.data_type)).collect()
        };
        let others = workload.case.callers.get() - 1;
        let other_outputs = iter::repeat_with(outputs).take(others).collect::<Result<_, _>>()?;
        let prepared = Prepared::new(workload)?;
        let Views { inputs, outputs } = workload.views()?;
        // A plan lays packed weights out, so each copy gets one before any call is timed.
        let plans: onednn::Result<Vec<_>> = {
            let outputs = prepared.outputs(outputs);
            prepared.calls(inputs)?.iter().map(|call| call.plan(&outputs)).collect()
        };
        match plans {
            Err(error @ Error::Unsupported { .. }) => skip(error.to_string()),
            plans => Ok(Self { plan: plans?.swap_remove(0), prepared, other_outputs }),
        }
    }

    /// Runs `work` for each caller at once, with a function that takes a turn and returns its time.
    pub fn on_each_caller<T: Send>(
        &mut self,
        workload: &mut Workload,
        work: impl Fn(&mut dyn FnMut(Turn) -> onednn::Result<Duration>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let Views { inputs, outputs } = workload.views()?;
        let calls = self.prepared.calls(inputs)?;
        let work = |tensors: Vec<TensorMut<'_>>| {
            let mut outputs = self.prepared.outputs(tensors);
            work(&mut |turn| self.prepared.time(&calls, &mut outputs, turn))
        };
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
        let Views { inputs, outputs } = workload.shortened_views(length)?;
        let calls = self.prepared.calls(inputs)?;
        Ok(self.prepared.time(&calls, &mut self.prepared.outputs(outputs), Turn::ONE_CALL)?)
    }

    pub fn forget_plans(&self) {
        self.prepared.context.clear();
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
