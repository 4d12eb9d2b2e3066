//! The precision of a model's matrices, and how each precision keeps them.

use anyhow::Result;
use onednn::{DataType, Input, Linear, PackedWeights, Quantization, Recycler, Tensor, TensorRef};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    F32,
    Bf16,
    Int8,
    Int4,
}

/// The weights of a linear layer, or a table of embeddings.
pub enum Matrix {
    Plain(Box<Tensor>),
    Packed(PackedWeights),
}

impl Precision {
    /// The type of a transformer's activations and tables. Integer products round their inputs to 8
    /// bits anyway, so bf16 costs them no accuracy, and it makes attention faster.
    pub fn data_type(self) -> DataType {
        if self == Self::F32 { DataType::F32 } else { DataType::Bf16 }
    }

    /// The type in which a layer's weights are read. Those that become integers are rounded only once.
    pub fn weight_type(self) -> DataType {
        if self == Self::Bf16 { DataType::Bf16 } else { DataType::F32 }
    }

    pub fn quantization(self) -> Option<Quantization> {
        match self {
            Self::F32 | Self::Bf16 => None,
            Self::Int8 => Some(Quantization::Int8),
            Self::Int4 => Some(Quantization::Int4),
        }
    }
}

impl Matrix {
    /// Packs the floats that `read` gives, or quantises them. The floats of successive matrices share
    /// the memory of `staging`, since freeing them would leave holes in glibc's heap.
    pub fn packed(
        read: impl FnOnce() -> Result<Tensor>,
        quantization: Option<Quantization>,
        staging: &Recycler,
    ) -> Result<Self> {
        let floats = staging.run(read)?;
        let weights = match quantization {
            Some(quantization) => PackedWeights::quantized(&floats, quantization)?,
            // Any rows of the type and the width of the input will do as its example.
            None => {
                let rows = floats.narrow(0, 0, floats.dims()[0].min(16))?;
                Linear::new().pack(rows, &floats)?
            }
        };
        staging.run(|| drop(floats));
        Ok(Self::Packed(weights))
    }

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
