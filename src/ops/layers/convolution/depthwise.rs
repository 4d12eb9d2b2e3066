//! A depthwise convolution on our kernels, which read plain tensors without transposing them.

use std::iter::zip;

use super::ConvolutionTensors;
use crate::kernel::layers::depthwise::{Correlating, SLACK, TapSums};
use crate::ops::layers::reduce::reduce;
use crate::plan::{Shaped, TILE, Tile, Tiling, Whole};
use crate::primitive::{Reduction, WindowAxis};
use crate::{Backend, DataType, Pass, Result};

/// This many taps cost about as much as copying one element.
const TAPS_PER_COPY: usize = 8;

impl ConvolutionTensors {
    /// Whether our kernels can run the convolution. They also compute the windows that start in the margins, so
    /// the margins must be small.
    pub(super) fn suits_depthwise_kernels(&self, backend: Backend) -> bool {
        let is_modest = |axis: &WindowAxis| {
            axis.stride == 1
                && axis.before.max(axis.after) < axis.span()
                && axis.span() <= 2 * axis.input.min(axis.output())
        };
        backend != Backend::OneDnn
            && self.w.dims[..2] == [self.groups, 1]
            && self.axes.iter().all(is_modest)
    }

    /// Whether our kernels beat oneDNN and the transposes that it needs. On small images oneDNN wins, since it
    /// fills its vectors with channels.
    pub(super) fn has_long_planes(&self) -> bool {
        let positions: usize = self.x.dims[2..].iter().product();
        self.x.stride(self.x.rank() - 1) == 1 && (positions >= 128 || self.groups < 16)
    }

    pub(super) fn on_depthwise_kernels(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        whole.prefers_kernels("oneDNN's depthwise convolution is slower on such tensors");
        self.in_modest_parts(whole, true, |whole, part| part.by_planes(whole))
    }

    fn by_planes(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (rank, taps) = (self.axes.len(), self.w.len() / self.groups);
        let tiling = Tiling { heads: 2, tail: rank, budget: Some(TILE / 2) };
        let work = self.y.len().saturating_mul(taps.div_ceil(TAPS_PER_COPY));
        // The weights get the axis order of the images, with the channels second.
        let w = &self.w.moved(1, 0);
        if self.pass == Pass::BackwardWeights {
            let each = &whole.scratch(&[&self.y.dims[..2], &w.dims[2..]].concat())?;
            whole.in_parallel(work, |whole| {
                whole.tiles([&self.x, &self.y, each], tiling, |tile, [x, dy, dw]| {
                    let (x, pitches) =
                        self.padded_rows(tile, &x, |axis| [axis.before, axis.after])?;
                    let rows = &dy.dims[2..rank + 1];
                    let starts = offsets(zip(rows, &pitches).map(|(&rows, &pitch)| (rows, pitch)));
                    let dy = tile
                        .read_as(&dy, &[dy.dims[0], dy.dims[1], starts.len(), dy.dims[rank + 1]])?;
                    let dw = tile.write_as(&dw, &[dw.dims[0], dw.dims[1], taps])?;
                    tile.run(
                        TapSums { offsets: self.tap_offsets(&pitches), starts },
                        &[&dw],
                        &[&x, &dy],
                    )
                })
            })?;
            return reduce(whole, Reduction::Sum, each, w);
        }

        let is_forward = self.pass == Pass::Forward;
        let (source, result) = if is_forward { (&self.x, &self.y) } else { (&self.y, &self.x) };
        let bias = self.extras.bias.clone().unwrap_or(Shaped::skipped(&[1])).with_rank(2);
        let bias = &(0..rank).fold(bias, |bias, _| bias.with_new_axis(2));
        let residual = &self.extras.residual.clone().unwrap_or(Shaped::skipped(&result.dims));
        whole.in_parallel(work, |whole| {
            whole.tiles(
                [source, result, w, bias, residual],
                tiling,
                |tile, [source, result, w, bias, residual]| {
                    // The gradient is the convolution of dy with the taps reversed.
                    let (source, pitches) = self.padded_rows(tile, &source, |axis| {
                        [axis.before, axis.after].map(|margin| {
                            if is_forward { margin } else { axis.span() - 1 - margin }
                        })
                    })?;
                    let mut offsets = self.tap_offsets(&pitches);
                    if !is_forward {
                        offsets.reverse();
                    }
                    let flat = |len| [result.dims[0], result.dims[1], len];
                    let (w, bias) =
                        (tile.read_as(&w, &flat(taps))?, tile.read_as(&bias, &flat(1))?);
                    if rank == 1 && residual.is_skipped {
                        return tile.run(
                            Correlating { offsets },
                            &[&result],
                            &[&source, &w, &bias],
                        );
                    }
                    let len = zip(&result.dims[2..], &pitches)
                        .map(|(dim, pitch)| (dim - 1) * pitch)
                        .sum::<usize>()
                        + 1;
                    let rows = tile.local(DataType::F32, &flat(len));
                    tile.run(Correlating { offsets }, &[&rows], &[&source, &w, &bias])?;
                    let windows = as_images(&rows, &result.dims[2..], &pitches);
                    if !residual.is_skipped {
                        tile.copy(&windows.accumulating(true), &residual)?;
                    }
                    tile.copy(&result, &windows)
                },
            )
        })
    }

    /// Copies each channel of some images into one row, with zeros in its margins. Returns the rows, and the
    /// pitch of each spatial axis within one.
    fn padded_rows(
        &self,
        tile: &mut Tile<'_, '_>,
        images: &Shaped,
        margins: impl Fn(&WindowAxis) -> [usize; 2],
    ) -> Result<(Shaped, Vec<usize>)> {
        let margins = Vec::from_iter(self.axes.iter().map(margins));
        let dims = Vec::from_iter(
            zip(&images.dims[2..], &margins).map(|(dim, [before, after])| before + dim + after),
        );
        let pitches = Vec::from_iter((1..=dims.len()).map(|axis| dims[axis..].iter().product()));
        let len = dims.iter().product::<usize>() + SLACK;
        let rows = tile.zeros(&[images.dims[0], images.dims[1], len])?;
        let start = zip(&margins, &pitches).map(|([before, _], pitch)| before * pitch).sum();
        tile.copy(&as_images(&rows.narrow(2, start, 1), &images.dims[2..], &pitches), images)?;
        Ok((rows, pitches))
    }

    fn tap_offsets(&self, pitches: &[usize]) -> Vec<usize> {
        offsets(zip(&self.axes, pitches).map(|(axis, pitch)| (axis.kernel, axis.dilation * pitch)))
    }
}

/// The offsets of a grid's points in row-major order, given the count and the step along each axis.
fn offsets(axes: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    axes.fold(vec![0], |outer, (count, step)| {
        outer.iter().flat_map(|start| (0..count).map(move |index| start + index * step)).collect()
    })
}

/// Views the last axis of some rows as spatial axes with these dims and pitches.
fn as_images(rows: &Shaped, dims: &[usize], pitches: &[usize]) -> Shaped {
    let outer = zip(2.., zip(dims, pitches)).take(dims.len() - 1);
    let images = outer
        .fold(rows.clone(), |images, (axis, (&dim, &pitch))| images.pieces(axis, dim, 1, pitch));
    images.narrow(images.rank() - 1, 0, dims[dims.len() - 1])
}
