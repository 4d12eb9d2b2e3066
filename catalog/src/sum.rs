//! The sum of tensors of equal dims.

use std::iter::zip;

use onednn::Pass::{Backward, Forward};
use onednn::{Context, Sum};

use crate::array::volume;
use crate::name::*;
use crate::{
    Arrays, Class, Description, Made, Op, Operand, Problem, Settings, Signature, Spelling, Views,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SumOp {
    pub terms: usize,
}

pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let terms = settings.dims_of_each(X)?;
    (name == "sum").then(|| Problem::new(Op::sum(terms.len()), terms[0]))
}

impl Op {
    pub const fn sum(terms: usize) -> Self {
        Self::Sum(SumOp { terms })
    }
}

const SIGNATURES: &[Signature] =
    &[Signature::new(Forward, &[X], &[Y]).replacing(0), Signature::new(Backward, &[DY], &[DX])];

impl Description for SumOp {
    fn family(&self) -> &'static str {
        "sum"
    }

    fn class(&self) -> Class {
        Class::Exact
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("SUM")
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        X.each(self.terms).chain([Y]).map(|name| Operand::data(name, dims)).collect()
    }

    fn operator<'a>(&self, _: &Views<'a>, context: &'a Context) -> Made<'a> {
        Some(Box::new(Sum::new().context(context)))
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        if output.is_gradient {
            return inputs[&DY].values.clone();
        }
        let mut sums = vec![0.0; volume(dims)];
        for name in X.each(self.terms) {
            zip(&mut sums, inputs[&name].iter()).for_each(|(sum, term)| *sum += term);
        }
        sums
    }
}
