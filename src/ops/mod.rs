//! The operators. Each validates its arguments and describes its work to the plan builder.

mod activation;
mod argument;
mod bounds;
mod call;
mod concat;
mod keyed;
mod pass;
mod plan;
mod prelu;
mod reorder;
mod softmax;
mod sum;

pub use activation::{Activation, ActivationIn};
pub(crate) use call::Call;
pub use concat::{Concat, Split};
pub(crate) use keyed::KeyedProgram;
pub use pass::Pass;
pub use plan::Plan;
pub use prelu::Prelu;
pub use reorder::Reorder;
pub use softmax::Softmax;
pub use sum::Sum;

use crate::Result;
use crate::plan::Builder;

/// An operator, with the parameters that its plans bake in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operator {
    Softmax(softmax::Parameters),
    Activation(activation::Parameters),
    Prelu,
    Concat(concat::Parameters),
    Sum,
    Reorder,
}

impl Operator {
    fn lower(self, call: &Call<'_>, builder: &mut Builder<'_>) -> Result<()> {
        match self {
            Self::Softmax(parameters) => softmax::lower(parameters, call, builder),
            Self::Activation(parameters) => activation::lower(parameters, call, builder),
            Self::Prelu => prelu::lower(call, builder),
            Self::Concat(parameters) => concat::lower(parameters, call, builder),
            Self::Sum => sum::lower(call, builder),
            Self::Reorder => reorder::lower(call, builder),
        }
    }
}

/// The `context` and `plan` methods of an operator that has the field `context` and the method `call`.
/// Given how to name the operator, it supplies `call` too.
macro_rules! context_and_plan {
    (|$this:ident| $operator:expr) => {
        context_and_plan!();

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
