//! A group norm: the numbers that a group's sums give each of its channels, and the two ways to those sums.

mod rows;
mod tables;

pub(crate) use rows::{GroupRows, GroupRowsGradient};
pub(crate) use tables::{GroupGradientTables, GroupTables};

use super::row::Row;
use super::totals::MeanAndVariance;

#[derive(Clone, Copy)]
pub(crate) struct GroupShape {
    pub(crate) epsilon: f64,
    /// The channels in a group.
    pub(crate) width: usize,
    /// One over the elements in a group.
    pub(crate) share: f64,
}

impl GroupShape {
    #[inline(always)]
    fn inverse_deviation(self, variance: f64) -> f64 {
        1.0 / (variance + self.epsilon).sqrt()
    }
}

/// A group of the forward pass.
struct Normaliser {
    mean: f32,
    /// What rounding the mean has lost.
    rest: f64,
    variance: f32,
    inverse: f64,
}

impl Normaliser {
    /// Takes the sums of the distances from a pivot, and of their squares.
    #[inline(always)]
    fn new(shape: GroupShape, pivot: f32, sums: [f64; 2]) -> Self {
        let own = MeanAndVariance::new(pivot, sums, shape.share);
        let (mean, rest) = own.split_mean();
        Self {
            mean,
            rest,
            variance: own.variance as f32,
            inverse: shape.inverse_deviation(own.variance),
        }
    }

    /// The tables of `Normalised` for a channel.
    #[inline(always)]
    fn tables(&self, scale: f64, shift: f64) -> [f32; 4] {
        let factor = scale * self.inverse;
        let shift = shift - if self.rest == 0.0 { 0.0 } else { self.rest * factor };
        [self.mean, factor as f32, shift as f32, 0.0]
    }
}

/// A group of the backward pass, which takes in its channels one by one.
struct GradientSums {
    mean: f32,
    inverse: f64,
    share: f64,
    dy: f64,
    products: f64,
}

impl GradientSums {
    #[inline(always)]
    fn new(shape: GroupShape, mean: f32, variance: f32) -> Self {
        Self {
            mean,
            inverse: shape.inverse_deviation(variance.into()),
            share: shape.share,
            dy: 0.0,
            products: 0.0,
        }
    }

    /// Takes a channel's sums of dy, and of dy times the distance of x from the mean. Returns its parts of dγ and dβ.
    #[inline(always)]
    fn add(&mut self, scale: f64, [dy, products]: [f64; 2]) -> [f32; 2] {
        // The sums are around 0 where the mean is not finite.
        let products =
            products - if self.mean.is_finite() { 0.0 } else { f64::from(self.mean) * dy };
        self.dy += scale * dy;
        self.products += scale * products;
        [(products * self.inverse) as f32, dy as f32]
    }

    /// The tables of `GroupGradient` for a channel, once all have been added.
    #[inline(always)]
    fn tables(&self, scale: f64) -> [f32; 4] {
        let Self { mean, inverse, share, dy, products } = *self;
        let (offset, slope) =
            (-dy * inverse * share, -products * (inverse * inverse * inverse) * share);
        [mean, (scale * inverse) as f32, offset as f32, slope as f32]
    }
}

#[inline(always)]
fn get_or(vector: Option<Row<'_>>, index: usize, default: f64) -> f64 {
    vector.map_or(
        default,
        #[inline(always)]
        |vector| vector.get(index).into(),
    )
}

/// Writes an element of each vector that is not absent.
#[inline(always)]
fn set_each<const N: usize>(vectors: [Option<Row<'_, true>>; N], index: usize, values: [f32; N]) {
    for (vector, value) in vectors.into_iter().zip(values) {
        if let Some(vector) = vector {
            vector.set(index, value);
        }
    }
}
