//! The gradient of a max pooling: each element of dy goes to the tap that won.

use std::ops::{Add, Range};

use super::slab::{Number, Sheet};
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::WideVector;

/// The windows of a tile along one axis.
#[derive(Clone, Copy)]
pub(crate) struct TileAxis {
    pub(crate) inputs: usize,
    pub(crate) outputs: usize,
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    /// Where the first window starts, counted from the tile's first input.
    pub(crate) origin: isize,
}

impl TileAxis {
    pub(crate) const POINT: Self =
        Self { inputs: 1, outputs: 1, kernel: 1, stride: 1, dilation: 1, origin: 0 };

    /// It wraps round for a window that starts before the tile.
    #[inline(always)]
    fn start(&self, window: usize) -> usize {
        (window * self.stride).wrapping_add_signed(self.origin)
    }

    /// The windows that lie wholly in the tile.
    fn inside(&self) -> Range<usize> {
        let room =
            self.inputs as isize - self.origin - ((self.kernel - 1) * self.dilation) as isize;
        let [first, end] =
            [-self.origin, room].map(|at| (at.max(0) as usize).div_ceil(self.stride));
        first.min(self.outputs)..end.max(first).min(self.outputs)
    }
}

/// Output: dx, in f32 or f64. Inputs: dy, and the number of each window's tap. They have the dims
/// `[a, b, positions, inner]`. A tap outside the tile is passed over.
pub(crate) struct Scattering {
    axes: [TileAxis; 3],
    inside: [Range<usize>; 3],
    /// For each number that a byte holds: how far that tap lies from its window's start, by axis and in all.
    offsets: Box<[([u32; 3], u32); 256]>,
}

impl Scattering {
    pub(crate) fn new(axes: [TileAxis; 3]) -> Self {
        let offsets = std::array::from_fn(|number| {
            let steps = steps_to(&axes, number);
            (steps.map(|step| step as u32), flat(&axes, steps) as u32)
        });
        Self { axes, inside: axes.map(|axis| axis.inside()), offsets: Box::new(offsets) }
    }

    #[inline(always)]
    fn add<T: Total, N: Number + Into<u32>>(
        &self,
        dx: Sheet<'_, true, T>,
        dy: Sheet<'_>,
        numbers: Sheet<'_, false, N>,
    ) {
        let [depth, height, width] = &self.axes;
        let is_byte = size_of::<N>() == 1;
        let has_table = is_byte && dx.rows() <= u32::MAX as usize;
        let is_plane = dx.is_flat() && dy.is_flat() && numbers.is_flat() && dx.len() == 1;
        match dx.is_flat() {
            true => dx.flat().clear(),
            false => (0..dx.rows()).for_each(|row| dx.row(row).clear()),
        }
        for (d, h) in (0..depth.outputs).flat_map(|d| (0..height.outputs).map(move |h| (d, h))) {
            let row = (d * height.outputs + h) * width.outputs;
            let is_inside = self.inside[0].contains(&d) && self.inside[1].contains(&h);
            let quick =
                if is_inside && has_table && is_plane { self.inside[2].clone() } else { 0..0 };
            let add_checked = |w: usize| {
                let (start, dy) =
                    ([depth.start(d), height.start(h), width.start(w)], dy.row(row + w));
                for inner in 0..dy.len() {
                    let number = numbers.row(row + w).get(inner).into() as usize;
                    let steps = match is_byte {
                        true => self.offsets[number].0.map(|step| step as usize),
                        false => steps_to(&self.axes, number),
                    };
                    let at = [0, 1, 2].map(|axis| start[axis].wrapping_add(steps[axis]));
                    if at[0] < depth.inputs && at[1] < height.inputs && at[2] < width.inputs {
                        let dx = dx.row(flat(&self.axes, at));
                        dx.set(inner, dx.get(inner) + dy.get(inner).into());
                    }
                }
            };
            (0..quick.start).for_each(add_checked);
            if !quick.is_empty() {
                let (dx, first) = (dx.flat(), row + quick.start);
                let (dy, numbers) = (
                    dy.flat().narrow(first, quick.len()),
                    numbers.flat().narrow(first, quick.len()),
                );
                let mut start =
                    flat(&self.axes, [depth.start(d), height.start(h), width.start(quick.start)]);
                for w in 0..quick.len() {
                    let at = start + self.offsets[numbers.get(w).into() as usize].1 as usize;
                    if at < dx.len() {
                        dx.set(at, dx.get(at) + dy.get(w).into());
                    }
                    start += width.stride;
                }
            }
            (quick.end..width.outputs).for_each(add_checked);
        }
    }

    #[inline(never)]
    fn add_all<T: Total, N: Number + Into<u32>>(
        &self,
        &[dx, ..]: &Targets<'_>,
        &[dy, numbers, ..]: &Sources<'_>,
    ) {
        for at in (0..dx.dims()[0]).flat_map(|a| (0..dx.dims()[1]).map(move |b| [a, b])) {
            self.add::<T, N>(dx.sheet_of(at), dy.sheet_of(at), numbers.sheet_of(at));
        }
    }
}

trait Total: Number + From<f32> + Add<Output = Self> {}

impl Total for f32 {}
impl Total for f64 {}

/// The positions from a window's start to one of its taps, along each axis.
fn steps_to([depth, height, width]: &[TileAxis; 3], number: usize) -> [usize; 3] {
    let (rows, w) = (number / width.kernel, number % width.kernel);
    let d = rows / height.kernel % depth.kernel;
    [d * depth.dilation, rows % height.kernel * height.dilation, w * width.dilation]
}

/// It wraps round for steps that leave the tile, which are never taken unchecked.
#[inline(always)]
fn flat([_, height, width]: &[TileAxis; 3], [d, h, w]: [usize; 3]) -> usize {
    d.wrapping_mul(height.inputs).wrapping_add(h).wrapping_mul(width.inputs).wrapping_add(w)
}

impl TileKernel for Scattering {
    const NAME: &'static str = "native:pooling";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        match (outputs[0].holds::<f32>(), inputs[1].holds::<u8>()) {
            (true, true) => self.add_all::<f32, u8>(outputs, inputs),
            (true, false) => self.add_all::<f32, u32>(outputs, inputs),
            (false, true) => self.add_all::<f64, u8>(outputs, inputs),
            (false, false) => self.add_all::<f64, u32>(outputs, inputs),
        }
        Ok(())
    }

    fn footprint(&self) -> usize {
        size_of_val(&*self.offsets)
    }
}
