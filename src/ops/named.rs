//! A call's tensors under the names that errors use, and the checks that operators share.

use std::borrow::Cow;
use std::iter::zip;
use std::ops::Deref;

use super::call::MAX_HELD;
use super::{Call, Names, Signature};
use crate::plan::{Builder, Few, Nest, Place};
use crate::tensor::{Request, Spec};
use crate::{DataType, Error, Output, Result, TensorRef};

/// A tensor's type and layout, under its name.
pub(super) struct NamedSpec<'a> {
    pub(super) name: Cow<'static, str>,
    spec: &'a Spec,
    pub(super) is_skipped: bool,
}

/// The same, with the tensor's place in a plan.
pub(super) struct NamedTensor<'a> {
    named: NamedSpec<'a>,
    pub(super) place: Place,
}

impl<'a> Deref for NamedTensor<'a> {
    type Target = NamedSpec<'a>;

    fn deref(&self) -> &NamedSpec<'a> {
        &self.named
    }
}

impl NamedTensor<'_> {
    /// Checks that each dim is the expected one or 1, and returns the place that repeats along the 1s.
    pub(super) fn broadcast_to(&self, expected: &[usize]) -> Result<Place> {
        self.expect_broadcast_to(expected).map(|()| self.place.clone().broadcast(self.dims()))
    }

    /// The tensor's place, broadcast over `rank` dims, if the tensor is a single element.
    pub(super) fn single(&self, rank: usize) -> Option<Place> {
        let mut place = self.place.clone();
        (place.strides, place.blocking) = (Few::from_elem(0, rank), None);
        self.dims().iter().all(|&dim| dim == 1).then_some(place)
    }
}

impl<'a> NamedSpec<'a> {
    pub(super) fn of_input(name: Cow<'static, str>, input: &'a TensorRef<'_>) -> Self {
        Self { name, spec: input.spec(), is_skipped: false }
    }

    pub(super) fn of_output(name: Cow<'static, str>, output: &'a Output<'_>) -> Self {
        Self { name, spec: output.spec(), is_skipped: output.request() == Request::Skip }
    }

    pub(super) fn dims(&self) -> &[usize] {
        self.spec.layout.dims()
    }

    pub(super) fn data_type(&self) -> DataType {
        self.spec.data_type
    }

    pub(super) fn expect_dims(&self, expected: &[usize]) -> Result<()> {
        (self.dims() == expected)
            .then_some(())
            .ok_or_else(|| Error::shape(&self.name, expected, self.dims()))
    }

    /// Checks that each dim is the expected one or 1.
    pub(super) fn expect_broadcast_to(&self, expected: &[usize]) -> Result<()> {
        let fits = self.dims().len() == expected.len()
            && zip(self.dims(), expected).all(|(own, dim)| own == dim || *own == 1);
        if !fits {
            let advice = advice_on_broadcast(self.dims(), expected);
            return Err(Error::shape(
                format_args!("{} ({advice})", self.name),
                expected,
                self.dims(),
            ));
        }
        Ok(())
    }

    pub(super) fn expect_type(
        &self,
        is_valid: impl Fn(DataType) -> bool,
        expected: impl std::fmt::Display,
    ) -> Result<()> {
        if self.is_skipped || is_valid(self.data_type()) {
            return Ok(());
        }
        Err(Error::data_type(&self.name, expected, self.data_type()))
    }

    pub(super) fn expect_float(&self) -> Result<()> {
        self.expect_type(DataType::is_float, "f32, f64, bf16 or f16")
    }

    pub(super) fn expect_mask(&self) -> Result<()> {
        let expected = match self.data_type().is_float() {
            true => "bool or u8; floats to add, such as 0 and -inf, go in `bias`",
            false => "bool or u8",
        };
        self.expect_type(|found| matches!(found, DataType::Bool | DataType::U8), expected)
    }

    /// Checks the type of lengths or indices.
    pub(super) fn expect_index(&self) -> Result<()> {
        self.expect_type(
            |found| matches!(found, DataType::I32 | DataType::U32 | DataType::I64),
            "i32, u32 or i64",
        )
    }

    pub(super) fn expect_number(&self) -> Result<()> {
        self.expect_type(
            |data_type| data_type != DataType::Bool,
            "f32, f64, bf16, f16, i8, u8, i32, u32 or i64",
        )
    }
}

