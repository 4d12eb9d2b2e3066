//! The passes of a convolution. They run on oneDNN's convolution where that has tuned code that is trusted.

use super::ConvolutionTensors;
use crate::ops::layers::fusion::{Extras, RESIDUAL};
use crate::plan::{Descs, Form, Job, Shaped, Whole};
use crate::primitive::Role::{Bias, DiffDst, DiffSrc, DiffWeights, Dst, Src, Weights};
use crate::primitive::{Operation, Window, WindowAxis};
use crate::runtime::cpu::has_bf16_products;
use crate::{Backend, DataType, Pass, Result};

const BY_IMAGE: Option<usize> = Some(0);

impl ConvolutionTensors {
    pub(super) fn result(&self) -> &Shaped {
        match self.pass {
            Pass::Forward => &self.y,
            Pass::BackwardData => &self.x,
            _ => &self.w,
        }
    }

    pub(super) fn lower(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        if !self.result().is_wanted() || self.y.len() == 0 {
            return whole.fill(self.result(), 0.0);
        }
        let is_copied = self.gains_by_even_channels()
            || !(self.x.is_channels_last() && self.y.is_channels_last());
        self.in_modest_parts(whole, is_copied, |whole, part| part.in_one(whole))
    }

    fn in_one(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        if self.x.len() == 0 && self.pass != Pass::Forward {
            return whole.fill(self.result(), 0.0);
        }
        if self.x.len() == 0 {
            // oneDNN would write nothing for an empty x. A single term of 0 takes its place, so that the bias
            // and the activation still apply.
            (self.x.dims, self.groups) = (self.y.dims.clone(), 1);
            self.x.dims[1] = 1;
            self.w.dims[1..].fill(1);
            self.axes = Window::default().axes(&self.y.dims[2..], &self.w.dims[2..], false)?;
            (self.x, self.w) = (Shaped::zeros(&self.x.dims), Shaped::zeros(&self.w.dims));
        }
        let has_kernel = self.suits_depthwise_kernels(whole.backend());
        if has_kernel && (whole.backend() == Backend::Native || self.has_long_planes()) {
            return self.on_depthwise_kernels(whole);
        }
        // The depthwise kernels, which may yet be needed below, take only one channel in a group.
        if !has_kernel && self.gains_by_even_channels() {
            (self.x, self.w) =
                (with_zero_channel(whole, &self.x)?, with_zero_channel(whole, &self.w)?);
            self.extras.is_packed = false;
        }
        if self.axes.len() == 1 && self.groups > 1 && self.w.dims[1] == 1 {
            // oneDNN's depthwise code takes only two spatial axes.
            self.axes.insert(0, WindowAxis::global(1));
            for tensor in
                [&mut self.x, &mut self.w, &mut self.y].into_iter().chain(&mut self.extras.residual)
            {
                *tensor = tensor.with_new_axis(2);
            }
        }
        // oneDNN wants the weights with a leading axis for the groups.
        let (groups, dims) = (self.groups, &self.w.dims.clone());
        let grouped = match groups {
            1 => dims.to_vec(),
            _ => [&[groups, dims[0] / groups], &dims[1..]].concat(),
        };
        if self.w.reshaped(&grouped).is_none() {
            self.w = match self.pass {
                Pass::BackwardWeights => whole.output(&self.w, &grouped)?,
                _ => whole.input(&self.w, &grouped)?,
            }
            .reshaped(dims)
            .expect("a stand-in is dense");
        }
        let w = &self.w.reshaped(&grouped).expect("it has been copied otherwise");

        let (Self { x, y, extras, .. }, describe) = (&self, |descs: &Descs| self.operation(descs));
        let residual_form = match extras.has_narrow_residual(x, dims[0] / groups) {
            true => Form::ChannelsLast,
            false => Form::PreciseChannelsLast,
        };
        let job = match self.pass {
            Pass::Forward => Job::new(&describe)
                .read(Src(0), x, Form::ChannelsLast, BY_IMAGE)
                .read(Weights, w, extras.weights_form(), None)
                .read(Bias, &extras.bias, Form::Precise, None)
                .read(RESIDUAL, &extras.residual, residual_form, BY_IMAGE)
                .write(Dst, y, Form::ChannelsLast, BY_IMAGE)
                .taking_sum(),
            Pass::BackwardData => Job::new(&describe)
                .read(DiffDst, y, Form::ChannelsLast, BY_IMAGE)
                .read(Weights, w, extras.weights_form(), None)
                .write(DiffSrc, x, Form::ChannelsLast, BY_IMAGE),
            _ => Job::new(&describe)
                .read(Src(0), x, Form::ChannelsLast, BY_IMAGE)
                .read(DiffDst, y, Form::ChannelsLast, BY_IMAGE)
                .write(DiffWeights, w, Form::Chosen, None)
                .summing(y.dims[2..].iter().product()),
        };
        let job = job.multiplying(&[y.len(), w.len() / dims[0]]);
        if self.prefers_columns(whole.backend()) {
            return self.clone().by_columns(whole);
        }
        match whole.is_tuned(&job) {
            Some(true) => whole.run(job),
            _ if has_kernel => self.clone().on_depthwise_kernels(whole),
            _ if self.takes_columns() => self.clone().by_columns(whole),
            _ => whole.run(job),
        }
    }

    /// Products of bf16 are trusted only on pairs of channels, so a network's first layer would run in f32. The weights
    /// are then padded in each call, which many windows repay.
    fn gains_by_even_channels(&self) -> bool {
        const MIN_WINDOWS: usize = 1024;
        (self.pass, self.groups) == (Pass::Forward, 1)
            && [&self.x, &self.w].map(Shaped::data_type) == [DataType::Bf16; 2]
            && !self.x.dims[1].is_multiple_of(2)
            && self.window_count() >= MIN_WINDOWS
            && has_bf16_products()
    }

    fn operation(&self, descs: &Descs) -> Operation {
        let window = Window::of(&self.axes);
        match self.pass {
            Pass::Forward => {
                let (w, bias) = (&descs[Weights], descs.get(Bias));
                Operation::convolution_forward(&descs[Src(0)], w, bias, &descs[Dst], window)
                    .attributes(self.extras.attributes(descs.get(RESIDUAL)))
            }
            Pass::BackwardData => Operation::convolution_backward_data(
                &descs[DiffDst],
                &descs[Weights],
                &descs[DiffSrc],
                window,
            ),
            _ => {
                let (x, dy) = (&descs[Src(0)], &descs[DiffDst]);
                Operation::convolution_backward_weights(x, dy, &descs[DiffWeights], None, window)
            }
        }
    }
}

/// A channels-last copy of images or weights, with a further channel of zeros.
fn with_zero_channel(whole: &mut Whole<'_, '_>, tensor: &Shaped) -> Result<Shaped> {
    let (last, channels) = (tensor.rank() - 1, tensor.dims[1]);
    let mut dims = tensor.moved(1, last).dims;
    dims[last] += 1;
    let wider = whole.typed_scratch(tensor.data_type(), &dims)?.moved(last, 1);
    whole.count_copy(tensor, &wider);
    whole.fill(&wider, 0.0)?;
    whole.copy(&wider.narrow(1, 0, channels), tensor).map(|()| wider)
}

impl Extras {
    fn weights_form(&self) -> Form {
        if self.is_packed { Form::Packed } else { Form::Chosen }
    }
}
