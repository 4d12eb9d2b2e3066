//! Arithmetic on two tensors, and the terms of its gradients.
//!
//! They wait on memory, so all share two loops that ask for the term at each quad. A loop for each
//! would be no faster, and would lengthen the build.

use super::Strided;
use super::elementwise::{Constants, Elementwise, formulas};
use super::exact::Arguments;

/// A function of p and q, and for the last few of dy too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    First,
    Negative,
    Sum,
    Difference,
    /// q − p.
    ReversedDifference,
    Product,
    Quotient,
    /// q / p.
    ReversedQuotient,
    /// Either keeps a NaN.
    Minimum,
    Maximum,
    /// p·q where p is not above 0: what prelu's x and dy give its slope.
    SlopeGradient,
    /// What p / q gives q.
    DivisorGradient,
    /// What the minimum gives p: dy, half of it for a tie, or 0.
    ShareIfLess,
    ShareIfGreater,
}

formulas! { Arithmetic:
    TermOfTwo(TAKES_SLOPES) = |p, _, q, Constants { term, .. }| match term {
        Term::Sum => p + q,
        Term::Difference => p - q,
        Term::ReversedDifference => q - p,
        Term::Product => p * q,
        Term::Quotient => p / q,
        Term::ReversedQuotient => q / p,
        Term::Minimum => F::select(q.equals(q), p.at_most(q), q),
        Term::Maximum => F::select(q.equals(q), p.at_least(q), q),
        Term::SlopeGradient => F::select(p.is_above(0.0), 0.0, p * q),
        Term::Negative => p * -1.0,
        _ => p,
    };
    TermOfThree(TAKES_DY, TAKES_SLOPES) = |p, dy, q, Constants { term, .. }| {
        let loses = match term {
            Term::ShareIfLess => p.is_above(q),
            Term::ShareIfGreater => p.is_below(q),
            _ => return dy * -1.0 * (p / q / q),
        };
        F::select(loses, 0.0, F::select(p.equals(q), dy * 0.5, dy))
    };
}

impl Term {
    pub(crate) fn takes_dy(self) -> bool {
        matches!(self, Self::DivisorGradient | Self::ShareIfLess | Self::ShareIfGreater)
    }

    /// The same function of q and p, if there is one.
    pub(crate) fn reversed(self) -> Option<Self> {
        match self {
            Self::Sum | Self::Product | Self::Minimum | Self::Maximum => Some(self),
            Self::Difference => Some(Self::ReversedDifference),
            Self::Quotient => Some(Self::ReversedQuotient),
            Self::ShareIfLess => Some(Self::ShareIfGreater),
            Self::ShareIfGreater => Some(Self::ShareIfLess),
            _ => None,
        }
    }

    /// Operands: the output, p, dy if it is taken, and q, which may be constant along the rows.
    pub(crate) fn kernel(self, dims: [usize; 2], operands: &[Strided<2>]) -> Elementwise {
        let mut kernel = match self.takes_dy() {
            false => Elementwise::new::<TermOfTwo>(dims, operands, [0.0; 2]),
            true => Elementwise::new::<TermOfThree>(dims, operands, [0.0; 2]),
        };
        kernel.constants.term = self;
        kernel
    }

    /// In f64, of the inputs of [`kernel`](Self::kernel).
    pub(crate) fn value(self, arguments: Arguments) -> f64 {
        let [p, dy, q] = arguments;
        let q = if self.takes_dy() { q } else { dy };
        match self {
            Self::First => p,
            Self::Negative => -p,
            Self::Sum => p + q,
            Self::Difference => p - q,
            Self::ReversedDifference => q - p,
            Self::Product => p * q,
            Self::Quotient => p / q,
            Self::ReversedQuotient => q / p,
            Self::Minimum | Self::Maximum if p.is_nan() || q.is_nan() => f64::NAN,
            Self::Minimum => p.min(q),
            Self::Maximum => p.max(q),
            Self::SlopeGradient if p > 0.0 => 0.0,
            Self::SlopeGradient => p * q,
            Self::DivisorGradient => -dy * (p / q / q),
            Self::ShareIfLess if p > q => 0.0,
            Self::ShareIfGreater if p < q => 0.0,
            Self::ShareIfLess | Self::ShareIfGreater if p == q => dy / 2.0,
            Self::ShareIfLess | Self::ShareIfGreater => dy,
        }
    }
}
