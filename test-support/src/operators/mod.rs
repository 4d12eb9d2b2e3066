//! Runs the one-call API on tensors of any type and layout, and compares it with a reference.

mod activations;
mod case;
mod fixture;
mod flaw;
pub mod generator;
mod operator;
pub mod view_model;

pub use activations::activate;
pub use case::Case;
pub use fixture::{Arrangement, Fixture};
use onednn::Activation;
use onednn::DataType::{self, Bf16, F16, F32, F64, I8, I32, U8};
pub use operator::{Limit, Op, Request};

pub const FLOATS: [DataType; 4] = [F32, Bf16, F16, F64];
pub const NUMBERS: [DataType; 7] = [F32, Bf16, F16, F64, I8, U8, I32];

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
