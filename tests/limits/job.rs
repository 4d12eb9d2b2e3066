//! Small computations with known results, each large enough to start a team of threads.

use std::iter::zip;

use onednn::primitive::{FormatTag, MemoryDesc, Operation, Primitive, SoftmaxAlgorithm};
use onednn::{Activation, Context, DataType, Output, Pass, Plan, Result, TensorMut, TensorRef};
use onednn_catalog::array::volume;
use onednn_catalog::{Array, Arrays, Call, Op, Operand, Problem};
use onednn_test_support::primitive::execute;

use crate::samples::sample;

const ROWS: usize = 64;

pub enum Prepared {
    Plan(Plan),
    Primitive(Primitive),
}

/// A pass of which only the last output is wanted.
pub struct Job {
    problem: Problem,
    pass: Pass,
    /// Whether it is a softmax that runs as a primitive.
    is_primitive: bool,
    /// Every input is the start of this.
    data: Vec<f32>,
    expected: Array,
}

impl Job {
    /// One job of each kind. Each `variant` has dims of its own.
    pub fn each_kind(variant: usize) -> [Self; 5] {
        let columns = 768 + variant;
        let softmax = || Self::new(Op::softmax(1, false), Pass::Forward, columns);
        [
            softmax(),
            Self::new(Op::Activation(Activation::Tanh), Pass::Forward, columns),
            Self::new(Op::concat(1, &[1, 1]), Pass::Forward, 2 * columns),
            // The gradient of the slope is a sum over the threads' shares.
            Self::new(Op::prelu(0b01), Pass::Backward, columns),
            Self { is_primitive: true, ..softmax() },
        ]
    }

    fn new(op: Op, pass: Pass, columns: usize) -> Self {
        let problem = Problem::new(op, &[ROWS, columns]);
        let data = Vec::from_iter((0..ROWS * columns).map(sample));
        let input = |Operand { name, dims, .. }| {
            (name, Array { values: data[..volume(&dims)].to_vec(), dims })
        };
        let inputs = Arrays::from_iter(problem.inputs(pass).into_iter().map(input));
        let expected = problem.reference(problem.outputs(pass).last().unwrap().name, &inputs);
        let data = data.iter().map(|&x| x as f32).collect();
        Self { problem, pass, is_primitive: false, data, expected }
    }

    /// Runs through the context's cache, and compares the result.
    pub fn check(&self, context: &Context) {
        self.try_check(context).unwrap();
    }

    pub fn try_check(&self, context: &Context) -> Result<()> {
        self.compare(|y| match self.is_primitive {
            true => execute(&self.primitive(context)?, &self.data, y),
            false => self.call(context).run(&mut self.outputs(y)),
        })
    }

    pub fn prepare(&self, context: &Context) -> Prepared {
        if self.is_primitive {
            return Prepared::Primitive(self.primitive(context).unwrap());
        }
        let mut y = vec![0.0; self.expected.values.len()];
        Prepared::Plan(self.call(context).plan(&self.outputs(&mut y)).unwrap())
    }

    /// Runs what [`prepare`](Self::prepare) gave, and compares the result.
    pub fn check_prepared(&self, prepared: &Prepared) {
        let inputs = Vec::from_iter(self.problem.inputs(self.pass).iter().map(|it| self.view(it)));
        self.compare(|y| match prepared {
            Prepared::Plan(plan) => plan.run(&inputs, &mut self.outputs(y)),
            Prepared::Primitive(primitive) => execute(primitive, &self.data, y),
        })
        .unwrap();
    }

    fn primitive(&self, context: &Context) -> Result<Primitive> {
        let desc = MemoryDesc::new(&self.problem.dims, DataType::F32, FormatTag::AB)?;
        context.primitive(&Operation::softmax_forward(SoftmaxAlgorithm::Accurate, &desc, &desc, 1))
    }

    fn view(&self, input: &Operand) -> TensorRef<'_> {
        TensorRef::new(&self.data, &input.dims).unwrap()
    }

    fn call<'a>(&'a self, context: &'a Context) -> Call<'a> {
        let views =
            self.problem.inputs(self.pass).iter().map(|it| (it.name, self.view(it))).collect();
        self.problem.call(self.pass, &views, context).unwrap()
    }

    fn outputs<'a>(&self, y: &'a mut [f32]) -> Vec<Output<'a>> {
        let skipped = self.pass.is_backward().then(|| Output::skip(&self.problem.dims));
        skipped
            .into_iter()
            .chain([TensorMut::new(y, &self.expected.dims).unwrap().into()])
            .collect()
    }

    fn compare(&self, compute: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
        let mut y = vec![f32::NAN; self.expected.values.len()];
        compute(&mut y)?;
        for (index, (&found, &expected)) in zip(&y, &self.expected.values).enumerate() {
            let is_close = (f64::from(found) - expected).abs() <= 1e-5 * expected.abs();
            assert!(is_close, "{:?} has {found} for {expected} at {index}", self.problem);
        }
        Ok(())
    }
}

/// Jobs, each with what a context prepared for it.
pub struct Batch(Vec<(Job, Prepared)>);

impl Batch {
    pub fn new(context: &Context) -> Self {
        let prepare = |job: Job| {
            let prepared = job.prepare(context);
            (job, prepared)
        };
        Self(Job::each_kind(0).map(prepare).into())
    }

    pub fn check(&self) {
        self.0.iter().for_each(|(job, prepared)| job.check_prepared(prepared));
    }
}
