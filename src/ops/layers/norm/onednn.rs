//! A norm as one of oneDNN's primitives.

use super::NormTensors;
use crate::Result;
use crate::plan::{Descs, Form, Job, Shaped, Whole, not_on_onednn};
use crate::primitive::Role::{
    DiffDst, DiffScale, DiffShift, DiffSrc, Dst, Mean, Scale, Shift, Src, Variance,
};
use crate::primitive::{MAX_SUMMED_TERMS, Normalization, Operation};

impl NormTensors {
    pub(super) fn on_onednn(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (len, features) = (self.x.len(), self.d_scale.len());
        let terms = if self.is_batch { len / features } else { features };
        if terms > MAX_SUMMED_TERMS && !self.has_given_statistics {
            return Err(not_on_onednn("a norm over more than 2^20 elements"));
        }
        let images = self.x.dims[0];
        let positions = if self.is_batch { terms / images } else { 1 };
        // oneDNN sums along the positions, and is slow if there is only one.
        let dims = match (2..=MAX_SUMMED_TERMS).contains(&positions) {
            true => vec![images, positions, features],
            false => vec![len / features, features],
        };
        let is_batch = self.is_batch;
        let move_channels = |this: &mut Self, to_last: bool| {
            for tensor in
                [&mut this.x, &mut this.result].into_iter().chain(&mut this.dy).filter(|_| is_batch)
            {
                let last = tensor.rank() - 1;
                *tensor = if to_last { tensor.moved(1, last) } else { tensor.moved(last, 1) };
            }
        };
        move_channels(&mut self, true);
        self.reshape(whole, &dims)?;
        move_channels(&mut self, false);
        if self.is_rms && self.is_backward {
            return self.rms_backward(whole);
        }
        self.one_primitive(whole)
    }

    /// oneDNN takes a mean from this gradient, as if x had been centred. With constant statistics
    /// it is right, and our kernel adds their part.
    fn rms_backward(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let direct = whole.scratch(&self.x.dims)?;
        Self { has_given_statistics: true, result: direct.clone(), ..self.clone() }
            .one_primitive(whole)?;
        let d_scale = Shaped::skipped(&self.d_scale.dims);
        let rest = Self { dy: Some(direct), scale: None, d_scale, ..self };
        if rest.result.is_wanted() { rest.by_rows(whole, true) } else { Ok(()) }
    }

    fn one_primitive(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        if self.d_scale.is_wanted() && self.scale.is_none() {
            let ones = self.scale.insert(whole.scratch(&self.d_scale.dims)?);
            whole.fill(ones, 1.0)?;
        }
        let mut settings = match (self.is_batch, self.is_rms) {
            (true, _) => Normalization::batch(self.epsilon as f32),
            (_, true) => Normalization::rms(self.epsilon as f32),
            _ => Normalization::layer(self.epsilon as f32),
        };
        let has_shift = self.shift.is_some() || self.d_shift.is_wanted();
        settings = if self.scale.is_some() { settings.scale() } else { settings };
        settings = if has_shift { settings.shift() } else { settings };
        settings = match self.variance {
            _ if self.has_given_statistics => settings.given_statistics(),
            Some(_) => settings.training(),
            None => settings,
        };
        let describe = |descs: &Descs| match self.is_backward {
            true => Operation::normalization_backward(
                settings,
                &descs[Src(0)],
                &descs[DiffDst],
                &descs[DiffSrc],
            ),
            false => Operation::normalization_forward(settings, &descs[Src(0)], &descs[Dst]),
        };

        let form = Form::ChannelsLast;
        let cut = (!self.is_batch || self.has_given_statistics).then_some(0);
        let (statistics, cut_of_statistics) =
            ([(Mean, &self.mean), (Variance, &self.variance)], (!self.is_batch).then_some(0));
        let mut job = Job::new(&describe)
            .read(Src(0), &self.x, form, cut)
            .read(Scale, &self.scale, Form::Precise, None)
            .read(Shift, &self.shift, Form::Precise, None);
        for (role, statistic) in statistics {
            job = match self.writes_statistics() {
                true => job.write(role, statistic, Form::Precise, cut_of_statistics),
                false => job.read(role, statistic, Form::Precise, cut_of_statistics),
            };
        }
        whole.run(match self.is_backward {
            false => job.write(Dst, &self.result, form, cut),
            true => job
                .read(DiffDst, &self.dy, form, cut)
                .write(DiffSrc, &self.result, form, cut)
                .write(DiffScale, self.scale.as_ref().map(|_| &self.d_scale), Form::Precise, None)
                .write(
                    DiffShift,
                    self.d_shift.is_wanted().then_some(&self.d_shift),
                    Form::Precise,
                    None,
                )
                .summing(self.x.dims[2..].iter().product()),
        })
    }
}
