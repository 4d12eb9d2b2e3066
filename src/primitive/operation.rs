//! What to compute, as a plain value.

use std::ops::Range;

use super::algorithm::Bits;
use super::{Attributes, Binary, Eltwise, MemoryDesc, Role, SoftmaxAlgorithm};

/// What a primitive computes, and on tensors of which kind. It can be the key of a cache.
///
/// Nothing is checked until [`PrimitiveDesc::new`](super::PrimitiveDesc::new). The layout of an
/// output may be [`ANY`](super::FormatTag::ANY).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Operation {
    pub(super) kind: Kind,
    /// In the order of the constructor's parameters, which puts the outputs last.
    pub(super) tensors: Vec<(Role, MemoryDesc)>,
    pub(super) attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    SoftmaxForward(SoftmaxAlgorithm, usize),
    SoftmaxBackward(SoftmaxAlgorithm, usize),
    EltwiseForward(Eltwise),
    EltwiseBackward(Eltwise),
    EltwiseBackwardFromDst(Eltwise),
    PreluForward,
    PreluBackward,
    Binary(Binary),
    Select,
    Concat(usize),
    Sum(Vec<Bits>),
    Reorder,
}

const SRC: Role = Role::Src(0);

impl Operation {
    /// Softmax along `axis`. The tensors share one layout, without gaps. May run in place.
    pub fn softmax_forward(
        algorithm: SoftmaxAlgorithm,
        src: &MemoryDesc,
        dst: &MemoryDesc,
        axis: usize,
    ) -> Self {
        let kind = Kind::SoftmaxForward(algorithm, axis);
        Self::new(kind, [(SRC, src), (Role::Dst, dst)])
    }

    /// The gradient of softmax, from its result. The tensors share one layout, without gaps.
    /// May run in place on `diff_dst`.
    pub fn softmax_backward(
        algorithm: SoftmaxAlgorithm,
        dst: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
        axis: usize,
    ) -> Self {
        let kind = Kind::SoftmaxBackward(algorithm, axis);
        Self::backward(kind, (Role::Dst, dst), diff_dst, diff_src)
    }

    /// A function of each element. The tensors share one layout and type. May run in place.
    pub fn eltwise_forward(function: Eltwise, src: &MemoryDesc, dst: &MemoryDesc) -> Self {
        let kind = Kind::EltwiseForward(function);
        Self::new(kind, [(SRC, src), (Role::Dst, dst)])
    }

    /// The gradient of `function`, from its input. The tensors share one type, and the gradients
    /// one layout. May run in place on `diff_dst`.
    pub fn eltwise_backward(
        function: Eltwise,
        src: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
    ) -> Self {
        let kind = Kind::EltwiseBackward(function);
        Self::backward(kind, (SRC, src), diff_dst, diff_src)
    }

    /// As [`eltwise_backward`](Self::eltwise_backward), from the function's result.
    ///
    /// Valid for `ClipV2`, `Exp`, `Logistic`, `Sqrt` and `Tanh`, and for `Relu` and `Elu` with a
    /// parameter that is not negative.
    pub fn eltwise_backward_from_dst(
        function: Eltwise,
        dst: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
    ) -> Self {
        let kind = Kind::EltwiseBackwardFromDst(function);
        Self::backward(kind, (Role::Dst, dst), diff_dst, diff_src)
    }

    /// Relu with slopes from `weights`, each of whose dims is that of `src` or 1.
    ///
    /// `src` and `dst` share one layout. The rank is at most 5, and no tensor has gaps.
    pub fn prelu_forward(src: &MemoryDesc, weights: &MemoryDesc, dst: &MemoryDesc) -> Self {
        let tensors = [(SRC, src), (Role::Weights, weights), (Role::Dst, dst)];
        Self::new(Kind::PreluForward, tensors)
    }

    /// Both gradients of prelu. Each gradient has the layout and type of its tensor.
    pub fn prelu_backward(
        src: &MemoryDesc,
        weights: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
        diff_weights: &MemoryDesc,
    ) -> Self {
        let tensors = [
            (SRC, src),
            (Role::Weights, weights),
            (Role::DiffDst, diff_dst),
            (Role::DiffSrc, diff_src),
            (Role::DiffWeights, diff_weights),
        ];
        Self::new(Kind::PreluBackward, tensors)
    }

