//! The passes of a convolution, on oneDNN's own where that has tuned code.

use super::ConvolutionTensors;
use crate::Result;
use crate::ops::layers::fusion::{Extras, RESIDUAL};
use crate::ops::layers::reduce::reduce;
use crate::plan::{Descs, Form, Job, Shaped, Whole, check_chunks};
use crate::primitive::Role::{Bias, DiffBias, DiffDst, DiffSrc, DiffWeights, Dst, Src, Weights};
use crate::primitive::{MAX_SUMMED_TERMS, Operation, Reduction, Window, WindowAxis};

const BY_IMAGE: Option<usize> = Some(0);

impl ConvolutionTensors {
    /// Those of the weights in oneDNN, which gives groups an axis.
    fn weight_dims(&self) -> Vec<usize> {
        let (groups, dims) = (self.groups, &self.w.dims);
        if groups == 1 { dims.to_vec() } else { [&[groups, dims[0] / groups], &dims[1..]].concat() }
    }

    fn products(&self) -> [usize; 2] {
        [self.y.len(), self.w.len() / self.w.dims[0]]
    }

    pub(super) fn forward(mut self, whole: &mut Whole<'_, '_>, extras: &Extras) -> Result<()> {
        if !self.y.is_wanted() {
            return Ok(());
        }
        if self.x.len() == 0 {
            // oneDNN would write nothing. One term of 0 leaves the rest of the work as it is.
            (self.x.dims, self.groups) = (self.y.dims.clone(), 1);
            self.x.dims[1] = 1;
            self.w.dims[1..].fill(1);
            self.axes = Window::default().axes(&self.y.dims[2..], &self.w.dims[2..], false)?;
            (self.x, self.w) = (Shaped::zeros(&self.x.dims), Shaped::zeros(&self.w.dims));
        }
        let describe = |descs: &Descs| {
            let window = Window::of(&self.axes);
            Operation::convolution_forward(
                &descs[Src(0)],
                &descs[Weights],
                descs.get(Bias),
                &descs[Dst],
                window,
            )
            .attributes(extras.attributes(descs.get(RESIDUAL)))
        };
        let job = Job::new(&describe)
            .read(Src(0), &self.x, Form::ChannelsLast, BY_IMAGE)
            .read(Weights, &whole.input(&self.w, &self.weight_dims())?, extras.weights_form(), None)
            .read(Bias, &extras.bias, Form::Precise, None)
            .read(RESIDUAL, &extras.residual, Form::PreciseChannelsLast, BY_IMAGE)
            .write(Dst, &self.y, Form::ChannelsLast, BY_IMAGE)
            .multiplying(&self.products())
            .taking_sum();
        if self.wants_columns(whole, &job) {
            self.forward_by_columns(whole, extras)
        } else {
            whole.run(job)
        }
    }

    pub(super) fn backward_data(self, whole: &mut Whole<'_, '_>, extras: &Extras) -> Result<()> {
        if !self.x.is_wanted() || self.y.len() == 0 {
            return whole.fill(&self.x, 0.0);
        }
        let describe = |descs: &Descs| {
            Operation::convolution_backward_data(
                &descs[DiffDst],
                &descs[Weights],
                &descs[DiffSrc],
                Window::of(&self.axes),
            )
        };
        let job = Job::new(&describe)
            .read(DiffDst, &self.y, Form::ChannelsLast, BY_IMAGE)
            .read(Weights, &whole.input(&self.w, &self.weight_dims())?, extras.weights_form(), None)
            .write(DiffSrc, &self.x, Form::ChannelsLast, BY_IMAGE)
            .multiplying(&self.products());
        if self.wants_columns(whole, &job) {
            self.backward_data_by_columns(whole)
        } else {
            whole.run(job)
        }
    }

    pub(super) fn backward_weights(mut self, whole: &mut Whole<'_, '_>, db: &Shaped) -> Result<()> {
        let sum_bias = |whole: &mut Whole<'_, '_>, dy: &Shaped| {
            reduce(whole, Reduction::Sum, &dy.moved(1, dy.rank() - 1), &db.with_rank(dy.rank()))
        };
        if !self.w.is_wanted() || self.x.len() == 0 || self.y.len() == 0 {
            whole.fill(&self.w, 0.0)?;
            return sum_bias(whole, &self.y);
        }
        if self.y.dims[2..].iter().product::<usize>() > MAX_SUMMED_TERMS {
            sum_bias(whole, &self.y)?;
            return self.backward_weights_by_halves(whole);
        }
        self.w = whole
            .output(&self.w, &self.weight_dims())
            .and_then(|dw| whole.output(&dw, &self.w.dims))?;
        let describe = |descs: &Descs| {
            let (dw, db, window) =
                (&descs[DiffWeights], descs.get(DiffBias), Window::of(&self.axes));
            Operation::convolution_backward_weights(&descs[Src(0)], &descs[DiffDst], dw, db, window)
        };
        let job = Job::new(&describe)
            .read(Src(0), &self.x, Form::ChannelsLast, BY_IMAGE)
            .read(DiffDst, &self.y, Form::ChannelsLast, BY_IMAGE)
            .write(DiffWeights, &whole.output(&self.w, &self.weight_dims())?, Form::Chosen, None)
            .write(DiffBias, db.is_wanted().then_some(db), Form::Precise, None)
            .multiplying(&self.products())
            .summing(self.y.dims[2..].iter().product());
        if !self.wants_columns(whole, &job) {
            return whole.run(job);
        }
        self.backward_weights_by_columns(whole)?;
        sum_bias(whole, &self.y)
    }

    /// For images over which a sum would drift.
    fn backward_weights_by_halves(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let chunks = self.y.len() / self.y.dims[1] / MAX_SUMMED_TERMS;
        check_chunks(chunks, "a convolution", "take its batch in parts")?;
        let index = (0..self.axes.len())
            .max_by_key(|&index| self.axes[index].output())
            .expect("it has one");
        let (axis, total) = (self.axes[index], whole.scratch(&self.w.dims)?);
        let half = axis.output() / 2;
        for (first, windows) in [(0, half), (half, axis.output() - half)] {
            // In the padded input.
            let (start, len) = (first * axis.stride, (windows - 1) * axis.stride + axis.span());
            let [from, to] =
                [start, start + len].map(|at| at.saturating_sub(axis.before).min(axis.input));
            let before = axis.before.saturating_sub(start).min(len);
            let mut part = Self {
                x: self.x.narrow(2 + index, from, to - from),
                w: total.accumulating(first > 0),
                y: self.y.narrow(2 + index, first, windows),
                ..self.clone()
            };
            part.axes[index] =
                WindowAxis { input: to - from, before, after: len - before - (to - from), ..axis };
            whole.scoped(|whole| {
                part.backward_weights(whole, &Shaped::skipped(&self.w.dims[..1]))
            })?;
        }
        whole.copy(&self.w, &total)
    }
}

impl Extras {
    fn weights_form(&self) -> Form {
        if self.is_packed { Form::Packed } else { Form::Chosen }
    }
}
