//! Runs the one-call API on tensors of any type and layout, and compares it with a reference.

mod activations;
mod arithmetic;
mod call;
mod case;
mod dims;
mod fixture;
mod flaw;
pub mod generator;
mod loss;
mod operator;
mod softmax;
pub mod view_model;

pub use activations::activate;
pub use arithmetic::{ArithmeticOp, Function};
pub use call::Request;
pub use case::Case;
pub use fixture::{Arrangement, Fixture};
pub use loss::{LossOp, Reduction};
use onednn::Activation;
use onednn::DataType::{self, Bf16, F16, F32, F64, I8, I32, I64, U8};
pub use operator::Op;
pub use softmax::{Limit, SoftmaxOp};

pub const FLOATS: [DataType; 4] = [F32, Bf16, F16, F64];
pub const NUMBERS: [DataType; 8] = [F32, Bf16, F16, F64, I8, U8, I32, I64];

pub const ACTIVATIONS: [Activation; 14] = [
    Activation::Relu,
    Activation::LeakyRelu(0.25),
    Activation::LeakyRelu(-1.5),
    Activation::Elu(0.5),
    Activation::Elu(-0.5),
    Activation::Selu,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Sigmoid,
    Activation::LogSigmoid,
    Activation::Tanh,
    Activation::Softplus,
    Activation::Mish,
    Activation::Silu,
];
