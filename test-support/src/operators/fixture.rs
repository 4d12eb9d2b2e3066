//! A tensor in a buffer with canaries or protected pages all round. It finds its elements without
//! the crate's help.

use std::iter::zip;
use std::ops::Range;

use onednn::{DataType, Input, Layout, TensorMut, TensorRef, bf16, f16};
use onednn_catalog::array::{Array, offsets};

use crate::guarded::{Edge, Guarded};

/// NaN in every float type, so that a stray read shows too.
const CANARY: u8 = 0xff;
const MARGIN: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrangement {
    /// For each axis, its rank in memory: higher is faster. Missing axes follow in order.
    pub speeds: Vec<i32>,
    /// The unused steps after each run of a dim.
    pub gap: usize,
    /// The axis and the size of a block.
    pub block: Option<(usize, usize)>,
    /// How many of the fastest dims have no gap after all.
    pub gapless: usize,
    /// For inputs: the bits name the axes whose stride is 0.
    pub repeats: u32,
    /// For inputs: the bits name the axes whose stride is 1, as in a sliding window.
    pub slides: u32,
    /// The end of the buffer that touches a protected page. With none, both have canaries.
    pub edge: Option<Edge>,
}

impl Arrangement {
    pub fn plain() -> Self {
        Self::default()
    }

    pub fn channels_last() -> Self {
        Self { speeds: vec![0, 99], ..Self::default() }
    }

    pub fn reversed() -> Self {
        Self { speeds: (0..13).map(|axis| -axis).collect(), ..Self::default() }
    }

    pub fn gapped() -> Self {
        Self { gap: 1, ..Self::default() }
    }

    /// `[N, H, L, D]` as columns of a projection `[N, L, H * D + gap]`.
    pub fn heads_as_columns(gap: usize) -> Self {
        Self { speeds: vec![0, 2, 1, 3], gap, gapless: 2, ..Self::default() }
    }

    /// The start of a cache, in which each matrix is followed by room for `gap` more elements.
    pub fn narrowed(gap: usize) -> Self {
        Self { gap, gapless: 2, ..Self::default() }
    }

    pub fn blocked(size: usize) -> Self {
        Self { block: Some((1, size)), ..Self::default() }
    }

    pub fn all() -> [Self; 6] {
        [
            Self::plain(),
            Self::channels_last(),
            Self::reversed(),
            Self::gapped(),
            Self::blocked(8),
            Self::blocked(16),
        ]
    }
}

enum Memory {
    /// u64s, for their alignment.
    Margins(Vec<u64>),
    Guarded(Guarded),
}

pub struct Fixture {
    pub data_type: DataType,
    layout: Layout,
    memory: Memory,
    elements: Vec<usize>,
    padding: Vec<usize>,
}

impl Fixture {
    /// Holds nothing but canaries, padding included.
    pub fn new(dims: &[usize], data_type: DataType, arrangement: &Arrangement) -> Self {
        let block = arrangement.block.filter(|&(axis, _)| axis < dims.len());
        let size_of_block = |axis| block.filter(|block| block.0 == axis).map_or(1, |block| block.1);
        let mut order: Vec<_> = (0..dims.len()).collect();
        order.sort_by_key(|&axis| arrangement.speeds.get(axis).copied().unwrap_or(axis as i32));
        let mut strides = vec![0; dims.len()];
        let gap = |faster_dims| if faster_dims < arrangement.gapless { 0 } else { arrangement.gap };
        let mut span = block.map_or(1, |block| block.1) + dims.len() % 2 * gap(0);
        for (faster_dims, &axis) in order.iter().rev().enumerate() {
            if (arrangement.repeats | arrangement.slides) >> axis & 1 == 1 {
                strides[axis] = (arrangement.slides >> axis & 1) as usize;
                continue;
            }
            strides[axis] = span;
            span = span * dims[axis].div_ceil(size_of_block(axis)).max(1) + gap(faster_dims + 1);
        }

        let margin = if arrangement.edge.is_some() { 0 } else { MARGIN };
        let along = |axis: usize, positions: Range<usize>| {
            let size = size_of_block(axis);
            let offset = |i| data_type.size() * (i / size * strides[axis] + i % size);
            Vec::from_iter(positions.map(offset))
        };
        let mut axes = Vec::from_iter((0..dims.len()).map(|axis| along(axis, 0..dims[axis])));
        axes.insert(0, vec![margin]);
        let elements = offsets(&axes);
        let padding = block.map_or(Vec::new(), |(axis, size)| {
            axes[1 + axis] = along(axis, dims[axis]..dims[axis].next_multiple_of(size));
            offsets(&axes)
        });
        let layout = match block {
            Some((axis, size)) => Layout::blocked(dims, &strides, axis as isize, size),
            None => Layout::strided(dims, &strides),
        };
        let last = elements.iter().chain(&padding).max();
        let len = last.map_or(margin, |last| last + data_type.size()) + margin;
        let memory = match arrangement.edge {
            Some(edge) => Memory::Guarded(Guarded::new(len, edge)),
            None => Memory::Margins(vec![0; len.div_ceil(8)]),
        };
        let mut fixture = Self { data_type, layout: layout.unwrap(), memory, elements, padding };
        fixture.memory.bytes_mut().fill(CANARY);
        if data_type == DataType::Bool {
            // No other byte is a bool.
            fixture.padding.iter().for_each(|&offset| fixture.memory.bytes_mut()[offset] = 1);
        }
        fixture
    }

