//! Weights in the layout that a primitive chose, which outlive a run.
#![allow(unsafe_code)]

use super::place::Few;
use crate::primitive::{Operation, Primitive};
use crate::runtime::scratch::with_scratch;
use crate::tensor::buffer::Buffer;
use crate::{DataType, Format, Layout, Result, TensorRef};

/// How to pack one input. The program reads the result as a further input.
pub(super) struct Packing {
    pub(super) input: usize,
    /// From the input as the plan's key has it. Equal reorders of the same weights give equal bytes.
    pub(super) reorder: Operation,
    pub(super) primitive: Primitive,
    pub(super) size: usize,
}

impl Packing {
    /// # Safety
    ///
    /// `weights` is the input that the packing was made for.
    unsafe fn pack(&self, weights: &TensorRef<'_>) -> Result<Buffer> {
        let packed = Buffer::zeroed(self.size)?;
        let addresses = [weights.as_ptr().cast_mut(), packed.as_ptr()];
        // SAFETY: `Whole::packed` checked that the reorder stays inside the input, and `size` is its destination's.
        with_scratch(self.primitive.desc().scratchpad_size(), |scratchpad| unsafe {
            self.primitive.execute_unchecked(|index| addresses[index], scratchpad)
        })?;
        Ok(packed)
    }
}

/// Lends `run` the inputs, followed by the bytes of each packing.
///
/// # Safety
///
/// The inputs are those that the packings were made for.
#[inline(never)]
pub(super) unsafe fn with_packed(
    packings: &[Packing],
    inputs: &[TensorRef<'_>],
    run: impl FnOnce(&[TensorRef<'_>]) -> Result<()>,
) -> Result<()> {
    let (mut all, mut temporaries) = (Few::<_, 6>::from_slice(inputs), Few::<_, 2>::new());
    for packing in packings {
        let weights = &inputs[packing.input];
        // SAFETY: the caller vouches for the input.
        let pack = || unsafe { packing.pack(weights) };
        let kept = weights.packs.map(|packs| packs.get_or_make(&packing.reorder, pack));
        let start = match kept.transpose()?.flatten() {
            Some(kept) => kept.as_ptr(),
            None => {
                temporaries.push(pack()?);
                temporaries[temporaries.len() - 1].as_ptr()
            }
        };
        let bytes = Layout::new(&[packing.size], Format::Plain)?;
        // SAFETY: the buffer has that size, and nothing changes or frees it before `run` returns.
        all.push(unsafe { TensorRef::from_raw_parts(start, bytes, DataType::U8) }?);
    }
    run(&all)
}
