//! Runs one combination, and checks everything that it must and must not have written.

use std::iter::zip;
use std::thread;

use fastrand::Rng;
use onednn::{Backend, Context, DataType, Error, Pass, Plan};

use super::operator::is_forward;
use super::{Arrangement, Fixture, LossOp, Op, Reduction, Request};
use crate::array::Array;
use crate::contexts::CONTEXTS;
use crate::guarded::Edge;

/// What `docs/safety.md` promises to be enough.
const STACK_SIZE: usize = 128 << 10;

/// Each list gives a choice for every tensor in turn, and starts over when it runs out.
#[derive(Clone, Debug)]
pub struct Case {
    pub op: Op,
    pub pass: Pass,
    pub dims: Vec<usize>,
    pub input_types: Vec<DataType>,
    pub output_types: Vec<DataType>,
    pub inputs: Vec<Arrangement>,
    pub outputs: Vec<Arrangement>,
    pub requests: Vec<Request>,
}

fn pick<T>(choices: &[T], index: usize) -> &T {
    &choices[index % choices.len()]
}

impl Case {
    /// Plain f32, overwritten.
    pub fn new(op: &Op, pass: Pass, dims: &[usize]) -> Self {
        Self {
            op: op.clone(),
            pass,
            dims: dims.to_vec(),
            input_types: vec![DataType::F32],
            output_types: vec![DataType::F32],
            inputs: vec![Arrangement::plain()],
            outputs: vec![Arrangement::plain()],
            requests: vec![Request::Overwrite],
        }
    }

    pub fn typed(self, data_type: DataType) -> Self {
        Self { input_types: vec![data_type], output_types: vec![data_type], ..self }
    }

    pub fn arranged(self, inputs: &Arrangement, outputs: &Arrangement) -> Self {
        Self { inputs: vec![inputs.clone()], outputs: vec![outputs.clone()], ..self }
    }

    pub fn request(self, request: Request) -> Self {
        Self { requests: vec![request], ..self }
    }

    /// The inputs, the outputs, and the right results.
    pub fn fixtures(&self) -> (Vec<Fixture>, Vec<(Fixture, Request)>, Vec<Array>) {
        let mut rng = Rng::with_seed(self.dims.iter().sum::<usize>() as u64);
        let arrays = self.op.inputs(self.pass, &self.dims, &mut rng);
        let replaced = self.op.replaced(self.pass);
        let input = |(index, array)| {
            let data_type = match self.op.own_types(self.pass, index) {
                [] => *pick(&self.input_types, index),
                // Each type gets its turn among the cases.
                own => *pick(own, self.dims.iter().sum::<usize>() + self.input_types[0] as usize),
            };
            Fixture::holding(
                array,
                data_type,
                if replaced == Some(index) { &self.outputs[0] } else { pick(&self.inputs, index) },
            )
        };
        let mut inputs: Vec<_> = arrays.iter().enumerate().map(input).collect();
        let results = self.op.expected(
            self.pass,
            &self.dims,
            &inputs.iter().map(Fixture::read).collect::<Vec<_>>(),
        );

        let output = |(index, result): (usize, &Array)| {
            let (data_type, arrangement) =
                (*pick(&self.output_types, index), pick(&self.outputs, index));
            match (replaced.filter(|_| index == 0), *pick(&self.requests, index)) {
                (Some(replaced), _) => (inputs.remove(replaced), Request::Overwrite),
                (None, Request::Accumulate) => {
                    let old = Array::from_fn(&result.dims, |_| rng.i32(-8..=8).into());
                    (Fixture::holding(&old, data_type, arrangement), Request::Accumulate)
                }
                (None, request) => (Fixture::new(&result.dims, data_type, arrangement), request),
            }
        };
        let outputs = results.iter().enumerate().map(output).collect();
        inputs.iter_mut().for_each(Fixture::freeze);
        (inputs, outputs, results)
    }

    /// Returns the plan that ran, or `None` if `Backend::OneDnn` refused as documented.
    pub fn check(&self, context: &Context) -> Option<Plan> {
        Trial::new(self).check(context)
    }

    /// Returns how many backends ran the case.
    pub fn check_on_every_backend(&self) -> usize {
        let mut trial = Trial::new(self);
        CONTEXTS.iter().filter_map(|context| trial.check(context)).count()
    }

    /// Checks with every tensor against a protected page, and read-only inputs. Returns whether
    /// every context ran the case.
    pub fn check_between_guards(&self, contexts: &[&Context], edges: &[Edge]) -> bool {
        let between_guards = |&edge: &Edge| {
            let mut case = self.clone();
            let arrangements = case.inputs.iter_mut().chain(&mut case.outputs);
            arrangements.for_each(|arrangement| arrangement.edge = Some(edge));
            case
        };
        let cases = Vec::from_iter(edges.iter().map(between_guards));
        let mut trials = Vec::from_iter(cases.iter().map(Trial::new));
        // A new thread gets new scratch, of just the size that its first plan asks for.
        let on_new_thread = |context: &&Context| {
            let check = || trials.iter_mut().filter_map(|trial| trial.check(context)).count();
            let builder = thread::Builder::new().stack_size(STACK_SIZE);
            thread::scope(|scope| builder.spawn_scoped(scope, check).unwrap().join().unwrap())
        };
        contexts.iter().map(on_new_thread).sum::<usize>() == contexts.len() * edges.len()
    }

