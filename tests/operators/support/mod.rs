mod case;
mod fixture;
mod flaw;
pub mod generator;
#[path = "../../primitive/support/guarded.rs"]
pub mod guarded;
mod operator;
#[path = "../../primitive/support/random.rs"]
pub mod random;
mod reference;
pub mod view_model;

use std::sync::LazyLock;

pub use case::Case;
pub use fixture::{Arrangement, Fixture, indices};
use onednn::DataType::{self, Bf16, F16, F32, F64, I8, I32, U8};
use onednn::{Activation, Backend, Context};
use onednn_sys::dnnl_cpu_isa_t as Isa;
pub use operator::{Limit, Op, Request};
pub use reference::Array;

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

#[global_allocator]
static ALLOCATOR: guarded::GuardedScratch = guarded::GuardedScratch;

/// A context for each backend. Three threads split work unevenly, whatever the machine.
pub static CONTEXTS: LazyLock<[Context; 3]> = LazyLock::new(|| {
    [Backend::OneDnn, Backend::Auto, Backend::Native]
        .map(|backend| Context::builder().backend(backend).threads(3).build().unwrap())
});

pub fn context(backend: Backend) -> &'static Context {
    CONTEXTS.iter().find(|context| context.backend() == backend).unwrap()
}

/// Below AVX2, oneDNN has nothing but reference code for softmax and the activations.
pub fn cpu_is_below_avx2() -> bool {
    !cpu_has(Isa::dnnl_cpu_isa_avx2)
}

pub fn cpu_has_avx512() -> bool {
    cpu_has(Isa::dnnl_cpu_isa_avx512_core)
}

fn cpu_has(set: Isa) -> bool {
    // SAFETY: the call takes no argument, and only reads CPUID and the environment.
    unsafe { onednn_sys::dnnl_get_effective_cpu_isa() }.0 & set.0 == set.0
}
