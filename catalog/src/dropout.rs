//! Dropout, whose mask follows from its seed and the row-major index of each element.

use std::iter::zip;

use onednn::Pass::{self, Backward, Forward};

use crate::name::*;
use crate::random::{STEP, mix};
use crate::{
    Arrays, Class, Description, Op, Operand, Problem, Settings, Signature, Sizes, Spelling,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DropoutOp {
    pub probability: f64,
    pub seed: u64,
}

/// `dropout` takes `probability` and `seed`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let seed = settings.count("seed").unwrap_or(0) as u64;
    let dropout = DropoutOp { probability: settings.number("probability")?, seed };
    (name == "dropout").then_some(Problem::new(Op::Dropout(dropout), settings.dims_of(X)?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let (dims, random) = (sizes.tensor(), &mut sizes.random);
    let (probability, any) = (random.pick(&[0.1, 0.1, 0.5, 0.9, 0.0, 1.0]), random.bits().into());
    let seed = random.pick(&[0, any, mix(any), u64::MAX]);
    Problem { op: Op::Dropout(DropoutOp { probability, seed }), dims }
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    vec![Problem::new(Op::Dropout(DropoutOp { probability: 0.3, seed: 5 }), &x)]
}

impl DropoutOp {
    fn factor(&self, index: u64) -> f64 {
        let bits = mix(mix(self.seed).wrapping_add((index + 1).wrapping_mul(STEP))) >> 32;
        let is_kept = bits as f64 >= (self.probability * 2_f64.powi(32)).round();
        if is_kept { 1.0 / (1.0 - self.probability) } else { 0.0 }
    }
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X], &[Y]).replacing(0),
    Signature::new(Backward, &[DY], &[DX]).replacing(0),
];

impl Description for DropoutOp {
    fn family(&self) -> &'static str {
        "dropout"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("DROPOUT")
            .real(c"probability", self.probability)
            .integer(c"seed", self.seed.cast_signed())
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        vec![Operand::data(X, x), Operand::data(Y, x)]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        Some(Box::new(onednn::Dropout::new(self.probability, self.seed).context(context)))
    }

    fn reference(&self, _: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let source = &inputs[if output == Y { &X } else { &DY }];
        zip(0.., source.iter()).map(|(index, value)| value * self.factor(index)).collect()
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }
}
