mod case;
mod fixture;
mod operator;
mod reference;

use std::sync::LazyLock;

pub use case::Case;
pub use fixture::{Arrangement, Fixture, indices};
use onednn::{Activation, Backend, Context};
pub use operator::{Limit, Op, Request};
pub use reference::Array;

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

/// A context for each backend. Three threads split work unevenly, whatever the machine.
pub static CONTEXTS: LazyLock<[Context; 3]> = LazyLock::new(|| {
    [Backend::OneDnn, Backend::Auto, Backend::Native]
        .map(|backend| Context::builder().backend(backend).threads(3).build().unwrap())
});

pub fn context(backend: Backend) -> &'static Context {
    CONTEXTS.iter().find(|context| context.backend() == backend).unwrap()
}
