//! Runs a case, and checks everything that it must and must not have written.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::iter::zip;

use onednn::{Backend, Context, DataType, Error, Pass, Plan};
use onednn_catalog::name::{DY, K, V, X, Y};
use onednn_catalog::{Array, Arrays, Class, Fused, Name, Op, Problem};

use super::{Case, Fixture, Fixtures, Request, is_same};
use crate::primitive::bounds::Bounds;

/// A case with its tensors and its right results, which serve for any number of contexts.
pub(super) struct Trial<'a> {
    case: &'a Case,
    fixtures: Fixtures,
    inputs_before: Vec<Vec<u8>>,
    outputs_before: Vec<Vec<u8>>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(case: &'a Case) -> Self {
        let fixtures = case.fixtures();
        let inputs_before = fixtures.inputs.values().map(|it| it.bytes().to_vec()).collect();
        let outputs_before = fixtures.outputs.iter().map(|(it, _)| it.bytes().to_vec()).collect();
        Self { case, fixtures, inputs_before, outputs_before }
    }

    pub(super) fn check(&mut self, context: &Context) -> Option<Plan> {
        let Self { case, fixtures, inputs_before, outputs_before } = self;
        let Fixtures { inputs, outputs, results } = fixtures;
        let outcome = case.run_as(&case.problem.op, context, inputs, outputs);
        let label = format_args!("on {}, {case:?}: {outcome:?}", context.backend());
        assert!(
            inputs.values().map(Fixture::bytes).eq(&*inputs_before),
            "an input changed {label}"
        );
        let in_f64 =
            inputs.values().chain(outputs.iter().map(|(output, _)| output)).all(|fixture| {
                !matches!(fixture.data_type, DataType::F32 | DataType::Bf16 | DataType::F16)
            });
        // Such an attention may round its probabilities to bf16, whatever the type of its results.
        let in_bf16 = matches!(case.problem.op, Op::Attention(_))
            && [X, K, V].iter().all(|name| inputs[name].data_type == DataType::Bf16);
        let each_output = zip(zip(outputs, outputs_before), results).enumerate();
        for (index, (((output, request), before), result)) in each_output {
            if outcome.is_err() || *request == Request::Skip {
                assert!(output.bytes() == before, "an output was touched {label}");
                continue;
            }
            assert!(output.surroundings_are_right(), "a gap or padding is wrong {label}");
            let found = output.read();
            output.restore(before);
            let old = (*request == Request::Accumulate).then(|| output.read());
            let precision = if in_bf16 { DataType::Bf16 } else { output.data_type };
            let judge = Judge::new(case, context.backend(), precision, in_f64);
            let slack = LazyCell::new(|| slack_for_rounded_terms(case, context, inputs, index));
            let unfused = LazyCell::new(|| activation_of_rounded_sums(case, inputs, precision));
            for (at, result) in result.iter().flat_map(|result| result.iter().enumerate()) {
                let (found, old) =
                    (found.values[at], old.as_ref().map_or(0.0, |old| old.values[at]));
                let is_right = judge.admits(found, result, old)
                    || unfused.as_ref().is_some_and(|it| judge.admits(found, it.values[at], old))
                    || slack.as_ref().is_some_and(|slack| {
                        let nearest = (found - old).max(result - slack[at]).min(result + slack[at]);
                        judge.admits(found, nearest, old)
                    });
                assert!(is_right, "element {at} is {found}, not {} {label}", result + old);
            }
        }
        match &outcome {
            Ok(plan) => Some(plan.clone()),
            Err(Error::Unsupported { instead, .. })
                if case.may_be_unsupported(context) && instead.contains("Backend::Auto") =>
            {
                None
            }
            Err(_) => panic!("refused {label}"),
        }
    }
}

