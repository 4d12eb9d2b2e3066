//! What a case of a layer holds beyond other cases. Only running one needs the feature `layers`.

mod fused;
mod geometry;
mod rules;
mod window;

use anyhow::{Result, ensure};

pub use fused::Fused;
pub use geometry::Product;
pub use window::{Window, WindowAxis};

use crate::choices::Op;

/// That of the norms, as in PyTorch.
pub const EPSILON: f64 = 1e-5;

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

/// Refuses a layer in a build that cannot run one.
pub fn require_feature(op: Op) -> Result<()> {
    ensure!(
        cfg!(feature = "layers") || op.layer().is_none(),
        "{op} needs the feature `layers`: build onednn-bench with `--features layers`"
    );
    Ok(())
}
