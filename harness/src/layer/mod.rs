//! What a case of a layer holds beyond other cases. Only running one needs the feature `layers`.

mod fused;
mod rules;
mod window;

pub use fused::Fused;
pub use window::Window;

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

    /// Whether axis 1 of x can be taken for channels, as every format but the plain one needs.
    fn takes_formats(self) -> bool {
        use Layer::*;
        !matches!(self, Matmul | Linear | Attention | Rotary | Embedding)
    }
}
