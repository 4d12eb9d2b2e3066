//! The names of a primitive's tensors.

use std::fmt;

/// What a tensor is to a primitive. Each constructor of [`Operation`](super::Operation) names its
/// parameters after their roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// The source with this index; 0 where there is only one.
    Src(usize),
    /// The weights of a layer, or the slopes of prelu.
    Weights,
    /// The forward result, which a backward primitive may read.
    Dst,
    /// The gradient with respect to the source.
    DiffSrc,
    /// The gradient with respect to the weights.
    DiffWeights,
    /// The gradient with respect to the forward result.
    DiffDst,
    /// The tensor of a binary post-op. The index counts all post-ops, binary or not.
    PostOp(usize),
    /// The scale of the source with this index.
    SrcScale(usize),
    /// The scale of the destination.
    DstScale,
    /// What matmul or convolution adds to its products.
    Bias,
    /// The gradient with respect to the bias.
    DiffBias,
    /// The means of a normalisation.
    Mean,
    /// Its variances.
    Variance,
    /// Its learned factors.
    Scale,
    /// Its learned offsets.
    Shift,
    /// The gradient with respect to those factors.
    DiffScale,
    /// The gradient with respect to those offsets.
    DiffShift,
    /// What a training pass leaves for the backward pass. Its descriptor comes from
    /// [`PrimitiveDesc::desc`](crate::primitive::PrimitiveDesc::desc), and its memory gives no slice.
    Workspace,
    /// The scales of the weights, in a product of bytes.
    #[cfg(feature = "layers")]
    WeightsScale,
    /// The zero point of the source, in a product of bytes.
    #[cfg(feature = "layers")]
    SrcZeroPoint,
    /// The zero point of the weights, in a product of bytes.
    #[cfg(feature = "layers")]
    WeightsZeroPoint,
    /// The zero point of the destination, in a product of bytes.
    #[cfg(feature = "layers")]
    DstZeroPoint,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
