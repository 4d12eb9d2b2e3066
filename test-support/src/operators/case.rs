//! One pass of a problem, with a type, a layout and a request for each tensor.

use std::collections::BTreeMap;
use std::thread;

use onednn::{Backend, Context, DataType, Output, Pass, Plan};
use onednn_catalog::name::{DY, INDICES, X};
use onednn_catalog::{
    Array, Arrays, Class, Contents, Name, Op, Operand, Over, Problem, Random, Source, Views,
};

use super::packed::Packed;
use super::trial::Trial;
use super::{Arrangement, Fixture};
use crate::contexts::CONTEXTS;
use crate::guarded::Edge;

/// What `docs/safety.md` promises to be enough.
const STACK_SIZE: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Overwrite,
    Accumulate,
    Skip,
}

impl Request {
    pub const ALL: [Self; 3] = [Self::Overwrite, Self::Accumulate, Self::Skip];
}

/// Each list gives a choice for every tensor in turn, and starts over when it runs out.
#[derive(Clone, Debug)]
pub struct Case {
    pub problem: Problem,
    pub pass: Pass,
    pub input_types: Vec<DataType>,
    pub output_types: Vec<DataType>,
    pub inputs: Vec<Arrangement>,
    pub outputs: Vec<Arrangement>,
    pub requests: Vec<Request>,
    /// Whether any weights are packed.
    pub is_packed: bool,
    /// One in so many elements of the data is NaN or infinite.
    pub special_share: Option<usize>,
}

pub struct Fixtures {
    /// In place, the one that is replaced is among the outputs only.
    pub inputs: BTreeMap<Name, Fixture>,
    pub outputs: Vec<(Fixture, Request)>,
    /// The right result for each output that has a reference.
    pub results: Vec<Option<Array>>,
}

fn pick<T>(choices: &[T], index: usize) -> &T {
    &choices[index % choices.len()]
}

impl Case {
    pub fn new(op: &Op, pass: Pass, dims: &[usize]) -> Self {
        Self::of(&Problem::new(op.clone(), dims), pass)
    }

    /// Plain f32, overwritten.
    pub fn of(problem: &Problem, pass: Pass) -> Self {
        Self {
            problem: problem.clone(),
            pass,
            input_types: vec![DataType::F32],
            output_types: vec![DataType::F32],
            inputs: vec![Arrangement::plain()],
            outputs: vec![Arrangement::plain()],
            requests: vec![Request::Overwrite],
            is_packed: false,
            special_share: None,
        }
    }

    pub fn each_pass(op: &Op, dims: &[usize]) -> Vec<Self> {
        op.passes().into_iter().map(|pass| Self::new(op, pass, dims)).collect()
    }

    pub fn typed(self, data_type: DataType) -> Self {
        self.converting(data_type, data_type)
    }

    pub fn converting(self, from: DataType, to: DataType) -> Self {
        Self { input_types: vec![from], output_types: vec![to], ..self }
    }

    pub fn arranged(self, inputs: &Arrangement, outputs: &Arrangement) -> Self {
        Self { inputs: vec![inputs.clone()], outputs: vec![outputs.clone()], ..self }
    }

    pub fn request(self, request: Request) -> Self {
        Self { requests: vec![request], ..self }
    }

    pub fn fixtures(&self) -> Fixtures {
        let Self { problem, pass, .. } = self;
        let random = &mut Random::seeded(problem.dims.iter().sum::<usize>() as u64);
        let mut inputs = self.input_fixtures(random);
        let values = Arrays::from_iter(inputs.iter().map(|(&name, input)| (name, input.read())));
        let mut replaced = problem.op.replaced(*pass).map(|at| problem.inputs(*pass)[at].name);

        let (mut outputs, mut results) = (Vec::new(), Vec::new());
        for (index, output) in problem.outputs(*pass).iter().enumerate() {
            let data_type = self.type_of(output, *pick(&self.output_types, index));
            let (arrangement, has_values) = (pick(&self.outputs, index), output.name != INDICES);
            let blank = || Fixture::new(&output.dims, data_type, arrangement);
            outputs.push(match (replaced.take(), *pick(&self.requests, index)) {
                (Some(name), _) => (inputs.remove(&name).unwrap(), Request::Overwrite),
                (None, Request::Accumulate) if output.contents.types().is_empty() => {
                    // Every type holds these exactly.
                    let class = if self.is_layer() { Class::Layer } else { Class::Exact };
                    let old = Array::from_fn(&output.dims, |_| class.draw(Contents::Data, random));
                    (Fixture::holding(&old, data_type, arrangement), Request::Accumulate)
                }
                (None, Request::Skip) => (blank(), Request::Skip),
                (None, _) => (blank(), Request::Overwrite),
            });
            results.push(has_values.then(|| problem.reference(output.name, &values)));
        }
        inputs.values_mut().for_each(Fixture::freeze);
        Fixtures { inputs, outputs, results }
    }

