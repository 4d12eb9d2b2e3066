//! Cases on bytes. Each byte stands for a real number, so the references for floats judge these too.

use anyhow::{Result, ensure};
use onednn::DataType;
use onednn_catalog::name::{RESIDUAL, X, Y};
use onednn_catalog::{Contents, Name};

use crate::case::Case;
use crate::choices::{Pass, Request, Type, Values, Weights, ZeroPoints};
use crate::operators::Takes;

/// Bytes of this scale cover the ordinary values, from -4 to 4.
const DATA_SCALE: f64 = 1.0 / 32.0;

/// A product with its bias and its residual reaches about twice as far.
const PRODUCT_SCALE: f64 = 2.0 * DATA_SCALE;

/// Weights have 7 bits, since oneDNN's sums of wider ones saturate on a CPU without VNNI.
const LARGEST_WEIGHT: f64 = 63.0;
const LARGEST_INT4: f64 = 7.0;

/// The byte q stands for (q − zero point) × scale.
#[derive(Clone, Copy)]
pub struct Steps {
    pub scale: f64,
    pub zero_point: f64,
}

impl Steps {
    /// Those of whole numbers that stand for themselves.
    pub const UNIT: Self = Self { scale: 1.0, zero_point: 0.0 };

    pub fn value(self, byte: f64) -> f64 {
        (byte - self.zero_point) * self.scale
    }

    /// The nearest whole number, which may lie beyond the range of a byte.
    pub fn byte(self, value: f64) -> f64 {
        (value / self.scale).round_ties_even() + self.zero_point
    }

    /// A value, or the end of the type's range that it lies beyond.
    pub fn saturate(self, value: f64, data_type: DataType) -> f64 {
        let lowest = if data_type == DataType::I8 { -128.0 } else { 0.0 };
        value.clamp(self.value(lowest), self.value(lowest + 255.0))
    }
}

impl Case {
    pub fn has_bytes(&self) -> bool {
        self.element.is_byte() || self.y_element().is_byte()
    }

    /// Whether the operator is given scales. A copy of bytes needs none.
    pub fn is_quantized(&self) -> bool {
        self.has_bytes() && (self.op.row().is_layer || self.element != self.y_element())
    }

    /// What the bytes of a tensor stand for, if it holds bytes of data.
    pub fn steps_of(&self, name: Name, contents: Contents) -> Option<Steps> {
        let data_type = self.type_of(name, contents);
        if !contents.types().is_empty() || !matches!(data_type, DataType::U8 | DataType::I8) {
            return None;
        }
        let scale = match (name, contents) {
            (_, Contents::Weights { terms }) => {
                let largest =
                    if self.weights == Weights::Int4 { LARGEST_INT4 } else { LARGEST_WEIGHT };
                (((terms as f64).sqrt() * largest).recip() as f32).into()
            }
            // oneDNN's post-op has no scale for the tensor that it adds.
            (RESIDUAL, _) => 1.0,
            (Y, _) if self.op.has_weights() => PRODUCT_SCALE,
            _ => DATA_SCALE,
        };
        let is_shifted = match name {
            X => self.zero_points.of_x(),
            Y => self.zero_points.of_y(),
            _ => false,
        };
        let zero_point = match data_type {
            _ if !is_shifted => 0.0,
            DataType::U8 => 120.0,
            _ => -8.0,
        };
        Some(Steps { scale, zero_point })
    }

    pub fn validate_bytes(&self) -> Result<()> {
        let Self { op, element: x, zero_points, .. } = *self;
        let (y, w) = (self.y_element(), self.w_element());
        let is_product = op.has_weights();
        let compresses = self.weights.are_compressed();
        ensure!(
            !compresses
                || (op.takes(Takes::CompressedWeights)
                    && (self.pass, x.is_byte(), self.weight_element)
                        == (Pass::Forward, false, None)),
            "only linear forward takes weights={}, on floats and with no weight-type",
            self.weights
        );
        ensure!(
            !is_product || x.is_byte() || !(y.is_byte() || (w.is_byte() && !compresses)),
            "{op} takes weights or a y of bytes only with an x of bytes"
        );
        ensure!(
            !is_product || !x.is_byte() || w == Type::I8,
            "{op} on bytes takes weights of i8, but not {w}"
        );
        let has_scales = op.takes(Takes::ZeroPoints) && (is_product || x.is_byte() != y.is_byte());
        let can_shift = |element: Type| element.is_byte() && has_scales;
        ensure!(
            (!zero_points.of_x() || can_shift(x)) && (!zero_points.of_y() || can_shift(y)),
            "{op} from {x} to {y} takes no zero-points={zero_points}: they are for the bytes of a \
             product, or of a reorder from or to floats"
        );
        if !self.has_bytes() {
            return Ok(());
        }
        let takes_them = (op.row().takes_bytes)(x, y);
        ensure!(takes_them && x != Type::F64 && y != Type::F64, "{op} does not take {x} to {y}");
        ensure!(
            (self.pass, self.request, self.values)
                == (Pass::Forward, Request::Overwrite, Values::Ordinary),
            "bytes take only a forward pass that overwrites, on ordinary values"
        );
        Ok(())
    }
}

impl ZeroPoints {
    fn of_x(self) -> bool {
        matches!(self, Self::X | Self::Both)
    }

    fn of_y(self) -> bool {
        matches!(self, Self::Y | Self::Both)
    }
}