/// A fused activation has the bits of one on its own, which reads sums in the type of y. Exp magnifies their rounding.
fn activation_of_rounded_sums(
    case: &Case,
    inputs: &BTreeMap<Name, Fixture>,
    data_type: DataType,
) -> Option<Array> {
    let fused = case.problem.op.fused()?;
    let activation = Op::Activation(fused.activation?);
    let bare = case.problem.clone().fusing(Fused { activation: None, ..fused });
    let sums = Fixture::plain(&bare.reference(Y, &read_all(inputs)), data_type).read();
    Some(Problem::new(activation, &sums.dims).reference(Y, &[(X, sums)].into()))
}

fn read_all(inputs: &BTreeMap<Name, Fixture>) -> Arrays {
    inputs.iter().map(|(&name, input)| (name, input.read())).collect()
}

/// The gradient of an unmasked attention in bf16 may round each of its terms by up to 2⁻⁸. This allows four times the root
/// of their summed squares, which is the worst case for 16 terms, and over 7 standard deviations for more.
fn slack_for_rounded_terms(
    case: &Case,
    context: &Context,
    inputs: &BTreeMap<Name, Fixture>,
    output: usize,
) -> Option<Vec<f64>> {
    let Op::Attention(op) = case.problem.op else { return None };
    let rounds = case.pass == Pass::Backward
        && context.backend() != Backend::OneDnn
        && op.mask.or(op.bias).is_none()
        && op.causal.is_none_or(|cached| cached >= op.keys.saturating_sub(1))
        && [X, K, V, DY].iter().all(|name| inputs[name].data_type == DataType::Bf16);
    rounds.then(|| {
        let arrays = read_all(inputs);
        let spreads = op.spread_of_terms(case.problem.outputs(case.pass)[output].name, &arrays);
        spreads.into_iter().map(|spread| 4.0 * spread / 256.0).collect()
    })
}

/// Tells a rounded element of an output from a wrong one.
struct Judge {
    class: Class,
    backend: Backend,
    data_type: DataType,
    size_of_terms: f64,
    /// That of the arithmetic, relative to the result and its terms.
    error: f64,
}

impl Judge {
    fn new(case: &Case, backend: Backend, data_type: DataType, in_f64: bool) -> Self {
        let (Problem { op, dims }, error) = (&case.problem, if in_f64 { 1e-12 } else { 5e-6 });
        let size_of_terms = op.size_of_terms(dims, case.pass);
        Self { class: op.class(), backend, data_type, size_of_terms, error }
    }

    /// `old` is what the result was added to.
    fn admits(&self, found: f64, result: f64, old: f64) -> bool {
        let expected = match (self.data_type, result + old) {
            (DataType::U8 | DataType::U32, sum) => sum.max(0.0),
            (DataType::F16, sum) if sum.abs() >= 65_520.0 => sum * f64::INFINITY,
            (DataType::F32 | DataType::Bf16, sum) if (sum as f32).is_infinite() => {
                sum * f64::INFINITY
            }
            (_, sum) => sum,
        };
        match self.class {
            _ if is_same(found, expected) => true,
            // The maximum of a window that misses the input is finite on oneDNN.
            Class::Layer if self.backend == Backend::OneDnn && result == f64::NEG_INFINITY => {
                found < -1e38
            }
            // An index that is nearly right is wrong.
            Class::Layer
                if matches!(self.data_type, DataType::I32 | DataType::U32 | DataType::I64) =>
            {
                false
            }
            Class::Layer => {
                result.is_finite() && Bounds::exactly(result + old).admits(found, self.data_type)
            }
            Class::Rounded => {
                let arithmetic = (result.abs() + self.size_of_terms) * self.error;
                (found - expected).abs() <= self.rounding(expected) + arithmetic
            }
            Class::Copy | Class::Exact => false,
        }
    }

    /// The error of one rounding into the output's type.
    fn rounding(&self, value: f64) -> f64 {
        match self.data_type {
            DataType::F64 => value.abs() * f64::EPSILON / 2.0,
            DataType::F32 => value.abs() * 2_f64.powi(-24),
            DataType::F16 => value.abs() * 2_f64.powi(-11) + 2_f64.powi(-25),
            _ => value.abs() * 2_f64.powi(-8),
        }
    }
}
