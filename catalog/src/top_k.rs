//! The best elements along an axis. The y of top-k holds their values, and that of argmax a position.

use std::cmp::Ordering;

use onednn::Pass::{self, Backward, Forward};

use crate::array::{resolve, stride, volume, with_dim, without};
use crate::name::*;
use crate::{
    Array, Arrays, Class, Contents, Description, Op, Operand, Problem, Random, Settings, Signature,
    Sizes, Spelling,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopKOp {
    pub k: usize,
    pub axis: isize,
    pub is_smallest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArgMaxOp {
    pub axis: isize,
    pub keep_dims: bool,
}

/// `top_k` takes `k`, `axis` and the flag `smallest`. `argmax` takes `axis` and the flag `keep_dims`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let (axis, is_smallest) = (settings.axis(), settings.has("smallest"));
    let op = match name {
        "top_k" => Op::TopK(TopKOp { k: settings.count("k")?, axis, is_smallest }),
        "argmax" => Op::ArgMax(ArgMaxOp { axis, keep_dims: settings.has("keep_dims") }),
        _ => return None,
    };
    Some(Problem::new(op, settings.dims_of(X)?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let (mut x, random) = (sizes.tensor(), &mut sizes.random);
    let along = if random.one_in(2) { x.len() - 1 } else { random.below(x.len()) };
    x[along] = x[along].max(1) * random.pick(&[1, 1, 1, 9, 120]);
    let (len, axis) = (x[along], along as isize - random.pick(&[0, x.len() as isize]));
    let any = random.below(len + 1);
    let op = match random.one_in(3) {
        true => Op::ArgMax(ArgMaxOp { axis, keep_dims: random.one_in(2) }),
        false => {
            let k = random.pick(&[1, 2, 5, 40, any, len]).min(len);
            Op::TopK(TopKOp { k, axis, is_smallest: random.one_in(3) })
        }
    };
    Problem { op, dims: x }
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    let top = Op::TopK(TopKOp { k: 2, axis: 1, is_smallest: false });
    let argmax = Op::ArgMax(ArgMaxOp { axis: 1, keep_dims: false });
    [top, argmax].map(|op| Problem::new(op, &x)).into()
}

/// NaN is the largest, and the two zeros are equal.
fn compare(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Half of the elements are coarse, and so tie. The others seldom do.
fn draw(contents: Contents, random: &mut Random) -> f64 {
    let is_fine = contents == Contents::Data && random.one_in(2);
    if is_fine { random.between(-2.0, 2.0) } else { Class::Layer.draw(contents, random) }
}

impl TopKOp {
    /// The row-major place in x of a position in the lane that the element `at` of y belongs to.
    fn place(&self, x: &[usize], at: usize, position: usize) -> usize {
        let axis = resolve(self.axis, x);
        let inner = stride(x, axis);
        (at / inner / self.k * x[axis] + position) * inner + at % inner
    }

    fn positions(&self, x: &Array) -> Vec<usize> {
        let axis = resolve(self.axis, &x.dims);
        let inner = stride(&x.dims, axis);
        let mut positions = vec![0; volume(&with_dim(&x.dims, axis, self.k))];
        for first in (0..positions.len()).filter(|at| (at / inner).is_multiple_of(self.k)) {
            let value = |position| x.values[self.place(&x.dims, first, position)];
            let mut order = Vec::from_iter((0..x.dims[axis]).map(|it| (it, value(it))));
            // The sort is stable, so the first of equal elements stays first.
            order.sort_by(|&(_, a), &(_, b)| match self.is_smallest {
                true => compare(a, b),
                false => compare(b, a),
            });
            (0..self.k).for_each(|rank| positions[first + rank * inner] = order[rank].0);
        }
        positions
    }
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X], &[Y, POSITIONS]),
    Signature::new(Backward, &[POSITIONS, DY], &[DX]),
];

impl Description for TopKOp {
    fn family(&self) -> &'static str {
        "top-k"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("TOP_K")
            .integer(c"k", self.k)
            .integer(c"axis", self.axis)
            .integer(c"smallest", self.is_smallest)
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let axis = resolve(self.axis, x);
        let y = with_dim(x, axis, self.k);
        let positions = Operand::new(POSITIONS, &y, Contents::Positions { len: x[axis] });
        vec![Operand::data(X, x), Operand::data(Y, &y), positions.saved()]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        let top = onednn::TopK::new(self.k, self.axis);
        Some(Box::new(if self.is_smallest { top.smallest() } else { top }.context(context)))
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        if output == DX {
            let (dy, mut dx) = (&inputs[&DY].values, vec![0.0; volume(dims)]);
            for (at, position) in inputs[&POSITIONS].iter().enumerate() {
                dx[self.place(dims, at, position as usize)] += dy[at];
            }
            return dx;
        }
        let x = &inputs[&X];
        let result = |(at, position)| match output {
            Y => x.values[self.place(dims, at, position)],
            _ => position as f64,
        };
        self.positions(x).into_iter().enumerate().map(result).collect()
    }

    fn draw(&self, input: &Operand, random: &mut Random) -> f64 {
        draw(input.contents, random)
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }
}

impl Description for ArgMaxOp {
    fn family(&self) -> &'static str {
        "argmax"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        const { &[Signature::new(Forward, &[X], &[Y])] }
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("ARG_MAX").integer(c"axis", self.axis).integer(c"keep_dims", self.keep_dims)
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let axis = resolve(self.axis, x);
        let y = if self.keep_dims { with_dim(x, axis, 1) } else { without(x, axis) };
        vec![Operand::data(X, x), Operand::new(Y, &y, Contents::Positions { len: x[axis] })]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        let argmax = onednn::ArgMax::new(self.axis);
        Some(Box::new(if self.keep_dims { argmax.keep_dims() } else { argmax }.context(context)))
    }

    fn reference(&self, x: &[usize], _: Name, inputs: &Arrays) -> Vec<f64> {
        TopKOp { k: 1, axis: self.axis, is_smallest: false }.reference(x, POSITIONS, inputs)
    }

    fn draw(&self, input: &Operand, random: &mut Random) -> f64 {
        draw(input.contents, random)
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }
}
