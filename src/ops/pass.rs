//! The passes of an operator.

/// One of an operator's methods, as [`Operator`](crate::Operator) and a [`Plan`](crate::Plan) name it.
///
/// The inputs of a pass are the tensors that its method reads, and the outputs those that it writes,
/// each in the order of the method's arguments. [`Operator::signature`](crate::Operator::signature) names them.
///
/// - The tensor of an in-place pass is the first output, which is overwritten, and is left out of the inputs.
/// - The tensors that an operator holds, such as a mask, are left out too. Only
///   [`Plan::run`](crate::Plan::run) takes them, after the other inputs.
/// - A max pooling's indices are a tensor, whose layout and type
///   [`Operator::output_layouts`](crate::Operator::output_layouts) gives. An average pooling has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// `forward`.
    Forward,
    /// `forward_in_place`.
    ForwardInPlace,
    /// `backward`.
    Backward,
    /// `backward_in_place`.
    BackwardInPlace,
    /// `backward_from_output`.
    BackwardFromOutput,
    /// `backward_from_output_in_place`.
    BackwardFromOutputInPlace,
    /// `forward_training`.
    ForwardTraining,
    /// `backward_data`.
    BackwardData,
    /// `backward_weights`, or an attention's `backward_bias`.
    BackwardWeights,
    /// `forward_training_in_place`.
    ForwardTrainingInPlace,
}

impl Pass {
    /// The form of this pass that runs in place, or this pass if it has no other.
    #[inline]
    pub fn in_place(self) -> Self {
        match self {
            Self::Forward => Self::ForwardInPlace,
            Self::Backward => Self::BackwardInPlace,
            Self::BackwardFromOutput => Self::BackwardFromOutputInPlace,
            Self::ForwardTraining => Self::ForwardTrainingInPlace,
            other => other,
        }
    }

    /// Whether the first output replaces an input.
    #[inline]
    pub fn is_in_place(self) -> bool {
        matches!(
            self,
            Self::ForwardInPlace
                | Self::BackwardInPlace
                | Self::BackwardFromOutputInPlace
                | Self::ForwardTrainingInPlace
        )
    }

    /// Whether the pass takes the gradient of a result.
    #[inline]
    pub fn is_backward(self) -> bool {
        !matches!(
            self,
            Self::Forward
                | Self::ForwardInPlace
                | Self::ForwardTraining
                | Self::ForwardTrainingInPlace
        )
    }

    pub(super) fn is_from_output(self) -> bool {
        matches!(self, Self::BackwardFromOutput | Self::BackwardFromOutputInPlace)
    }
}
