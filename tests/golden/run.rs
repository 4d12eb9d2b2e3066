//! Runs the passes of a case on the catalog's operator.

use std::collections::BTreeMap;

use onednn::{Context, DataType, Output, Pass, Result};
use onednn_catalog::array::volume;
use onednn_catalog::name::{INDICES, Y};
use onednn_catalog::{Array, Name, Operand, Problem, Source, Views};
use onednn_test_support::operators::Fixture;

use crate::case::{Arrays, Case};
use crate::floats::round;

/// The name of a dx that comes from y, where another comes from x.
pub const DX_FROM_Y: &str = "dx_from_y";

/// No case has this result, so an element that is not written shows.
const STALE: f64 = 77.0;

/// The results of all passes, by their names in the data files.
pub fn run(case: &Case, data_type: DataType, context: &Context) -> Result<Arrays> {
    Ok(Runner::new(case, data_type, context).run_all()?.into_iter().collect())
}

pub struct Runner<'a> {
    pub problem: Problem,
    data_type: DataType,
    context: &'a Context,
    /// The case's inputs, and what a forward pass saves for a backward pass.
    tensors: BTreeMap<Name, Fixture>,
}

impl<'a> Runner<'a> {
    pub fn new(case: &Case, data_type: DataType, context: &'a Context) -> Self {
        let (problem, mut tensors) = (case.problem(), BTreeMap::new());
        for input in problem.op.passes().into_iter().flat_map(|pass| problem.inputs(pass)) {
            if let Some(array) = case.inputs.get(&input.name.to_string()) {
                let data_type = type_of(&input, data_type);
                tensors.entry(input.name).or_insert_with(|| Fixture::plain(array, data_type));
            }
        }
        Self { problem, data_type, context, tensors }
    }

    pub fn views(&self) -> Views<'_> {
        self.tensors.iter().map(|(&name, tensor)| (name, tensor.view())).collect()
    }

    fn has_inputs_of(&self, pass: Pass) -> bool {
        self.problem.inputs(pass).iter().all(|input| self.tensors.contains_key(&input.name))
    }

    /// A result comes once from each pass that gives it.
    pub fn run_all(&mut self) -> Result<Vec<(String, Array)>> {
        let (passes, mut results) = (self.problem.op.passes(), Vec::new());
        let saving_pass = self.problem.saving_pass();
        // A y or a statistic in 16 bits would put its own rounding into the gradient.
        let wide = if self.data_type.size() == 2 { DataType::F32 } else { self.data_type };
        if passes.contains(&Pass::BackwardFromOutput) {
            self.tensors.extend(self.run(Pass::Forward, |_| wide)?);
        }
        // Any other training pass computes something else than the case does.
        let is_of_case = |pass: &Pass| *pass != Pass::ForwardTraining || *pass == saving_pass;
        for &pass in passes.iter().filter(|pass| !pass.is_in_place() && is_of_case(pass)) {
            if !self.has_inputs_of(pass) {
                continue;
            }
            let is_saved = |name: Name| pass == saving_pass && name.kind() != Y;
            let type_for = |name| if is_saved(name) { wide } else { self.data_type };
            for (name, tensor) in self.run(pass, type_for)? {
                let is_second =
                    pass == Pass::BackwardFromOutput && passes.contains(&Pass::Backward);
                let title = if is_second { DX_FROM_Y.into() } else { name.to_string() };
                if name != INDICES {
                    results.push((title, tensor.read().map(|value| round(value, self.data_type))));
                }
                if is_saved(name) {
                    self.tensors.insert(name, tensor);
                }
            }
        }
        Ok(results)
    }

    /// Skips the gradients of the tensors that the operator does not hold.
    fn run(&self, pass: Pass, type_for: impl Fn(Name) -> DataType) -> Result<Vec<(Name, Fixture)>> {
        let operands = self.problem.outputs(pass);
        let stale = |output: &Operand| {
            let data_type = type_of(output, type_for(output.name));
            let array =
                Array { dims: output.dims.clone(), values: vec![STALE; volume(&output.dims)] };
            (output.source != Source::Absent)
                .then(|| (output.name, Fixture::plain(&array, data_type)))
        };
        let mut tensors = Vec::from_iter(operands.iter().map(stale));
        let outputs = tensors.iter_mut().map(|tensor| match tensor {
            Some((_, tensor)) => tensor.view_mut().into(),
            None => Output::skip(&[]),
        });
        let call = self.problem.call(pass, &self.views(), self.context).unwrap();
        call.run(&mut Vec::from_iter(outputs))?;
        Ok(tensors.into_iter().flatten().collect())
    }
}

/// Masks, lengths, labels and indices have types of their own.
fn type_of(operand: &Operand, of_floats: DataType) -> DataType {
    *operand.contents.types().first().unwrap_or(&of_floats)
}
