//! The copy into another type or layout, which only the tensors tell.

use onednn::Pass::{Backward, Forward};
use onednn::{Context, Reorder};

use crate::name::*;
use crate::{
    Arrays, Class, Description, Made, Op, Operand, Problem, Settings, Signature, Spelling, Views,
};

pub struct ReorderOp;

pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    (name == "reorder").then_some(Problem::new(Op::Reorder, settings.dims_of(X)?))
}

impl Description for ReorderOp {
    fn family(&self) -> &'static str {
        "reorder"
    }

    fn class(&self) -> Class {
        Class::Copy
    }

    fn signatures(&self) -> &'static [Signature] {
        const { &[Signature::new(Forward, &[X], &[Y]), Signature::new(Backward, &[DY], &[DX])] }
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("REORDER")
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        vec![Operand::data(X, dims), Operand::data(Y, dims)]
    }

    fn operator<'a>(&self, _: &Views<'a>, context: &'a Context) -> Made<'a> {
        Some(Box::new(Reorder::new().context(context)))
    }

    fn reference(&self, _: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        inputs[if output.is_gradient { &DY } else { &X }].values.clone()
    }
}
