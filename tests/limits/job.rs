//! Small computations with known results, each large enough to start a team of threads.

use std::iter::zip;

use onednn::primitive::{self, FormatTag, MemoryDesc, Operation, Primitive};
use onednn::{
    Activation, Concat, Context, DataType, Output, Pass, Plan, Prelu, Result, Softmax, TensorMut,
    TensorRef,
};
use onednn_test_support::primitive::execute;

use crate::samples::{sample, softmax};

const ROWS: usize = 64;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Softmax,
    Tanh,
    Concat,
    /// A sum over the threads' shares.
    SlopeGradient,
    SoftmaxPrimitive,
}

const KINDS: [Kind; 5] =
    [Kind::Softmax, Kind::Tanh, Kind::Concat, Kind::SlopeGradient, Kind::SoftmaxPrimitive];

pub enum Prepared {
    Plan(Plan),
    Primitive(Primitive),
}

pub struct Job {
    kind: Kind,
    columns: usize,
    x: Vec<f32>,
    expected: Vec<f64>,
}

impl Job {
    /// One job of each kind. Each `variant` has dims of its own.
    pub fn each_kind(variant: usize) -> [Self; 5] {
        KINDS.map(|kind| Self::new(kind, 768 + variant))
    }

    fn new(kind: Kind, columns: usize) -> Self {
        let x: Vec<_> = (0..ROWS * columns).map(sample).collect();
        let expected = match kind {
            Kind::Softmax | Kind::SoftmaxPrimitive => {
                x.chunks(columns).flat_map(|row| softmax(row.iter().copied(), 1)).collect()
            }
            Kind::Tanh => x.iter().map(|x| x.tanh()).collect(),
            Kind::Concat => x.chunks(columns).flat_map(|row| row.repeat(2)).collect(),
            Kind::SlopeGradient => (0..columns)
                .map(|first| x[first..].iter().step_by(columns).map(|x| x.min(0.0) * x).sum())
                .collect(),
        };
        Self { kind, columns, x: x.iter().map(|&x| x as f32).collect(), expected }
    }

    /// Runs through the context's cache, and compares the result.
    pub fn check(&self, context: &Context) {
        self.try_check(context).unwrap();
    }

    pub fn try_check(&self, context: &Context) -> Result<()> {
        self.compare(|y| {
            self.with_tensors(y, |inputs, outputs| {
                let x = &inputs[0];
                let y = outputs.pop().unwrap();
                match self.kind {
                    Kind::Softmax => Softmax::new(1).context(context).forward(x, y),
                    Kind::Tanh => Activation::Tanh.context(context).forward(x, y),
                    Kind::Concat => Concat::new(1).context(context).forward(inputs, y),
                    Kind::SlopeGradient => {
                        let dx = outputs.remove(0);
                        Prelu::new().context(context).backward(x, &inputs[1], x, dx, y)
                    }
                    Kind::SoftmaxPrimitive => Ok(()),
                }
            })?;
            match self.kind {
                Kind::SoftmaxPrimitive => execute(&self.primitive(context)?, &self.x, y),
                _ => Ok(()),
            }
        })
    }

    pub fn prepare(&self, context: &Context) -> Prepared {
        let plan = |inputs: &[TensorRef<'_>], outputs: &mut Vec<Output<'_>>| {
            Ok(Prepared::Plan(match self.kind {
                Kind::Softmax => {
                    Softmax::new(1).context(context).plan(Pass::Forward, inputs, outputs)?
                }
                Kind::Tanh => {
                    Activation::Tanh.context(context).plan(Pass::Forward, inputs, outputs)?
                }
                Kind::Concat => {
                    Concat::new(1).context(context).plan(Pass::Forward, inputs, outputs)?
                }
                Kind::SlopeGradient => {
                    Prelu::new().context(context).plan(Pass::Backward, inputs, outputs)?
                }
                Kind::SoftmaxPrimitive => return self.primitive(context).map(Prepared::Primitive),
            }))
        };
        self.with_tensors(&mut vec![0.0; self.expected.len()], plan).unwrap()
    }

    /// Runs what [`prepare`](Self::prepare) gave, and compares the result.
    pub fn check_prepared(&self, prepared: &Prepared) {
        self.compare(|y| match prepared {
            Prepared::Plan(plan) => {
                self.with_tensors(y, |inputs, outputs| plan.run(inputs, outputs))
            }
            Prepared::Primitive(primitive) => execute(primitive, &self.x, y),
        })
        .unwrap();
    }

    fn primitive(&self, context: &Context) -> Result<Primitive> {
        let desc = MemoryDesc::new(&[ROWS, self.columns], DataType::F32, FormatTag::AB)?;
        let algorithm = primitive::SoftmaxAlgorithm::Accurate;
        context.primitive(&Operation::softmax_forward(algorithm, &desc, &desc, 1))
    }

    fn with_tensors<R>(
        &self,
        y: &mut [f32],
        work: impl FnOnce(&[TensorRef<'_>], &mut Vec<Output<'_>>) -> Result<R>,
    ) -> Result<R> {
        let x = TensorRef::new(&self.x, &[ROWS, self.columns])?;
        let (inputs, mut outputs, rows) = match self.kind {
            Kind::Concat => (vec![x, x], vec![], ROWS),
            Kind::SlopeGradient => {
                (vec![x, x.narrow(0, 0, 1)?, x], vec![Output::skip(x.dims())], 1)
            }
            _ => (vec![x], vec![], ROWS),
        };
        let dims = [rows, y.len() / rows];
        outputs.push(TensorMut::new(y, &dims)?.into());
        work(&inputs, &mut outputs)
    }

    fn compare(&self, compute: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
        let mut y = vec![f32::NAN; self.expected.len()];
        compute(&mut y)?;
        for (index, (&found, &expected)) in zip(&y, &self.expected).enumerate() {
            let is_close = (f64::from(found) - expected).abs() <= 1e-5 * expected.abs();
            assert!(is_close, "{:?} has {found} for {expected} at {index}", self.kind);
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
