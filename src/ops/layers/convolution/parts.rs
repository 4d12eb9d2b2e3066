//! Cuts a convolution into smaller ones, by images and then by rows of windows.

use super::ConvolutionTensors;
use crate::plan::{Whole, check_chunks};
use crate::primitive::{INT_LIMIT, MAX_SUMMED_TERMS, WindowAxis};
use crate::{Pass, Result};

/// The most elements in a part that is copied. Together with those that it shares with its neighbours, they fit
/// the scratch that a thread keeps.
const COPIED_ELEMENTS: usize = 3 << 20;
/// Beyond this many parts, they grow rather than multiply, since each has phases of its own in the plan.
pub(super) const USUAL_PARTS: usize = 1024;

impl ConvolutionTensors {
    /// The number of windows in all images together.
    pub(super) fn window_count(&self) -> usize {
        self.y.len() / self.y.dims[1]
    }

    /// The elements of x that a further window adds to a part.
    pub(super) fn inputs_per_window(&self) -> usize {
        self.axes.iter().map(|axis| axis.stride).fold(self.x.dims[1], usize::saturating_mul)
    }

    /// Gives `steps` the whole convolution, or parts of it if one image is too large for a primitive. An image
    /// that `is_copied` must also fit the scratch that a thread keeps.
    pub(super) fn in_modest_parts(
        mut self,
        whole: &mut Whole<'_, '_>,
        is_copied: bool,
        steps: impl Fn(&mut Whole<'_, '_>, Self) -> Result<()>,
    ) -> Result<()> {
        let of_image = self.window_count() / self.y.dims[0];
        let elements = WindowAxis::padded_image_len(self.x.dims[1], &self.axes)
            .saturating_add(self.y.len() / self.y.dims[0]);
        let terms = if self.pass == Pass::BackwardWeights { MAX_SUMMED_TERMS } else { usize::MAX };
        let per_window = self.inputs_per_window().saturating_add(self.y.dims[1]);
        // Every part reads all the weights, so its own work must outweigh that.
        let cached = whole.cached(COPIED_ELEMENTS).max(self.w.len().saturating_mul(4)) / per_window;
        let most = cached.max(self.window_count() / USUAL_PARTS).min(INT_LIMIT / 4 / per_window);
        if elements <= INT_LIMIT / 2 && of_image <= terms && (!is_copied || of_image <= most) {
            return steps(whole, self);
        }
        if self.pass == Pass::BackwardWeights {
            self.w = whole.total(&self.w)?;
        }
        self.in_parts(whole, most.clamp(1, terms), steps)
    }

    /// Gives `steps` parts of up to `most` windows. Where those share elements of dx, they add to them.
    pub(super) fn in_parts(
        mut self,
        whole: &mut Whole<'_, '_>,
        most: usize,
        steps: impl Fn(&mut Whole<'_, '_>, Self) -> Result<()>,
    ) -> Result<()> {
        check_chunks(self.window_count() / most, "a convolution", "take its batch in parts")?;
        if self.pass == Pass::BackwardData && most < self.window_count() / self.y.dims[0] {
            self.x = whole.total(&self.x)?;
        }
        self.parts(most).into_iter().try_for_each(|part| whole.scoped(|whole| steps(whole, part)))
    }

    fn parts(self, most: usize) -> Vec<Self> {
        let windows = self.window_count();
        let outermost = (0..self.y.rank()).find(|&axis| axis != 1 && self.y.dims[axis] > 1);
        let Some(axis) = outermost.filter(|_| windows > most) else { return vec![self] };
        let total = self.y.dims[axis];
        let len = total.div_ceil(total.div_ceil((most / (windows / total)).max(1)));
        let narrowed = |first| self.narrowed(axis, first, len.min(total - first));
        (0..total).step_by(len).map(narrowed).flat_map(|part| part.parts(most)).collect()
    }

    /// The part of the convolution that has `count` positions from `first` along an axis of y.
    pub(super) fn narrowed(&self, axis: usize, first: usize, count: usize) -> Self {
        let mut part = self.clone();
        for output in [&mut part.y].into_iter().chain(&mut part.extras.residual) {
            *output = output.narrow(axis, first, count);
        }
        let Some(window) = axis.checked_sub(2).map(|index| &mut part.axes[index]) else {
            return Self { x: self.x.narrow(0, first, count), ..part };
        };
        // `start` and `len` count positions of the padded input.
        let (start, len) = (first * window.stride, (count - 1) * window.stride + window.span());
        let [from, to] =
            [start, start + len].map(|at| at.saturating_sub(window.before).min(window.input));
        let before = window.before.saturating_sub(start).min(len);
        *window =
            WindowAxis { input: to - from, before, after: len - before - (to - from), ..*window };
        Self { x: self.x.narrow(axis, from, to - from), ..part }
    }
}
