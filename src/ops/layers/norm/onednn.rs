//! A norm as one of oneDNN's primitives.

use super::rows::RowTensors;
use super::tensors::{Grouping, NormTensors};
use crate::Result;
use crate::kernel::layers::normalise::RowNormGradient;
use crate::plan::{Descs, Form, Job, Shaped, Whole, not_on_onednn};
use crate::primitive::Role::{
    DiffDst, DiffScale, DiffShift, DiffSrc, Dst, Mean, Scale, Shift, Src, Variance,
};
use crate::primitive::{MAX_SUMMED_TERMS, Normalization, Operation};

impl NormTensors {
    pub(super) fn on_onednn(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (rows, features) = (self.x.len() / self.features(), self.features());
        let terms = match self.grouping {
            Grouping::Channels => rows,
            Grouping::Groups(count) => self.x.len() / self.x.dims[0] / count,
            Grouping::Rows => features,
        };
        if terms > MAX_SUMMED_TERMS && !self.has_given_statistics {
            return Err(not_on_onednn("a norm over more than 2^20 elements"));
        }
        match self.grouping {
            Grouping::Channels | Grouping::Groups(_) => self.merge_spatial_axes(whole)?,
            Grouping::Rows => self.reshape(whole, &[rows, features])?,
        }
        if self.is_backward() && !self.is_centred {
            return self.uncentred_backward(whole);
        }
        self.one_primitive(whole)
    }

    /// Gives x, dy and the result the dims `[N, C, positions]`. A batch norm sums along the positions, so
    /// where there is only one, or where that sum would drift, each position becomes an image.
    fn merge_spatial_axes(&mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (images, channels) = (self.x.dims[0], self.features());
        let positions = self.x.len() / channels / images;
        self.map_images(|tensor| tensor.moved(1, tensor.rank() - 1));
        match self.grouping == Grouping::Channels && !(2..=MAX_SUMMED_TERMS).contains(&positions) {
            true => self.reshape(whole, &[images * positions, channels])?,
            false => self.reshape(whole, &[images, positions, channels])?,
        }
        self.map_images(|tensor| tensor.moved(tensor.rank() - 1, 1));
        Ok(())
    }

    fn map_images(&mut self, view: impl Fn(&Shaped) -> Shaped) {
        for tensor in [&mut self.x, &mut self.result].into_iter().chain(&mut self.dy) {
            *tensor = view(tensor);
        }
    }

    /// oneDNN subtracts a mean from this gradient, as if x had been centred. It is right for constant
    /// statistics, so it runs with those, and our kernel adds the part that comes through the statistics.
    fn uncentred_backward(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let direct = whole.scratch(&self.x.dims)?;
        Self { has_given_statistics: true, result: direct.clone(), ..self.clone() }
            .one_primitive(whole)?;
        if !self.result.is_wanted() {
            return Ok(());
        }
        // The primitive has written dγ, and has applied γ and the deviation to dy.
        let kernel = RowNormGradient { epsilon: self.epsilon, is_divided: true };
        let d_scale = Shaped::skipped(&self.d_scale.dims);
        let rest = Self { dy: Some(direct), scale: None, d_scale, ..self };
        RowTensors::new(whole, rest)?.backward(whole, kernel)
    }

    fn one_primitive(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        if self.d_scale.is_wanted() && self.scale.is_none() {
            // oneDNN computes dγ only if there is a γ.
            let ones = self.scale.insert(whole.scratch(&self.d_scale.dims)?);
            whole.fill(ones, 1.0)?;
        }
        let describe = |descs: &Descs| self.operation(descs);
        // A batch norm's own statistics are sums over all images, so it can be cut only if they are given.
        let (cut, cut_of_statistics) = match self.grouping {
            Grouping::Channels => (self.has_given_statistics.then_some(0), None),
            Grouping::Groups(_) | Grouping::Rows => (Some(0), Some(0)),
        };
        let d_scale = self.scale.is_some().then_some(&self.d_scale);
        let d_shift = self.d_shift.is_wanted().then_some(&self.d_shift);
        let job_in = |form| {
            let mut job = Job::new(&describe)
                .read(Src(0), &self.x, form, cut)
                .read(Scale, &self.scale, Form::Precise, None)
                .read(Shift, &self.shift, Form::Precise, None);
            for (role, statistic) in [(Mean, &self.mean), (Variance, &self.variance)] {
                job = match self.writes_statistics() {
                    true => job.write(role, statistic, Form::Precise, cut_of_statistics),
                    false => job.read(role, statistic, Form::Precise, cut_of_statistics),
                };
            }
            match &self.dy {
                None => job.write(Dst, &self.result, form, cut),
                Some(dy) => job
                    .read(DiffDst, dy, form, cut)
                    .write(DiffSrc, &self.result, form, cut)
                    .write(DiffScale, d_scale, Form::Precise, None)
                    .write(DiffShift, d_shift, Form::Precise, None)
                    .summing(self.x.dims[2..].iter().product()),
            }
        };
        // Without generated code, only a row-major group norm escapes the reference code, which takes no long group.
        let job = job_in(Form::ChannelsLast);
        let has_other_code = matches!(self.grouping, Grouping::Groups(_)) && !self.is_backward();
        let is_row_major = has_other_code && whole.is_tuned(&job) != Some(true);
        whole.run(if is_row_major { job_in(Form::RowMajor) } else { job })
    }

    fn operation(&self, descs: &Descs) -> Operation {
        let mut settings = match self.grouping {
            Grouping::Channels => Normalization::batch(self.epsilon as f32),
            Grouping::Groups(count) => Normalization::group(count, self.epsilon as f32),
            Grouping::Rows if self.is_centred => Normalization::layer(self.epsilon as f32),
            Grouping::Rows => Normalization::rms(self.epsilon as f32),
        };
        if self.scale.is_some() {
            settings = settings.scale();
        }
        if self.shift.is_some() || self.d_shift.is_wanted() {
            settings = settings.shift();
        }
        if self.has_given_statistics {
            settings = settings.given_statistics();
        } else if self.variance.is_some() {
            settings = settings.training();
        }
        let x = &descs[Src(0)];
        match self.is_backward() {
            true => {
                Operation::normalization_backward(settings, x, &descs[DiffDst], &descs[DiffSrc])
            }
            false => Operation::normalization_forward(settings, x, &descs[Dst]),
        }
    }
}
