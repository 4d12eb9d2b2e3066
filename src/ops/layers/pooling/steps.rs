//! The steps of a pooling.

use crate::Result;
use crate::ops::layers::reduce::{reduce, spread_mean};
use crate::plan::{Descs, Form, Job, Shaped, Whole};
use crate::primitive::PoolingAlgorithm::{self, AverageWithPadding, AverageWithoutPadding, Max};
use crate::primitive::Role::{DiffDst, DiffSrc, Dst, Src, Workspace};
use crate::primitive::{Operation, Reduction, Window, WindowAxis};

const BY_IMAGE: Option<usize> = Some(0);

/// A global average of more is a reduction, which sums in groups.
const MAX_GLOBAL_TAPS: usize = 4096;

/// The checked tensors of a pass, with a batch axis. x and y may be gradients.
#[derive(Clone)]
pub(super) struct PoolingTensors {
    pub(super) algorithm: PoolingAlgorithm,
    pub(super) is_backward: bool,
    pub(super) axes: Vec<WindowAxis>,
    pub(super) x: Shaped,
    pub(super) y: Shaped,
    pub(super) indices: Option<Shaped>,
}

impl PoolingTensors {
    fn has_work(&self) -> bool {
        match self.is_backward {
            true => self.x.is_wanted(),
            false => self.y.is_wanted() || self.indices.as_ref().is_some_and(Shaped::is_wanted),
        }
    }

    pub(super) fn global(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let taps = self.axes[0].kernel;
        match self.algorithm {
            _ if !self.has_work() => return Ok(()),
            Max => {}
            _ if self.x.len() > 0 && self.x.is_channels_last() && taps <= MAX_GLOBAL_TAPS => {}
            _ if self.is_backward => return spread_mean(whole, &self.y, &self.x),
            _ => return reduce(whole, Reduction::Mean, &self.x, &self.y),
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
        self.one_primitive(whole)
    }

    /// oneDNN would count what lies past the padding, and takes no window that misses the input.
    /// For those, the padding becomes part of the input.
    pub(super) fn windows(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        if !self.has_work() {
            return Ok(());
        }
        let overhangs = self.axes.iter().any(|axis| axis.overhang > 0);
        let may_miss = self.axes.iter().any(WindowAxis::may_miss_input);
        let (needs_margins, margin_value) = match self.algorithm {
            Max => (may_miss, f64::NEG_INFINITY),
            AverageWithPadding => (may_miss || overhangs, 0.0),
            _ => (false, 0.0),
        };
        if !needs_margins {
            return self.one_primitive(whole);
        }
        if self.algorithm == AverageWithPadding {
            self.algorithm = AverageWithoutPadding;
        }
        let mut margins = Vec::new();
        for axis in &mut self.axes {
            let outside = if self.algorithm == Max { 0 } else { axis.overhang };
            margins.push([axis.before, axis.after - outside]);
            *axis =
                WindowAxis { input: axis.padded() - outside, before: 0, after: outside, ..*axis };
        }
        if margins.iter().all(|&margin| margin == [0, 0]) {
            return self.one_primitive(whole);
        }
        if !self.is_backward {
            self.x = whole.padded(&self.x, &margins, margin_value)?;
            return self.one_primitive(whole);
        }
        let [padded, within] = whole.with_margins(&self.x.dims, &margins)?;
        let dx = std::mem::replace(&mut self.x, padded);
        self.one_primitive(whole)?;
        whole.copy(&dx, &within)
    }

    pub(super) fn one_primitive(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        if self.wants_combs() {
            return self.by_combs(whole);
        }
        let Self { algorithm, x, y, indices, .. } = self;
        let (kernel, window) =
            (Vec::from_iter(self.axes.iter().map(|axis| axis.kernel)), Window::of(&self.axes));
        let describe = |descs: &Descs| match indices {
            _ if self.is_backward => Operation::pooling_backward(
                *algorithm,
                &descs[DiffDst],
                &descs[DiffSrc],
                &kernel,
                window,
            ),
            Some(_) => Operation::pooling_forward_training(
                *algorithm,
                &descs[Src(0)],
                &descs[Dst],
                &kernel,
                window,
            ),
            None => {
                Operation::pooling_forward(*algorithm, &descs[Src(0)], &descs[Dst], &kernel, window)
            }
        };
        // oneDNN would round a gradient after each window that adds to it.
        let adds = self.is_backward
            && self.axes.iter().any(|axis| axis.span() > axis.stride && axis.output() > 1);
        let form = if adds { Form::PreciseChannelsLast } else { Form::ChannelsLast };
        let job = Job::new(&describe);
        whole.run(match self.is_backward {
            true => job
                .read(DiffDst, y, form, BY_IMAGE)
                .read(Workspace, indices, form, BY_IMAGE)
                .write(DiffSrc, x, form, BY_IMAGE),
            false => job
                .read(Src(0), x, form, BY_IMAGE)
                .write(Dst, y, form, BY_IMAGE)
                .write(Workspace, indices, form, BY_IMAGE),
        })
    }
}
