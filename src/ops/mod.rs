//! The operators. Each validates its arguments and describes its work to the plan builder.

mod activation;
mod bounds;
mod call;
mod concat;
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

pub use activation::{Activation, ActivationIn};
use call::Call;
pub use concat::{Concat, Split};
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
use crate::plan::Builder;

/// An operator, with the parameters that its plans bake in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operator {
    Softmax(softmax::SoftmaxKey),
    Activation(activation::ActivationKey),
    Prelu,
    Concat(concat::ConcatKey),
    Sum,
    Reorder,
    #[cfg(feature = "layers")]
    Layer(layers::Layer),
}

impl Operator {
    #[inline]
    fn signatures(self) -> &'static [Signature] {
        match self {
            Self::Softmax(_) => softmax::SIGNATURES,
            Self::Activation(_) => activation::SIGNATURES,
            Self::Prelu => prelu::SIGNATURES,
            Self::Concat(key) => key.signatures(),
            Self::Sum => sum::SIGNATURES,
            Self::Reorder => reorder::SIGNATURES,
            #[cfg(feature = "layers")]
            Self::Layer(layer) => layer.signatures(),
        }
    }

    /// The names of the inputs that the operator itself holds, which come last.
    fn held_inputs(self) -> [Option<&'static str>; 2] {
        match self {
            Self::Softmax(key) => [key.masking_name(), None],
            #[cfg(feature = "layers")]
            Self::Layer(layer) => layer.held_inputs(),
            _ => [None; 2],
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

use context_and_plan;
