//! Moves weights between their plain layout and a blocked one.
//!
//! This is our own code because oneDNN's reorders would change 16-bit denormals and NaN, and take seconds over
//! f16.
#![allow(unsafe_code)]

use std::cmp::Reverse;
use std::ops::Range;

use crate::primitive::{MemoryDesc, MemoryLayout};
use crate::runtime::threads::parallel_for;
use crate::{DataType, MAX_RANK};

/// A share of fewer elements does not repay waking a thread.
const MIN_SHARE: usize = 1 << 15;
/// A shorter block is not worth the innermost loop.
const MIN_INNER_COUNT: usize = 8;

/// The mapping from some weights' plain layout to a blocked one. Equal relayouts make equal bytes of the same
/// weights.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::plan) struct Relayout {
    dims: Vec<usize>,
    /// A cell is one block of every axis. The first loops go over the cells, and the rest over the blocks
    /// within one.
    loops: Vec<Level>,
    data_type: DataType,
    packed_len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Level {
    count: usize,
    axis: usize,
    /// The positions along the axis that one step covers.
    period: usize,
    /// The stride in the plain layout, and that in the blocked one.
    strides: [usize; 2],
}

/// A source and a destination, each with its index into a loop's strides.
#[derive(Clone, Copy)]
struct Ends<T> {
    from: (*const T, usize),
    to: (*mut T, usize),
}

// SAFETY: only `Relayout::copy` follows the pointers, and its threads write disjoint elements.
unsafe impl<T> Sync for Ends<T> {}

impl Relayout {
    /// `plain` has a type of 1, 2 or 4 bytes, no blocks and no gaps. `packed` has the same dims.
    pub(in crate::plan) fn new(plain: &MemoryDesc, packed: &MemoryLayout) -> Self {
        let plain_strides = plain.strides().expect("it has a layout");
        let step = |axis: usize, count, period: usize, stride| Level {
            count,
            axis,
            period,
            strides: [period * plain_strides[axis], stride],
        };
        let mut loops = Vec::from_iter(packed.order().into_iter().map(|axis| {
            let period = packed.cell_dim(axis);
            step(axis, packed.padded_dims[axis] / period, period, packed.strides[axis])
        }));
        let (mut periods, mut stride) = ([1; MAX_RANK], 1);
        for block in packed.blocks.iter().rev() {
            loops.push(step(block.axis(), block.size(), periods[block.axis()], stride));
            periods[block.axis()] *= block.size();
            stride *= block.size();
        }
        // A cell fits the cache, so the loops within it follow the plain layout.
        loops[packed.dims.len()..]
            .sort_by_key(|block| (block.count >= MIN_INNER_COUNT, Reverse(block.strides[0])));
        loops.retain(|each| each.count > 1);
        if loops.is_empty() {
            loops.push(step(0, 1, 1, 1));
        }
        let (dims, data_type) = (packed.dims.clone(), plain.data_type());
        Self { dims, loops, data_type, packed_len: packed.len }
    }

    pub(in crate::plan) fn packed_size(&self) -> usize {
        self.packed_len * self.data_type.size()
    }

    pub(in crate::plan) fn plain_size(&self) -> usize {
        self.dims.iter().product::<usize>() * self.data_type.size()
    }

    /// # Safety
    ///
    /// The buffers must be distinct and aligned for the type, with `plain_size` and `packed_size` bytes.
    pub(super) unsafe fn pack(&self, plain: *const u8, packed: *mut u8, threads: usize) {
        // SAFETY: the caller vouches for both buffers.
        unsafe {
            if self.packed_size() > self.plain_size() {
                packed.write_bytes(0, self.packed_size());
            }
            self.move_bits(Ends { from: (plain, 0), to: (packed, 1) }, threads);
        }
    }

    /// # Safety
    ///
    /// The buffers must meet the conditions of `pack`.
    pub(super) unsafe fn unpack(&self, packed: *const u8, plain: *mut u8, threads: usize) {
        // SAFETY: the caller vouches for both buffers.
        unsafe { self.move_bits(Ends { from: (packed, 1), to: (plain, 0) }, threads) };
    }

    /// # Safety
    ///
    /// Each end must hold the layout that its index names, in a buffer of its own.
    unsafe fn move_bits(&self, Ends { from, to }: Ends<u8>, threads: usize) {
        let count = self.loops[0].count;
        let shares = (self.packed_len / MIN_SHARE).clamp(1, threads.min(count));
        let ends = &Ends { from, to };
        parallel_for(shares, &|share| {
            let (steps, origin) = (count * share / shares..count * (share + 1) / shares, [0; _]);
            // SAFETY: the caller vouches for the ends, and the shares have no step in common.
            unsafe {
                match self.data_type.size() {
                    1 => self.copy(&self.loops, steps, origin, ends.cast::<u8>()),
                    2 => self.copy(&self.loops, steps, origin, ends.cast::<u16>()),
                    4 => self.copy(&self.loops, steps, origin, ends.cast::<u32>()),
                    size => unreachable!("the layers take no elements of {size} bytes"),
                }
            }
        });
    }

    /// Runs some steps of the first loop, and stops where the blocked layout has only padding.
    ///
    /// # Safety
    ///
    /// The ends must point at the element `origin` of both layouts, which lies within the dims.
    unsafe fn copy<T: Copy>(
        &self,
        loops: &[Level],
        mut steps: Range<usize>,
        mut origin: [u32; MAX_RANK],
        ends: Ends<T>,
    ) {
        let (Level { axis, period, strides, .. }, inner) = (loops[0], &loops[1..]);
        let start = origin[axis] as usize;
        let left = self.dims[axis] - start;
        if steps.end * period > left {
            steps.end = steps.end.min(left.div_ceil(period));
        }
        // SAFETY: each step is that of an element within the dims, which both layouts have.
        unsafe {
            let at = |step: usize| Ends {
                from: (ends.from.0.add(step * strides[ends.from.1]), ends.from.1),
                to: (ends.to.0.add(step * strides[ends.to.1]), ends.to.1),
            };
            let Some(next) = inner.first() else {
                return steps.map(at).for_each(|Ends { from, to }| to.0.write(from.0.read()));
            };
            for step in steps {
                // oneDNN's limits keep a position within 32 bits.
                origin[axis] = (start + step * period) as u32;
                self.copy(inner, 0..next.count, origin, at(step));
            }
        }
    }
}

impl Ends<u8> {
    fn cast<T>(&self) -> Ends<T> {
        Ends { from: (self.from.0.cast(), self.from.1), to: (self.to.0.cast(), self.to.1) }
    }
}
