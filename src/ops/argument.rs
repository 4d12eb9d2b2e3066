//! A call's tensors under the names that errors use, and the checks that operators share.

use std::borrow::Cow;
use std::iter::zip;

use super::{Call, Pass};
use crate::plan::{Builder, Nest, Place};
use crate::tensor::{Request, Spec};
use crate::{DataType, Error, Result};

pub(super) struct Argument<'a> {
    pub(super) name: Cow<'static, str>,
    spec: &'a Spec,
    pub(super) place: Place,
    pub(super) is_skipped: bool,
}

impl Argument<'_> {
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

    /// Checks that each dim is the expected one or 1, and returns the place that repeats along the 1s.
    pub(super) fn broadcast_to(&self, expected: &[usize]) -> Result<Place> {
        let fits = self.dims().len() == expected.len()
            && zip(self.dims(), expected).all(|(own, dim)| own == dim || *own == 1);
        if !fits {
            return Err(Error::shape(
                format_args!("{} (any dim may be 1)", self.name),
                expected,
                self.dims(),
            ));
        }
        Ok(self.place.clone().broadcast(self.dims()))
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

    pub(super) fn expect_number(&self) -> Result<()> {
        self.expect_type(
            |data_type| data_type != DataType::Bool,
            "f32, f64, bf16, f16, i8, u8 or i32",
        )
    }
}

/// Checks that all are floats with the dims of the first input, and nests them, the output first.
pub(super) fn float_nest<'a>(output: &'a Argument, inputs: &'a [Argument]) -> Result<Nest> {
    for argument in inputs.iter().chain([output]) {
        argument.expect_float()?;
        argument.expect_dims(inputs[0].dims())?;
    }
    // With room for a mask and a workspace.
    let mut nest = Nest::new(output.dims(), Vec::with_capacity(inputs.len() + 3));
    nest.places.push(output.place.clone());
    nest.places.extend(inputs.iter().map(|input| input.place.clone()));
    Ok(nest)
}

/// What a pass expects on one side: tensors by name, or any number of one kind.
#[derive(Clone, Copy)]
pub(super) enum Names<'a> {
    These(&'a [&'static str]),
    Numbered(&'static str),
}

impl Names<'_> {
    fn assign(self, side: &str, arguments: &mut [Argument]) -> Result<()> {
        match self {
            Self::These(names) if names.len() == arguments.len() => {
                zip(arguments, names).for_each(|(argument, &name)| argument.name = name.into());
            }
            Self::Numbered(kind) if !arguments.is_empty() => {
                zip(arguments, 0..)
                    .for_each(|(argument, index)| argument.name = format!("{kind} {index}").into());
            }
            Self::These(names) => {
                return Err(Error::invalid(
                    side,
                    names.join(", "),
                    format_args!("{} tensors", arguments.len()),
                ));
            }
            Self::Numbered(kind) => {
                return Err(Error::invalid(side, format_args!("at least one {kind}"), "none"));
            }
        }
        Ok(())
    }
}

impl<'a> Call<'a> {
    pub(super) fn expect_pass(&self, passes: &[Pass]) -> Result<()> {
        if passes.contains(&self.pass) {
            return Ok(());
        }
        Err(Error::unsupported(
            format_args!("the pass {:?}", self.pass),
            format_args!("this operator has {passes:?}"),
        ))
    }

    /// The inputs and the outputs. In place, the first output is also the input at `replaced`.
    pub(super) fn arguments(
        &self,
        builder: &Builder<'_>,
        inputs: Names<'_>,
        outputs: Names<'_>,
        replaced: usize,
    ) -> Result<[Vec<Argument<'a>>; 2]> {
        let argument = |spec: &'a Spec, place, is_skipped| Argument {
            name: "".into(),
            spec,
            place,
            is_skipped,
        };
        let output = |index: usize| {
            let output = &self.outputs[index];
            argument(output.spec(), builder.output(index), output.request() == Request::Skip)
        };
        let mut written: Vec<_> = (0..self.outputs.len()).map(output).collect();
        outputs.assign("outputs", &mut written)?;

        let mut read: Vec<_> = zip(self.inputs, 0..)
            .map(|(input, index)| argument(input.spec(), builder.input(index), false))
            .collect();
        if self.pass.is_in_place() {
            // Its lines were just read, so there is no read to spare.
            written[0].place.streams = false;
            match self.outputs[0].request() {
                Request::Overwrite => read.insert(replaced.min(read.len()), output(0)),
                other => {
                    return Err(Error::invalid(
                        "request for an in-place tensor",
                        "Overwrite",
                        format_args!("{other:?}"),
                    ));
                }
            }
        }
        inputs.assign("inputs", &mut read)?;
        Ok([read, written])
    }
}
