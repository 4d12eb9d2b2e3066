//! Folds the scales, the zero points and the bias of a call into two numbers for each channel.
//!
//! A channel's sum times its multiplier, plus its offset, is a number of units. The unit is the step of the residual, so
//! that its bytes are simply added, and without one it is the step of y. No scale is then a part of oneDNN's code.

use super::bytes::{from_integers, load_or_repeat};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::WideVector;
use crate::{Error, Result};

/// Which of a call's scalars holds a tensor's scale and zero point, as two f32s.
#[derive(Clone, Copy)]
pub(crate) enum ScaleSlot {
    X,
    Y,
    Residual,
    Weights,
}

/// The rows of the tables, each with a column for each channel.
#[derive(Clone, Copy)]
pub(crate) enum ChannelTable {
    Multiplier,
    Offset,
    WeightsZeroPoint,
}

/// The numbers that serve all channels.
#[derive(Clone, Copy)]
pub(crate) enum Constant {
    /// The units in a step of y.
    Divisor,
    YZeroPoint,
    XZeroPoint,
}

impl ScaleSlot {
    pub(crate) const COUNT: usize = 4;
}

impl ChannelTable {
    pub(crate) const COUNT: usize = 3;
}

impl Constant {
    pub(crate) const COUNT: usize = 3;
}

/// The outputs are the tables, the constants, and y's zero point as an i32. The inputs are the scalars, the scales and the
/// zero points of the weights, and the bias.
pub(crate) struct Tables {
    /// Whether the bias is i32, in the steps of the sums.
    pub(crate) has_integer_bias: bool,
    pub(crate) has_residual: bool,
    /// Whether the result is wanted as real numbers, whatever the scale of y.
    pub(crate) is_real: bool,
}

impl TileKernel for Tables {
    const NAME: &'static str = "native:scales";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let (scalars, [scales, zero_points, bias]) =
            (inputs[0].sheet(0).row(0), [1, 2, 3].map(|input| inputs[input].vector()));
        let pair = |slot: ScaleSlot| [0, 1].map(|index| scalars.get(2 * slot as usize + index));
        let ([x_scale, x_zero], [residual_scale, residual_zero]) =
            (pair(ScaleSlot::X), pair(ScaleSlot::Residual));
        let [y_scale, y_zero] = if self.is_real { [1.0, 0.0] } else { pair(ScaleSlot::Y) };
        let unit = if self.has_residual { residual_scale } else { y_scale };

        let (tables, constants) = (outputs[0].sheet(0), outputs[1].sheet(0).row(0));
        constants.set(Constant::Divisor as usize, y_scale / unit);
        constants.set(Constant::YZeroPoint as usize, y_zero);
        constants.set(Constant::XZeroPoint as usize, x_zero);
        outputs[2].sheet_of::<u32>([0, 0]).row(0).set(0, y_zero as i32 as u32);

        let mut is_finite = (y_scale / unit).is_normal();
        Piece::for_each::<V>(
            tables.len(),
            #[inline(always)]
            |piece| {
                let multiplier = load_or_repeat::<V>(scales, piece, 1.0) * (x_scale / unit);
                let bias = load_or_repeat::<V>(bias, piece, 0.0);
                let bias = match self.has_integer_bias {
                    true => from_integers(bias) * multiplier,
                    false => bias / V::from(unit),
                };
                is_finite &= V::all((multiplier * 0.0 + bias * 0.0).equals(0.0));
                let zero_point = load_or_repeat::<V>(zero_points, piece, 0.0);
                tables.row(ChannelTable::Multiplier as usize).store(piece, multiplier);
                tables.row(ChannelTable::Offset as usize).store(piece, bias - residual_zero);
                tables.row(ChannelTable::WeightsZeroPoint as usize).store(piece, zero_point);
            },
        );
        let expected = "a finite bias, and scales whose ratios an f32 holds";
        is_finite.then_some(()).ok_or_else(|| Error::invalid("quantised layer", expected, "others"))
    }
}
