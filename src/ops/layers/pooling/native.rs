//! A pooling on our kernels, which take one spatial axis of a tile after another.

use std::iter::zip;

use super::segments::Segments;
use super::tensors::PoolingTensors;
use crate::kernel::MAX_TERMS;
use crate::kernel::layers::pooling::{
    AxisWindows, Narrowing, SearchingPlanes, SlideSettings, Sliding, Taps,
};
use crate::kernel::layers::scatter::{Scattering, TileAxis};
use crate::plan::{Shaped, TILE, Tile, Tiling, Whole};
use crate::primitive::PoolingAlgorithm::{AverageWithPadding, Max};
use crate::primitive::WindowAxis;
use crate::{DataType, Result};

/// The elements of x to aim for in a tile.
const BUDGET: usize = 2 * TILE;
/// The most positions that a segment writes, so that its tables of windows stay small.
const MAX_WRITTEN: usize = 1024;

/// Fewer channels leave most of a vector empty, unless it holds neighbouring results.
const MIN_CHANNELS: usize = 16;

/// One kernel's work along one axis of a tile.
struct AxisPass {
    axis: usize,
    along: AxisWindows,
}

impl PoolingTensors {
    pub(super) fn on_kernels(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (steps, volume) = self.segment_steps();
        let mut kinds = vec![Vec::new()];
        for (&axis, step) in zip(&self.axes, steps) {
            let along = Segments::of(axis, step, self.is_backward);
            let extended = |outer: &Vec<Segments>| {
                Vec::from_iter(
                    along.iter().map(|segments| [outer, std::slice::from_ref(segments)].concat()),
                )
            };
            kinds = kinds.iter().flat_map(extended).collect();
        }
        let tiling = Tiling { heads: 2, tail: self.axes.len(), budget: Some(volume.max(BUDGET)) };
        let indices = &self.indices.clone().unwrap_or(Shaped::skipped(&self.y.dims));
        let taps_per_result = self.axes.iter().map(|axis| axis.kernel).sum::<usize>();
        let work = self.x.len().max(self.y.len().saturating_mul(taps_per_result) / 2);
        whole.in_parallel(work, |whole| {
            kinds.iter().try_for_each(|kind| {
                let [x, y, indices] = &[(&self.x, true), (&self.y, false), (indices, false)]
                    .map(|(tensor, is_x)| in_segments(tensor, kind, is_x));
                whole.tiles([x, y, indices], tiling, |tile, parts| {
                    let has_inner = has_inner(&parts[0], 1);
                    let parts = parts.map(|part| match has_inner {
                        true => part.moved(1, part.rank() - 1).with_new_axis(0),
                        false => part,
                    });
                    match self.algorithm == Max && self.is_backward {
                        true => self.scatter(tile, kind, parts),
                        false => self.slide(tile, kind, parts),
                    }
                })
            })
        })
    }

    /// Returns the windows in a segment of each axis, and the elements of x that one segment of all axes
    /// covers.
    fn segment_steps(&self) -> (Vec<usize>, usize) {
        let inner = if has_inner(&self.x, 1) { self.x.dims[1].min(MAX_WRITTEN) } else { 1 };
        let scatters = self.algorithm == Max && self.is_backward;
        let (mut steps, mut lens) = (Vec::new(), self.x.dims[2..].to_vec());
        for (index, axis) in self.axes.iter().enumerate() {
            let others = lens.iter().product::<usize>() / lens[index] * inner;
            let (windows, most) = match self.is_backward {
                true => (axis.input.div_ceil(axis.stride), MAX_WRITTEN / axis.stride),
                false => (axis.output(), MAX_WRITTEN),
            };
            // A segment must be longer than what it shares with the next, and only a few segments may touch the
            // padding, since each of those has steps of its own.
            let overlap = if scatters { 8 } else { 2 } * axis.span().saturating_sub(axis.stride)
                + (axis.before + axis.after) / 4;
            let least = overlap.div_ceil(axis.stride).max(1);
            let is_blocked = [&self.x, &self.y]
                .into_iter()
                .chain(&self.indices)
                .any(|it| it.block(2 + index) > 1);
            // A maximum's gradient is quickest where only the outermost axis is cut.
            let scatters_within = scatters && self.x.dims[2..2 + index].iter().any(|&dim| dim > 1);
            let stays_whole =
                is_blocked || (scatters_within && others * lens[index] <= 32 * BUDGET);
            let room = if stays_whole {
                windows
            } else {
                (BUDGET / others / axis.stride).min(most).max(least)
            };
            steps.push(windows.div_ceil(windows.div_ceil(room)));
            lens[index] = axis.input.min(steps[index] * axis.stride + axis.span());
        }
        (steps, lens.iter().product::<usize>() * inner)
    }

