//! A matrix of quantised weights, of either kind.
#![allow(unsafe_code)]

use std::any::Any;

use once_cell::race::OnceBox;

use super::{ByteWeights, NibbleWeights};
use crate::tensor::Deferred;
use crate::tensor::buffer::Buffer;
use crate::{Result, TensorRef};

pub(super) enum Integers {
    Bytes(ByteWeights),
    Nibbles(NibbleWeights),
}

pub(crate) struct QuantizedWeights {
    pub(super) integers: Integers,
    outputs: usize,
    inputs: usize,
    /// The weights as plain f32, once an operator that cannot take the integers has asked for them.
    floats: OnceBox<Buffer>,
}

// The floats are stored only once they are complete, so a panic leaves the weights sound.
impl std::panic::RefUnwindSafe for QuantizedWeights {}

impl QuantizedWeights {
    pub(crate) fn of_bytes(weights: ByteWeights, [outputs, inputs]: [usize; 2]) -> Self {
        Self { integers: Integers::Bytes(weights), outputs, inputs, floats: OnceBox::new() }
    }

    pub(crate) fn of_nibbles(weights: NibbleWeights, [outputs, inputs]: [usize; 2]) -> Self {
        Self { integers: Integers::Nibbles(weights), outputs, inputs, floats: OnceBox::new() }
    }

    /// The weights behind a view, if they are quantised.
    pub(crate) fn of<'a>(view: &TensorRef<'a>) -> Option<&'a Self> {
        <dyn Any>::downcast_ref(view.deferred()?)
    }

    pub(crate) fn has_bytes(&self) -> bool {
        matches!(self.integers, Integers::Bytes(_))
    }

    pub(crate) fn size(&self) -> usize {
        let integers = match &self.integers {
            Integers::Bytes(weights) => weights.size(),
            Integers::Nibbles(weights) => weights.size(),
        };
        integers + self.floats.get().map_or(0, Buffer::len)
    }

    /// Writes the weights of one output, from the input `first` on.
    pub(in crate::kernel::layers) fn dequantize(
        &self,
        output: usize,
        first: usize,
        to: &mut [f32],
    ) {
        assert!(output < self.outputs && first + to.len() <= self.inputs);
        match &self.integers {
            Integers::Bytes(weights) => weights.dequantize(output, first, to),
            Integers::Nibbles(weights) => weights.dequantize(output, first, to),
        }
        // A weight near the end of f32's range may have been rounded past it.
        to.iter_mut().for_each(|weight| *weight = weight.clamp(f32::MIN, f32::MAX));
    }
}

impl Deferred for QuantizedWeights {
    fn elements(&self) -> Result<*const u8> {
        let dequantized = || {
            let len = self.outputs * self.inputs;
            let buffer = Buffer::zeroed(len * size_of::<f32>())?;
            // SAFETY: the buffer is new, aligned, and holds this many zeros.
            let floats = unsafe { std::slice::from_raw_parts_mut(buffer.as_ptr().cast(), len) };
            for (output, row) in floats.chunks_mut(self.inputs.max(1)).enumerate() {
                self.dequantize(output, 0, row);
            }
            Ok(Box::new(buffer))
        };
        self.floats.get_or_try_init(dequantized).map(|floats| floats.as_ptr().cast_const())
    }
}
