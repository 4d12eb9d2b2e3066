//! The norms over the last axes. A row is read from memory once, and again from the cache.
//!
//! x and its like have the dims `[outer, rows, len]`, a statistic `[outer, 1, rows]`, and γ and β `[len]`.

use super::folds::fold_terms;
use super::piece::Piece;
use super::row::Row;
use super::slab::Slab;
use super::totals::{MeanAndVariance, RunningSums};
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{Addition, Fold, WideVector};

#[inline(always)]
fn get_or(vector: Option<Row<'_>>, index: usize, default: f64) -> f64 {
    vector.map_or(default, |vector| vector.get(index).into())
}

#[inline(always)]
fn set_if_wanted(vector: Option<Row<'_, true>>, index: usize, value: f64) {
    if let Some(vector) = vector {
        vector.set(index, value as f32);
    }
}

#[inline(always)]
fn of_outer<const WRITES: bool>(
    statistic: Slab<'_, WRITES>,
    outer: usize,
) -> Option<Row<'_, WRITES>> {
    Some(statistic.present()?.sheet(outer).row(0))
}

#[inline(always)]
fn scaled<V: WideVector>(value: V, scale: Option<Row<'_>>, piece: Piece) -> V {
    match scale {
        Some(scale) => value * scale.load::<V>(piece),
        None => value,
    }
}

/// Outputs: y, the mean and the variance. Inputs: x, γ and β. Only x must be present.
#[derive(Clone, Copy)]
pub(crate) struct RowNorm {
    pub(crate) epsilon: f64,
    /// Whether a mean is subtracted. If not, the variance is the mean of the squares.
    pub(crate) is_centred: bool,
}

impl RowNorm {
    #[inline(always)]
    fn in_f64<V: WideVector>(&self, x: Row<'_>) -> MeanAndVariance {
        let pivot = if self.is_centred { x.get(0) } else { 0.0 };
        let mut sums = RunningSums::<V, 2>::new(pivot.into());
        sums.add_row([x, x]);
        self.moments(pivot, [sums.total(0), sums.total(1)], x)
    }

    /// Sums in f32, which takes half the time. Returns `None` if the result shows that f32 was not enough.
    #[inline(always)]
    fn in_f32<V: WideVector>(&self, x: Row<'_>) -> Option<MeanAndVariance> {
        const MIN_LEN: usize = 128;
        /// For a variance in this range, no square has overflowed, and those that have underflowed do not count.
        const VARIANCES: std::ops::Range<f64> = 1e-30..1e30;
        if x.len() < MIN_LEN {
            return None;
        }
        let first = Addition::across(x.load::<V>(Piece::whole::<V>(0)), 1..V::WIDTH).elements()[0];
        let pivot = if self.is_centred { first / V::WIDTH as f32 } else { 0.0 };
        let pairs = x.len() / (2 * V::WIDTH);
        let [a, b, a_squares, b_squares] = fold_terms::<V, Addition, 4>(
            pairs,
            #[inline(always)]
            |index| {
                let pair = x.narrow(2 * V::WIDTH * index, 2 * V::WIDTH);
                let a = pair.fetch::<V>(Piece::whole::<V>(0)) - pivot;
                let b = pair.fetch::<V>(Piece::whole::<V>(V::WIDTH)) - pivot;
                [a, b, a * a, b * b]
            },
        );
        let (mut sum, mut squares) = (a + b, a_squares + b_squares);
        for start in (2 * V::WIDTH * pairs..x.len()).step_by(V::WIDTH) {
            let piece = Piece::within::<V>(start, x.len());
            let distance = piece.or(x.load::<V>(piece) - pivot, 0.0);
            (sum, squares) = (sum + distance, distance.mul_add(distance, squares));
        }
        let moments = self.moments(pivot, [sum.widen().total(), squares.widen().total()], x);
        let has_close_pivot = (moments.mean - f64::from(pivot)).powi(2) <= moments.variance;
        (has_close_pivot && VARIANCES.contains(&moments.variance)).then_some(moments)
    }

    #[inline(always)]
    fn moments(&self, pivot: f32, [sum, squares]: [f64; 2], x: Row<'_>) -> MeanAndVariance {
        let sum = if self.is_centred { sum } else { 0.0 };
        MeanAndVariance::new(pivot, [sum, squares], 1.0 / x.len() as f64)
    }
}