    fn input_fixtures(&self, random: &mut Random) -> BTreeMap<Name, Fixture> {
        let (problem, inputs) = (&self.problem, self.problem.inputs(self.pass));
        // A norm over rows gets any statistics, which shows that it does not find its own.
        let takes_any = matches!(problem.op, Op::Norm(norm) if norm.over != Over::Batch);
        let is_computed = |input: &Operand| input.source == Source::Saved && !takes_any;
        let mut forward = Arrays::new();
        if inputs.iter().any(is_computed) {
            let drawn = |input: Operand| (input.name, self.draw(&input, random));
            forward.extend(problem.inputs(problem.saving_pass()).into_iter().map(drawn));
        }
        let fixture = |(index, input): (usize, &Operand)| {
            let values = match forward.get(&input.name) {
                Some(values) => values.clone(),
                // The statistics of no elements are NaN.
                None if is_computed(input) => problem
                    .reference(input.name, &forward)
                    .map(|value| if value.is_nan() { 1.0 } else { value }),
                None => self.draw(input, random),
            };
            let is_replaced = problem.op.replaced(self.pass) == Some(index);
            let arrangement =
                if is_replaced { &self.outputs[0] } else { pick(&self.inputs, index) };
            let data_type = self.type_of(input, *pick(&self.input_types, index));
            let fixture = Fixture::holding(&values, data_type, arrangement);
            // A type rounds the values, and a layout may repeat them.
            forward.entry(input.name).and_modify(|values| *values = fixture.read());
            (input.name, fixture)
        };
        inputs.iter().enumerate().map(fixture).collect()
    }

    fn draw(&self, input: &Operand, random: &mut Random) -> Array {
        const SPECIAL: [f64; 4] = [f64::NAN, f64::INFINITY, -f64::INFINITY, -f64::INFINITY];
        let mut array = self.problem.draw(input, random);
        // Where a gradient multiplies dy by a slope of 0, nothing is promised of a dy that is not finite.
        let only_moves_dy = !matches!(self.problem.op, Op::Reduce(_));
        let is_data = input.name.kind() == X || (input.name == DY && only_moves_dy);
        if let Some(share) = self.special_share.filter(|_| is_data) {
            for value in &mut array.values {
                *value = if random.one_in(share) { random.pick(&SPECIAL) } else { *value };
            }
        }
        array
    }

    fn type_of(&self, operand: &Operand, of_data: DataType) -> DataType {
        match operand.contents.types() {
            [] => of_data,
            // Each type gets its turn among the cases.
            own => {
                *pick(own, self.problem.dims.iter().sum::<usize>() + self.input_types[0] as usize)
            }
        }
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
        let cases = Vec::from_iter(edges.iter().map(|&edge| self.clone().guarded(edge)));
        let mut trials = Vec::from_iter(cases.iter().map(Trial::new));
        // A new thread gets new scratch, of just the size that its first plan asks for.
        let on_new_thread = |context: &&Context| {
            let check = || trials.iter_mut().filter_map(|trial| trial.check(context)).count();
            let builder = thread::Builder::new().stack_size(STACK_SIZE);
            thread::scope(|scope| builder.spawn_scoped(scope, check).unwrap().join().unwrap())
        };
        contexts.iter().map(on_new_thread).sum::<usize>() == contexts.len() * edges.len()
    }

    pub fn guarded(mut self, edge: Edge) -> Self {
        self.inputs.iter_mut().chain(&mut self.outputs).for_each(|each| each.edge = Some(edge));
        self
    }

    /// Runs the pass with the settings of `op`, which may be flawed, and returns its plan.
    pub fn run_as(
        &self,
        op: &Op,
        context: &Context,
        inputs: &BTreeMap<Name, Fixture>,
        outputs: &mut [(Fixture, Request)],
    ) -> onednn::Result<Plan> {
        let mut views = Views::from_iter(inputs.iter().map(|(&name, input)| (name, input.view())));
        let packed = if self.is_packed { Packed::of(&views) } else { Packed::default() };
        packed.replace_in(&mut views);
        let mut call = self.problem.call(self.pass, &views, context).unwrap();
        call.operator = op.operator(&views, context).unwrap();

        let mut tensors = Vec::from_iter(outputs.iter_mut().map(|(it, how)| (it.view_mut(), *how)));
        let mut outputs = Vec::from_iter(tensors.iter_mut().map(|(tensor, how)| match how {
            Request::Overwrite => tensor.overwrite(),
            Request::Accumulate => tensor.accumulate(),
            Request::Skip => Output::skip(tensor.dims()),
        }));
        call.run(&mut outputs)?;
        call.plan(&outputs)
    }

    pub(super) fn is_layer(&self) -> bool {
        self.problem.op.class() == Class::Layer
    }

    pub(super) fn may_be_unsupported(&self, context: &Context) -> bool {
        let Problem { op, dims } = &self.problem;
        let types = || self.input_types.iter().chain(&self.output_types);
        let converts = types().any(|&data_type| data_type != self.input_types[0]);
        let computes =
            op.class() != Class::Copy || converts || self.requests.contains(&Request::Accumulate);
        let has = |wanted| types().any(|&data_type| data_type == wanted);
        let is_conversion_without_f32 = match op {
            Op::Reorder => converts && !has(DataType::F32),
            // The gradient of a sum is a reorder, and so is a sum that adds one term.
            Op::Sum(sum) => {
                (self.pass == Pass::Backward || sum.terms <= 2)
                    && has(DataType::Bf16)
                    && has(DataType::F16)
            }
            _ => false,
        };
        let lacks_type =
            [DataType::F64, DataType::I32, DataType::U32, DataType::I64].into_iter().any(has)
                || is_conversion_without_f32;
        let has_many_slope_runs = matches!(op, Op::Prelu(_)) && dims.len() > 4;
        context.backend() == Backend::OneDnn
            && (!op.is_in_onednn(self.pass) || (computes && lacks_type) || has_many_slope_runs)
    }
}
