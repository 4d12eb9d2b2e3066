//! The operators that the feature `layers` adds. oneDNN multiplies, and our kernels do what lies around that.
//!
//! The crate exports all that is `pub` here.

mod add_at;
mod attention;
mod blocks;
mod convolution;
mod dropout;
mod eltwise;
mod embedding;
mod few_rows;
mod fusion;
mod indices;
mod int8;
mod linear;
mod matmul;
mod methods;
mod norm;
mod packed;
mod pooling;
mod product;
mod quantized_linear;
mod quantized_weights;
mod reduce;
mod resample;
mod rotary;
mod select;
mod spread;
mod top_k;

pub use attention::Attention;
pub(super) use attention::scalars_to_keep as attention_scalars_to_keep;
pub use convolution::Convolution;
pub use convolution::transposed::TransposedConvolution;
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use int8::{
    Dequantize, Quantize, QuantizedConcat, QuantizedPooling, QuantizedProduct, Scale, ZeroPoint,
};
pub use linear::Linear;
pub use matmul::Matmul;
pub use norm::*;
pub use packed::PackedWeights;
pub use pooling::{IndexedPooling, Pooling, PoolingIndices};
pub use quantized_weights::Quantization;
pub use reduce::Reduce;
pub use resample::pad::Pad;
pub use resample::resize::Resize;
pub use rotary::Rotary;
pub use select::Select;
pub use top_k::{ArgMax, TopK};

use self::indices::{INDICES, Indexed, apply_with_indices};
use super::named::{NamedSpec, NamedTensor, NamedTensors};
use super::{Call, Pass, Signature};
use crate::kernel::layers::attention::TileShape;
use crate::plan::{Builder, Shaped, Whole};
use crate::{DataType, Result};

/// A layer, with the settings that its plans depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LayerKey {
    Matmul { is_packed: bool },
    Linear(fusion::FusionKey, Option<Quantization>),
    Convolution(convolution::ConvolutionKey),
    TransposedConvolution(convolution::transposed::TransposedKey),
    Pooling(pooling::PoolingKey),
    Norm(norm::NormKey),
    Reduce(reduce::ReduceKey),
    Resize(resample::resize::ResizeKey),
    Pad(resample::pad::PadKey),
    Attention(TileShape),
    Rotary { is_interleaved: bool },
    Embedding,
    TopK(top_k::TopKKey),
    Dropout,
    Select,
    Int8(int8::Int8Key),
}

impl LayerKey {
    pub(super) fn signatures(self) -> &'static [Signature] {
        match self {
            Self::Matmul { .. } => matmul::SIGNATURES,
            Self::Linear(..) | Self::Convolution(_) | Self::TransposedConvolution(_) => {
                fusion::SIGNATURES
            }
            Self::Pooling(key) => key.signatures(),
            Self::Norm(key) => key.signatures(),
            Self::Reduce(_) => reduce::SIGNATURES,
            Self::Resize(_) | Self::Pad(_) => resample::SIGNATURES,
            Self::Attention(_) => attention::SIGNATURES,
            Self::Rotary { .. } => rotary::SIGNATURES,
            Self::Embedding => embedding::SIGNATURES,
            Self::TopK(key) => key.signatures(),
            Self::Dropout => dropout::SIGNATURES,
            Self::Select => select::SIGNATURES,
            Self::Int8(key) => key.signatures(),
        }
    }

    /// Checks the dims of an attention, and the kind of a linear layer's weights.
    pub(super) fn check_tensors(&self, call: &Call<'_>) -> Result<()> {
        match *self {
            Self::Attention(shape) => attention::check_tensors(shape, call),
            Self::Linear(_, quantization) => quantized_linear::check_weights(quantization, call),
            _ => Ok(()),
        }
    }

    /// Checks the values of lengths and indices, for a call that fits a plan of this many threads.
    pub(super) fn check_values(&self, call: &Call<'_>, threads: usize) -> Result<()> {
        let indexed = match self {
            Self::Attention(_) => return attention::check_lengths(call),
            Self::Int8(key) => return key.check_values(call),
            Self::Embedding => Some(embedding::indexed(call)),
            Self::Pooling(key) => key.indexed(call),
            Self::TopK(key) => top_k::indexed(*key, call)?,
            _ => None,
        };
        indexed.map_or(Ok(()), |indexed| indexed.check(&call.inputs[0], threads))
    }

    pub(super) fn lower(
        self,
        pass: Pass,
        tensors: NamedTensors<'_>,
        builder: &mut Builder<'_>,
    ) -> Result<()> {
        // These have integers other than indices, and check their own types.
        if !matches!(self, Self::Attention(_) | Self::Select | Self::Int8(_)) {
            tensors
                .iter()
                .filter(|tensor| tensor.name != INDICES)
                .try_for_each(|tensor| expect_layer_float(tensor))?;
        }
        Whole::build(builder, |whole| match self {
            Self::Matmul { is_packed } => matmul::lower(is_packed, &tensors, whole),
            Self::Linear(key, quantization) => {
                linear::lower(key, quantization, pass, &tensors, whole)
            }
            Self::Convolution(key) => convolution::lower(key, pass, &tensors, whole),
            Self::TransposedConvolution(key) => {
                convolution::transposed::lower(key, pass, &tensors, whole)
            }
            Self::Pooling(key) => pooling::lower(key, pass, &tensors, whole),
            Self::Norm(key) => norm::lower(key, pass, &tensors, whole),
            Self::Reduce(key) => reduce::lower(key, pass, &tensors, whole),
            Self::Resize(key) => resample::resize::lower(key, pass, &tensors, whole),
            Self::Pad(key) => resample::pad::lower(key, pass, &tensors, whole),
            Self::Attention(shape) => attention::lower(shape, pass, &tensors, whole),
            Self::Rotary { is_interleaved } => rotary::lower(is_interleaved, pass, &tensors, whole),
            Self::Embedding => embedding::lower(pass, &tensors, whole),
            Self::TopK(key) => top_k::lower(key, pass, &tensors, whole),
            Self::Dropout => dropout::lower(pass, &tensors, whole),
            Self::Select => select::lower(pass, &tensors, whole),
            Self::Int8(key) => key.lower(&tensors, whole),
        })
    }
}

fn expect_layer_float(tensor: &NamedSpec<'_>) -> Result<()> {
    tensor.expect_type(
        |found| matches!(found, DataType::F32 | DataType::Bf16 | DataType::F16),
        "f32, bf16 or f16",
    )
}

/// Checks the dims of a tensor that the pass may lack.
fn checked_if_any(tensor: Option<&NamedTensor<'_>>, dims: &[usize]) -> Result<Option<Shaped>> {
    tensor.map(|tensor| tensor.checked(dims)).transpose()
}

/// Checks the gradient of a parameter that the layer may lack, so that any dims will do to skip it.
fn checked_gradient(gradient: Option<&NamedTensor<'_>>, dims: &[usize]) -> Result<Shaped> {
    let wanted = gradient.filter(|tensor| !tensor.is_skipped);
    wanted.map_or(Ok(Shaped::skipped(dims)), |tensor| tensor.checked(dims))
}

impl NamedTensor<'_> {
    fn shaped(&self) -> Shaped {
        match self.is_skipped {
            true => Shaped::skipped(self.dims()),
            false => Shaped::new(self.place.clone(), self.dims()),
        }
    }

    fn checked(&self, dims: &[usize]) -> Result<Shaped> {
        self.expect_dims(dims).map(|()| self.shaped())
    }
}
