//! What the vector kernels share: vectors of any width, and the way to and from tensors.
//!
//! Code that touches a vector must be inlined into a call of [`Vector::enter`], so every such
//! function and closure is `#[inline(always)]`. One that is not is compiled without the instruction
//! set, and runs some twenty times slower. The largest stay calls in an unoptimised build, where each
//! inlined copy would get stack of its own.

mod fill;
mod floats;
mod fold;
pub(super) mod isa;
pub(super) mod math;
mod plane;
mod port;
mod quad;
mod storage;

pub(super) use fill::{Fill, Full, Partial};
pub(super) use floats::{Floats, Indices};
pub(super) use fold::{Addition, Fold, Maximum, flipping};
#[cfg(feature = "layers")]
pub(super) use isa::wide::{TWICE_EACH, Wide, WideVector};
pub(super) use isa::{MAX_WIDTH, Vector, opaque, prefetch, prefetch_quad, with_vector};
pub(super) use plane::{Grid, Plane, Visitor};
pub(super) use port::Port;
pub(super) use quad::{Quad, four, unrolled};
pub(super) use storage::{Any, Bf16, F16, F32, Storage, specialises, with_storage};

/// The bytes in a cache line.
pub(super) const LINE: usize = 64;