impl TileKernel for RowNorm {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([y, means, variances, _], [x, scale, shift, ..]) = (*outputs, *inputs);
        let ([_, outers, rows, _], scale, shift) = (x.dims(), scale.vector(), shift.vector());
        for outer in 0..outers {
            let (x, means, variances) =
                (x.sheet(outer), of_outer(means, outer), of_outer(variances, outer));
            for row in 0..rows {
                let (x, next) = (x.row(row), x.row((row + 1).min(rows - 1)));
                let moments = match self.in_f32::<V>(x) {
                    Some(moments) => moments,
                    None => self.in_f64::<V>(x),
                };
                set_if_wanted(means, row, moments.mean);
                set_if_wanted(variances, row, moments.variance);

                let Some(y) = y.present() else { continue };
                let inverse = 1.0 / (moments.variance + self.epsilon).sqrt();
                let (mean, rest) = moments.split_mean();
                let offset = if rest == 0.0 { 0.0 } else { -rest * inverse };
                y.sheet(outer).row(row).fill::<V>(
                    #[inline(always)]
                    |piece| {
                        // Without this prefetch, the memory would be idle while a row is written.
                        next.prefetch(piece);
                        let normal =
                            (x.load::<V>(piece) - mean).mul_add(inverse as f32, offset as f32);
                        match shift {
                            Some(shift) => scaled(normal, scale, piece) + shift.load::<V>(piece),
                            None => scaled(normal, scale, piece),
                        }
                    },
                );
            }
        }
        Ok(())
    }
}

/// Outputs: dx, and the sums for dγ and dβ over the rows of each outer position, `[outer, 1, len]`.
/// Inputs: x, dy, the mean if the norm is centred, the variance, and γ.
#[derive(Clone, Copy)]
pub(crate) struct RowNormGradient {
    pub(crate) epsilon: f64,
    /// Whether dy has been divided by the deviation already.
    pub(crate) is_divided: bool,
}

impl TileKernel for RowNormGradient {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([dx, d_scale, d_shift, _], [x, dy, means, variances, scale, _]) = (*outputs, *inputs);
        let ([_, outers, rows, len], scale) = (x.dims(), scale.vector());
        for outer in 0..outers {
            let (x, dy) = (x.sheet(outer), dy.sheet(outer));
            let (means, variances) = (of_outer(means, outer), of_outer(variances, outer));
            let (d_scale, d_shift) = (of_outer(d_scale, outer), of_outer(d_shift, outer));
            d_scale.into_iter().chain(d_shift).for_each(Row::clear);
            for row in 0..rows {
                let (x, dy) = (x.row(row), dy.row(row).narrow(0, len));
                let mean = get_or(means, row, 0.0) as f32;
                let inverse = (1.0 / (get_or(variances, row, 1.0) + self.epsilon).sqrt()) as f32;
                let [sum, products] = fold_terms::<V, Addition, 2>(
                    len.div_ceil(V::WIDTH),
                    #[inline(always)]
                    |index| {
                        let piece = Piece::within::<V>(index * V::WIDTH, len);
                        let normal = piece.or((x.fetch::<V>(piece) - mean) * inverse, 0.0);
                        let dy = dy.fetch::<V>(piece);
                        if let Some(sums) = d_scale {
                            sums.store(piece, dy.mul_add(normal, sums.load::<V>(piece)));
                        }
                        if let Some(sums) = d_shift {
                            sums.store(piece, dy + sums.load::<V>(piece));
                        }
                        let gradient = scaled(dy, scale, piece);
                        [gradient, gradient * normal]
                    },
                );
                let Some(dx) = dx.present() else { continue };
                let share = 1.0 / len as f32;
                let offset = match means {
                    Some(_) => Addition::across(sum, 1..V::WIDTH) * share,
                    None => V::from(0.0),
                };
                let slope = Addition::across(products, 1..V::WIDTH) * (-share * inverse);
                let factor = if self.is_divided { 1.0 } else { inverse };
                dx.sheet(outer).row(row).fill::<V>(
                    #[inline(always)]
                    |piece| {
                        let gradient = scaled(dy.load::<V>(piece), scale, piece) - offset;
                        (x.load::<V>(piece) - mean).mul_add(slope, gradient) * factor
                    },
                );
            }
        }
        Ok(())
    }
}
