//! Terms of arithmetic, and their sums along the dims that a tensor was broadcast along.

use super::builder::Builder;
use super::copy::Outputs;
use super::nest::Nest;
use super::stage::Stage;
use crate::kernel::arithmetic::Term;
use crate::kernel::sums::Sums;
use crate::plan::place::Place;
use crate::plan::rules::Runner;
use crate::{DataType, Result};

impl Builder<'_> {
    /// Evaluates a term into the first place. The others are those of [`Term::kernel`].
    pub(crate) fn term(&mut self, nest: Nest, term: Term, runner: Runner) -> Result<()> {
        if runner == Runner::Exact {
            return self.formula(nest, move |arguments| term.value(arguments));
        }
        self.element_boxes(nest).into_iter().try_for_each(|mut piece| {
            let (term, last) = (put_constant_last(&mut piece, term), piece.places.len() - 1);
            let is_constant = |index, place: &Place| index == last && is_constant_in_rows(place);
            self.on_rows(piece, Outputs::First, is_constant, |stage, plane| {
                stage.kernel(&plane, term.kernel(plane.shape(), &plane.operands()));
            })
        })
    }

    /// Evaluates a term, and sums it into a first place of `own_dims` along the axes where that has length 1.
    pub(crate) fn summed_term(
        &mut self,
        mut nest: Nest,
        own_dims: &[usize],
        term: Term,
        runner: Runner,
    ) -> Result<()> {
        if *own_dims == *nest.dims {
            return match term {
                Term::First => self.copy(nest.select(&[0, 1])),
                _ => self.term(nest, term, runner),
            };
        }
        let output = nest.places.remove(0);
        let totals = self.totals(own_dims, |builder, own| {
            if runner == Runner::Exact {
                nest.places.insert(0, own);
                return builder.term(nest, term, runner);
            }
            // The inputs come first, so that their memory order decides the walk.
            nest.places.push(own);
            nest.boxes().into_iter().try_for_each(|piece| builder.add_terms(piece, term))
        })?;
        self.copy(Nest::new(own_dims, [output, totals]))
    }

    /// Adds the terms of one box to the totals. Its places are the term's inputs, and then the totals.
    fn add_terms(&mut self, mut piece: Nest, term: Term) -> Result<()> {
        if term == Term::First {
            piece.places.remove(1);
        }
        let (totals, is_fused) =
            (piece.places.len() - 1, matches!(term, Term::First | Term::SlopeGradient));
        let takes_any_rows = |index, place: &Place| {
            index == totals || (index + 1 == totals && !is_fused && is_constant_in_rows(place))
        };
        self.on_rows(piece, Outputs::None, takes_any_rows, |stage, mut plane| {
            let totals = plane.places.remove(totals);
            if !is_fused {
                plane.places = vec![stage.terms_in_scratch(plane.clone(), term)];
            }
            plane.places.insert(0, totals);
            stage.kernel(&plane, Sums::new(plane.shape(), &plane.operands()));
        })
    }

    /// Gives each thread f64 totals of its own to `add` to, and returns their sum, taken in a fixed order.
    pub(crate) fn totals(
        &mut self,
        dims: &[usize],
        add: impl FnOnce(&mut Self, Place) -> Result<()>,
    ) -> Result<Place> {
        let (mut shares, own) = self.shares(DataType::F64, dims)?;
        shares.iter().try_for_each(|share| self.zero(share.clone(), dims))?;
        self.barrier();
        add(self, own.accumulating(true))?;
        self.barrier();
        // Each phase halves the shares, since a phase for each would take longer the more threads there are.
        while shares.len() > 1 {
            let upper = shares.split_off(shares.len().div_ceil(2));
            for (sum, share) in shares.iter().zip(upper) {
                self.copy(Nest::new(dims, [sum.clone().accumulating(true), share]))?;
            }
            self.barrier();
        }
        Ok(shares.remove(0))
    }
}

impl Stage<'_> {
    fn terms_in_scratch(&mut self, mut plane: Nest, term: Term) -> Place {
        let terms = self.local_for_each_repeat(&plane);
        plane.places.insert(0, terms.clone());
        self.kernel(&plane, term.kernel(plane.shape(), &plane.operands()));
        terms
    }
}

fn is_constant_in_rows(place: &Place) -> bool {
    place.strides.last() == Some(&0)
}

/// Moves an input that is constant along the rows to the end, if the term can be reversed. A kernel broadcasts
/// only its last input along a row, and any other would have to be copied.
fn put_constant_last(piece: &mut Nest, term: Term) -> Term {
    let Some(reversed) = term.reversed().filter(|_| is_constant_in_rows(&piece.places[1])) else {
        return term;
    };
    let last = piece.places.len() - 1;
    piece.places.swap(1, last);
    reversed
}