    /// Pools a tile along one axis after another. Its tensors have two leading axes, the spatial ones, and
    /// perhaps an inner one.
    fn slide(
        &self,
        tile: &mut Tile<'_, '_>,
        kind: &[Segments],
        [x, y, indices]: [Shaped; 3],
    ) -> Result<()> {
        let (source, result) = if self.is_backward { (y, x) } else { (x, y) };
        let mut from = [tile.read(&source)?, Shaped::skipped(&source.dims)];
        let mut passes = self.passes(kind);
        let taps = kind.iter().map(|segments| segments.axis.kernel).fold(1, usize::saturating_mul);
        let has_channels = source.rank() == 5 && source.dims[4] >= MIN_CHANNELS;
        // Two axes go in one pass, with the inner one's windows put aside until then.
        let is_one_pass = !indices.is_skipped
            && (kind.len(), passes.len()) == (2, 2)
            && has_channels
            && taps <= SearchingPlanes::MAX_TAPS;
        let mut columns = is_one_pass.then(|| passes.remove(0).along);
        let last = passes.len() - 1;
        for (index, AxisPass { axis, along }) in passes.into_iter().enumerate() {
            let mut dims = if index == last { result.dims.clone() } else { from[0].dims.clone() };
            dims[2 + axis] = along.windows.len();
            let mut target = |output: &Shaped, data_type| match index == last && !output.is_skipped
            {
                true if output.data_type() != DataType::U8 => tile.write(output),
                _ => Ok(tile.local(data_type, &dims)),
            };
            let numbers = if indices.is_skipped {
                Shaped::skipped(&dims)
            } else {
                target(&indices, DataType::I32)?
            };
            let to = [target(&result, DataType::F32)?, numbers];
            if let Some(columns) = columns.take() {
                let [y, found, x] =
                    [&to[0], &to[1], &from[0]].map(|tensor| tensor.permuted(&[1, 2, 3, 4]));
                tile.run(SearchingPlanes { rows: along, columns }, &[&y, &found], &[&x])?;
            } else {
                tile.run_along(2 + axis, &to.each_ref(), &from.each_ref(), |inner, is_flat| {
                    Sliding::new(along, inner, is_flat).into()
                });
            }
            from = to;
        }
        if indices.data_type() == DataType::U8 {
            let bytes = tile.write(&indices)?.with_new_axis(0);
            tile.run_along(0, &[&bytes], &[&from[1].with_new_axis(0)], |_, _| Narrowing.into());
        }
        Ok(())
    }

