//! A program with the key that it was built for. It runs only calls that match that key.
#![allow(unsafe_code)]

use std::iter::zip;

use super::{Call, Operator, Pass, bounds};
use crate::context::{Pool, float_mode};
use crate::plan::{self, Program};
use crate::tensor::{Request, Spec};
use crate::{Backend, Context, Error, Output, Result};

#[derive(Debug, PartialEq)]
struct OutputKey {
    spec: Spec,
    request: Request,
}

pub(crate) struct KeyedProgram {
    pub(super) operator: Operator,
    pub(super) pass: Pass,
    pub(crate) threads: usize,
    pool: Pool,
    inputs: Box<[Spec]>,
    outputs: Box<[OutputKey]>,
    pub(crate) program: Program,
    /// About how many bytes this keeps alive.
    pub(crate) footprint: usize,
}

impl KeyedProgram {
    #[cold]
    pub(crate) fn build(
        call: &Call<'_>,
        backend: Backend,
        threads: usize,
        pool: &Pool,
    ) -> Result<Self> {
        bounds::check(call)?;
        let lower = |builder: &mut plan::Builder<'_>| call.operator.lower(call, builder);
        let (program, footprint) = float_mode::for_planning(|| {
            plan::build(backend, threads, call.inputs, call.outputs, lower)
        })?;
        let key =
            |output: &Output<'_>| OutputKey { spec: *output.spec(), request: output.request() };
        Ok(Self {
            operator: call.operator,
            pass: call.pass,
            threads,
            pool: pool.clone(),
            inputs: call.inputs.iter().map(|input| *input.spec()).collect(),
            outputs: call.outputs.iter().map(key).collect(),
            program,
            footprint: footprint
                + (call.inputs.len() + call.outputs.len()) * size_of::<OutputKey>(),
        })
    }

    #[inline(always)]
    pub(crate) fn fits(&self, call: &Call<'_>) -> bool {
        self.operator == call.operator && self.pass == call.pass && self.difference(call).is_none()
    }

    #[cfg(feature = "tracing")]
    pub(crate) fn debug_key(&self, fields: &mut std::fmt::DebugStruct<'_, '_>) {
        let outputs: Vec<_> = self.outputs.iter().map(|key| (key.request, key.spec)).collect();
        fields.field("operator", &self.operator).field("pass", &self.pass);
        fields.field("inputs", &self.inputs).field("outputs", &outputs);
        fields.field("threads", &self.threads);
    }

    /// Runs a call of this program's own operator and pass, if its tensors fit.
    #[inline]
    pub(super) fn run_checked(&self, call: &Call<'_>) -> Result<()> {
        match self.difference(call) {
            Some(difference) => Err(self.explain(difference, call)),
            // SAFETY: there is no difference, just checked.
            None => unsafe { self.run(call) },
        }
    }

    /// # Safety
    ///
    /// The call's tensors are those of the key.
    #[inline(always)]
    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        call.check_values()?;
        // SAFETY: the caller compared the tensors, and a call that runs has its outputs to itself.
        self.pool.compute(
            #[inline(always)]
            || unsafe { self.program.run(call.inputs, call.outputs, call.temperature) },
        )
    }

    #[inline(always)]
    fn difference(&self, call: &Call<'_>) -> Option<Difference> {
        if (self.inputs.len(), self.outputs.len()) != (call.inputs.len(), call.outputs.len()) {
            return Some(Difference::Count);
        }
        // Plain loops, since iterator adapters would stay calls on every cache hit.
        for (index, (known, input)) in zip(&self.inputs, call.inputs).enumerate() {
            if known != input.spec() {
                return Some(Difference::Input(index));
            }
        }
        for (index, (known, output)) in zip(&self.outputs, call.outputs).enumerate() {
            if known.spec != *output.spec() || known.request != output.request() {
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
                format_args!("{:?} of {:?}", self.outputs[index].request, self.outputs[index].spec),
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
        // SAFETY: the context lends only a program that `fits` the call, or was built for it.
        self.with_program(call, |program| unsafe { program.run(call) })
    }
}
