//! The families that the feature `layers` adds.

mod common;
mod convolution;
mod deconvolution;
mod filter;
mod integer;
mod lrn;
mod matmul;
mod normalization;
mod pooling;
mod reduction;
mod resampling;
mod shuffle;
mod swept;
mod window;

pub use integer::Granularity;
pub(super) use integer::IntegerAttributes;
pub use lrn::Lrn;
pub use normalization::Normalization;
pub use pooling::PoolingAlgorithm;
pub use reduction::Reduction;
pub use resampling::ResamplingAlgorithm;
pub(crate) use swept::reads_bf16_beside;
pub use window::Window;
pub(crate) use window::{PerAxis, WindowAxis};

use super::{Family, Kind, Operand, Operation, PostOp};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LayerKind {
    Matmul(matmul::MatmulFamily),
    Convolution(convolution::ConvolutionFamily),
    Deconvolution(deconvolution::DeconvolutionFamily),
    Pooling(pooling::PoolingFamily),
    Normalization(normalization::NormalizationFamily),
    Lrn(lrn::LrnFamily),
    Reduction(Reduction),
    Resampling(resampling::ResamplingFamily),
    Shuffle(shuffle::ShuffleFamily),
}

impl LayerKind {
    pub(super) fn family(&self) -> &dyn Family {
        match self {
            Self::Matmul(family) => family,
            Self::Convolution(family) => family,
            Self::Deconvolution(family) => family,
            Self::Pooling(family) => family,
            Self::Normalization(family) => family,
            Self::Lrn(family) => family,
            Self::Reduction(family) => family,
            Self::Resampling(family) => family,
            Self::Shuffle(family) => family,
        }
    }

    /// The operation on those operands that are present.
    fn on(self, operands: impl IntoIterator<Item: Into<Option<Operand>>>) -> Operation {
        Operation::new(Kind::Layer(self), operands.into_iter().filter_map(Into::into))
    }
}

impl Operation {
    /// For an operation whose padded outputs only a reorder reads.
    pub(crate) fn leaving_padding(mut self) -> Self {
        self.attributes.leaves_padding = true;
        self
    }

    /// Appends a post-op, if there is one.
    pub(crate) fn then(mut self, post_op: Option<PostOp>) -> Self {
        self.attributes.post_ops.extend(post_op);
        self
    }
}
