//! The passes of an operator.

/// Which of an operator's methods a [`Plan`](super::Plan) stands for.
///
/// The plan's inputs and outputs are that method's arguments, in order. The tensor of an in-place
/// pass is an output to overwrite, and is left out of the inputs. The tensors that an operator holds are
/// left out of the inputs of `plan`, but come last in those of [`Plan::run`](super::Plan::run).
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
    /// `backward_weights`.
    BackwardWeights,
    /// `forward_training_in_place`.
    ForwardTrainingInPlace,
}

impl Pass {
    pub(super) fn in_place(self) -> Self {
        match self {
            Self::Forward => Self::ForwardInPlace,
            Self::Backward => Self::BackwardInPlace,
            Self::BackwardFromOutput => Self::BackwardFromOutputInPlace,
            Self::ForwardTraining => Self::ForwardTrainingInPlace,
            other => other,
        }
    }

    pub(super) fn is_in_place(self) -> bool {
        matches!(
            self,
            Self::ForwardInPlace
                | Self::BackwardInPlace
                | Self::BackwardFromOutputInPlace
                | Self::ForwardTrainingInPlace
        )
    }

    pub(super) fn is_backward(self) -> bool {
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
