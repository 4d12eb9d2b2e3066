//! The operators. Each validates its arguments and describes its work to the plan builder.

mod activation;
mod arguments;
mod arithmetic;
mod bounds;
mod call;
mod concat;
mod cross_entropy;
mod key;
mod keyed;
#[cfg(feature = "layers")]
pub(crate) mod layers;
mod lengths;
mod named;
mod operator;
mod pass;
mod plan;
mod prelu;
mod reorder;
mod signature;
mod softmax;
mod sum;

pub use activation::{Activation, ActivationIn};
pub use arithmetic::Arithmetic;
use call::Call;
pub use concat::{Concat, Split};
pub use cross_entropy::CrossEntropy;
use key::OperatorKey;
use keyed::KeyedProgram;
use operator::{Definition, apply, impl_operator};
pub use operator::{HeldTensor, Operator};
pub use pass::Pass;
pub use plan::Plan;
pub use prelu::Prelu;
pub use reorder::Reorder;
pub use signature::{Names, Signature};
pub use softmax::Softmax;
pub use sum::Sum;
