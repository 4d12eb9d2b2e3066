//! A convolution as products of matrices (im2col), where those are quicker, or oneDNN has no tuned code that is trusted.
//!
//! The columns of some images are a matrix for each group, with a row for each window.

use std::iter::zip;

use super::ConvolutionTensors;
use super::parts::USUAL_PARTS;
use crate::ops::layers::fusion::Extras;
use crate::ops::layers::product::multiply;
use crate::ops::layers::reduce::reduce;
use crate::plan::{Shaped, Whole};
use crate::primitive::{Reduction, WindowAxis};
use crate::runtime::cpu::InstructionSet;
use crate::{Backend, Pass, Result};

/// The columns of one part have about this many elements, so that they stay in the cache.
const CACHED_ELEMENTS: usize = 1 << 20;
/// The most elements that a window may span. The gaps of a dilated window are copied too, and must fit in
/// memory.
const MAX_REACH: usize = 1 << 27;

impl ConvolutionTensors {
    pub(super) fn takes_columns(&self) -> bool {
        self.reach() <= MAX_REACH.max(self.w.len() / self.w.dims[0] * self.groups)
    }

    /// Whether columns beat oneDNN's convolution.
    pub(super) fn prefers_columns(&self, backend: Backend) -> bool {
        let is_quicker = match self.pass {
            Pass::BackwardWeights => self.columns_speed_up_dw(),
            // oneDNN leaves its vectors almost empty if the channels are few.
            Pass::BackwardData => self.x.dims[1] <= 4 && self.w.dims[0] >= 32,
            _ => false,
        };
        is_quicker && self.groups == 1 && backend != Backend::OneDnn && self.takes_columns()
    }

    fn columns_speed_up_dw(&self) -> bool {
        let (outputs, is_plain) = (self.w.dims[0], !self.y.is_channels_last());
        let terms = self.w.len() / outputs;
        // oneDNN is slow on one spatial axis.
        if self.axes.len() == 1 {
            return outputs >= 64;
        }
        // With AVX2, oneDNN's dw slows down on long or strided pixels, and its product does not.
        let is_strided = self.axes.iter().any(|axis| axis.stride > 1);
        let has_long_pixels = outputs >= 64 && self.x.dims[1] >= if is_strided { 32 } else { 64 };
        let is_large = terms >= 256 && self.y.len() >= 1 << 15;
        let repays_columns = is_large && (terms > self.x.dims[1] || outputs >= 256);
        if InstructionSet::current() == InstructionSet::Avx2 && has_long_pixels && repays_columns {
            return true;
        }
        // oneDNN must transpose a plain dy, which costs more than columns do if those are few or no larger than x.
        let is_tiling = |axis: &WindowAxis| axis.kernel > 1 && axis.kernel == axis.stride;
        is_plain && (4 * terms <= outputs || (outputs >= 64 && self.axes.iter().all(is_tiling)))
    }

    /// The elements of x that one window spans.
    fn reach(&self) -> usize {
        self.axes.iter().map(WindowAxis::span).fold(self.x.dims[1], usize::saturating_mul)
    }

    pub(super) fn by_columns(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        // An axis with one window is never cut into parts, so the input and padding beyond that window are
        // trimmed here.
        for index in 0..self.axes.len() {
            if self.axes[index].output() == 1 && self.axes[index].stride > 1 {
                if self.pass == Pass::BackwardData {
                    self.x = whole.total(&self.x)?;
                }
                self = self.narrowed(2 + index, 0, 1);
                self.axes[index].stride = 1;
            }
        }
        let per_window =
            (self.w.len() / self.w.dims[0] * self.groups).max(self.inputs_per_window());
        // Every part reads all the weights and the whole reach of a window, so its own work must outweigh both.
        let elements = whole.cached(CACHED_ELEMENTS).max(self.reach()).max(self.w.len());
        let most = (elements / per_window).max(self.window_count().div_ceil(USUAL_PARTS));
        let w = self.w.moved(1, self.w.rank() - 1);
        let dims = [self.groups, w.dims[0] / self.groups, w.len() / w.dims[0]];
        if self.pass == Pass::BackwardWeights {
            let dw = whole.output(&w, &dims)?;
            return self.backward_weights_by_columns(whole, most, &dw);
        }
        let w = &whole.input(&w, &dims)?;
        self.in_parts(whole, most, |whole, part| match part.pass {
            Pass::Forward => part.forward_by_columns(whole, w),
            _ => part.backward_data_by_columns(whole, w),
        })
    }

    fn margins(&self) -> Vec<[usize; 2]> {
        self.axes.iter().map(|axis| [axis.before, axis.after]).collect()
    }

    /// The windows of padded images, with the dims `[groups, N, positions…, taps…, channels of a group]`.
    fn windows(&self, whole: &mut Whole<'_, '_>, padded: &Shaped) -> Result<Shaped> {
        let grouped = whole.input(padded, &self.grouped_dims(padded))?;
        let mut windows = grouped.clone();
        for (index, axis) in zip(3.., &self.axes) {
            windows = windows.stepping(index, axis.output(), axis.stride).with_taps(
                axis.kernel,
                axis.dilation,
                &grouped,
                index,
            );
        }
        Ok(windows.moved(2, windows.rank() - 1).moved(1, 0))
    }

