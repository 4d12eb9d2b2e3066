//! The steps of arithmetic on each runner. A nest's places are y or dy, a, and b.

use std::iter::zip;

use crate::kernel::arithmetic::Term;
use crate::plan::{Builder, Nest};
use crate::primitive::{Binary, MemoryDesc, Operation};
use crate::{MAX_RANK, Result};

const DY: usize = 0;
const A: usize = 1;
const B: usize = 2;

pub(super) fn forward_term(function: Binary) -> Term {
    match function {
        Binary::Add => Term::Sum,
        Binary::Sub => Term::Difference,
        Binary::Mul => Term::Product,
        Binary::Div => Term::Quotient,
        Binary::Min => Term::Minimum,
        _ => Term::Maximum,
    }
}

/// The term that each element adds to the gradient of input 0 or 1, and the places that the term reads.
pub(super) fn gradient_term(function: Binary, input: usize) -> (Term, &'static [usize]) {
    match (function, input) {
        (Binary::Add, _) | (Binary::Sub, 0) => (Term::First, &[DY, DY]),
        (Binary::Sub, _) => (Term::Negative, &[DY, DY]),
        (Binary::Mul, 0) => (Term::Product, &[DY, B]),
        (Binary::Mul, _) => (Term::Product, &[DY, A]),
        (Binary::Div, 0) => (Term::Quotient, &[DY, B]),
        (Binary::Div, _) => (Term::DivisorGradient, &[A, DY, B]),
        (Binary::Min, 0) | (Binary::Max, 1) => (Term::ShareIfLess, &[A, DY, B]),
        _ => (Term::ShareIfGreater, &[A, DY, B]),
    }
}

/// The dims that b has for oneDNN's own broadcast. `None` if one primitive cannot take the box as it is.
pub(super) fn dims_for_broadcast(piece: &Nest) -> Option<Vec<usize>> {
    let b = &piece.places[B];
    let dims = Vec::from_iter(
        zip(&piece.dims, &b.strides).map(|(&dim, &stride)| if stride == 0 { 1 } else { dim }),
    );
    let suits = (1..=MAX_RANK).contains(&dims.len())
        && piece.select(&[0, A]).suits_onednn()
        && b.suits_onednn(&dims);
    suits.then_some(dims)
}

pub(super) fn on_onednn(builder: &mut Builder<'_>, nest: Nest, function: Binary) -> Result<()> {
    let binary = |dims: &[usize], b_dims: &[usize]| -> Result<_> {
        let y = MemoryDesc::dense_f32(dims)?;
        Ok(Operation::binary(function, &y, &MemoryDesc::dense_f32(b_dims)?, &y))
    };
    builder.element_boxes(nest).into_iter().try_for_each(|piece| {
        if let Some(b_dims) = dims_for_broadcast(&piece) {
            let operation = binary(&piece.dims, &b_dims)?;
            return builder.primitive(piece, operation);
        }
        builder.on_dense(piece, |stage, tile| {
            stage.primitive(&tile.select(&[A, B, 0]), binary(&[tile.volume()], &[tile.volume()])?)
        })
    })
}
