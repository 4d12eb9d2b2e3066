//! The lookup of rows in a table, which is x.

use std::iter::zip;

use onednn::Pass::{self, Backward, Forward};

use crate::array::volume;
use crate::name::*;
use crate::{
    Arrays, Class, Contents, Description, Op, Operand, Problem, Settings, Signature, Sizes,
    Spelling,
};

#[derive(Clone, Debug, PartialEq)]
pub struct EmbeddingOp {
    /// The dims of the positions that are looked up.
    pub positions: Vec<usize>,
}

pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let (table, positions) = (settings.dims_of(X)?, settings.dims_of(POSITIONS)?);
    (name == "embedding").then(|| Problem::embedding(table, positions))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let ([mut positions, _], table) = (sizes.batches(), [sizes.channels(), sizes.channels()]);
    match table[0] {
        0 => positions.push(0),
        _ if sizes.random.one_in(2) => positions.push(sizes.dim(&[1, 5, 64, 1000], 300)),
        _ => {}
    }
    Problem::embedding(&table, &positions)
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    vec![Problem::embedding(&x[..2], &x[2..])]
}

impl Problem {
    pub fn embedding(table: &[usize], positions: &[usize]) -> Self {
        Self::new(Op::Embedding(EmbeddingOp { positions: positions.to_vec() }), table)
    }
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[POSITIONS, X], &[Y]),
    Signature::new(Backward, &[POSITIONS, DY], &[DX]),
];

impl Description for EmbeddingOp {
    fn family(&self) -> &'static str {
        "embedding"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("EMBEDDING")
    }

    fn tensors(&self, table: &[usize]) -> Vec<Operand> {
        vec![
            Operand::new(POSITIONS, &self.positions, Contents::Positions { len: table[0] }),
            Operand::data(X, table),
            Operand::data(Y, &[&self.positions, &table[1..]].concat()),
        ]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        Some(Box::new(onednn::Embedding::new().context(context)))
    }

    fn reference(&self, table: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let row = |position: f64| position as usize * table[1]..(position as usize + 1) * table[1];
        let looked_up = inputs[&POSITIONS].iter().flat_map(row);
        if output == Y {
            let x = &inputs[&X].values;
            return looked_up.map(|at| x[at]).collect();
        }
        let mut dx = vec![0.0; volume(table)];
        zip(looked_up, inputs[&DY].iter()).for_each(|(at, dy)| dx[at] += dy);
        dx
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }
}
