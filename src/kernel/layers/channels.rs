//! From a batch norm's sums or statistics to the tables of its [formulas](super::spread).
//!
//! The sums have the dims `[threads, sums, copies, C]`, the tables `[tables, copies, C]`, and the rest
//! `[C]`. Copies side by side let a few channels fill a vector.

use super::slab::{Row, Slab};
use super::totals::MeanAndVariance;
use super::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::WideVector;
use crate::{Error, Result};

/// The share of the deviation by which given statistics may differ from those of x, beside their rounding.
const TOLERANCE: f64 = 1e-3;

/// Adds up the threads' shares in a fixed order, so that a repeated call gives the same bits.
#[inline(always)]
fn sums_of(shares: Slab<'_>, first: usize, channel: usize) -> [f64; 2] {
    let mut sums = [0.0; 2];
    let [threads, _, copies, _] = shares.dims();
    for thread in 0..threads {
        for (index, sum) in sums.iter_mut().enumerate() {
            let share = shares.sheet_of::<f64>([thread, first + index]);
            *sum += (0..copies).map(|copy| share.row(copy).get(channel)).sum::<f64>();
        }
    }
    sums
}

#[inline(always)]
fn set_tables<const N: usize>(tables: Slab<'_, true>, channel: usize, values: [f32; N]) {
    for (table, value) in values.into_iter().enumerate() {
        let copies = tables.sheet(table);
        (0..copies.rows()).for_each(|copy| copies.row(copy).set(channel, value));
    }
}

#[inline(always)]
pub(super) fn get_or(vector: Option<Row<'_>>, index: usize, default: f64) -> f64 {
    vector.map_or(default, |vector| vector.get(index).into())
}

#[inline(always)]
pub(super) fn set_if_wanted(vector: Option<Row<'_, true>>, index: usize, value: f64) {
    if let Some(vector) = vector {
        vector.set(index, value as f32);
    }
}

/// Outputs: the tables of `Normalised`, and in training the mean and the variance.
/// Inputs: in training the sums and their pivots, or else nothing, the mean and the variance; then γ and β.
pub(crate) struct ForwardTables {
    pub(crate) epsilon: f64,
    /// The elements of a channel.
    pub(crate) count: f64,
}

impl TileKernel for ForwardTables {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let (tables, [_, means, variances, _]) = (outputs[0], outputs.map(Slab::vector));
        let (shares, centres) = (inputs[0].present(), inputs[1].sheet(0).row(0));
        let [variance, scale, shift] = [inputs[2], inputs[3], inputs[4]].map(Slab::vector);
        for channel in 0..tables.dims()[3] {
            let centre = centres.get(channel);
            let moments = match shares {
                Some(shares) => {
                    MeanAndVariance::new(centre, sums_of(shares, 0, channel), self.count)
                }
                None => MeanAndVariance {
                    mean: centre.into(),
                    variance: get_or(variance, channel, 1.0),
                },
            };
            let factor = get_or(scale, channel, 1.0) / (moments.variance + self.epsilon).sqrt();
            let ((mean, rest), shift) = (moments.split_mean(), get_or(shift, channel, 0.0));
            let shift = if rest == 0.0 { shift } else { shift - rest * factor };
            set_tables(tables, channel, [mean, factor as f32, shift as f32]);
            set_if_wanted(means, channel, moments.mean);
            set_if_wanted(variances, channel, moments.variance);
        }
        Ok(())
    }
}

/// Outputs: the tables of `TrainingGradient`, dγ and dβ. Inputs: the sums around the mean, the mean,
/// the variance and γ. A frozen norm's dx needs no sums, and only the table of factors.
pub(crate) struct BackwardTables {
    pub(crate) epsilon: f64,
    pub(crate) count: f64,
    /// If the statistics must be those of x: the relative error of rounding to the type of x.
    pub(crate) rounding_of_x: Option<f64>,
}

impl BackwardTables {
    fn check(
        &self,
        channel: usize,
        [mean, variance]: [f32; 2],
        own: MeanAndVariance,
    ) -> Result<()> {
        let Some(rounding_of_x) = self.rounding_of_x else { return Ok(()) };
        let spread = own.variance + self.epsilon;
        let slack = (TOLERANCE + rounding_of_x) * spread.sqrt() + rounding_of_x * own.mean.abs();
        let differs = |given: f32, own: f64, slack: f64| {
            given.is_finite() && (f64::from(given) - own).abs() > slack + rounding_of(given)
        };
        if differs(mean, own.mean, slack)
            || differs(variance, own.variance, slack * (slack + 2.0 * spread.sqrt()))
        {
            let expected = format_args!(
                "those of x, which in channel {channel} are {} and {}, or else `.frozen()` for the gradient of `forward`",
                own.mean as f32, own.variance as f32
            );
            let found = format_args!("{mean} and {variance}");
            return Err(Error::invalid("mean and variance of a batch norm", expected, found));
        }
        Ok(())
    }
}

/// How far a number may have moved when it was stored. Its bits tell whether that may have been in bf16 or f16.
fn rounding_of(value: f32) -> f64 {
    const F16_STEP: f64 = 1.0 / (1 << 24) as f64;
    let (value, unused_bits) = (f64::from(value), value.to_bits().trailing_zeros().min(16));
    let may_be_f16 = unused_bits >= 13 && value % F16_STEP == 0.0;
    value.abs() * f64::from(1 << unused_bits) * f64::from(f32::EPSILON)
        + if may_be_f16 { F16_STEP } else { 0.0 }
}

impl TileKernel for BackwardTables {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let (tables, [_, d_scale, d_shift, _]) = (outputs[0], outputs.map(Slab::vector));
        let [means, variances] = [inputs[1], inputs[2]].map(|input| input.sheet(0).row(0));
        let (shares, scale) = (inputs[0].present(), inputs[3].vector());
        if let Some(shares) = shares {
            for channel in 0..tables.dims()[3] {
                let given = [means.get(channel), variances.get(channel)];
                let own = MeanAndVariance::new(given[0], sums_of(shares, 0, channel), self.count);
                self.check(channel, given, own)?;
            }
        }
        for channel in 0..tables.dims()[3] {
            let [dy, mut products] = shares.map_or([0.0; 2], |shares| sums_of(shares, 2, channel));
            let mean = means.get(channel);
            if !mean.is_finite() {
                // The sums are around 0 then.
                products -= f64::from(mean) * dy;
            }
            let inverse = 1.0 / (f64::from(variances.get(channel)) + self.epsilon).sqrt();
            let slope = -products * inverse * inverse / self.count;
            let values =
                [mean.into(), get_or(scale, channel, 1.0) * inverse, dy / self.count, slope];
            set_tables(tables, channel, values.map(|value| value as f32));
            set_if_wanted(d_scale, channel, products * inverse);
            set_if_wanted(d_shift, channel, dy);
        }
        Ok(())
    }
}
