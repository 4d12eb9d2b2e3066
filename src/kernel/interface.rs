//! What a plan knows of a kernel, and a kernel of its tensors.
#![allow(unsafe_code)]

use crate::DataType;

/// The most operands that a kernel takes.
pub(crate) const MAX_OPERANDS: usize = 8;

/// The most terms that are added one after another in f32. A longer sum would drift, so it is taken in groups.
pub(crate) const MAX_TERMS: usize = 128;

/// The origin of each operand's tile. The output comes first.
pub(crate) type Addresses = [*mut u8; MAX_OPERANDS];

pub(crate) trait Kernel: Send + Sync {
    fn name(&self) -> &'static str;

    /// Computes one tile.
    ///
    /// # Safety
    ///
    /// Each address must be the origin of the [`Strided`] that the kernel was made for: readable,
    /// and for what the kernel writes, not in use by another thread. An output may be an input
    /// only with equal address and strides.
    unsafe fn run(&self, at: &Addresses);
}

/// How a kernel over `N` dims walks one tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strided<const N: usize> {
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

impl<const N: usize> Strided<N> {
    /// Whether it is f32 that is overwritten in the cache, and so can hold a softmax's exponentials.
    pub(crate) fn can_buffer(&self) -> bool {
        self.data_type == DataType::F32 && !self.accumulate && !self.streams
    }

    pub(super) fn is_contiguous_along(&self, axis: usize) -> bool {
        self.strides[axis] == self.data_type.size()
    }
}

impl Strided<3> {
    pub(super) fn offset_in_lane(&self, position: usize) -> usize {
        match self.block {
            // Planning asks dozens of times, and would feel the divisions.
            1 => position * self.strides[1],
            block => position / block * self.strides[1] + position % block * self.data_type.size(),
        }
    }
}

/// Whether the vector kernels read and write this type.
pub(super) fn is_vector_type(data_type: DataType) -> bool {
    matches!(data_type, DataType::F32 | DataType::Bf16 | DataType::F16)
}

/// The type of the operands, if they share one.
pub(super) fn uniform_type<const N: usize>(operands: &[Strided<N>]) -> Option<DataType> {
    let first = operands[0].data_type;
    operands.iter().all(|operand| operand.data_type == first).then_some(first)
}
