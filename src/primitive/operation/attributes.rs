//! Work that is fused into a primitive.

use std::collections::BTreeSet;
use std::hash::Hash;

use super::algorithm::Bits;
use super::{Binary, Eltwise, Operand, Role};
use crate::by_key::compared_by_key;
use crate::primitive::MemoryDesc;

/// A step that is applied to each result before it is stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PostOp {
    /// Adds what the destination held before. [`PostOp::sum`] makes one.
    #[non_exhaustive]
    Sum {
        /// The factor for the old value.
        scale: f32,
    },
    /// Applies a function to the result.
    Eltwise(Eltwise),
    /// Combines the result, as `x`, with one more tensor, passed as [`Role::PostOp`].
    ///
    /// Each of the tensor's dims is that of the destination, or 1 to broadcast.
    Binary(Binary, MemoryDesc),
}

impl PostOp {
    /// Adds `scale` times what the destination held before.
    pub const fn sum(scale: f32) -> Self {
        Self::Sum { scale }
    }

    fn key(&self) -> impl Eq + Hash {
        match self {
            Self::Sum { scale } => (Some(Bits(*scale)), None, None),
            Self::Eltwise(function) => (None, Some(function), None),
            Self::Binary(function, operand) => (None, None, Some((function, operand))),
        }
    }
}

compared_by_key!(PostOp);

/// Post-ops and scales for an [`Operation`](super::Operation).
///
/// A scale is an `f32` tensor with the dims `[1]`. It is passed at each execution, so a new value
/// needs no new primitive.
///
/// ```
/// use onednn::primitive::{Attributes, Eltwise, PostOp};
///
/// // dst += relu(result)
/// let attributes = Attributes::default()
///     .post_op(PostOp::Eltwise(Eltwise::Relu { slope: 0.0 }))
///     .post_op(PostOp::sum(1.0));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Attributes {
    pub(crate) post_ops: Vec<PostOp>,
    src_scales: BTreeSet<usize>,
    dst_scale: bool,
    #[cfg(feature = "layers")]
    pub(super) integer: super::layers::IntegerAttributes,
    is_inexact: bool,
    /// Set where nothing reads the padding of the outputs, which then need not be zeroed.
    pub(crate) leaves_padding: bool,
}

impl Attributes {
    /// Appends a post-op. They run in the order in which they were added.
    pub fn post_op(mut self, post_op: PostOp) -> Self {
        self.post_ops.push(post_op);
        self
    }

    /// Multiplies the source with this index by the argument [`Role::SrcScale`].
    pub fn src_scale(mut self, index: usize) -> Self {
        self.src_scales.insert(index);
        self
    }

    /// Divides the result, after the post-ops, by the argument [`Role::DstScale`].
    pub fn dst_scale(mut self) -> Self {
        self.dst_scale = true;
        self
    }

    /// For a copy that may quiet a NaN or flush a denormal, since only arithmetic reads its result.
    #[cfg(feature = "layers")]
    pub(crate) fn inexact() -> Self {
        Self { is_inexact: true, ..Self::default() }
    }

    /// The tensors of the binary post-ops, in order.
    pub(crate) fn operands(&self) -> impl Iterator<Item = Operand> {
        let post_ops = self.post_ops.iter().enumerate();
        post_ops.filter_map(|(index, post_op)| match post_op {
            PostOp::Binary(_, desc) => Some(Operand::input(Role::PostOp(index), desc)),
            _ => None,
        })
    }

    pub(super) fn sums(&self) -> usize {
        self.post_ops.iter().filter(|post_op| matches!(post_op, PostOp::Sum { .. })).count()
    }

    /// The scales of the sources, by index, and then that of the destination.
    pub(crate) fn scales(&self) -> impl Iterator<Item = Role> {
        let sources = self.src_scales.iter().copied().map(Role::SrcScale);
        sources.chain(self.dst_scale.then_some(Role::DstScale))
    }
}
