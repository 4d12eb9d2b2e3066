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
    TransposedConvolution,
    Pooling,
    IndexedPooling,
    /// Those that are told the spatial dims of y, as an adaptive pooling is too.
    Resize,
    Pad,
    Norm,
    GroupNorm,
    Reduce,
    Select,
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
        matches!(
            self,
            Self::Matmul | Self::Linear | Self::Convolution | Self::TransposedConvolution
        )
    }

    /// The catalog's name for the setting that the shape's second part holds, if that is no tensor.
    pub fn setting_in_shape(self) -> Option<&'static str> {
        match self {
            Self::Resize => Some("size"),
            Self::GroupNorm => Some("groups"),
            Self::TopK => Some("k"),
            _ => None,
        }
    }

    /// Whether the shape has more than one part.
    pub fn has_parts(self) -> bool {
        self.has_weights()
            || self.setting_in_shape().is_some()
            || matches!(self, Self::Attention | Self::Embedding | Self::Select)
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