/// Advises on a tensor that does not broadcast. If its rank is wrong, matching its dims to axes would be a
/// guess, so the advice lists the choices.
fn advice_on_broadcast(own: &[usize], expected: &[usize]) -> String {
    const MOST_CHOICES: usize = 3;
    if own.len() == expected.len() {
        return "any dim may be 1".into();
    }
    let is_long = |dim: &&usize| **dim != 1;
    let keeping = |axes: u32| {
        Vec::from_iter(
            zip(expected, 0..).map(|(&dim, axis)| if axes >> axis & 1 == 1 { dim } else { 1 }),
        )
    };
    let mut choices = Vec::new();
    for dims in (0..1 << expected.len()).rev().map(keeping) {
        let choice = format!("{dims:?}");
        if dims.iter().filter(is_long).eq(own.iter().filter(is_long)) && !choices.contains(&choice)
        {
            choices.push(choice);
        }
    }
    choices.truncate(MOST_CHOICES);
    let ranks = format!(
        "it has rank {} and needs rank {}, where any dim may be 1",
        own.len(),
        expected.len()
    );
    if choices.is_empty() { ranks } else { format!("{ranks}: {} would fit", choices.join(" or ")) }
}

/// Checks that all the tensors are floats with the dims of the first input, and nests them, the output first.
pub(super) fn float_nest<'a>(output: &'a NamedTensor, inputs: &'a [NamedTensor]) -> Result<Nest> {
    for tensor in inputs.iter().chain([output]) {
        tensor.expect_float()?;
        tensor.expect_dims(inputs[0].dims())?;
    }
    // The list has room for a mask and a workspace, so that adding those allocates nothing.
    let mut nest = Nest::new(output.dims(), Vec::with_capacity(inputs.len() + 3));
    nest.places.push(output.place.clone());
    nest.places.extend(inputs.iter().map(|input| input.place.clone()));
    Ok(nest)
}

/// The tensors of a call. In place, the first output is also among the inputs, as the one that it replaces.
pub(super) struct NamedTensors<'a> {
    pub(super) inputs: Vec<NamedTensor<'a>>,
    /// The held tensors, in the order of [`Signature::holding`].
    pub(super) held: [Option<NamedTensor<'a>>; MAX_HELD],
    pub(super) outputs: Vec<NamedTensor<'a>>,
}

impl<'a> NamedTensors<'a> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &NamedTensor<'a>> {
        self.inputs.iter().chain(self.held.iter().flatten()).chain(&self.outputs)
    }
}

impl<'a> Call<'a> {
    /// Matches the tensors with the operator's signature for the pass.
    pub(super) fn named_tensors(&self, builder: &Builder<'_>) -> Result<NamedTensors<'a>> {
        let signature = Signature::find(self.operator.signatures(), self.pass)?;
        let input = |index: usize, name: &'static str| NamedTensor {
            named: NamedSpec::of_input(name.into(), &self.inputs[index]),
            place: builder.input(index),
        };
        let output = |index: usize| NamedTensor {
            named: NamedSpec::of_output("".into(), &self.outputs[index]),
            place: builder.output(index),
        };
        let mut outputs = Vec::from_iter((0..self.outputs.len()).map(output));
        assign("outputs", signature.outputs, &mut outputs)?;

        let mut inputs = Vec::from_iter((0..self.held_position(0)).map(|index| input(index, "")));
        if let Some(replaced) = signature.replaced.filter(|_| self.pass.is_in_place()) {
            if let other @ (Request::Accumulate | Request::Skip) = self.outputs[0].request() {
                let found = format_args!("{other:?}");
                return Err(Error::invalid("request for an in-place tensor", "Overwrite", found));
            }
            // A streaming store spares reading a cache line, and in place that line was just read.
            outputs[0].place.streams = false;
            inputs.insert(replaced.min(inputs.len()), output(0));
        }
        assign("inputs", signature.inputs, &mut inputs)?;

        let held = std::array::from_fn(|slot| {
            let name = signature.held.get(slot).filter(|_| self.held.contains(slot))?;
            Some(input(self.held_position(slot), name))
        });
        Ok(NamedTensors { inputs, held, outputs })
    }
}

fn assign(side: &str, names: Names, tensors: &mut [NamedTensor<'_>]) -> Result<()> {
    names.check_count(side, tensors.len())?;
    for (index, tensor) in tensors.iter_mut().enumerate() {
        tensor.named.name = names.name(index);
    }
    Ok(())
}
