//! The precision of a model's matrices, and how each precision keeps them.

use anyhow::Result;
use onednn::{DataType, Input, PackedWeights, Tensor, TensorRef};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    F32,
    Bf16,
}

/// The weights of a linear layer, or a table of embeddings.
pub enum Matrix {
    Plain(Box<Tensor>),
    Packed(PackedWeights),
}

impl Precision {
    /// The type in which matrices are read, and that of the floats which they multiply.
    pub fn data_type(self) -> DataType {
        match self {
            Self::F32 => DataType::F32,
            Self::Bf16 => DataType::Bf16,
        }
    }

    /// Keeps the weights of a linear layer.
    pub fn linear(self, weights: Tensor) -> Result<Matrix> {
        match self {
            // Packing would leave holes in glibc's heap, which add a sixth to a decoder's memory.
            Self::F32 | Self::Bf16 => Ok(Matrix::Plain(weights.into())),
        }
    }

    /// Keeps a table whose rows are looked up. It can also be the weights of a layer on a few rows.
    pub fn table(self, table: Tensor) -> Result<Matrix> {
        match self {
            Self::F32 | Self::Bf16 => Ok(Matrix::Plain(table.into())),
        }
    }
}

impl Matrix {
    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Plain(tensor) => tensor.layout().len() * tensor.data_type().size(),
            Self::Packed(weights) => weights.size(),
        }
    }
}

impl Input for Matrix {
    fn tensor(&self) -> onednn::Result<TensorRef<'_>> {
        match self {
            Self::Plain(tensor) => tensor.tensor(),
            Self::Packed(weights) => weights.tensor(),
        }
    }
}