    fn grouped_dims(&self, images: &Shaped) -> Vec<usize> {
        [&[images.dims[0], self.groups, images.dims[1] / self.groups], &images.dims[2..]].concat()
    }

    fn columns(&self, whole: &mut Whole<'_, '_>) -> Result<Shaped> {
        let padded = whole.padded(&self.x, &self.margins(), 0.0)?;
        let windows = self.windows(whole, &padded)?;
        let columns = whole.scratch(&windows.dims)?;
        whole.copy(&columns, &windows)?;
        let terms = self.w.len() / self.w.dims[0];
        whole.input(&columns, &[self.groups, columns.len() / self.groups / terms, terms])
    }

    /// Returns y, or a tensor of its dims, with the channels last, and the dims that give it a row for each
    /// window.
    fn rows_of(&self, y: &Shaped) -> (Shaped, [usize; 3]) {
        (y.moved(1, y.rank() - 1), [y.len() / y.dims[1], self.groups, y.dims[1] / self.groups])
    }

    fn input_rows(&self, whole: &mut Whole<'_, '_>, y: &Shaped) -> Result<Shaped> {
        let (y, dims) = self.rows_of(y);
        Ok(whole.input(&y, &dims)?.moved(1, 0))
    }

    /// `w` has the dims `[groups, outputs of a group, terms]`.
    fn forward_by_columns(&self, whole: &mut Whole<'_, '_>, w: &Shaped) -> Result<()> {
        let Extras { bias, residual, .. } = &self.extras;
        let columns = self.columns(whole)?;
        let bias =
            bias.as_ref().map(|bias| whole.input(bias, &[w.dims[0], 1, w.dims[1]])).transpose()?;
        let residual = residual.as_ref().map(|all| self.input_rows(whole, all)).transpose()?;
        let (y, dims) = self.rows_of(&self.y);
        let y = whole.output(&y, &dims)?.moved(1, 0);
        let (bias, residual) = match bias {
            // oneDNN has tuned code only for a bias that the groups share.
            Some(bias) if self.groups > 1 => {
                let both = whole.scratch(&y.dims)?;
                whole.copy(&both, &bias)?;
                residual.iter().try_for_each(|it| whole.copy(&both.accumulating(true), it))?;
                (None, Some(both))
            }
            _ => (bias, residual),
        };
        let extras = Extras { bias, residual, is_packed: false, ..self.extras };
        multiply(whole, [&columns, &w.transposed(), &y], &extras)
    }

    /// `dw` has the dims `[groups, outputs of a group, terms]`, and a part has up to `most` windows.
    fn backward_weights_by_columns(
        self,
        whole: &mut Whole<'_, '_>,
        most: usize,
        dw: &Shaped,
    ) -> Result<()> {
        let [groups, outputs, terms] = [0, 1, 2].map(|axis| dw.dims[axis]);
        // A thread that has a share of dw to itself multiplies the columns that it has just written, and no other core's.
        // The shares must be small beside those columns.
        let windows = most.min(self.window_count());
        let threads = whole.threads_for(windows.saturating_mul(terms));
        if groups > 1 || threads == 1 || 2 * threads * outputs > windows {
            let dw = whole.total(dw)?;
            return self.in_parts(whole, most, |whole, part| {
                let (columns, dy) = (part.columns(whole)?, part.input_rows(whole, &part.y)?);
                multiply(whole, [&dy.transposed(), &columns, &dw], &Extras::default())
            });
        }
        let shares = whole.scratch(&[threads, outputs, terms]).and_then(|it| whole.total(&it))?;
        self.in_parts(whole, most, |whole, part| {
            let windows = part.window_count();
            let count = (1..=threads).rfind(|&count| windows.is_multiple_of(count)).unwrap_or(1);
            let (columns, dy) = (part.columns(whole)?, part.rows_of(&part.y).0);
            let columns = whole.input(&columns, &[count, windows / count, terms])?;
            let dy = whole.input(&dy, &[count, windows / count, outputs])?;
            multiply(
                whole,
                [&dy.transposed(), &columns, &shares.narrow(0, 0, count)],
                &Extras::default(),
            )
        })?;
        reduce(whole, Reduction::Sum, &shares.accumulating(false), dw)
    }

    fn backward_data_by_columns(&self, whole: &mut Whole<'_, '_>, w: &Shaped) -> Result<()> {
        let dy = self.input_rows(whole, &self.y)?;
        let [padded, within] = whole.with_margins(&self.x.dims, &self.margins())?;
        let windows = self.windows(whole, &padded)?;
        let columns = whole.scratch(&windows.dims)?;
        let matrices = whole.output(&columns, &[w.dims[0], dy.dims[1], w.dims[2]])?;
        multiply(whole, [&dy, w, &matrices], &Extras::default())?;
        whole.fill(&padded, 0.0)?;
        // Along an axis, neither one window nor one tap meets a position twice. So either the windows or the
        // taps can take turns, and the fewer do.
        let rank = self.axes.len();
        let fewer = |index| {
            if windows.dims[2 + index] < windows.dims[2 + rank + index] {
                2 + index
            } else {
                2 + rank + index
            }
        };
        whole.add_in_turns(&windows, &columns, &Vec::from_iter((0..rank).map(fewer)))?;
        whole.copy(&self.x, &within)
    }
}
