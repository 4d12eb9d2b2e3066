//! Layer and RMS norms. A row is read from memory once, and again from the cache.
//!
//! x and its like have the dims `[outer, rows, len]`, a statistic `[outer, 1, rows]`, and γ and β `[len]`.

use super::folds::fold_terms;
use super::slab::{Piece, Row, Slab};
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
pub(crate) struct RowNorm {
    pub(crate) epsilon: f64,
    pub(crate) is_rms: bool,
}

impl TileKernel for RowNorm {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([y, means, variances, _], [x, scale, shift, ..]) = (*outputs, *inputs);
        let ([_, outers, rows, len], scale, shift) = (x.dims(), scale.vector(), shift.vector());
        for outer in 0..outers {
            let (x, means, variances) =
                (x.sheet(outer), of_outer(means, outer), of_outer(variances, outer));
            for row in 0..rows {
                let x = x.row(row);
                let pivot = if self.is_rms { 0.0 } else { x.get(0) };
                let mut sums = RunningSums::<V, 2>::new(pivot.into());
                sums.add_row([x, x]);
                let sum = if self.is_rms { 0.0 } else { sums.total(0) };
                let moments = MeanAndVariance::new(pivot, [sum, sums.total(1)], 1.0 / len as f64);
                set_if_wanted(means, row, moments.mean);
                set_if_wanted(variances, row, moments.variance);

                let Some(y) = y.present() else { continue };
                let inverse = 1.0 / (moments.variance + self.epsilon).sqrt();
                let (mean, rest) = moments.split_mean();
                let offset = if rest == 0.0 { 0.0 } else { -rest * inverse };
                y.sheet(outer).row(row).fill::<V>(
                    #[inline(always)]
                    |piece| {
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
/// Inputs: x, dy, the mean unless it is an RMS norm, the variance, and γ.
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
