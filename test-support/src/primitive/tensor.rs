//! A tensor of any type and layout between guard pages, read and written in `f64`.

use onednn::primitive::{Memory, MemoryDesc};
use onednn::{DataType, bf16, f16};
use onednn_catalog::array;

use crate::guarded::{Edge, Guarded};

/// What the gaps between integers hold. Those between floats hold NaN, which a factor of 0 cannot hide.
const GAP: f64 = 99.0;

/// Evaluates `$body` with `$T` as the Rust type of `$data_type`.
macro_rules! with_type {
    ($data_type:expr, $T:ident => $body:expr) => {
        with_type!($data_type, $T, $body; F32 f32, Bf16 bf16, F16 f16, I8 i8, U8 u8, I32 i32)
    };
    ($data_type:expr, $T:ident, $body:expr; $($variant:ident $rust:ty),*) => {
        match $data_type {
            $(DataType::$variant => {
                type $T = $rust;
                $body
            })*
            other => panic!("no primitive takes {other}"),
        }
    };
}

/// What a position on one axis adds to the place of an element.
fn offset(desc: &MemoryDesc, axis: usize, mut position: usize) -> usize {
    let (mut offset, mut step) = (0, 1);
    for block in desc.blocks().iter().rev() {
        if block.axis() == axis {
            offset += step * (position % block.size());
            position /= block.size();
        }
        step *= block.size();
    }
    offset + position * desc.strides().unwrap()[axis]
}

/// The place in the buffer of each element, in row-major order.
pub fn offsets(desc: &MemoryDesc) -> Vec<usize> {
    let along = |(axis, &dim)| (0..dim).map(|position| offset(desc, axis, position)).collect();
    array::offsets(&Vec::from_iter(desc.dims().iter().enumerate().map(along)))
}

pub struct Tensor {
    pub desc: MemoryDesc,
    pub buffer: Guarded,
    offsets: Vec<usize>,
}

impl Tensor {
    /// Takes the elements in row-major order.
    pub fn new(desc: &MemoryDesc, edge: Edge, mut next: impl FnMut() -> f64) -> Self {
        let mut tensor = Self {
            desc: desc.clone(),
            buffer: Guarded::new(desc.size(), edge),
            offsets: offsets(desc),
        };
        for offset in tensor.surroundings() {
            tensor.store(offset, tensor.background());
        }
        for offset in tensor.offsets.clone() {
            tensor.store(offset, next());
        }
        tensor
    }

    fn len(&self) -> usize {
        self.desc.size() / self.desc.data_type().size()
    }

    /// The gaps and the padding. Of gaps too vast to fill, only what lies near an element.
    fn surroundings(&self) -> Vec<usize> {
        let reach = if self.desc.size() > 1 << 24 { 16 } else { self.len() };
        let mut elements = self.offsets.clone();
        elements.push(self.len());
        elements.sort_unstable();
        let between = |pair: &[usize]| {
            let (start, end) = (pair[0] + 1, pair[1]);
            let middle = end.min(start + reach);
            (start..middle).chain(end.saturating_sub(reach).max(middle)..end)
        };
        elements.windows(2).flat_map(between).collect()
    }

    /// A plain layout may have gaps, and a blocked one padding.
    fn background(&self) -> f64 {
        match self.desc.data_type() {
            _ if !self.desc.blocks().is_empty() => 0.0,
            DataType::F32 | DataType::Bf16 | DataType::F16 => f64::NAN,
            _ => GAP,
        }
    }

    fn store(&mut self, offset: usize, value: f64) {
        let buffer = &mut self.buffer;
        match self.desc.data_type() {
            DataType::Bf16 => buffer.as_mut_slice()[offset] = bf16::from_f64(value),
            DataType::F16 => buffer.as_mut_slice()[offset] = f16::from_f64(value),
            DataType::I8 => buffer.as_mut_slice()[offset] = value as i8,
            DataType::U8 => buffer.as_mut_slice()[offset] = value as u8,
            DataType::I32 => buffer.as_mut_slice()[offset] = value as i32,
            _ => buffer.as_mut_slice()[offset] = value as f32,
        }
    }

    fn load(&self, offset: usize) -> f64 {
        with_type!(self.desc.data_type(), T => self.buffer.as_slice::<T>()[offset].into())
    }

    /// The elements, in row-major order.
    pub fn values(&self) -> Vec<f64> {
        self.offsets.iter().map(|&at| self.load(at)).collect()
    }

    /// The bits of the elements, in row-major order.
    pub fn bits(&self) -> Vec<u32> {
        let size = self.desc.data_type().size();
        let bytes = |at: usize| self.buffer.as_slice::<u8>()[at * size..][..size].iter();
        let bits = |&at: &usize| bytes(at).rfold(0, |bits, &byte| bits << 8 | u32::from(byte));
        self.offsets.iter().map(bits).collect()
    }

    /// Replaces the elements, in row-major order, by the low bits of `next`.
    pub fn set_bits(&mut self, mut next: impl FnMut() -> u32) {
        let size = self.desc.data_type().size();
        for at in &self.offsets {
            let element = &mut self.buffer.as_mut_slice::<u8>()[at * size..][..size];
            element.copy_from_slice(&next().to_le_bytes()[..size]);
        }
    }

    /// The first place in a gap or in the padding whose bits have changed.
    pub fn stray_write(&self) -> Option<(usize, f64)> {
        (self.surroundings().into_iter())
            .map(|at| (at, self.load(at)))
            .find(|(_, value)| value.to_bits() != self.background().to_bits())
    }

    pub fn memory(&self) -> Memory<'_> {
        let Self { desc, buffer, .. } = self;
        with_type!(desc.data_type(), T => Memory::borrowed::<T>(buffer.as_slice(), desc)).unwrap()
    }

    pub fn memory_mut(&mut self) -> Memory<'_> {
        let Self { desc, buffer, .. } = self;
        with_type!(desc.data_type(), T => Memory::borrowed_mut::<T>(buffer.as_mut_slice(), desc))
            .unwrap()
    }
}
