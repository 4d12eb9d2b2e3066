//! The operators that the feature `layers` adds. oneDNN multiplies, and our kernels do what lies around that.

mod convolution;
mod fusion;
mod linear;
mod matmul;
mod norm;
mod packed;
mod pooling;
mod product;
mod reduce;
mod spread;

pub use convolution::Convolution;
pub use linear::Linear;
pub use matmul::Matmul;
pub use norm::*;
pub use packed::PackedWeights;
pub use pooling::{Pooling, PoolingIndices};
pub use reduce::Reduce;

use super::named::{NamedTensor, NamedTensors};
use super::{Pass, Signature};
use crate::plan::{Builder, Shaped, Whole};
use crate::{DataType, Result};

/// A layer, with the settings that its plans depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LayerKey {
    Matmul { is_packed: bool },
    Linear(fusion::FusionKey),
    Convolution(convolution::ConvolutionKey),
    Pooling(pooling::PoolingKey),
    Norm(norm::NormKey),
    Reduce(reduce::ReduceKey),
}

impl LayerKey {
    pub(super) fn signatures(self) -> &'static [Signature] {
        match self {
            Self::Matmul { .. } => matmul::SIGNATURES,
            Self::Linear(_) | Self::Convolution(_) => fusion::SIGNATURES,
            Self::Pooling(key) => key.signatures(),
            Self::Norm(key) => key.signatures(),
            Self::Reduce(_) => reduce::SIGNATURES,
        }
    }

    pub(super) fn lower(
        self,
        pass: Pass,
        tensors: NamedTensors<'_>,
        builder: &mut Builder<'_>,
    ) -> Result<()> {
        for tensor in tensors.iter().filter(|tensor| tensor.name != pooling::INDICES) {
            let is_taken = |found| matches!(found, DataType::F32 | DataType::Bf16 | DataType::F16);
            tensor.expect_type(is_taken, "f32, bf16 or f16")?;
        }
        Whole::build(builder, |whole| match self {
            Self::Matmul { is_packed } => matmul::lower(is_packed, &tensors, whole),
            Self::Linear(key) => linear::lower(key, pass, &tensors, whole),
            Self::Convolution(key) => convolution::lower(key, pass, &tensors, whole),
            Self::Pooling(key) => pooling::lower(key, pass, &tensors, whole),
            Self::Norm(key) => norm::lower(key, pass, &tensors, whole),
            Self::Reduce(key) => reduce::lower(key, pass, &tensors, whole),
        })
    }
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
