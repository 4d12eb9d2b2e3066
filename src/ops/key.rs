//! The list of operators, as the cache knows them.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

#[cfg(feature = "layers")]
use super::layers;
use super::{Call, Signature};
use super::{activation, arithmetic, concat, cross_entropy, prelu, reorder, softmax, sum};
use crate::Result;
use crate::plan::{Builder, Scalars};
use crate::primitive::Binary;

/// An operator, with the settings that its plans depend on.
#[derive(Clone, Copy, Debug, Eq)]
pub(super) enum OperatorKey {
    Softmax(softmax::SoftmaxKey),
    Activation(activation::ActivationKey),
    Prelu,
    Arithmetic(Binary),
    CrossEntropy(cross_entropy::LossKey),
    Concat(concat::ConcatKey),
    Sum,
    Reorder,
    #[cfg(feature = "layers")]
    Layer(layers::LayerKey),
}

/// Written by hand, because the derived `eq` and `hash` are not inlined, and that slows small calls.
impl PartialEq for OperatorKey {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        match self {
            Self::Softmax(own) => matches!(other, Self::Softmax(key) if key == own),
            Self::Activation(own) => matches!(other, Self::Activation(key) if key == own),
            Self::Arithmetic(own) => matches!(other, Self::Arithmetic(key) if key == own),
            Self::CrossEntropy(own) => matches!(other, Self::CrossEntropy(key) if key == own),
            Self::Concat(own) => matches!(other, Self::Concat(key) if key == own),
            Self::Prelu | Self::Sum | Self::Reorder => discriminant(self) == discriminant(other),
            #[cfg(feature = "layers")]
            Self::Layer(own) => matches!(other, Self::Layer(key) if key == own),
        }
    }
}

impl Hash for OperatorKey {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        discriminant(self).hash(state);
        match self {
            Self::Softmax(key) => key.hash(state),
            Self::Activation(key) => key.hash(state),
            Self::Arithmetic(key) => key.hash(state),
            Self::CrossEntropy(key) => key.hash(state),
            Self::Concat(key) => key.hash(state),
            Self::Prelu | Self::Sum | Self::Reorder => {}
            #[cfg(feature = "layers")]
            Self::Layer(key) => key.hash(state),
        }
    }
}

impl OperatorKey {
    #[inline]
    pub(super) fn signatures(self) -> &'static [Signature] {
        match self {
            Self::Softmax(_) => softmax::SIGNATURES,
            Self::Activation(_) => activation::SIGNATURES,
            Self::Prelu => prelu::SIGNATURES,
            Self::Arithmetic(_) => arithmetic::SIGNATURES,
            Self::CrossEntropy(_) => cross_entropy::SIGNATURES,
            Self::Concat(key) => key.signatures(),
            Self::Sum => sum::SIGNATURES,
            Self::Reorder => reorder::SIGNATURES,
            #[cfg(feature = "layers")]
            Self::Layer(layer) => layer.signatures(),
        }
    }

    /// Checks the values of a call's inputs, where the operator restricts them, on up to this many threads.
    /// Returns the scalars to run with, if those values change them.
    #[inline]
    #[cfg_attr(
        not(feature = "layers"),
        expect(unused_variables, reason = "only indices are so many")
    )]
    pub(super) fn check_values(&self, call: &Call<'_>, threads: usize) -> Result<Option<Scalars>> {
        match self {
            Self::Softmax(key) if softmax::restricts_values(call) => {
                softmax::check_values(*key, call).map(|()| None)
            }
            Self::CrossEntropy(key) => cross_entropy::count_labels(*key, call).map(Some),
            #[cfg(feature = "layers")]
            Self::Layer(layer) => layer.check_values(call, threads).map(|()| None),
            _ => Ok(None),
        }
    }

    /// Whether the operator's plans read the dims and strides from each call, and so leave them out of the key.
    #[inline(always)]
    pub(super) fn takes_any_layout(&self) -> bool {
        match self {
            #[cfg(feature = "layers")]
            Self::Layer(layers::LayerKey::Attention(_)) => true,
            _ => false,
        }
    }

    /// Checks what the key of a plan leaves out of a call's tensors, their values aside.
    #[inline(always)]
    pub(super) fn check_tensors(&self, _call: &Call<'_>) -> Result<()> {
        match self {
            #[cfg(feature = "layers")]
            Self::Layer(layer) => layer.check_tensors(_call),
            _ => Ok(()),
        }
    }

    /// The scalars with which a [`Plan`](crate::Plan) of a checked call runs.
    pub(super) fn scalars_to_keep(&self, call: &Call<'_>) -> Scalars {
        match self {
            #[cfg(feature = "layers")]
            Self::Layer(layers::LayerKey::Attention(_)) => layers::attention_scalars_to_keep(call),
            _ => call.scalars,
        }
    }

    /// Whether the operator's primitives would hang, or skip work, on fewer threads than they were made for.
    #[inline]
    pub(super) fn needs_whole_team(self) -> bool {
        match self {
            #[cfg(feature = "layers")]
            Self::Layer(_) => true,
            _ => false,
        }
    }

    pub(super) fn lower(self, call: &Call<'_>, builder: &mut Builder<'_>) -> Result<()> {
        let (pass, tensors) = (call.pass, call.named_tensors(builder)?);
        match self {
            Self::Softmax(key) => softmax::lower(key, pass, tensors, builder),
            Self::Activation(key) => activation::lower(key, pass, tensors, builder),
            Self::Prelu => prelu::lower(pass, tensors, builder),
            Self::Arithmetic(function) => arithmetic::lower(function, pass, tensors, builder),
            Self::CrossEntropy(key) => cross_entropy::lower(key, pass, tensors, builder),
            Self::Concat(key) => concat::lower(key, pass, tensors, builder),
            Self::Sum => sum::lower(pass, tensors, builder),
            Self::Reorder => reorder::copy_to_each(tensors, builder),
            #[cfg(feature = "layers")]
            Self::Layer(layer) => layer.lower(pass, tensors, builder),
        }
    }
}