    /// The passes over a tile, in order. Whole rows are the cheapest to combine, so the outer axes go while the
    /// tile is largest, unless padding makes them grow. Indices need the other order, to find the first of
    /// equal maxima.
    fn passes(&self, kind: &[Segments]) -> Vec<AxisPass> {
        let (is_max, mut pitch) = (self.algorithm == Max, 1);
        let (mut passes, mut common_divisor) = (Vec::new(), 1.0);
        for (axis, segments) in kind.iter().enumerate().rev() {
            // An index counts taps, or else the positions from the origin of its window.
            let (number_step, along) = match self.counts_positions {
                true => (pitch * segments.axis.dilation, segments.axis.input),
                false => (pitch, segments.axis.kernel),
            };
            let (mut windows, step) = match self.is_backward {
                true => segments.windows_of_inputs(),
                false => (segments.windows(number_step), segments.axis.dilation),
            };
            let settings = SlideSettings { is_max, step, number_step: number_step as u32 };
            pitch = pitch.saturating_mul(along).min(u32::MAX as usize);
            let divisors = if is_max {
                vec![1.0]
            } else {
                segments.divisors(self.algorithm == AverageWithPadding)
            };
            if divisors.iter().all(|&divisor| divisor == divisors[0]) {
                common_divisor *= divisors[0];
            } else if self.is_backward {
                let alone = |(first, divisor)| Taps { first, count: 1, number: 0, divisor };
                let settings = SlideSettings { step: 1, ..settings };
                let windows = zip(0.., divisors).map(alone).collect();
                passes.insert(0, AxisPass { axis, along: AxisWindows { settings, windows } });
            } else {
                zip(&mut windows, divisors).for_each(|(taps, divisor)| taps.divisor = divisor);
            }
            let is_copy = segments.axis.padded() == segments.axis.input
                && segments.axis.output() == segments.axis.input;
            if !is_copy || (axis == 0 && passes.is_empty()) {
                passes.push(AxisPass { axis, along: AxisWindows { settings, windows } });
            }
        }
        let is_inference = !self.is_backward && self.indices.is_none();
        // The common divisor goes to the pass where the tile is smallest.
        passes[0].along.windows.iter_mut().for_each(|taps| taps.divisor *= common_divisor);
        if is_inference {
            passes.reverse();
            passes.sort_by_key(|pass| pass.along.windows.len() > 2 * kind[pass.axis].x.len());
        }
        passes
    }

    fn scatter(
        &self,
        tile: &mut Tile<'_, '_>,
        kind: &[Segments],
        [dx, dy, indices]: [Shaped; 3],
    ) -> Result<()> {
        let mut axes = [TileAxis::POINT; 3];
        zip(&mut axes[3 - kind.len()..], kind)
            .for_each(|(axis, segments)| *axis = segments.tile_axis());
        let flat_dims = |tensor: &Shaped| {
            let (positions, inner) = tensor.dims[2..].split_at(kind.len());
            [&tensor.dims[..2], &[positions.iter().product()], inner].concat()
        };
        let with_inner = |flat: Shaped| if flat.rank() == 3 { flat.with_new_axis(3) } else { flat };
        let inputs =
            [&dy, &indices].map(|input| tile.read_as(input, &flat_dims(input)).map(with_inner));
        let [dy, indices] = inputs;
        let (dy, indices) = (dy?, indices?);
        let is_long = WindowAxis::overlap(&self.axes) > MAX_TERMS;
        let totals = if is_long { tile.local(DataType::F64, &dx.dims) } else { dx.clone() };
        let flat = with_inner(tile.write_as(&totals, &flat_dims(&dx))?);
        let is_dense =
            [&flat, &dy, &indices].iter().all(|it| it.dims[2] == 1 || it.stride(2) == it.dims[3]);
        let mut inner_axes = kind.iter().skip_while(|segments| segments.axis.input == 1).skip(1);
        let leaves_at_the_ends = is_dense
            && inner_axes.all(|segments| segments.x.len() == segments.axis.input)
            && !self.axes.iter().any(WindowAxis::may_miss_input);
        tile.run(
            Scattering::new(axes, flat.dims[3], leaves_at_the_ends),
            &[&flat],
            &[&dy, &indices],
        )?;
        if is_long { tile.copy(&dx, &totals) } else { Ok(()) }
    }
}

/// Whether an axis has a shorter stride than all that follow it.
pub(in crate::ops::layers) fn has_inner(tensor: &Shaped, axis: usize) -> bool {
    let mut later = (axis + 1..tensor.rank()).filter(|&other| tensor.dims[other] > 1);
    tensor.dims[axis] > 1
        && tensor.stride(axis) > 0
        && later.all(|other| tensor.stride(axis) < tensor.stride(other))
}

/// Views a tensor of dims `[N, C, …]` as its segments of one kind. New axes after the first two count the
/// segments.
fn in_segments(tensor: &Shaped, kind: &[Segments], is_x: bool) -> Shaped {
    kind.iter().enumerate().fold(tensor.clone(), |tensor, (index, segments)| {
        let (range, step) = match is_x {
            true => (&segments.x, segments.step * segments.axis.stride),
            false => (&segments.y, segments.step),
        };
        let axis = 2 + 2 * index;
        let pieces =
            tensor.narrow(axis, range.start, 1).pieces(axis, segments.count, range.len(), step);
        pieces.moved(axis, 2 + index)
    })
}
