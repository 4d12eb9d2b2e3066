//! A reorder or concat that moves bits, for where oneDNN's would convert them to `f32` and back.
//!
//! Each axis is cut into runs within which both layouts step evenly. One run of each axis makes a
//! box, which plain nested loops copy.
#![allow(unsafe_code)]

use std::cmp::Reverse;
use std::ops::Range;

use super::faults::Loop;
use crate::MAX_RANK;
use crate::primitive::memory::MemoryLayout;
use crate::primitive::operation::Operation;
use crate::runtime::threads::parallel_for;

/// Fewer elements do not repay a thread.
const MIN_SHARE: usize = 1 << 15;

/// A transposition reads this many rows side by side, so that they stay in the cache.
const MAX_GATHERED: usize = 32;

pub(crate) struct ExactCopy {
    sources: Vec<Source>,
    /// The destination's index among the operands.
    output: usize,
    element_size: usize,
}

/// A source, and where in the destination it goes.
struct Source {
    /// Among the operands.
    index: usize,
    from: MemoryLayout,
    to: MemoryLayout,
    origin: [usize; MAX_RANK],
    /// The axes, from the one with the longest step in the destination.
    order: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Buffers<T> {
    from: *const T,
    to: *mut T,
}

// SAFETY: the pointers are followed only by `Source::copy`, whose threads write disjoint elements.
unsafe impl<T> Sync for Buffers<T> {}

impl ExactCopy {
    pub(crate) const NAME: &str = "native:copy";

    /// For a checked reorder or concat within one type of 2 or 4 bytes, with no open layout.
    pub(crate) fn new(operation: &Operation, joined_axis: Option<usize>) -> Self {
        let (output, dst) = (operation.inputs().count(), operation.first_output());
        let to = dst.layout();
        let (mut sources, mut origin) = (Vec::new(), [0; MAX_RANK]);
        for (index, src) in operation.inputs().enumerate() {
            let Some(from) = src.placed() else { continue };
            let mut order = Vec::from_iter(0..from.dims.len());
            order.sort_by_key(|&axis| (from.dims[axis] > 1, Reverse(to.offset_along(axis, 1))));
            sources.push(Source { index, from: from.clone(), to: to.clone(), origin, order });
            if let Some(axis) = joined_axis {
                origin[axis] += from.dims[axis];
            }
        }
        Self { sources, output, element_size: dst.desc.data_type().size() }
    }

    /// # Safety
    ///
    /// The buffers must be as `Primitive::execute_unchecked` asks.
    pub(crate) unsafe fn execute(&self, address: &dyn Fn(usize) -> *mut u8, threads: usize) {
        for source in &self.sources {
            let (from, to) = (address(source.index), address(self.output));
            // SAFETY: the caller vouches for both buffers, whose elements have this size.
            unsafe {
                match self.element_size {
                    2 => source.copy::<u16>(Buffers { from: from.cast(), to: to.cast() }, threads),
                    4 => source.copy::<u32>(Buffers { from: from.cast(), to: to.cast() }, threads),
                    size => unreachable!("oneDNN copies elements of {size} bytes exactly"),
                }
            }
        }
    }
}

impl Source {
    /// # Safety
    ///
    /// The buffers must be distinct, and hold `from` and `to`.
    unsafe fn copy<T: Copy>(&self, buffers: Buffers<T>, threads: usize) {
        let dims = &self.from.dims;
        let longest = (0..dims.len()).max_by_key(|&axis| dims[axis]).unwrap_or(0);
        let shares = (dims.iter().product::<usize>() / MIN_SHARE).clamp(1, threads);
        let (share_len, buffers) = (dims[longest].div_ceil(shares), &buffers);
        let copy_share = |share: usize| {
            let positions = |axis: usize| match axis == longest {
                true => share * share_len..dims[axis].min((share + 1) * share_len),
                false => 0..dims[axis],
            };
            let loops = &mut [Loop::default(); MAX_RANK];
            self.for_each_box(0, &positions, [0, 0], loops, &|[from, to], loops| {
                // SAFETY: a box holds positions within the source's dims, which `validate`
                // has fitted into the destination's. No two shares have a position in common, and
                // `refuse_hazards` has refused a destination that repeats elements.
                unsafe { copy_box(buffers.from.add(from), buffers.to.add(to), loops) }
            });
        };
        if shares == 1 { copy_share(0) } else { parallel_for(shares, &copy_share) }
    }

    /// Visits each box with its first offsets. `loops` holds the runs of the first `depth` axes.
    fn for_each_box(
        &self,
        depth: usize,
        positions: &impl Fn(usize) -> Range<usize>,
        [from, to]: [usize; 2],
        loops: &mut [Loop; MAX_RANK],
        visit: &impl Fn([usize; 2], &[Loop]),
    ) {
        let Some(&axis) = self.order.get(depth) else {
            return visit([from, to], &loops[..depth]);
        };
        let [from_step, to_step] = [&self.from, &self.to].map(|each| each.offset_along(axis, 1));
        let gathers = depth + 1 == self.order.len() && from_step > 1;
        let Range { mut start, end } = positions(axis);
        while start < end {
            let target = self.origin[axis] + start;
            let count = (end - start)
                .min(even_run(&self.from, axis, start))
                .min(even_run(&self.to, axis, target))
                .min(if gathers { MAX_GATHERED } else { usize::MAX });
            loops[depth] = Loop { count, from: from_step, to: to_step };
            let offsets = [
                from + self.from.offset_along(axis, start),
                to + self.to.offset_along(axis, target),
            ];
            self.for_each_box(depth + 1, positions, offsets, loops, visit);
            start += count;
        }
    }
}

/// How many positions along `axis`, from `position` on, lie before the end of a block.
fn even_run(layout: &MemoryLayout, axis: usize, position: usize) -> usize {
    layout.periods(axis).next().map_or(usize::MAX, |period| period - position % period)
}

/// # Safety
///
/// Every element that `loops` reach must be readable at `from`, and writable at `to`, in distinct
/// buffers.
unsafe fn copy_box<T: Copy>(from: *const T, to: *mut T, loops: &[Loop]) {
    // SAFETY: each offset is one that `loops` reach.
    unsafe {
        match *loops {
            [] => unreachable!("a layout has an axis"),
            [Loop { count, from: 1, to: 1 }] => to.copy_from_nonoverlapping(from, count),
            [last] => {
                (0..last.count).for_each(|at| *to.add(at * last.to) = *from.add(at * last.from))
            }
            [outer, ref inner @ ..] => (0..outer.count)
                .for_each(|at| copy_box(from.add(at * outer.from), to.add(at * outer.to), inner)),
        }
    }
}
