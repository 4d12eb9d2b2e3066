//! Our own kernels, for the gaps that oneDNN leaves.
//!
//! The vector kernels are softmax, its loss, the element-wise formulas of `rectifier`, `smooth` and
//! `arithmetic`, their `sums`, copies, and those of the `layers`. `exact` holds the plain f64 formulas. A kernel works on one
//! tile, on one thread; the plan around it does the tiling and the threading.

pub(crate) mod arithmetic;
pub(crate) mod copy;
pub(crate) mod cross_entropy;
pub(crate) mod elementwise;
pub(crate) mod exact;
mod interface;
pub(crate) mod interleave;
#[cfg(feature = "layers")]
pub(crate) mod layers;
pub(crate) mod rectifier;
mod scalar;
pub(crate) mod smooth;
pub(crate) mod softmax;
pub(crate) mod sums;
mod vector;

pub(crate) use interface::{Addresses, Kernel, MAX_OPERANDS, MAX_TERMS, Strided};
use interface::{is_vector_type, uniform_type};
