//! The tensors of any pass of any pooling, and the choice of whose code runs it.

use crate::ops::layers::reduce::{reduce, reduce_backward};
use crate::plan::{Shaped, Whole};
use crate::primitive::PoolingAlgorithm::{self, AverageWithoutPadding, Max};
use crate::primitive::{Reduction, WindowAxis};
use crate::{Backend, Error, Result};

const REASON: &str = "oneDNN's pooling skips NaN, and lets a long sum drift";

/// On `Backend::OneDnn`, a global average over more taps runs as a reduction, which sums in groups.
const MAX_GLOBAL_TAPS: usize = 4096;

/// The checked tensors of a pass, with a batch axis. x and y may be gradients.
pub(super) struct PoolingTensors {
    pub(super) algorithm: PoolingAlgorithm,
    pub(super) is_backward: bool,
    /// Whether the indices count positions in x, and not taps.
    pub(super) counts_positions: bool,
    pub(super) axes: Vec<WindowAxis>,
    pub(super) x: Shaped,
    pub(super) y: Shaped,
    pub(super) indices: Option<Shaped>,
}

impl PoolingTensors {
    pub(super) fn has_work(&self) -> bool {
        match self.is_backward {
            true => self.x.is_wanted(),
            false => self.y.is_wanted() || self.indices.as_ref().is_some_and(Shaped::is_wanted),
        }
    }

    pub(super) fn global(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        if !self.has_work() {
            return Ok(());
        }
        let (taps, is_max) = (self.axes[0].kernel, self.algorithm == Max);
        let has_window = match whole.prefers_kernels(REASON) {
            true => self.indices.is_some(),
            false => {
                is_max || (self.x.len() > 0 && self.x.is_channels_last() && taps <= MAX_GLOBAL_TAPS)
            }
        };
        if !has_window {
            let function = if is_max { Reduction::Max } else { Reduction::Mean };
            return match self.is_backward {
                true => reduce_backward(whole, function, [&self.x, &self.y, &self.x]),
                false => reduce(whole, function, &self.x, &self.y),
            };
        }
        let (images, channels, is_backward) = (self.x.dims[0], self.x.dims[1], self.is_backward);
        let mut column = |shaped: &Shaped, len, is_output| {
            let (last, dims) = (shaped.moved(1, shaped.rank() - 1), [images, len, 1, channels]);
            let column =
                if is_output { whole.output(&last, &dims) } else { whole.input(&last, &dims) };
            column.map(|column| column.moved(3, 1))
        };
        (self.x, self.y) = (column(&self.x, taps, is_backward)?, column(&self.y, 1, !is_backward)?);
        self.indices = self.indices.map(|indices| column(&indices, 1, !is_backward)).transpose()?;
        self.windows(whole)
    }

    pub(super) fn windows(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        if !self.has_work() {
            return Ok(());
        }
        if self.algorithm == AverageWithoutPadding
            && self.axes.iter().any(WindowAxis::may_miss_input)
        {
            return Err(Error::unsupported(
                "an average without padding of a window that may miss its input",
                "keep the padding below the window's span, and the dilation within the input",
            ));
        }
        if whole.backend() == Backend::Auto && self.is_quicker_on_onednn() {
            return self.on_onednn(whole);
        }
        if whole.prefers_kernels(REASON) { self.on_kernels(whole) } else { self.on_onednn(whole) }
    }

    /// Given our indices, oneDNN's gradient of a maximum is right, and takes a vector of channels at once.
    /// Where windows overlap, it goes through dx too often.
    fn is_quicker_on_onednn(&self) -> bool {
        let is_usual = |axis: &WindowAxis| {
            axis.kernel <= axis.stride.min(5) && axis.dilation == 1 && !axis.may_miss_input()
        };
        let is_modest = WindowAxis::padded_image_len(self.x.dims[1], &self.axes) < 1 << 28;
        (self.algorithm == Max && self.is_backward && is_modest && self.x.dims[1] >= 8)
            && self.axes.iter().all(is_usual)
            && [&self.x, &self.y].into_iter().chain(&self.indices).all(Shaped::is_channels_last)
    }
}