    pub fn holding(array: &Array, data_type: DataType, arrangement: &Arrangement) -> Self {
        let mut fixture = Self::new(&array.dims, data_type, arrangement);
        let buffer = fixture.memory.bytes_mut();
        for (&offset, &value) in zip(&fixture.elements, &array.values) {
            let mut put = |bytes: &[u8]| buffer[offset..][..bytes.len()].copy_from_slice(bytes);
            match data_type {
                DataType::F32 => put(&(value as f32).to_ne_bytes()),
                DataType::F64 => put(&value.to_ne_bytes()),
                DataType::Bf16 => put(&bf16::from_f64(value).to_ne_bytes()),
                DataType::F16 => put(&f16::from_f64(value).to_ne_bytes()),
                DataType::I8 => put(&(value as i8).to_ne_bytes()),
                DataType::I32 => put(&(value as i32).to_ne_bytes()),
                DataType::U32 => put(&(value as u32).to_ne_bytes()),
                DataType::I64 => put(&(value as i64).to_ne_bytes()),
                DataType::Bool => put(&[u8::from(value != 0.0)]),
                _ => put(&[value as u8]),
            }
        }
        fixture
    }

    pub fn plain(array: &Array, data_type: DataType) -> Self {
        Self::holding(array, data_type, &Arrangement::plain())
    }

    pub fn read(&self) -> Array {
        let bytes = self.bytes();
        let value = |&offset: &usize| -> f64 {
            let bytes = &bytes[offset..];
            match self.data_type {
                DataType::F32 => f32::from_ne_bytes(*bytes.first_chunk().unwrap()).into(),
                DataType::F64 => f64::from_ne_bytes(*bytes.first_chunk().unwrap()),
                DataType::Bf16 => bf16::from_ne_bytes(*bytes.first_chunk().unwrap()).into(),
                DataType::F16 => f16::from_ne_bytes(*bytes.first_chunk().unwrap()).into(),
                DataType::I8 => (bytes[0] as i8).into(),
                DataType::I32 => i32::from_ne_bytes(*bytes.first_chunk().unwrap()).into(),
                DataType::U32 => u32::from_ne_bytes(*bytes.first_chunk().unwrap()).into(),
                DataType::I64 => i64::from_ne_bytes(*bytes.first_chunk().unwrap()) as f64,
                _ => bytes[0].into(),
            }
        };
        Array {
            dims: self.layout.dims().to_vec(),
            values: self.elements.iter().map(value).collect(),
        }
    }

    /// Whether the padding is zero, and every byte outside the view still a canary.
    pub fn surroundings_are_right(&self) -> bool {
        let (bytes, size) = (self.bytes(), self.data_type.size());
        let mut expected = vec![CANARY; bytes.len()];
        self.padding.iter().for_each(|&offset| expected[offset..][..size].fill(0));
        for &offset in &self.elements {
            expected[offset..][..size].copy_from_slice(&bytes[offset..][..size]);
        }
        expected == bytes
    }

    /// Puts back what [`bytes`](Self::bytes) gave earlier.
    pub(super) fn restore(&mut self, bytes: &[u8]) {
        self.memory.bytes_mut().copy_from_slice(bytes);
    }

    /// From here on, a write between protected pages is a fault.
    pub fn freeze(&mut self) {
        if let Memory::Guarded(buffer) = &mut self.memory {
            buffer.freeze();
        }
    }

    fn margin(&self) -> usize {
        if matches!(self.memory, Memory::Margins(_)) { MARGIN } else { 0 }
    }

    pub fn view(&self) -> TensorRef<'_> {
        let origin = self.bytes()[self.margin()..].as_ptr();
        // SAFETY: `new` sized and aligned the buffer for the layout, and it is borrowed.
        unsafe { TensorRef::from_raw_parts(origin, self.layout, self.data_type) }.unwrap()
    }

    pub fn view_mut(&mut self) -> TensorMut<'_> {
        let margin = self.margin();
        let origin = self.memory.bytes_mut()[margin..].as_mut_ptr();
        // SAFETY: as for `view`, and the borrow is exclusive.
        unsafe { TensorMut::from_raw_parts(origin, self.layout, self.data_type) }.unwrap()
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.memory {
            // SAFETY: any u64 is eight valid bytes.
            Memory::Margins(words) => unsafe { words.align_to().1 },
            Memory::Guarded(buffer) => buffer.as_slice(),
        }
    }
}

impl Input for Fixture {
    fn tensor(&self) -> onednn::Result<TensorRef<'_>> {
        Ok(self.view())
    }
}

impl Memory {
    fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            // SAFETY: any eight bytes are a valid u64.
            Memory::Margins(words) => unsafe { words.align_to_mut().1 },
            Memory::Guarded(buffer) => buffer.as_mut_slice(),
        }
    }
}
