//! One use of an operator.

use std::hash::{Hash, Hasher};
use std::hint::black_box;
use std::iter::zip;
use std::slice;

use super::{KeyedProgram, OperatorKey, Pass, Plan};
use crate::plan::{Few, Scalars};
use crate::runtime::float_mode;
use crate::tensor::Request;
use crate::{Context, DataType, Output, Result, TensorRef};

/// The most tensors that an operator can hold among its settings.
pub(super) const MAX_HELD: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) operator: OperatorKey,
    pub(super) pass: Pass,
    pub(super) held: HeldSlots,
    /// The method's arguments, followed by the held tensors.
    pub(super) inputs: &'a [TensorRef<'a>],
    /// Whoever runs the call borrows these exclusively.
    pub(super) outputs: &'a [Output<'a>],
    /// The scalars are no part of the key, so that new values need no new plan.
    pub(super) scalars: Scalars,
}

/// Which of the tensors that an operator can hold are among a call's inputs, as a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct HeldSlots(u8);

impl HeldSlots {
    #[inline]
    pub(super) fn insert(&mut self, slot: usize) {
        self.0 |= 1 << slot;
    }

    #[inline]
    pub(super) fn contains(self, slot: usize) -> bool {
        self.0 >> slot & 1 == 1
    }

    #[cfg(feature = "layers")]
    pub(super) fn count(self) -> usize {
        self.count_from(0)
    }

    /// How many slots are set from this one on.
    #[inline]
    fn count_from(self, slot: usize) -> usize {
        (self.0 >> slot).count_ones() as usize
    }
}

impl<'a> Call<'a> {
    /// Arguments are validated when a plan is built, so a call that finds one needs no more checks
    /// than those of what the key leaves out.
    pub(super) fn run(&self, context: &Context) -> Result<()> {
        self.check_arguments()?;
        if self.rounds_numbers() {
            return self.with_rounded_numbers(|call| call.run(context));
        }
        context.run(self)
    }

    pub(super) fn plan(&self, context: &Context) -> Result<Plan> {
        self.check_arguments()?;
        if self.rounds_numbers() {
            return self.with_rounded_numbers(|call| call.plan(context));
        }
        context.plan(self)
    }

    /// Runs a plan's own program, and skips the cache.
    pub(super) fn run_on(&self, program: &KeyedProgram) -> Result<()> {
        self.check_arguments()?;
        if self.rounds_numbers() {
            return self.with_rounded_numbers(|call| call.run_on(program));
        }
        program.run_checked(self)
    }

    /// Makes the checks that a plan's key does not stand for.
    #[inline(always)]
    fn check_arguments(&self) -> Result<()> {
        for (index, output) in self.outputs.iter().enumerate() {
            output.check(index == 0 && self.pass.is_in_place())?;
        }
        self.operator.check_tensors(self)
    }

    #[inline(always)]
    fn rounds_numbers(&self) -> bool {
        self.inputs.iter().any(TensorRef::is_bare_number) && self.is_narrower_than_f64()
    }

    /// Whether the call reads floats beside its bare numbers, and has no tensor of f64.
    #[cold]
    fn is_narrower_than_f64(&self) -> bool {
        let tensors = self.inputs.iter().filter(|input| !input.is_bare_number());
        let replaced = self.outputs.first().filter(|_| self.pass.is_in_place());
        let mut read =
            tensors.map(TensorRef::data_type).chain(replaced.map(|both| both.spec().data_type));
        let written = self.outputs.iter().filter(|output| output.request() != Request::Skip);
        let mut all = read.clone().chain(written.map(|output| output.spec().data_type));
        read.any(DataType::is_float) && all.all(|data_type| data_type != DataType::F64)
    }

    /// Lends the same call with tensors of f32 in place of its bare numbers.
    #[cold]
    #[inline(never)]
    fn with_rounded_numbers<R>(&self, work: impl FnOnce(&Call<'_>) -> Result<R>) -> Result<R> {
        // `black_box` keeps the conversion inside the float mode, where it cannot trap.
        let round = |number: f64| float_mode::for_planning(|| black_box(black_box(number) as f32));
        let numbers: Few<_, 6> =
            self.inputs.iter().map(|input| input.bare_number().map(round)).collect();
        let mut inputs = Few::<_, 6>::from_slice(self.inputs);
        for (input, number) in zip(&mut inputs, &numbers) {
            if let Some(number) = number {
                *input = TensorRef::with_layout(slice::from_ref(number), *input.layout())?;
            }
        }
        work(&Call { inputs: &inputs, ..*self })
    }

    /// The held tensor of a slot, in a call that fits a plan.
    #[inline]
    pub(super) fn held_tensor(&self, slot: usize) -> Option<&TensorRef<'a>> {
        self.held.contains(slot).then(|| &self.inputs[self.held_position(slot)])
    }

    /// Where among the inputs the held tensors start, from this slot on.
    #[inline]
    pub(super) fn held_position(&self, slot: usize) -> usize {
        self.inputs.len() - self.held.count_from(slot)
    }
}

impl Hash for Call<'_> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.operator.hash(state);
        state.write_u16(u16::from_le_bytes([self.pass as u8, self.held.0]));
        if self.operator.takes_any_layout() {
            self.inputs.iter().for_each(|input| input.data_type().hash(state));
            self.outputs
                .iter()
                .for_each(|output| (output.spec().data_type, output.request()).hash(state));
            return;
        }
        for input in self.inputs {
            input.spec().hash(state);
        }
        for output in self.outputs {
            output.spec().hash(state);
            output.request().hash(state);
        }
    }
}