    /// `function(src0, src1)`, element by element. Each dim of a source is that of `dst`, or 1 to
    /// broadcast. May run in place on `src0`.
    pub fn binary(
        function: Binary,
        src0: &MemoryDesc,
        src1: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> Self {
        Self::combining(Kind::Binary(function), [src0, src1], dst)
    }

    /// `src0` where the `i8` condition `src2` is not 0, and `src1` elsewhere.
    /// Broadcasts and runs in place as [`binary`](Self::binary) does.
    pub fn select(
        src0: &MemoryDesc,
        src1: &MemoryDesc,
        src2: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> Self {
        Self::combining(Kind::Select, [src0, src1, src2], dst)
    }

    /// Joins 1 to 512 sources of one type along `axis`.
    pub fn concat(srcs: &[MemoryDesc], dst: &MemoryDesc, axis: usize) -> Self {
        Self::combining(Kind::Concat(axis), srcs, dst)
    }

    /// Adds 1 to 512 sources, each times its scale. May run in place on the first.
    pub fn sum(srcs: &[MemoryDesc], scales: &[f32], dst: &MemoryDesc) -> Self {
        let scales = scales.iter().copied().map(Bits).collect();
        Self::combining(Kind::Sum(scales), srcs, dst)
    }

    /// Copies a tensor into another layout or element type. Here `ANY` means row-major.
    ///
    /// A conversion to an integer type rounds to nearest and saturates.
    pub fn reorder(src: &MemoryDesc, dst: &MemoryDesc) -> Self {
        Self::combining(Kind::Reorder, [src], dst)
    }

    /// Replaces the post-ops and scales.
    pub fn attributes(mut self, attributes: Attributes) -> Self {
        self.attributes = attributes;
        self
    }

    fn new<'a>(kind: Kind, tensors: impl IntoIterator<Item = (Role, &'a MemoryDesc)>) -> Self {
        let tensors = tensors.into_iter();
        Self {
            kind,
            tensors: tensors.map(|(role, desc)| (role, desc.clone())).collect(),
            attributes: Attributes::default(),
        }
    }

    fn backward(
        kind: Kind,
        data: (Role, &MemoryDesc),
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
    ) -> Self {
        let tensors = [data, (Role::DiffDst, diff_dst), (Role::DiffSrc, diff_src)];
        Self::new(kind, tensors)
    }

    fn combining<'a>(
        kind: Kind,
        srcs: impl IntoIterator<Item = &'a MemoryDesc>,
        dst: &'a MemoryDesc,
    ) -> Self {
        let srcs = (0..).map(Role::Src).zip(srcs);
        Self::new(kind, srcs.chain([(Role::Dst, dst)]))
    }

    /// Whether it is a reorder or concat with no arithmetic.
    pub(super) fn only_copies(&self) -> bool {
        matches!(self.kind, Kind::Reorder | Kind::Concat(_))
            && self.attributes == Attributes::default()
    }

    /// How many of `tensors` are read. The rest are written.
    pub(super) fn input_count(&self) -> usize {
        let outputs = if self.kind == Kind::PreluBackward { 2 } else { 1 };
        self.tensors.len() - outputs
    }

    /// The indices of the tensors that are written.
    pub(super) fn outputs(&self) -> Range<usize> {
        self.input_count()..self.tensors.len()
    }

    /// `tensors`, followed by those of the binary post-ops.
    pub(super) fn all_tensors(&self) -> impl Iterator<Item = (Role, &MemoryDesc)> {
        let own = self.tensors.iter().map(|(role, desc)| (*role, desc));
        own.chain(self.attributes.operands())
    }

    /// The first output: the tensor that post-ops and in-place execution concern.
    pub(super) fn output(&self) -> &(Role, MemoryDesc) {
        &self.tensors[self.input_count()]
    }
}

impl Kind {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::SoftmaxForward(..) => "softmax",
            Self::SoftmaxBackward(..) => "softmax backward",
            Self::EltwiseForward(_) => "eltwise",
            Self::EltwiseBackward(_) | Self::EltwiseBackwardFromDst(_) => "eltwise backward",
            Self::PreluForward => "prelu",
            Self::PreluBackward => "prelu backward",
            Self::Binary(_) => "binary",
            Self::Select => "select",
            Self::Concat(_) => "concat",
            Self::Sum(_) => "sum",
            Self::Reorder => "reorder",
        }
    }

    /// Whether oneDNN may do it by reorders.
    pub(super) fn is_copy(&self) -> bool {
        matches!(self, Self::Concat(_) | Self::Sum(_) | Self::Reorder)
    }

    pub(super) fn is_eltwise(&self) -> bool {
        matches!(
            self,
            Self::EltwiseForward(_) | Self::EltwiseBackward(_) | Self::EltwiseBackwardFromDst(_)
        )
    }

    /// The input that may share its buffer with the output, given equal descriptors.
    pub(super) fn in_place_input(&self) -> Option<Role> {
        match self {
            Self::SoftmaxForward(..)
            | Self::EltwiseForward(_)
            | Self::Binary(_)
            | Self::Select
            | Self::Sum(_) => Some(SRC),
            Self::SoftmaxBackward(..)
            | Self::EltwiseBackward(_)
            | Self::EltwiseBackwardFromDst(_) => Some(Role::DiffDst),
            Self::PreluForward | Self::PreluBackward | Self::Concat(_) | Self::Reorder => None,
        }
    }
}
