//! Quantises, dequantises, or does one after the other, with ONNX's steps and roundings.

use super::bytes::{load_or_repeat, with_element};
use crate::kernel::layers::integer::ROUNDER;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::work::{Sources, Targets, TileKernel};
use crate::kernel::vector::{Vector, WideVector};
use crate::{DataType, Result};

/// The inputs are x, its scales and zero points, and those of y. All have three dims. Any but x may be absent, or have
/// one column for all.
pub(crate) struct Rescale {
    pub(crate) from: DataType,
    pub(crate) to: DataType,
}

impl TileKernel for Rescale {
    const NAME: &'static str = "native:rescale";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        with_element!(self.from, X => with_element!(self.to, Y => rescale::<V, X, Y>(outputs, inputs)));
        Ok(())
    }
}

#[inline(always)]
fn rescale<V: Vector, X: Float, Y: Float>([y, ..]: &Targets<'_>, inputs: &Sources<'_>) {
    let [_, sheets, rows, len] = y.dims();
    for sheet in 0..sheets {
        let (x, y) = (inputs[0].sheet_of::<X>([0, sheet]), y.sheet_of::<Y>([0, sheet]));
        for row in 0..rows {
            let (x, y) = (x.row(row).narrow(0, len), y.row(row));
            let [x_scale, x_zero, y_scale, y_zero] =
                [1, 2, 3, 4].map(|input| Some(inputs[input].present()?.sheet(sheet).row(row)));
            Piece::for_each::<V>(
                len,
                #[inline(always)]
                |piece| {
                    let mut value = x.fetch::<V>(piece);
                    if size_of::<X>() == 1 {
                        value = value - load_or_repeat::<V>(x_zero, piece, 0.0);
                        value = value * load_or_repeat::<V>(x_scale, piece, 1.0);
                    }
                    if size_of::<Y>() == 1 {
                        let steps = value / load_or_repeat::<V>(y_scale, piece, 1.0);
                        let rounded =
                            V::select(steps.equals(steps), steps + ROUNDER - ROUNDER, 0.0);
                        value = rounded + load_or_repeat::<V>(y_zero, piece, 0.0);
                    }
                    y.store(piece, value);
                },
            );
        }
    }
}
