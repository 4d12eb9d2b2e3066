//! Our own kernels, for the gaps that oneDNN leaves.
//!
//! The vector kernels are softmax, the element-wise formulas of `rectifier` and `smooth`, and copies.
//! `exact` holds the plain f64 formulas. A kernel works on one tile, on one thread; the plan around it
//! does the tiling and the threading.
#![allow(unsafe_code)]

pub(crate) mod copy;
pub(crate) mod elementwise;
pub(crate) mod exact;
pub(crate) mod interleave;
pub(crate) mod rectifier;
mod scalar;
pub(crate) mod slope_sums;
pub(crate) mod smooth;
pub(crate) mod softmax;
mod vector;

use crate::DataType;

/// The most operands that a kernel takes.
pub(crate) const MAX_OPERANDS: usize = 6;

/// The most terms that are added one after another in f32. A longer sum would drift, so it is taken in groups.
pub(crate) const MAX_TERMS: usize = 128;

/// The origin of each operand's tile. The output comes first.
pub(crate) type Addresses = [*mut u8; MAX_OPERANDS];

pub(crate) trait Kernel: Send + Sync {
    fn name(&self) -> &'static str;

    /// Computes one tile. The temperature comes with each call, so that plans need not hold it.
    ///
    /// # Safety
    ///
    /// Each address must be the origin of the [`Operand`] that the kernel was made for: readable,
    /// and for what the kernel writes, not in use by another thread. An output may be an input
    /// only with equal address and strides.
    unsafe fn run(&self, at: &Addresses, temperature: f64);
}

/// How a kernel over `N` dims walks one tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand<const N: usize> {
    pub(crate) data_type: DataType,
    pub(crate) accumulate: bool,
    /// Whether the call is too large for the caches of its cores, so that prefetching pays.
    pub(crate) is_far: bool,
    /// Whether to write past the cache, which spares reading lines that are only overwritten.
    pub(crate) streams: bool,
    /// In bytes.
    pub(crate) strides: [usize; N],
    /// The block size along a softmax's axis; 1 if it is not blocked.
    pub(crate) block: usize,
}

impl<const N: usize> Operand<N> {
    fn is_contiguous_along(&self, axis: usize) -> bool {
        self.strides[axis] == self.data_type.size()
    }
}

impl Operand<3> {
    fn offset_in_lane(&self, position: usize) -> usize {
        match self.block {
            // Planning asks dozens of times, and would feel the divisions.
            1 => position * self.strides[1],
            block => position / block * self.strides[1] + position % block * self.data_type.size(),
        }
    }
}

/// Whether the vector kernels read and write this type.
pub(crate) fn is_vector_type(data_type: DataType) -> bool {
    matches!(data_type, DataType::F32 | DataType::Bf16 | DataType::F16)
}

/// The type of the operands, if they share one.
fn uniform_type<const N: usize>(operands: &[Operand<N>]) -> Option<DataType> {
    let first = operands[0].data_type;
    operands.iter().all(|operand| operand.data_type == first).then_some(first)
}

/// 1/T. Left inline, the division would run at a temperature of 1 too, which a small call feels.
#[inline(always)]
pub(crate) fn scale_of(temperature: f64) -> f32 {
    #[cold]
    #[inline(never)]
    fn reciprocal(temperature: f64) -> f32 {
        std::hint::black_box(temperature).recip() as f32
    }
    if temperature == 1.0 { 1.0 } else { reciprocal(temperature) }
}
