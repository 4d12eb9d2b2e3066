//! The choice by a mask between two tensors, which are `x0` and `x1`. All three broadcast.

use std::iter::zip;

use onednn::Pass::{self, Backward, Forward};

use crate::array::{broadcast, sum_to, with_ones};
use crate::name::*;
use crate::{
    Arrays, Class, Contents, Description, Op, Operand, Problem, Settings, Signature, Sizes,
    Spelling,
};

/// The dims of each input.
#[derive(Clone, Debug, PartialEq)]
pub struct SelectOp {
    pub mask: Vec<usize>,
    pub choices: [Vec<usize>; 2],
}

pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let [mask, a, b] = [MASK, X.nth(0), X.nth(1)].map(|name| settings.dims_of(name));
    Some(Problem::select(mask.filter(|_| name == "select")?, a?, b?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let (mut dims, random) = (sizes.tensor(), &mut sizes.random);
    let long = random.below(dims.len());
    dims[long] *= random.pick(&[1, 1, 1, 9, 120]);
    let dims = &dims[random.pick(&[0, 0, 0, 0, 1, 2])..];
    let [mask, a, b] = [(); 3].map(|()| {
        let any = random.bits();
        let ones = random.pick(&[0, 0, 0, any, any, u32::MAX]);
        let dropped = random.below(1 + dims.len().min(ones.trailing_ones() as usize));
        with_ones(dims, ones).split_off(dropped)
    });
    Problem::select(&mask, &a, &b)
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    let (mask, channels) = (with_ones(&x, 0b0010), [x[1], 1, 1]);
    vec![
        Problem::select(&x, &x, &x),
        Problem::select(&x[2..], &x, &[]),
        Problem::select(&mask, &channels, &x),
    ]
}

impl Problem {
    pub fn select(mask: &[usize], a: &[usize], b: &[usize]) -> Self {
        let select = SelectOp { mask: mask.to_vec(), choices: [a, b].map(<[_]>::to_vec) };
        Self { op: Op::Select(select), dims: broadcast(mask, &broadcast(a, b)) }
    }
}

const SIGNATURES: &[Signature] =
    &[Signature::new(Forward, &[MASK, X], &[Y]), Signature::new(Backward, &[MASK, DY], &[DX])];

impl Description for SelectOp {
    fn family(&self) -> &'static str {
        "select"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("SELECT")
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        let [a, b] = [0, 1].map(|number| Operand::data(X.nth(number), &self.choices[number]));
        vec![Operand::new(MASK, &self.mask, Contents::Mask), a, b, Operand::data(Y, dims)]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        Some(Box::new(onednn::Select::new().context(context)))
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let chosen = inputs[&MASK].spread(dims).map(|mask| usize::from(mask == 0.0));
        let Some(number) = output.number else {
            let [a, b] = [0, 1].map(|number| inputs[&X.nth(number)].spread(dims));
            return zip(chosen, zip(a, b)).map(|(chosen, (a, b))| [a, b][chosen]).collect();
        };
        let term = |(chosen, dy)| if chosen == number { dy } else { 0.0 };
        sum_to(&self.choices[number], dims, zip(chosen, inputs[&DY].iter()).map(term))
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }
}
