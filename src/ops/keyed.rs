//! A program with the key that it was built for. It runs only calls that match that key.
#![allow(unsafe_code)]

use std::any::Any;
use std::iter::zip;
use std::sync::Arc;

use super::call::HeldSlots;
use super::{Call, OperatorKey, Pass, Plan, bounds};
use crate::context::Cached;
use crate::plan::{Builder, Program};
use crate::runtime::threads::{assured_threads, check_team};
use crate::runtime::{Pool, float_mode};
use crate::tensor::{Request, Spec};
use crate::{Context, Error, Result};

#[derive(Debug)]
pub(super) struct Key {
    pub(super) operator: OperatorKey,
    pub(super) pass: Pass,
    pub(super) held: HeldSlots,
    inputs: Box<[Spec]>,
    outputs: Box<[(Request, Spec)]>,
    threads: usize,
}

pub(super) struct KeyedProgram {
    pub(super) key: Key,
    pub(super) program: Program,
    pool: Pool,
}

impl Cached for KeyedProgram {
    fn footprint(&self) -> usize {
        self.program.footprint + size_of_val(&*self.key.inputs) + size_of_val(&*self.key.outputs)
    }

    #[cfg(feature = "tracing")]
    fn describe(&self) -> (&dyn std::fmt::Debug, &str, &str) {
        (&self.key, &self.program.report.implementation, self.program.report.reason)
    }
}

impl KeyedProgram {
    #[cold]
    fn build(call: &Call<'_>, context: &Context, threads: usize) -> Result<Self> {
        bounds::check(call)?;
        let Call { operator, pass, held, inputs, outputs, .. } = *call;
        let program = float_mode::for_planning(|| {
            Builder::build(context.backend(), threads, inputs, outputs, |builder| {
                operator.lower(call, builder)
            })
        })?;
        let inputs = inputs.iter().map(|input| *input.spec()).collect();
        let outputs = outputs.iter().map(|output| (output.request(), *output.spec())).collect();
        Ok(Self {
            key: Key { operator, pass, held, inputs, outputs, threads },
            program,
            pool: context.pool.clone(),
        })
    }

    /// Runs a call of this program's own operator and pass, if its tensors fit.
    #[inline]
    pub(super) fn run_checked(&self, call: &Call<'_>) -> Result<()> {
        if call.operator.needs_whole_team() {
            // Each primitive checks too, but an earlier step may have written by then.
            check_team(self.program.report.threads)?;
        }
        match self.key.difference(call) {
            Some(difference) => Err(self.key.explain(difference, call)),
            // SAFETY: there is no difference, just checked.
            None => unsafe { self.run(call) },
        }
    }

    /// # Safety
    ///
    /// The call's tensors are those of the key.
    #[inline(always)]
    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        self.pool.compute(
            #[inline(always)]
            || {
                let changed = call.operator.check_values(call, self.program.report.threads)?;
                let scalars = changed.as_ref().unwrap_or(&call.scalars);
                // SAFETY: the caller compared the tensors, and a call that runs has its outputs to itself.
                unsafe { self.program.run(call.inputs, call.outputs, scalars) }
            },
        )
    }
}

impl Key {
    #[inline(always)]
    fn fits(&self, known: &Spec, found: &Spec) -> bool {
        known == found || (self.operator.takes_any_layout() && known.data_type == found.data_type)
    }

    #[inline(always)]
    fn difference(&self, call: &Call<'_>) -> Option<Difference> {
        if (self.inputs.len(), self.outputs.len()) != (call.inputs.len(), call.outputs.len()) {
            return Some(Difference::Count);
        }
        // These are plain loops because iterator adapters would not be inlined, and that slows every cache hit.
        for (index, (known, input)) in zip(&self.inputs, call.inputs).enumerate() {
            if !self.fits(known, input.spec()) {
                return Some(Difference::Input(index));
            }
        }
        for (index, ((request, spec), output)) in zip(&self.outputs, call.outputs).enumerate() {
            if !self.fits(spec, output.spec()) || *request != output.request() {
                return Some(Difference::Output(index));
            }
        }
        None
    }

    #[cold]
    fn explain(&self, difference: Difference, call: &Call<'_>) -> Error {
        match difference {
            Difference::Count => Error::invalid(
                "arguments of the plan",
                format_args!("{} inputs and {} outputs", self.inputs.len(), self.outputs.len()),
                format_args!("{} and {}", call.inputs.len(), call.outputs.len()),
            ),
            Difference::Input(index) => Error::invalid(
                format_args!("input {index} of the plan"),
                format_args!("{:?}", self.inputs[index]),
                format_args!("{:?}", call.inputs[index].spec()),
            ),
            Difference::Output(index) => Error::invalid(
                format_args!("output {index} of the plan"),
                format_args!("{:?} of {:?}", self.outputs[index].0, self.outputs[index].1),
                format_args!(
                    "{:?} of {:?}",
                    call.outputs[index].request(),
                    call.outputs[index].spec()
                ),
            ),
        }
    }
}

enum Difference {
    Count,
    Input(usize),
    Output(usize),
}

impl Context {
    #[inline]
    pub(super) fn run(&self, call: &Call<'_>) -> Result<()> {
        // SAFETY: the program's key matches the call, or it was built for it.
        self.with_program(call, |program, _| unsafe { program.run(call) })
    }

    pub(super) fn plan(&self, call: &Call<'_>) -> Result<Plan> {
        let owner: Arc<dyn Any + Send + Sync> =
            self.with_program(call, |_, owner| Ok(owner.clone()))?;
        let keyed: Arc<KeyedProgram> = owner.downcast().expect("it owns a program");
        #[cfg(feature = "layers")]
        // SAFETY: the program's key matches the call, or it was built for it.
        let repacked_size = self.pool.enter(|| unsafe { keyed.program.pack_ahead(call.inputs) })?;
        #[cfg(not(feature = "layers"))]
        let repacked_size = 0;
        let needs = float_mode::for_planning(|| {
            keyed.program.needs(call.inputs, call.outputs, &call.scalars)
        })?;
        Ok(Plan { keyed, scalars: call.operator.scalars_to_keep(call), repacked_size, needs })
    }

    #[inline]
    fn with_program<R>(
        &self,
        call: &Call<'_>,
        work: impl FnOnce(&KeyedProgram, &Arc<dyn Cached>) -> Result<R>,
    ) -> Result<R> {
        let threads = match call.operator.needs_whole_team() {
            true => self.threads().min(assured_threads()),
            false => self.threads(),
        };
        self.with_cached(
            (call, threads),
            #[inline(always)]
            |KeyedProgram { key, .. }| {
                (key.threads, key.pass, key.held) == (threads, call.pass, call.held)
                    && key.operator == call.operator
                    && key.difference(call).is_none()
            },
            || KeyedProgram::build(call, self, threads),
            work,
        )
    }
}
