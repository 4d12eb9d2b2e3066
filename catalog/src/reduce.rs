//! Reductions along some axes.

use std::iter::zip;

use onednn::Pass::{Backward, Forward};

use crate::array::{resolve, sources, sum_to, volume};
use crate::name::*;
use crate::{
    Arrays, Class, Description, Op, Operand, Problem, Random, Settings, Signature, Sizes, Spelling,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Sum,
    Mean,
    Max,
    Min,
    /// Only oneDNN's primitive has it.
    Product,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReduceOp {
    pub fold: Fold,
    /// An empty list means all.
    pub axes: Vec<isize>,
    pub keep_dims: bool,
}

/// `reduce_sum`, `reduce_mean`, `reduce_max` and `reduce_min` take `axes` and the flag `keep_dims`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let fold = match name {
        "reduce_sum" => Fold::Sum,
        "reduce_mean" => Fold::Mean,
        "reduce_max" => Fold::Max,
        "reduce_min" => Fold::Min,
        _ => return None,
    };
    let axes = settings.values.get("axes")?.iter().map(|&axis| axis as isize).collect();
    let reduce = ReduceOp { fold, axes, keep_dims: settings.has("keep_dims") };
    Some(Problem::new(Op::Reduce(reduce), settings.dims_of(X)?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let last = if sizes.is_for_call() { Fold::Sum } else { Fold::Product };
    let fold = sizes.random.pick(&[Fold::Sum, Fold::Mean, Fold::Max, Fold::Min, last]);
    let (mut x, random) = (sizes.tensor(), &mut sizes.random);
    if fold != Fold::Sum {
        x.iter_mut().for_each(|dim| *dim = (*dim).max(1));
    }
    let axis = random.below(x.len());
    x[axis] = x[axis].max(2) * if random.one_in(10) { 300 } else { 1 };
    let reduces_tail = random.one_in(2);
    let is_reduced = |&other: &usize| {
        other == axis || (other > axis && reduces_tail) || random.one_in(4) || x[other] == 1
    };
    let axes = Vec::from_iter((0..x.len()).filter(is_reduced).map(|axis| axis as isize));
    Problem::reduction(fold, &x, &axes)
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    [Fold::Sum, Fold::Max].map(|fold| Problem::reduction(fold, &x, &[0, 2, 3])).into()
}

impl Problem {
    /// One that keeps its dims.
    pub fn reduction(fold: Fold, x: &[usize], axes: &[isize]) -> Self {
        Self::new(Op::Reduce(ReduceOp { fold, axes: axes.to_vec(), keep_dims: true }), x)
    }
}

impl ReduceOp {
    fn reduced(&self, x: &[usize], keep_dims: bool) -> Vec<usize> {
        let is_listed = |axis| self.axes.iter().any(|&listed| resolve(listed, x) == axis);
        let dim = |(axis, &dim): (usize, &usize)| match self.axes.is_empty() || is_listed(axis) {
            true => keep_dims.then_some(1),
            false => Some(dim),
        };
        x.iter().enumerate().filter_map(dim).collect()
    }
}

impl Description for ReduceOp {
    fn family(&self) -> &'static str {
        "reduce"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        const { &[Signature::new(Forward, &[X], &[Y]), Signature::new(Backward, &[X, DY], &[DX])] }
    }

    fn spelling(&self) -> Spelling {
        let kind = match self.fold {
            Fold::Sum => "SUM_OVER",
            Fold::Mean => "MEAN_OVER",
            Fold::Max => "MAX_OVER",
            Fold::Min => "MIN_OVER",
            Fold::Product => panic!("only a primitive multiplies along an axis"),
        };
        Spelling::of(kind).integers(c"axes", &self.axes).integer(c"keep_dims", self.keep_dims)
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        vec![Operand::data(X, x), Operand::data(Y, &self.reduced(x, self.keep_dims))]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        use onednn::Reduce;

        let reduce = match self.fold {
            Fold::Sum => Reduce::sum(&self.axes),
            Fold::Mean => Reduce::mean(&self.axes),
            Fold::Max => Reduce::max(&self.axes),
            Fold::Min => Reduce::min(&self.axes),
            Fold::Product => return None,
        };
        Some(Box::new(if self.keep_dims { reduce.keep_dims() } else { reduce }.context(context)))
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let (start, join): (f64, fn(f64, f64) -> f64) = match self.fold {
            Fold::Sum | Fold::Mean => (0.0, |a, b| a + b),
            Fold::Max => (f64::NEG_INFINITY, |a, b| if b > a || b.is_nan() { b } else { a }),
            Fold::Min => (f64::INFINITY, |a, b| if b < a || b.is_nan() { b } else { a }),
            Fold::Product => (1.0, |a, b| a * b),
        };
        let lanes = self.reduced(dims, true);
        let elements = || zip(inputs[&X].iter(), sources(&lanes, dims));
        let mut y = vec![start; volume(&lanes)];
        elements().for_each(|(x, lane)| y[lane] = join(y[lane], x));
        if output == Y {
            let divisor = if self.fold == Fold::Mean { volume(dims) / y.len().max(1) } else { 1 };
            return y.into_iter().map(|y| y / divisor as f64).collect();
        }
        // Elements that tie for an extreme share its gradient, as all do that of a mean.
        let shares = |x: f64, lane: usize| f64::from(start.is_finite() || x == y[lane]);
        let sharers = match self.fold {
            Fold::Sum => vec![1.0; y.len()],
            _ => sum_to(&lanes, dims, elements().map(|(x, lane)| shares(x, lane))),
        };
        let dy = &inputs[&DY].values;
        elements().map(|(x, lane)| shares(x, lane) * dy[lane] / sharers[lane]).collect()
    }

    /// A long product must neither vanish nor overflow.
    fn draw(&self, input: &Operand, random: &mut Random) -> f64 {
        match self.fold {
            Fold::Product => {
                random.pick(&[-1.0, 1.0]) * (1.0 + f64::from(random.one_in(64)) / 16.0)
            }
            _ => Class::Layer.draw(input.contents, random),
        }
    }
}
