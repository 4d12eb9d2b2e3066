//! Walks through the windows of dense, channels-last images.

use std::array::from_fn;
use std::ops::Range;

use crate::kernel::layers::piece::runs;
use crate::primitive::WindowAxis;

/// The rows of a matrix count as images of one position.
#[derive(Clone)]
pub(crate) struct Windows {
    /// The leading axes have one position, where the images have fewer than three.
    pub(super) axes: [WindowAxis; 3],
    pub(super) channels: usize,
    /// The elements from one tap to the next, along each axis.
    pub(super) tap_strides: [usize; 3],
}

pub(super) struct OneWindow {
    /// The offset of the first tap. It wraps around if that lies before the tensor.
    pub(super) origin: usize,
    /// The taps along each axis that lie within the image.
    pub(super) taps: [Range<usize>; 3],
    /// Whether those are all of them.
    pub(super) is_whole: bool,
    pub(super) position: [usize; 3],
}

impl Windows {
    pub(crate) fn new(axes: &[WindowAxis], channels: usize) -> Self {
        let axes: [_; 3] = from_fn(|axis| {
            (axis + axes.len()).checked_sub(3).map_or(WindowAxis::global(1), |at| axes[at])
        });
        let stride =
            |axis: usize| axes[axis + 1..].iter().map(|it| it.input).product::<usize>() * channels;
        Self {
            axes,
            channels,
            tap_strides: from_fn(|axis| stride(axis).wrapping_mul(axes[axis].dilation)),
        }
    }

    pub(crate) fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).fold(1, usize::saturating_mul)
    }

    /// Whether each window is the position with its own number.
    pub(super) fn is_pointwise(&self) -> bool {
        self.axes
            .iter()
            .all(|axis| axis.kernel == 1 && axis.stride == 1 && axis.padded() == axis.input)
    }

    /// Visits some windows, which are counted through all images. Each comes with its index in the range.
    #[inline(always)]
    pub(super) fn for_each(&self, windows: Range<usize>, mut visit: impl FnMut(usize, &OneWindow)) {
        let width = &self.axes[2];
        self.for_each_run(
            windows,
            #[inline(always)]
            |indices, first| {
                let ([planes, lines, _], [z, y, start]) = (&first.taps, first.position);
                for (step, index) in indices.enumerate() {
                    let taps = taps_within(width, start + step);
                    let window = OneWindow {
                        origin: first.origin.wrapping_add(step * width.stride * self.channels),
                        is_whole: first.is_whole && taps.len() == width.kernel,
                        taps: [planes.clone(), lines.clone(), taps],
                        position: [z, y, start + step],
                    };
                    visit(index, &window);
                }
            },
        );
    }

    /// Visits the same windows in runs that each lie on one line. A run comes with its first window, in which all taps
    /// along the line count as within the image.
    #[inline(always)]
    pub(super) fn for_each_run(
        &self,
        windows: Range<usize>,
        mut visit: impl FnMut(Range<usize>, &OneWindow),
    ) {
        let [depth, height, width] = &self.axes;
        let (outputs, mut index) = (self.axes.map(|axis| axis.output()), 0);
        for (line, run) in runs(windows, outputs[2]) {
            let (plane, y) = (line / outputs[1], line % outputs[1]);
            let (image, z) = (plane / outputs[0], plane % outputs[0]);
            let taps = [taps_within(depth, z), taps_within(height, y), 0..width.kernel];
            let line_origin = entered(entered(image, depth, z), height, y);
            let first = OneWindow {
                origin: entered(line_origin, width, run.start).wrapping_mul(self.channels),
                is_whole: taps[0].len() == depth.kernel && taps[1].len() == height.kernel,
                taps,
                position: [z, y, run.start],
            };
            visit(index..index + run.len(), &first);
            index += run.len();
        }
    }

    /// Those of `count` windows from `first` on for which a tap along the line lies within the image, counted from `first`.
    #[inline(always)]
    pub(super) fn meeting(&self, tap: usize, first: usize, count: usize) -> Range<usize> {
        let width = &self.axes[2];
        let windows_before = |position: usize| {
            let distance = position.saturating_sub(first * width.stride + tap * width.dilation);
            count.min(if width.stride == 1 { distance } else { distance.div_ceil(width.stride) })
        };
        windows_before(width.before)..windows_before(width.before + width.input)
    }

    /// Visits each line of a window's taps that meets the image. It gets the number of the line's first tap within the
    /// image, and that tap's offset.
    #[inline(always)]
    pub(super) fn for_each_line(&self, window: &OneWindow, mut visit: impl FnMut(usize, usize)) {
        let ([_, height, width], [planes, lines, taps]) = (&self.axes, &window.taps);
        if taps.is_empty() {
            return;
        }
        let step = |offset: usize, axis: usize, tap: usize| {
            offset.wrapping_add(tap.wrapping_mul(self.tap_strides[axis]))
        };
        for z in planes.clone() {
            for y in lines.clone() {
                let offset = step(step(step(window.origin, 0, z), 1, y), 2, taps.start);
                visit((z * height.kernel + y) * width.kernel + taps.start, offset);
            }
        }
    }

    /// Visits each of a window's taps that lies within the image, with its number and its offset.
    #[inline(always)]
    pub(super) fn for_each_tap(&self, window: &OneWindow, mut visit: impl FnMut(usize, usize)) {
        self.for_each_line(
            window,
            #[inline(always)]
            |first, offset| {
                for tap in 0..window.taps[2].len() {
                    visit(first + tap, offset + tap * self.tap_strides[2]);
                }
            },
        );
    }
}

/// Extends a row-major position by an axis, at the first tap of a window.
#[inline(always)]
fn entered(outer: usize, axis: &WindowAxis, window: usize) -> usize {
    outer.wrapping_mul(axis.input).wrapping_add(window * axis.stride).wrapping_sub(axis.before)
}

#[inline(always)]
fn taps_within(axis: &WindowAxis, window: usize) -> Range<usize> {
    taps_before(axis, window, axis.before)..taps_before(axis, window, axis.before + axis.input)
}

/// How many of a window's taps lie before a position of the padded axis.
#[inline(always)]
pub(super) fn taps_before(axis: &WindowAxis, window: usize, position: usize) -> usize {
    let distance = position.saturating_sub(window * axis.stride);
    axis.kernel.min(if axis.dilation == 1 { distance } else { distance.div_ceil(axis.dilation) })
}
