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
}

impl Layer {
    /// Whether the shape has the weights as a second part.
    pub fn has_weights(self) -> bool {
        matches!(self, Self::Matmul | Self::Linear | Self::Convolution)
    }
}
