//! A convolution as products of matrices, for the windows for which oneDNN has only reference code.
//!
//! The columns of some images are a matrix for each group, with a row for each window.

use std::iter::zip;

use super::ConvolutionTensors;
use crate::Result;
use crate::ops::layers::fusion::Extras;
use crate::ops::layers::product::multiply;
use crate::plan::{Job, MAX_CHUNKS, Shaped, Whole};
use crate::primitive::WindowAxis;
use crate::runtime::cpu::InstructionSet;
use crate::tensor::advance;

/// The columns of one chunk of images should stay in the cache, and those of one image must fit in memory.
const CACHED_ELEMENTS: usize = 1 << 20;
const MAX_ELEMENTS: usize = 1 << 27;

impl ConvolutionTensors {
    pub(super) fn wants_columns(&self, whole: &mut Whole<'_, '_>, job: &Job<'_>) -> bool {
        let phases = self.x.dims[0].div_ceil(self.images_per_chunk()).saturating_mul(self.taps());
        let padded = WindowAxis::padded_image_len(self.x.dims[1], &self.axes);
        let is_modest =
            self.elements_per_image().max(padded) <= MAX_ELEMENTS && phases <= 16 * MAX_CHUNKS;
        // An older CPU has no tuned matmul either.
        is_modest && InstructionSet::current() >= InstructionSet::Avx2 && !whole.is_tuned(job)
    }

    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    fn elements_per_image(&self) -> usize {
        self.y.dims[2..]
            .iter()
            .fold(self.taps().saturating_mul(self.x.dims[1]), |all, &dim| all.saturating_mul(dim))
    }

    fn images_per_chunk(&self) -> usize {
        (CACHED_ELEMENTS / self.elements_per_image()).max(self.x.dims[0].div_ceil(256))
    }

    fn margins(&self) -> Vec<[usize; 2]> {
        self.axes.iter().map(|axis| [axis.before, axis.after]).collect()
    }

    /// Calls `steps` with the first image of each chunk, and their number.
    fn in_chunks(
        &self,
        whole: &mut Whole<'_, '_>,
        steps: impl Fn(&mut Whole<'_, '_>, &dyn Fn(&Shaped) -> Shaped) -> Result<()>,
    ) -> Result<()> {
        let (images, len) = (self.x.dims[0], self.images_per_chunk());
        (0..images).step_by(len).try_for_each(|start| {
            whole.scoped(|whole| steps(whole, &|all| all.narrow(0, start, len.min(images - start))))
        })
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

    fn columns(&self, whole: &mut Whole<'_, '_>, x: &Shaped) -> Result<Shaped> {
        let padded = whole.padded(x, &self.margins(), 0.0)?;
        let windows = self.windows(whole, &padded)?;
        let columns = whole.scratch(&windows.dims)?;
        whole.copy(&columns, &windows)?;
        let terms = self.w.len() / self.w.dims[0];
        whole.input(&columns, &[self.groups, columns.len() / self.groups / terms, terms])
    }

    /// The dims of y, or of its like, with the channels last, and then with a row for each window.
    fn rows_of(&self, y: &Shaped) -> (Shaped, [usize; 3]) {
        (y.moved(1, y.rank() - 1), [y.len() / y.dims[1], self.groups, y.dims[1] / self.groups])
    }

    /// The weights with the channels last, and the dims that they then have as matrices.
    fn weight_rows(&self) -> (Shaped, [usize; 3]) {
        let w = &self.w;
        (w.moved(1, w.rank() - 1), [self.groups, w.dims[0] / self.groups, w.len() / w.dims[0]])
    }

    fn input_rows(&self, whole: &mut Whole<'_, '_>, y: &Shaped) -> Result<Shaped> {
        let (y, dims) = self.rows_of(y);
        Ok(whole.input(&y, &dims)?.moved(1, 0))
    }

    pub(super) fn forward_by_columns(
        &self,
        whole: &mut Whole<'_, '_>,
        extras: &Extras,
    ) -> Result<()> {
        let (w, dims) = self.weight_rows();
        let w = whole.input(&w, &dims)?.transposed();
        let bias = extras
            .bias
            .as_ref()
            .map(|bias| whole.input(bias, &[dims[0], 1, dims[1]]))
            .transpose()?;
        self.in_chunks(whole, |whole, chunk| {
            let columns = self.columns(whole, &chunk(&self.x))?;
            let residual = extras
                .residual
                .as_ref()
                .map(|all| self.input_rows(whole, &chunk(all)))
                .transpose()?;
            let (y, dims) = self.rows_of(&chunk(&self.y));
            let y = whole.output(&y, &dims)?.moved(1, 0);
            let (bias, residual) = match &bias {
                // oneDNN has tuned code only for a bias that the groups share.
                Some(bias) if self.groups > 1 => {
                    let both = whole.scratch(&y.dims)?;
                    whole.copy(&both, bias)?;
                    residual.iter().try_for_each(|it| whole.copy(&both.accumulating(true), it))?;
                    (None, Some(both))
                }
                _ => (bias.clone(), residual),
            };
            multiply(
                whole,
                [&columns, &w, &y],
                &Extras { bias, residual, is_packed: false, ..extras.clone() },
            )
        })
    }

    pub(super) fn backward_data_by_columns(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (w, dims) = self.weight_rows();
        let w = whole.input(&w, &dims)?;
        self.in_chunks(whole, |whole, chunk| {
            let (dy, dx) = (self.input_rows(whole, &chunk(&self.y))?, chunk(&self.x));
            let [padded, within] = whole.with_margins(&dx.dims, &self.margins())?;
            let windows = self.windows(whole, &padded)?;
            let columns = whole.scratch(&windows.dims)?;
            let matrices = whole.output(&columns, &[dims[0], dy.dims[1], dims[2]])?;
            multiply(whole, [&dy, &w, &matrices], &Extras::default())?;
            whole.fill(&padded, 0.0)?;
            // Windows overlap, but not within one tap.
            let (kernel, mut tap) = (&self.w.dims[2..], vec![0; self.axes.len()]);
            loop {
                let at_tap = |all: &Shaped| {
                    zip(2 + tap.len().., &tap)
                        .fold(all.clone(), |part, (axis, &at)| part.narrow(axis, at, 1))
                };
                whole.copy(&at_tap(&windows).accumulating(true), &at_tap(&columns))?;
                if !advance(&mut tap, kernel) {
                    return whole.copy(&dx, &within);
                }
            }
        })
    }

    pub(super) fn backward_weights_by_columns(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (dw, dims) = self.weight_rows();
        let total = whole.scratch(&dims)?;
        whole.fill(&total, 0.0)?;
        self.in_chunks(whole, |whole, chunk| {
            let (columns, dy) =
                (self.columns(whole, &chunk(&self.x))?, self.input_rows(whole, &chunk(&self.y))?);
            multiply(
                whole,
                [&dy.transposed(), &columns, &total.accumulating(true)],
                &Extras::default(),
            )
        })?;
        let total = whole.input(&total, &dw.dims)?;
        whole.copy(&dw, &total)
    }
}
