//! The L1 and L2 norms and log-sum-exp: each is a function of a sum of terms. y has the rank of x.

use super::steps::{FoldStep, reduce};
use crate::kernel::layers::reduce::Summand;
use crate::kernel::layers::spread::{
    ExponentialGradient, LogOfSum, Quotient, Root, RootGradient, Scaled, SignGradient,
};
use crate::ops::layers::eltwise::eltwise;
use crate::ops::layers::spread::spread_alone;
use crate::plan::{Shaped, Whole};
use crate::primitive::{Eltwise, Reduction};
use crate::{Backend, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SumOfTerms {
    L1,
    L2,
    LogSumExp,
}

/// The greatest element of each result, and the sum of the exponentials of x minus that.
struct Exponentials {
    greatest: Shaped,
    sums: Shaped,
}

impl SumOfTerms {
    pub(super) fn forward(self, whole: &mut Whole<'_, '_>, x: &Shaped, y: &Shaped) -> Result<()> {
        if !y.is_wanted() || x.len() == 0 {
            return whole.fill(y, if self == Self::LogSumExp { f64::NEG_INFINITY } else { 0.0 });
        }
        match self {
            Self::L1 => sum(whole, Summand::Magnitude, Eltwise::Abs, x, y),
            Self::L2 => {
                let squares = &squares(whole, x, y)?;
                spread_alone(whole, Root, y, &[squares])
            }
            Self::LogSumExp => {
                let Exponentials { greatest, sums } = &exponentials(whole, x, y)?;
                spread_alone(whole, LogOfSum, y, &[sums, greatest])
            }
        }
    }

    pub(super) fn backward(
        self,
        whole: &mut Whole<'_, '_>,
        [x, dy, dx]: [&Shaped; 3],
    ) -> Result<()> {
        if !dx.is_wanted() {
            return Ok(());
        }
        match self {
            Self::L1 => spread_alone(whole, SignGradient, dx, &[x, dy]),
            Self::L2 => {
                let factors = &squares(whole, x, dy)?;
                spread_alone(whole, RootGradient, factors, &[dy, factors])?;
                spread_alone(whole, Scaled, dx, &[x, factors])
            }
            Self::LogSumExp => {
                // The gradient does not go through y, whose rounding would cost digits beside a large x.
                let Exponentials { greatest, sums } = &exponentials(whole, x, dy)?;
                spread_alone(whole, Quotient, sums, &[dy, sums])?;
                spread_alone(whole, ExponentialGradient, dx, &[x, greatest, sums])
            }
        }
    }
}

/// Adds up a function of x, which oneDNN knows as `algorithm`.
fn sum(
    whole: &mut Whole<'_, '_>,
    summand: Summand,
    algorithm: Eltwise,
    x: &Shaped,
    y: &Shaped,
) -> Result<()> {
    whole.scoped(|whole| match whole.backend() {
        Backend::OneDnn => {
            let terms = eltwise(whole, algorithm, x)?;
            reduce(whole, Reduction::Sum, &terms, y)
        }
        _ => FoldStep::sum(summand, None).all(whole, x, y),
    })
}

fn squares(whole: &mut Whole<'_, '_>, x: &Shaped, y: &Shaped) -> Result<Shaped> {
    let squares = whole.scratch_like(x, &y.dims)?;
    sum(whole, Summand::Square, Eltwise::Square, x, &squares).map(|()| squares)
}

fn exponentials(whole: &mut Whole<'_, '_>, x: &Shaped, y: &Shaped) -> Result<Exponentials> {
    let (greatest, sums) = (whole.scratch_like(x, &y.dims)?, whole.scratch_like(x, &y.dims)?);
    reduce(whole, Reduction::Max, x, &greatest)?;
    whole.scoped(|whole| {
        FoldStep::sum(Summand::Exponential, Some(&greatest)).all(whole, x, &sums)
    })?;
    Ok(Exponentials { greatest, sums })
}