    pub fn run(
        &self,
        context: &Context,
        inputs: &[Fixture],
        outputs: &mut [(Fixture, Request)],
    ) -> onednn::Result<Plan> {
        let inputs: Vec<_> = inputs.iter().map(Fixture::view).collect();
        let mut outputs: Vec<_> =
            outputs.iter_mut().map(|(fixture, request)| (fixture.view_mut(), *request)).collect();
        self.op.call(context, self.pass, &inputs, &mut outputs)?;
        let outputs: Vec<_> =
            outputs.iter_mut().map(|(tensor, request)| request.of(tensor)).collect();
        self.op.plan(context, self.pass, &inputs, &outputs)
    }

    pub(super) fn may_be_unsupported(&self, context: &Context) -> bool {
        let types = || self.input_types.iter().chain(&self.output_types);
        let converts = types().any(|&data_type| data_type != self.input_types[0]);
        let computes =
            !self.op.only_copies() || converts || self.requests.contains(&Request::Accumulate);
        let has = |wanted| types().any(|&data_type| data_type == wanted);
        let is_conversion_without_f32 = match self.op {
            Op::Reorder => converts && !has(DataType::F32),
            // The gradient of a sum is a reorder, and so is a sum that adds one term.
            Op::Sum(terms) => {
                (self.pass == Pass::Backward || terms <= 2)
                    && has(DataType::Bf16)
                    && has(DataType::F16)
            }
            _ => false,
        };
        let lacks_type = [DataType::F64, DataType::I32, DataType::I64].into_iter().any(has)
            || is_conversion_without_f32;
        let has_many_slope_runs = matches!(self.op, Op::Prelu(_)) && self.dims.len() > 4;
        context.backend() == Backend::OneDnn
            && (!self.op.is_in_onednn(self.pass) || (computes && lacks_type) || has_many_slope_runs)
    }

    /// For a result and what is expected of the output: one rounding into the output's type, and
    /// the error of the arithmetic.
    fn tolerance(&self, data_type: DataType, in_f64: bool) -> impl Fn(f64, f64) -> f64 {
        let (half_ulp, smallest) = match data_type {
            DataType::F64 => (f64::EPSILON / 2.0, 0.0),
            DataType::F32 => (2_f64.powi(-24), 0.0),
            DataType::F16 => (2_f64.powi(-11), 2_f64.powi(-25)),
            _ => (2_f64.powi(-8), 0.0),
        };
        // Sums of terms that cancel err in proportion to the terms, not to the result.
        let volume = self.dims.iter().product::<usize>() as f64;
        let magnitude = match self.op {
            Op::Softmax(softmax) if is_forward(self.pass) && !softmax.is_log => 0.0,
            Op::Softmax(softmax) => 3.0 / softmax.temperature.min(1.0),
            Op::Prelu(_) => volume.sqrt(),
            Op::Arithmetic(_) if !is_forward(self.pass) => 3.0 + volume.sqrt(),
            Op::Loss(LossOp { reduction: Reduction::Mean, axis, .. }) => {
                3.0 * self.dims[axis] as f64 / volume.max(1.0)
            }
            _ => 3.0,
        };
        let (is_exact, error) = (self.op.is_exact(), if in_f64 { 1e-12 } else { 5e-6 });
        move |result, expected| match is_exact {
            true => 0.0,
            false => half_ulp * expected.abs() + smallest + (result.abs() + magnitude) * error,
        }
    }
}

/// A case with its tensors and its right results, which serve for any number of contexts.
struct Trial<'a> {
    case: &'a Case,
    inputs: Vec<Fixture>,
    outputs: Vec<(Fixture, Request)>,
    results: Vec<Array>,
    inputs_before: Vec<Vec<u8>>,
    outputs_before: Vec<(Vec<u8>, Array)>,
}

impl<'a> Trial<'a> {
    fn new(case: &'a Case) -> Self {
        let (inputs, outputs, results) = case.fixtures();
        let inputs_before = inputs.iter().map(|input| input.bytes().to_vec()).collect();
        let outputs_before =
            outputs.iter().map(|(output, _)| (output.bytes().to_vec(), output.read())).collect();
        Self { case, inputs, outputs, results, inputs_before, outputs_before }
    }

    fn check(&mut self, context: &Context) -> Option<Plan> {
        let Self { case, inputs, outputs, results, inputs_before, outputs_before } = self;
        let outcome = case.run(context, inputs, outputs);
        let label = format_args!("on {}, {case:?}: {outcome:?}", context.backend());
        assert!(inputs.iter().map(Fixture::bytes).eq(&*inputs_before), "an input changed {label}");
        let in_f64 = inputs.iter().chain(outputs.iter().map(|(output, _)| output)).all(|fixture| {
            !matches!(fixture.data_type, DataType::F32 | DataType::Bf16 | DataType::F16)
        });
        for (((output, request), (bytes, old)), result) in
            zip(zip(outputs, outputs_before), results)
        {
            if outcome.is_err() || *request == Request::Skip {
                assert!(output.bytes() == bytes, "an output was touched {label}");
                continue;
            }
            assert!(
                output.surroundings_are_right(),
                "a gap was written, or padding left dirty {label}"
            );
            let tolerance = case.tolerance(output.data_type, in_f64);
            for (position, found) in output.read().values.into_iter().enumerate() {
                let result = result.values[position];
                let old = if *request == Request::Accumulate { old.values[position] } else { 0.0 };
                let expected = in_range(output.data_type, result + old);
                assert!(
                    found == expected
                        || (found.is_nan() && expected.is_nan())
                        || (found - expected).abs() <= tolerance(result, expected),
                    "element {position} is {found}, not {expected} {label}"
                );
            }
            output.restore(bytes);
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

fn in_range(data_type: DataType, value: f64) -> f64 {
    match data_type {
        DataType::U8 => value.max(0.0),
        DataType::F16 if value.abs() >= 65_520.0 => value * f64::INFINITY,
        _ => value,
    }
}
