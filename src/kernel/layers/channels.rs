//! From a batch norm's sums or statistics to the tables of its [formulas](super::spread).
//!
//! The sums have the dims `[threads, sums, copies, C]`, the tables `[tables, copies, C]`, and the rest
//! `[C]`. Copies side by side let a few channels fill a vector.

use super::piece::Piece;
use super::row::Row;
use super::slab::Slab;
use super::totals::MeanAndVariance;
use super::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::{MAX_WIDTH, Wide, WideVector};
use crate::{Error, Result};

/// The share of the deviation by which given statistics may differ from those of x, beside their rounding.
const TOLERANCE: f64 = 1e-3;

/// A number for each channel of a vector. The compiler vectorises the loops over these.
type PerChannel<T = f32> = [T; MAX_WIDTH];

/// Adds up the threads' shares of a sum in a fixed order, so that a repeated call gives the same bits.
#[inline(always)]
fn total<V: WideVector>(shares: Slab<'_>, sum: usize, piece: Piece) -> PerChannel<f64> {
    let ([threads, _, copies, _], mut total) = (shares.dims(), Wide::<V>::splat(0.0));
    for thread in 0..threads {
        for copy in 0..copies {
            total = total.plus(shares.sheet_of::<f64>([thread, sum]).row(copy).load_wide(piece));
        }
    }
    total.elements()
}

#[inline(always)]
fn read<V: WideVector>(vector: Slab<'_>, piece: Piece, default: f32) -> PerChannel {
    match vector.vector() {
        Some(vector) => vector.load::<V>(piece).elements(),
        None => [default; MAX_WIDTH],
    }
}

/// Writes one table with all its copies, or a vector, unless it is absent.
#[inline(always)]
fn write<V: WideVector>(output: Slab<'_, true>, table: usize, piece: Piece, values: &PerChannel) {
    for copy in 0..output.dims()[2] {
        output.sheet(table).row(copy).store(piece, Row::of(values).load::<V>(Piece::whole::<V>(0)));
    }
}

/// Outputs: the tables of `Normalised`, and in training the mean and the variance.
/// Inputs: in training the sums and their pivots, or else nothing, the mean and the variance; then γ and β.
pub(crate) struct ForwardTables {
    pub(crate) epsilon: f64,
    /// One over the elements of a channel.
    pub(crate) share: f64,
}

impl TileKernel for ForwardTables {
    const NAME: &'static str = "native:norm";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([tables, means, variances, _], [shares, centres, variance, scale, shift, _]) =
            (*outputs, *inputs);
        let (channels, is_training) = (tables.dims()[3], shares.present().is_some());
        for start in (0..channels).step_by(V::WIDTH) {
            let piece = Piece::within::<V>(start, channels);
            let (sums, squares) = (total::<V>(shares, 0, piece), total::<V>(shares, 1, piece));
            let (mut mean, mut variance) =
                (read::<V>(centres, piece, 0.0), read::<V>(variance, piece, 0.0));
            let (mut factor, mut shift) =
                (read::<V>(scale, piece, 1.0), read::<V>(shift, piece, 0.0));
            for i in 0..V::WIDTH {
                let own = MeanAndVariance::new(mean[i], [sums[i], squares[i]], self.share);
                let given = MeanAndVariance { mean: mean[i].into(), variance: variance[i].into() };
                let used = if is_training { own } else { given };
                let (exact, (rounded, rest)) = (
                    f64::from(factor[i]) / (used.variance + self.epsilon).sqrt(),
                    used.split_mean(),
                );
                shift[i] =
                    (f64::from(shift[i]) - if rest == 0.0 { 0.0 } else { rest * exact }) as f32;
                (mean[i], variance[i], factor[i]) = (rounded, used.variance as f32, exact as f32);
            }
            let results = [
                (tables, 0, &mean),
                (tables, 1, &factor),
                (tables, 2, &shift),
                (means, 0, &mean),
                (variances, 0, &variance),
            ];
            for (output, table, values) in results {
                write::<V>(output, table, piece, values);
            }
        }
        Ok(())
    }
}

