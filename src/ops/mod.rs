//! The operators. Each validates its arguments and describes its work to the plan builder.

mod activation;
mod arithmetic;
mod bounds;
mod call;
mod concat;
mod cross_entropy;
mod keyed;
#[cfg(feature = "layers")]
mod layers;
mod named;
mod pass;
mod plan;
mod prelu;
mod reorder;
mod signature;
mod softmax;
mod sum;

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

pub use activation::{Activation, ActivationIn};
pub use arithmetic::Arithmetic;
use call::Call;
pub use concat::{Concat, Split};
pub use cross_entropy::CrossEntropy;
use keyed::KeyedProgram;
#[cfg(feature = "layers")]
pub use layers::{
    BatchNorm, Convolution, LayerNorm, Linear, Matmul, PackedWeights, Pooling, PoolingIndices,
    Reduce, RmsNorm,
};
pub use pass::Pass;
pub use plan::Plan;
pub use prelu::Prelu;
pub use reorder::Reorder;
pub use signature::{Names, Signature};
pub use softmax::Softmax;
pub use sum::Sum;

use crate::Result;
use crate::plan::{Builder, Few};
use crate::primitive::Binary;

/// An operator, with the parameters that its plans bake in.
#[derive(Clone, Copy, Debug, Eq)]
enum Operator {
    Softmax(softmax::SoftmaxKey),
    Activation(activation::ActivationKey),
    Prelu,
    Arithmetic(Binary),
    CrossEntropy(cross_entropy::LossKey),
    Concat(concat::ConcatKey),
    Sum,
    Reorder,
    #[cfg(feature = "layers")]
    Layer(layers::Layer),
}

/// Derived, this and the hash would stay calls, which a small call feels.
impl PartialEq for Operator {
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

impl Hash for Operator {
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

impl Operator {
    #[inline]
    fn signatures(self) -> &'static [Signature] {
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

    /// The names of the inputs that the operator itself holds, which come last.
    fn held_inputs(self) -> Few<&'static str> {
        match self {
            Self::Softmax(key) => key.held_inputs().into_iter().flatten().collect(),
            #[cfg(feature = "layers")]
            Self::Layer(layer) => layer.held_inputs().into_iter().flatten().collect(),
            _ => Few::new(),
        }
    }

    /// Whether its primitives would hang, or skip work, on fewer threads than they were made for.
    #[inline]
    fn needs_whole_team(self) -> bool {
        match self {
            #[cfg(feature = "layers")]
            Self::Layer(_) => true,
            _ => false,
        }
    }

    fn lower(self, call: &Call<'_>, builder: &mut Builder<'_>) -> Result<()> {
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

/// The `context` and `plan` methods of an operator that has the field `context` and the method `call`.
/// Given how to name the operator, it supplies `call` too.
macro_rules! context_and_plan {
    (|$this:ident| $operator:expr) => {
        context_and_plan!();

        #[doc(hidden)]
        #[inline]
        pub fn signatures(&self) -> &'static [Signature] {
            let $this = self;
            $operator.signatures()
        }

        #[inline]
        fn call<R>(
            &self,
            pass: Pass,
            inputs: &[TensorRef<'_>],
            outputs: &[Output<'_>],
            work: impl FnOnce(&Call<'_>) -> Result<R>,
        ) -> Result<R> {
            let $this = self;
            work(&Call::new($operator, pass, inputs, outputs))
        }
    };
    ($operator:expr) => {
        context_and_plan!(|_this| $operator);
    };
    () => {
        /// Runs on this context rather than the global one.
        pub fn context(mut self, context: &'a $crate::Context) -> Self {
            self.context = Some(context);
            self
        }

        /// A reusable [`Plan`](crate::Plan) of one pass, for tensors laid out like these.
        pub fn plan(
            &self,
            pass: Pass,
            inputs: &[TensorRef<'_>],
            outputs: &[Output<'_>],
        ) -> Result<$crate::Plan> {
            self.call(pass, inputs, outputs, |call| call.plan(self.context))
        }

        #[inline]
        fn run(
            &self,
            pass: Pass,
            inputs: &[TensorRef<'_>],
            outputs: &mut [Output<'_>],
        ) -> Result<()> {
            self.call(pass, inputs, outputs, |call| call.run(self.context))
        }
    };
}

/// The method `of` of an operator whose `apply` takes these tensors.
macro_rules! apply_to_inputs {
    ($($input:ident),+) => {
        /// As [`apply`](Self::apply), for any [`Input`](crate::Input), such as an owned tensor or an array.
        pub fn of(&self, $($input: impl $crate::Input),+) -> $crate::Result<$crate::Tensor> {
            self.apply($(&$input.tensor()?),+)
        }
    };
}

/// The same, for an `apply` that takes a list.
macro_rules! apply_to_list {
    ($list:ident) => {
        /// As [`apply`](Self::apply), for any [`Input`](crate::Input)s, such as owned tensors or arrays.
        pub fn of(&self, $list: &[impl $crate::Input]) -> $crate::Result<$crate::Tensor> {
            self.apply(
                &$list.iter().map($crate::Input::tensor).collect::<$crate::Result<Vec<_>>>()?,
            )
        }
    };
}

use {apply_to_inputs, apply_to_list, context_and_plan};
