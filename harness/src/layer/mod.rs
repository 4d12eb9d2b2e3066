//! What a case of a layer holds beyond other cases. Only running one needs the feature `layers`.

mod fused;
mod rules;
mod window;

pub use fused::Fused;
pub use window::{Sizes, Window};

/// The layers that take the same tensors.
#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    Matmul,
    Linear,
    Convolution,
    Pooling,
    Norm,
    Reduce,
    Attention,
    Rotary,
    Embedding,
    TopK,
    ArgMax,
    Dropout,
}

impl Layer {
    /// Whether the shape has the weights as a second part.
    pub fn has_weights(self) -> bool {
        matches!(self, Self::Matmul | Self::Linear | Self::Convolution)
    }

    /// Whether the shape has more than one part.
    pub fn has_parts(self) -> bool {
        self.has_weights() || matches!(self, Self::Attention | Self::Embedding | Self::TopK)
    }

    /// Whether it multiplies matrices, which may be transposed.
    pub fn has_matrices(self) -> bool {
        matches!(self, Self::Matmul | Self::Linear)
    }

    /// Whether it takes any other format than the plain one.
    fn takes_formats(self) -> bool {
        !matches!(self, Self::Attention | Self::Rotary | Self::Embedding)
    }
}
