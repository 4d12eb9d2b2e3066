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
pub use norm::{BatchNorm, LayerNorm, RmsNorm};
pub use packed::PackedWeights;
pub use pooling::{Pooling, PoolingIndices};
pub use reduce::Reduce;

use super::named::{NamedTensor, Sides};
use super::{Call, Operator, Pass, Signature};
use crate::plan::{Builder, Few, Shaped, Whole};
use crate::{DataType, Output, Result, TensorRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Layer {
    Matmul { is_packed: bool },
    Linear(fusion::FusionKey),
    Convolution(convolution::ConvolutionKey),
    Pooling(pooling::PoolingKey),
    Norm(norm::NormKey),
    Reduce(reduce::ReduceKey),
}

impl Layer {
    pub(super) fn signatures(self) -> &'static [Signature] {
        match self {
            Self::Matmul { .. } => matmul::SIGNATURES,
            Self::Linear(_) | Self::Convolution(_) => fusion::SIGNATURES,
            Self::Pooling(key) => key.signatures(),
            Self::Norm(key) => key.signatures(),
            Self::Reduce(_) => reduce::SIGNATURES,
        }
    }

    /// The names of the inputs that the operator itself holds.
    pub(super) fn held_inputs(self) -> [Option<&'static str>; 2] {
        match self {
            Self::Linear(key) => key.held_inputs(),
            Self::Convolution(key) => key.fusion.held_inputs(),
            Self::Norm(key) => key.held_inputs(),
            Self::Matmul { .. } | Self::Pooling(_) | Self::Reduce(_) => [None; 2],
        }
    }

    pub(super) fn lower(
        self,
        pass: Pass,
        sides: Sides<'_>,
        builder: &mut Builder<'_>,
    ) -> Result<()> {
        let tensors = LayerTensors(sides);
        for tensor in tensors.0.iter().flatten().filter(|tensor| tensor.name != pooling::INDICES) {
            let is_taken = |found| matches!(found, DataType::F32 | DataType::Bf16 | DataType::F16);
            tensor.expect_type(is_taken, "f32, bf16 or f16")?;
        }
        Whole::build(builder, |whole| match self {
            Self::Matmul { is_packed } => matmul::lower(is_packed, pass, &tensors, whole),
            Self::Linear(key) => linear::lower(key, pass, &tensors, whole),
            Self::Convolution(key) => convolution::lower(key, pass, &tensors, whole),
            Self::Pooling(key) => pooling::lower(key, pass, &tensors, whole),
            Self::Norm(key) => norm::lower(key, pass, &tensors, whole),
            Self::Reduce(key) => reduce::lower(key, pass, &tensors, whole),
        })
    }

    /// Lends `work` a call on the inputs, followed by those that the operator holds.
    fn call<R>(
        self,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        held: [Option<TensorRef<'_>>; 2],
        outputs: &[Output<'_>],
        work: impl FnOnce(&Call<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut all = Few::<_, 6>::from_slice(inputs);
        all.extend(held.into_iter().flatten());
        work(&Call::new(Operator::Layer(self), pass, &all, outputs))
    }
}

/// A call's tensors, by the names of its signature. In place, x is also y.
struct LayerTensors<'a>(Sides<'a>);

impl LayerTensors<'_> {
    fn find(&self, name: &str) -> Option<&NamedTensor<'_>> {
        self.0.iter().flatten().find(|tensor| tensor.name == name)
    }

    /// The first of these names that the pass has.
    fn first(&self, names: &[&str]) -> &NamedTensor<'_> {
        names.iter().find_map(|name| self.find(name)).expect("the signature has one")
    }

    /// One that the pass has, once its dims have been checked.
    fn checked(&self, names: &[&str], dims: &[usize]) -> Result<Shaped> {
        self.first(names).checked(dims)
    }

    fn optional(&self, name: &str, dims: &[usize]) -> Result<Option<Shaped>> {
        self.find(name).map(|tensor| tensor.checked(dims)).transpose()
    }

    /// A gradient that may not exist, so that any dims will do to skip it.
    fn gradient(&self, name: &str, dims: &[usize]) -> Result<Shaped> {
        let wanted = self.find(name).filter(|tensor| !tensor.is_skipped);
        wanted.map_or(Ok(Shaped::skipped(dims)), |tensor| tensor.checked(dims))
    }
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
