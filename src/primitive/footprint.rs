//! The memory that a primitive keeps, which oneDNN does not tell.
//!
//! The pages of its code are counted. The constants bound what glibc's heap was measured to hold besides.

use onednn_sys::internal::{CodeTally, generated_code};

use super::PrimitiveDesc;

const PER_PRIMITIVE: usize = 32 << 10;
const PER_OPERAND: usize = 4 << 10;
/// A generator stays alive with its code, and so do its lists of labels and jumps, which grow with that.
const PER_KERNEL: usize = 14 << 10;
const CODE_PER_LIST_BYTE: usize = 2;
/// A matmul has room for the description of each kernel that it could need, in its descriptor and in a copy of that.
const PER_MATMUL: usize = 580 << 10;

/// Watches the code that the calling thread generates.
pub(super) struct Meter(Option<CodeTally>);

impl Meter {
    pub(super) fn start() -> Self {
        Self(generated_code())
    }

    /// The bytes of a primitive that this thread has made since the start.
    pub(super) fn footprint_of(self, desc: &PrimitiveDesc) -> usize {
        let (name, operands) = (desc.implementation(), desc.0.operands.len());
        let CodeTally { kernels, bytes } = match (self.0, generated_code()) {
            (Some(before), Some(after)) => CodeTally {
                kernels: after.kernels.wrapping_sub(before.kernels),
                bytes: after.bytes.wrapping_sub(before.bytes),
            },
            // Only the slim library counts, so another gets the figures of a large primitive of its kind.
            _ if name.contains("amx") => CodeTally { kernels: 16, bytes: 2 << 20 },
            _ if name.starts_with("brg") => CodeTally { kernels: 12, bytes: 128 << 10 },
            _ => CodeTally { kernels: operands, bytes: operands * (8 << 10) },
        };
        let tables = if name.starts_with("brg_matmul") { PER_MATMUL } else { 0 };
        let heap = PER_PRIMITIVE + operands * PER_OPERAND + kernels * PER_KERNEL + tables;
        heap + bytes / CODE_PER_LIST_BYTE + bytes
    }
}
