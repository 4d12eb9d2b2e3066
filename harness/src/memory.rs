//! One mapping that holds a case's tensors. Every contender works on it, the Python workers too, so
//! that the placement of pages and cache lines favours nobody.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::{io, process};

use anyhow::{Context as _, Result};
use memmap2::MmapMut;
use onednn::{DataType, Layout, bf16, f16};
use onednn_catalog::Name;

use crate::choices::{Buffers, Format};
use crate::quantized::Steps;

/// A pair of cache lines, which prefetchers fetch together.
pub const ALIGNMENT: usize = 128;

impl Buffers {
    /// The offset of a tensor of `size` bytes that follows another, which ends at `end`.
    pub fn place(self, end: usize, size: usize, data_type: DataType) -> usize {
        // glibc gives a block from this size on pages of its own, and puts a header before each block.
        const MAPPED_SIZE: usize = 128 << 10;
        const PAGE: usize = 4096;
        const HEADER: usize = 16;
        let start = end.next_multiple_of(if size >= MAPPED_SIZE { PAGE } else { ALIGNMENT });
        match self {
            Self::Malloc => start + HEADER,
            Self::Aligned => start,
            Self::Offset => start + data_type.size(),
        }
    }
}

pub struct SharedMemory {
    file: File,
    pub bytes: MmapMut,
}

impl SharedMemory {
    pub fn zeroed(size: usize) -> Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"onednn-bench".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error()).context("cannot create shared memory");
        }
        // SAFETY: the descriptor was just checked, and has no other owner.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(size as u64)?;
        // SAFETY: only our workers learn of the file, and they run only during a contender's turn,
        // which borrows this memory exclusively.
        let bytes = unsafe { MmapMut::map_mut(&file) }.context("cannot map the tensors")?;
        Ok(Self { file, bytes })
    }

    /// Where a child process can open this memory.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.file.as_raw_fd())
    }
}

/// The place of one tensor in the shared memory.
#[derive(Clone)]
pub struct Slot {
    pub name: Name,
    pub offset: usize,
    pub layout: Layout,
    pub data_type: DataType,
    pub format: Format,
    /// What the elements stand for, if they are bytes of data.
    pub steps: Option<Steps>,
}

impl Slot {
    pub fn size(&self) -> usize {
        self.layout.span() * self.data_type.size()
    }

    /// Stores values given in row-major order, rounded to the element type.
    pub fn write(&self, memory: &mut [u8], values: impl Iterator<Item = f64>) {
        let bytes = &mut memory[self.offset..][..self.size()];
        let steps = self.steps.unwrap_or(Steps::UNIT);
        for (position, value) in self.positions().zip(values) {
            match self.data_type {
                DataType::F32 => bytes.as_chunks_mut().0[position] = (value as f32).to_ne_bytes(),
                DataType::F64 => bytes.as_chunks_mut().0[position] = value.to_ne_bytes(),
                DataType::Bf16 => {
                    bytes.as_chunks_mut().0[position] = bf16::from_f64(value).to_ne_bytes()
                }
                DataType::F16 => {
                    bytes.as_chunks_mut().0[position] = f16::from_f64(value).to_ne_bytes()
                }
                DataType::I32 => bytes.as_chunks_mut().0[position] = (value as i32).to_ne_bytes(),
                DataType::I64 => bytes.as_chunks_mut().0[position] = (value as i64).to_ne_bytes(),
                DataType::U8 => bytes[position] = steps.byte(value) as u8,
                DataType::I8 => bytes[position] = (steps.byte(value) as i8).cast_unsigned(),
                _ => bytes[position] = u8::from(value != 0.0),
            }
        }
    }

    /// The values in row-major order.
    pub fn read(&self, memory: &[u8]) -> impl Iterator<Item = f64> {
        let bytes = &memory[self.offset..][..self.size()];
        let steps = self.steps.unwrap_or(Steps::UNIT);
        self.positions().map(move |position| match self.data_type {
            DataType::F32 => f32::from_ne_bytes(bytes.as_chunks().0[position]).into(),
            DataType::F64 => f64::from_ne_bytes(bytes.as_chunks().0[position]),
            DataType::Bf16 => bf16::from_ne_bytes(bytes.as_chunks().0[position]).into(),
            DataType::F16 => f16::from_ne_bytes(bytes.as_chunks().0[position]).into(),
            DataType::I32 => i32::from_ne_bytes(bytes.as_chunks().0[position]).into(),
            DataType::I64 => i64::from_ne_bytes(bytes.as_chunks().0[position]) as f64,
            DataType::I8 => steps.value(bytes[position].cast_signed().into()),
            _ => steps.value(bytes[position].into()),
        })
    }

    /// Where each element lies, worked out without the library that is being checked.
    fn positions(&self) -> impl Iterator<Item = usize> {
        let dims = self.layout.dims();
        let channels = dims.get(1).copied().unwrap_or(1);
        let area: usize = dims.iter().skip(2).product();
        let block = match self.format {
            Format::Plain | Format::Permuted(_) => 1,
            Format::ChannelsLast => channels,
            Format::Blocked8 => 8,
            Format::Blocked16 => 16,
        };
        let strides = match self.format {
            Format::Permuted(order) => Some(order.strides(dims)),
            _ => None,
        };
        (0..self.layout.len()).map(move |index| {
            if let Some(strides) = &strides {
                let (mut outer, mut position) = (index, 0);
                for (dim, stride) in dims.iter().zip(strides).rev() {
                    position += outer % dim * stride;
                    outer /= dim;
                }
                return position;
            }
            if block == 1 {
                return index;
            }
            let (image, channel) = (index / area / channels, index / area % channels);
            let plane = image * channels.div_ceil(block) + channel / block;
            (plane * area + index % area) * block + channel % block
        })
    }
}
