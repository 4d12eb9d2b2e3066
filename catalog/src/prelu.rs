//! The rectifier whose slope is a tensor.

use std::iter::zip;

use onednn::Pass::{self, Backward, Forward};
use onednn::{Context, Prelu};

use crate::array::{ones_of, sources, sum_to, volume, with_ones};
use crate::name::*;
use crate::{
    Arrays, Contents, Description, Made, Op, Operand, Problem, Settings, Signature, Spelling, Views,
};

/// The form of the slope.
#[derive(Clone, Debug, PartialEq)]
pub enum PreluOp {
    /// It has the rank of x, and the bits name the axes along which it is shared.
    Shared(u32),
    /// It has these dims of another rank: one element, or one for each channel.
    Flat(Vec<usize>),
}

pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let (x, slope) = (settings.dims_of(X)?, settings.dims_of(SLOPE)?);
    let prelu = match slope.len() == x.len() {
        true => PreluOp::Shared(ones_of(slope, x)),
        false => PreluOp::Flat(slope.to_vec()),
    };
    (name == "prelu").then(|| Problem::new(Op::Prelu(prelu), x))
}

impl Op {
    pub const fn prelu(shared_axes: u32) -> Self {
        Self::Prelu(PreluOp::Shared(shared_axes))
    }
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X, SLOPE], &[Y]).replacing(0),
    Signature::new(Backward, &[X, SLOPE, DY], &[DX, D_SLOPE]).replacing(2),
];

impl Description for PreluOp {
    fn family(&self) -> &'static str {
        "prelu"
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("PRELU")
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        let slope = match self {
            Self::Shared(ones) => &with_ones(dims, *ones),
            Self::Flat(own) => own,
        };
        let slope = Operand::new(SLOPE, slope, Contents::Slopes);
        vec![Operand::data(X, dims), slope, Operand::data(Y, dims)]
    }

    fn operator<'a>(&self, _: &Views<'a>, context: &'a Context) -> Made<'a> {
        Some(Box::new(Prelu::new().context(context)))
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let (x, slope) = (&inputs[&X], &inputs[&SLOPE]);
        let aligned = match self {
            Self::Flat(own) if volume(own) != 1 => &with_ones(dims, !0b10),
            _ => &slope.dims,
        };
        let factors = zip(x.iter(), sources(aligned, dims))
            .map(|(x, at)| if x > 0.0 { 1.0 } else { slope.values[at] });
        match output {
            Y => zip(x.iter(), factors).map(|(x, factor)| x * factor).collect(),
            DX => zip(inputs[&DY].iter(), factors).map(|(dy, factor)| dy * factor).collect(),
            _ => {
                let term = |(x, dy): (f64, f64)| if x > 0.0 { 0.0 } else { x * dy };
                sum_to(aligned, dims, zip(x.iter(), inputs[&DY].iter()).map(term))
            }
        }
    }

    fn size_of_terms(&self, dims: &[usize], _: Pass) -> f64 {
        (volume(dims) as f64).sqrt()
    }
}
