//! Reductions along some axes.

use std::f64::consts::LN_2;
use std::iter::zip;

use onednn::Pass::{self, Backward, Forward};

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
    L1,
    L2,
    LogSumExp,
    /// Only oneDNN's primitive has it.
    Product,
}

impl Fold {
    /// Those that the one-call API has.
    pub const OF_CALLS: [Self; 7] =
        [Self::Sum, Self::Mean, Self::Max, Self::Min, Self::L1, Self::L2, Self::LogSumExp];
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReduceOp {
    pub fold: Fold,
    /// An empty list means all.
    pub axes: Vec<isize>,
    pub keep_dims: bool,
}

/// `reduce_sum`, `reduce_mean`, `reduce_max`, `reduce_min`, `reduce_l1`, `reduce_l2` and
/// `reduce_log_sum_exp` take `axes` and the flag `keep_dims`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let fold = match name {
        "reduce_sum" => Fold::Sum,
        "reduce_mean" => Fold::Mean,
        "reduce_max" => Fold::Max,
        "reduce_min" => Fold::Min,
        "reduce_l1" => Fold::L1,
        "reduce_l2" => Fold::L2,
        "reduce_log_sum_exp" => Fold::LogSumExp,
        _ => return None,
    };
    let axes = settings.integers("axes")?;
    let reduce = ReduceOp { fold, axes, keep_dims: settings.has("keep_dims") };
    Some(Problem::new(Op::Reduce(reduce), settings.dims_of(X)?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    use Fold::*;
    let folds =
        if sizes.is_for_call() { &Fold::OF_CALLS[..] } else { &[Sum, Mean, Max, Min, Product] };
    let fold = sizes.random.pick(folds);
    let (mut x, random) = (sizes.tensor(), &mut sizes.random);
    if !matches!(fold, Sum | L1 | L2 | LogSumExp) {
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
    let along = |axes| Fold::OF_CALLS.map(|fold| Problem::reduction(fold, &x, axes));
    [along(&[1]), along(&[0, 2, 3])].concat()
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

fn log_of_summed_exps(a: f64, b: f64) -> f64 {
    match a == b {
        // The difference of two equal infinities would be NaN.
        true => a + LN_2,
        false => a.max(b) + (-(a - b).abs()).exp().ln_1p(),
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
            Fold::L1 => "L1_OVER",
            Fold::L2 => "L2_OVER",
            Fold::LogSumExp => "LOG_SUM_EXP_OVER",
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
            Fold::L1 => Reduce::l1(&self.axes),
            Fold::L2 => Reduce::l2(&self.axes),
            Fold::LogSumExp => Reduce::log_sum_exp(&self.axes),
            Fold::Product => return None,
        };
        Some(Box::new(if self.keep_dims { reduce.keep_dims() } else { reduce }.context(context)))
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let (start, join): (f64, fn(f64, f64) -> f64) = match self.fold {
            Fold::Sum | Fold::Mean => (0.0, |a, b| a + b),
            Fold::Max => (f64::NEG_INFINITY, |a, b| if b > a || b.is_nan() { b } else { a }),
            Fold::Min => (f64::INFINITY, |a, b| if b < a || b.is_nan() { b } else { a }),
            Fold::L1 => (0.0, |a, b| a + b.abs()),
            Fold::L2 => (0.0, |a, b| (a * a + b * b).sqrt()),
            Fold::LogSumExp => (f64::NEG_INFINITY, log_of_summed_exps),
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
        // Elements that tie for an extreme share its gradient.
        let is_extreme = |x: f64, lane: usize| f64::from(x == y[lane]);
        let ties = sum_to(&lanes, dims, elements().map(|(x, lane)| is_extreme(x, lane)));
        let slope = |x: f64, lane: usize| match self.fold {
            Fold::Sum => 1.0,
            Fold::Mean => y.len() as f64 / volume(dims) as f64,
            Fold::Max | Fold::Min => is_extreme(x, lane) / ties[lane],
            Fold::L1 => f64::from(x > 0.0) - f64::from(x < 0.0),
            Fold::L2 if y[lane] == 0.0 => 0.0,
            Fold::L2 => x / y[lane],
            Fold::LogSumExp => (x - y[lane]).exp(),
            Fold::Product => y[lane] / x,
        };
        elements().map(|(x, lane)| slope(x, lane) * inputs[&DY].values[lane]).collect()
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        self.fold != Fold::LogSumExp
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
