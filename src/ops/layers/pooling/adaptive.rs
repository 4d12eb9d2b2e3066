//! An adaptive pooling whose windows differ in length, since the sizes of y do not divide those of x.

use std::ops::Range;

use super::native::has_inner;
use super::positions::locate;
use super::tensors::PoolingTensors;
use crate::kernel::layers::pooling::{AxisWindows, SlideSettings, Sliding, Taps};
use crate::kernel::layers::resample::AxisMap;
use crate::ops::layers::resample::{Resampler, check_tables};
use crate::plan::{Shaped, TILE, Tiling, Whole};
use crate::primitive::PoolingAlgorithm::Max;
use crate::{DataType, Error, Result};

/// A result on the way may be this many times as large as x and y together.
const MAX_GROWTH: usize = 64;

fn window(output: usize, [inputs, outputs]: [usize; 2]) -> Range<usize> {
    output * inputs / outputs..((output + 1) * inputs).div_ceil(outputs)
}

impl PoolingTensors {
    pub(super) fn adaptive(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        whole.needs_kernels("an adaptive pooling whose size does not divide that of x")?;
        if !self.has_work() {
            return Ok(());
        }
        let axes = Vec::from_iter(
            (2..self.x.rank()).filter(|&axis| self.x.dims[axis] != self.y.dims[axis]),
        );
        if self.algorithm == Max && self.is_backward {
            let windows = |&axis: &usize| self.y.dims[axis].div_ceil(self.x.dims[axis]) + 1;
            return self.add_at_positions(whole, axes.iter().map(windows).product());
        }
        if self.algorithm == Max {
            return self.adaptive_max(whole, axes);
        }
        let map = &|_, lens| {
            AxisMap::new(lens, |output| {
                let window = window(output, lens);
                let weight = 1.0 / window.len() as f64;
                window.map(move |input| (input, weight))
            })
        };
        let Self { x, y, is_backward, .. } = self;
        Resampler { x, y, is_backward, fill: 0.0, axes, map }.lower(whole)
    }

    /// Takes one axis after another, through scratch.
    fn adaptive_max(&self, whole: &mut Whole<'_, '_>, mut axes: Vec<usize>) -> Result<()> {
        let Self { x, y, indices, .. } = self;
        match indices {
            // Only this order finds the first of equal maxima, and every axis adds to the position.
            Some(_) => axes = Vec::from_iter((2..x.rank()).rev()),
            None => axes.sort_by_key(|&axis| y.dims[axis] > x.dims[axis]),
        }
        let mut from = [x.clone(), Shaped::skipped(&x.dims)];
        for &axis in &axes {
            let mut dims = from[0].dims.clone();
            dims[axis] = y.dims[axis];
            if dims.iter().fold(1, |len: usize, &dim| len.saturating_mul(dim)) / MAX_GROWTH
                > x.len() + y.len()
            {
                let what = "the indices of an adaptive maximum that lengthens one axis, and shortens an outer one, over 64 times";
                return Err(Error::unsupported(what, "pool the outer axis in a call of its own"));
            }
            let is_last = Some(&axis) == axes.last() && !y.is_skipped;
            let values = if is_last { y.clone() } else { whole.scratch_like(x, &dims)? };
            let numbers = match indices {
                Some(_) => whole.typed_scratch_like(x, DataType::I32, &dims)?,
                None => Shaped::skipped(&dims),
            };
            let to = [values, numbers];
            slide(whole, axis, x.dims[axis + 1..].iter().product(), &from, &to)?;
            from = to;
        }
        indices.iter().try_for_each(|indices| locate(whole, indices, &from[1], None))
    }
}

/// Finds the maxima along one axis, whose neighbours lie `pitch` positions apart in x. Each side is values and their positions.
fn slide(
    whole: &mut Whole<'_, '_>,
    axis: usize,
    pitch: usize,
    [x, earlier]: &[Shaped; 2],
    [y, found]: &[Shaped; 2],
) -> Result<()> {
    let lens = [x.dims[axis], y.dims[axis]];
    check_tables(lens[1])?;
    let taps = |output| {
        let Range { start, end } = window(output, lens);
        Taps {
            first: start as u32,
            count: (end - start) as u32,
            number: (start * pitch) as u32,
            divisor: 1.0,
        }
    };
    let settings = SlideSettings { is_max: true, step: 1, number_step: pitch as u32 };
    let tensors = [x, earlier, y, found].map(|tensor| tensor.moved(axis, x.rank() - 1));
    let tiling = Tiling { heads: 2, tail: 1, budget: Some(2 * TILE) };
    whole.in_parallel(x.len().max(y.len()), |whole| {
        whole.tiles(tensors.each_ref(), tiling, |tile, parts| {
            let has_inner = has_inner(&parts[0], 1);
            let [x, earlier, y, found] =
                parts.map(|part| if has_inner { part.transposed() } else { part });
            let (from, to) =
                ([tile.read(&x)?, tile.read(&earlier)?], [tile.write(&y)?, tile.write(&found)?]);
            tile.run_along(
                if has_inner { 1 } else { 2 },
                &to.each_ref(),
                &from.each_ref(),
                |inner, is_flat| {
                    let windows = (0..lens[1]).map(taps).collect();
                    Sliding::new(AxisWindows { settings, windows }, inner, is_flat).into()
                },
            );
            Ok(())
        })
    })
}