/// Outputs: the tables of `TrainingGradient`, dγ and dβ. Inputs: the sums around the mean, the mean,
/// the variance and γ. A frozen norm's dx needs no sums, and only the table of factors.
pub(crate) struct BackwardTables {
    pub(crate) epsilon: f64,
    pub(crate) share: f64,
    /// If the statistics must be those of x: the relative error of rounding to the type of x.
    pub(crate) rounding_of_x: Option<f64>,
}

impl BackwardTables {
    #[inline(always)]
    fn check_all<V: WideVector>(
        &self,
        &[shares, means, variances, ..]: &Sources<'_>,
        rounding_of_x: f64,
    ) -> Result<()> {
        for start in (0..shares.dims()[3]).step_by(V::WIDTH) {
            let piece = Piece::within::<V>(start, shares.dims()[3]);
            let (sums, squares) = (total::<V>(shares, 0, piece), total::<V>(shares, 1, piece));
            let (mean, variance) = (read::<V>(means, piece, 0.0), read::<V>(variances, piece, 0.0));
            for i in 0..piece.count {
                let own = MeanAndVariance::new(mean[i], [sums[i], squares[i]], self.share);
                let slack = TOLERANCE * (own.variance + self.epsilon);
                let [off_mean, off_variance] =
                    [f64::from(mean[i]) - own.mean, f64::from(variance[i]) - own.variance];
                if off_mean * off_mean > TOLERANCE * slack || off_variance.abs() > slack {
                    self.check(start + i, [mean[i], variance[i]], own, rounding_of_x)?;
                }
            }
        }
        Ok(())
    }

    /// Whether rounding explains a difference.
    #[cold]
    fn check(
        &self,
        channel: usize,
        [mean, variance]: [f32; 2],
        own: MeanAndVariance,
        rounding_of_x: f64,
    ) -> Result<()> {
        let deviation = (own.variance + self.epsilon).sqrt();
        let slack = (TOLERANCE + rounding_of_x) * deviation + rounding_of_x * own.mean.abs();
        let differs = |given: f32, own: f64, slack: f64| {
            given.is_finite() && (f64::from(given) - own).abs() > slack + rounding_of(given)
        };
        if differs(mean, own.mean, slack)
            || differs(variance, own.variance, slack * (slack + 2.0 * deviation))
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
        if let Some(rounding_of_x) = self.rounding_of_x {
            self.check_all::<V>(inputs, rounding_of_x)?;
        }
        let ([tables, d_scale, d_shift, _], [shares, means, variances, scale, ..]) =
            (*outputs, *inputs);
        for start in (0..tables.dims()[3]).step_by(V::WIDTH) {
            let piece = Piece::within::<V>(start, tables.dims()[3]);
            let (dy, products) = (total::<V>(shares, 2, piece), total::<V>(shares, 3, piece));
            let (mean, variance) = (read::<V>(means, piece, 0.0), read::<V>(variances, piece, 1.0));
            let mut factor = read::<V>(scale, piece, 1.0);
            let [mut offset, mut slope, mut of_scale, mut of_shift] = [[0.0; MAX_WIDTH]; 4];
            for i in 0..V::WIDTH {
                // The sums are around 0 where the mean is not finite.
                let products = products[i]
                    - if mean[i].is_finite() { 0.0 } else { f64::from(mean[i]) * dy[i] };
                let inverse = 1.0 / (f64::from(variance[i]) + self.epsilon).sqrt();
                factor[i] = (f64::from(factor[i]) * inverse) as f32;
                (offset[i], slope[i]) = (
                    (dy[i] * self.share) as f32,
                    (-products * inverse * inverse * self.share) as f32,
                );
                (of_scale[i], of_shift[i]) = ((products * inverse) as f32, dy[i] as f32);
            }
            for (table, values) in [&mean, &factor, &offset, &slope].into_iter().enumerate() {
                write::<V>(tables, table, piece, values);
            }
            write::<V>(d_scale, 0, piece, &of_scale);
            write::<V>(d_shift, 0, piece, &of_shift);
        }
        Ok(())
    }
}
