//! The operators on u8 and i8 with given scales and zero points.
//!
//! A scale for a whole tensor travels among a call's scalars, and scales for each channel are held tensors. So a plan
//! depends on no scale.

mod concat;
mod convert;
mod ending;
mod operand;
mod pooling;
mod product;
mod scale;
mod sums;

pub use concat::QuantizedConcat;
pub use convert::{Dequantize, Quantize};
pub use pooling::QuantizedPooling;
pub(super) use product::ProductKind;
pub use product::QuantizedProduct;
pub use scale::{Scale, ZeroPoint};

use crate::Result;
use crate::ops::named::NamedTensors;
use crate::ops::{Call, OperatorKey, Signature};
use crate::plan::Whole;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) enum Int8Key {
    Convert(convert::ConvertKey),
    Product(product::ProductKey),
    Pooling(pooling::QuantizedPoolingKey),
    Concat(concat::QuantizedConcatKey),
}

impl From<Int8Key> for OperatorKey {
    fn from(key: Int8Key) -> Self {
        Self::Layer(super::LayerKey::Int8(key))
    }
}

impl Int8Key {
    pub(super) fn signatures(self) -> &'static [Signature] {
        match self {
            Self::Convert(_) => convert::SIGNATURES,
            Self::Product(_) => product::SIGNATURES,
            Self::Pooling(_) => pooling::SIGNATURES,
            Self::Concat(_) => concat::SIGNATURES,
        }
    }

    /// Checks the scales that a call holds as a tensor.
    pub(super) fn check_values(&self, call: &Call<'_>) -> Result<()> {
        let slot = if let Self::Product(_) = self { product::SCALES_SLOT } else { 0 };
        match (self, call.held_tensor(slot)) {
            (_, None) => Ok(()),
            (Self::Concat(_), Some(pairs)) => scale::check_all(&pairs.narrow(1, 0, 1)?),
            (_, Some(scales)) => scale::check_all(scales),
        }
    }

    pub(super) fn lower(self, tensors: &NamedTensors<'_>, whole: &mut Whole<'_, '_>) -> Result<()> {
        match self {
            Self::Convert(key) => convert::lower(key, tensors, whole),
            Self::Product(key) => product::lower(key, tensors, whole),
            Self::Pooling(key) => pooling::lower(key, tensors, whole),
            Self::Concat(key) => concat::lower(key, tensors, whole),
        }
    }
}
