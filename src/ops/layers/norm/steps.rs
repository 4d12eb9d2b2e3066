//! The steps of a normalisation.

use crate::plan::{Descs, Form, Job, Shaped, Whole, check_chunks};
use crate::primitive::Role::{
    DiffDst, DiffScale, DiffShift, DiffSrc, Dst, Mean, Scale, Shift, Src, Variance,
};
use crate::primitive::{INT_LIMIT, MAX_SUMMED_TERMS, Normalization, Operation};
use crate::{Error, Result};

/// The checked tensors of a pass.
#[derive(Clone)]
pub(super) struct NormTensors {
    pub(super) settings: Normalization,
    pub(super) is_batch: bool,
    pub(super) is_rms: bool,
    pub(super) is_backward: bool,
    /// Whether they are constants, rather than those of x.
    pub(super) has_given_statistics: bool,
    pub(super) x: Shaped,
    pub(super) dy: Option<Shaped>,
    /// y or dx.
    pub(super) result: Shaped,
    pub(super) mean: Option<Shaped>,
    pub(super) variance: Option<Shaped>,
    pub(super) scale: Option<Shaped>,
    pub(super) shift: Option<Shaped>,
    pub(super) d_scale: Shaped,
    pub(super) d_shift: Shaped,
}

impl NormTensors {
    fn writes_statistics(&self) -> bool {
        !self.is_backward && !self.has_given_statistics
    }

    fn written_statistics(&self) -> impl Iterator<Item = &Shaped> {
        self.mean.iter().chain(&self.variance).filter(|_| self.writes_statistics())
    }

    pub(super) fn lower(mut self, whole: &mut Whole<'_, '_>, epsilon: f64) -> Result<()> {
        let sums = [&self.d_scale, &self.d_shift];
        if self.x.len() == 0
            || !self.written_statistics().chain(sums).chain([&self.result]).any(Shaped::is_wanted)
        {
            self.written_statistics().try_for_each(|statistic| whole.fill(statistic, f64::NAN))?;
            return sums.iter().try_for_each(|sum| whole.fill(sum, 0.0));
        }
        self.flatten(whole)?;
        let (rows, per_row) = (self.x.dims[0], self.x.len() / self.x.dims[0]);
        let len =
            (MAX_SUMMED_TERMS / (per_row / self.x.dims[1])).min(INT_LIMIT / 2 / per_row).max(1);
        let is_too_long = self.is_batch && !self.has_given_statistics && rows > len;
        // oneDNN has only plain loops for these.
        let is_plain = self.x.rank() == 3 && self.form() == Form::RowMajor;
        match self.is_backward {
            true if self.is_rms => self.rms_backward(whole, epsilon),
            true if is_too_long || is_plain => self.batch_backward(whole, epsilon),
            false if is_too_long => self.train_in_chunks(whole, len),
            false if is_plain && self.has_given_statistics => self.batch_inference(whole, epsilon),
            _ => self.one_primitive(whole),
        }
    }

    /// Makes x rows of features, or for a batch of images `[N, C, positions]`, and the rest vectors.
    fn flatten(&mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (len, features) = (self.x.len(), self.d_scale.len());
        let (images, is_batch) = (self.x.dims[0], self.is_batch);
        let positions = if is_batch { len / features / images } else { 1 };
        let has_images = (2..=MAX_SUMMED_TERMS).contains(&positions);
        let stays_plain = has_images && self.form() == Form::RowMajor;
        let dims = match has_images {
            true if stays_plain => vec![images, features, positions],
            // oneDNN sums along the positions, and is slow if there is only one.
            true if self.is_backward || self.writes_statistics() => {
                vec![images, positions, features]
            }
            _ => vec![len / features, features],
        };
        let mut flat = |shaped: &Shaped, is_output| {
            let moves_channels = is_batch && !stays_plain;
            let shaped =
                &if moves_channels { shaped.moved(1, shaped.rank() - 1) } else { shaped.clone() };
            let flat =
                if is_output { whole.output(shaped, &dims) } else { whole.input(shaped, &dims) }?;
            Ok::<_, Error>(if moves_channels { flat.moved(dims.len() - 1, 1) } else { flat })
        };
        self.result = flat(&self.result, true)?;
        for input in [&mut self.x].into_iter().chain(&mut self.dy) {
            *input = flat(input, false)?;
        }
        let writes_statistics = self.writes_statistics();
        let statistics =
            [&mut self.mean, &mut self.variance].map(|vector| (vector.as_mut(), writes_statistics));
        let parameters = [&mut self.scale, &mut self.shift].map(|vector| (vector.as_mut(), false));
        let sums = [&mut self.d_scale, &mut self.d_shift].map(|vector| (Some(vector), true));
        for (vector, is_output) in [statistics, parameters, sums].into_iter().flatten() {
            if let Some(vector) = vector {
                let flat = [vector.len()];
                *vector = if is_output {
                    whole.output(vector, &flat)
                } else {
                    whole.input(vector, &flat)
                }?;
            }
        }
        Ok(())
    }

    /// That of x and its like.
    pub(super) fn form(&self) -> Form {
        let is_plain = self.x.is_row_major() && !self.x.is_channels_last();
        if is_plain { Form::RowMajor } else { Form::ChannelsLast }
    }

    pub(super) fn one_primitive(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        if self.d_scale.is_wanted() && self.scale.is_none() {
            let ones = self.scale.insert(whole.scratch(&self.d_scale.dims)?);
            whole.fill(ones, 1.0)?;
        }
        let (mut settings, has_shift) =
            (self.settings, self.shift.is_some() || self.d_shift.is_wanted());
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

        let form = self.form();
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

    /// Joins the statistics of chunks of `len` rows, and then normalises by those.
    fn train_in_chunks(self, whole: &mut Whole<'_, '_>, len: usize) -> Result<()> {
        let (rows, channels) = (self.x.dims[0], [self.x.dims[1]]);
        check_chunks(rows.div_ceil(len), "a batch norm", "take a smaller batch")?;
        let [mean, variance] = [whole.scratch(&channels)?, whole.scratch(&channels)?];
        whole.fill(&mean, 0.0).and(whole.fill(&variance, 0.0))?;
        let mut chunks = Vec::new();
        for start in (0..rows).step_by(len) {
            let x = self.x.narrow(0, start, len.min(rows - start));
            let (own_mean, own_variance, share) = (
                whole.scratch(&channels)?,
                whole.scratch(&channels)?,
                x.dims[0] as f64 / rows as f64,
            );
            let (result, statistics) =
                (Shaped::skipped(&x.dims), (Some(own_mean.clone()), Some(own_variance.clone())));
            Self {
                x,
                result,
                mean: statistics.0,
                variance: statistics.1,
                scale: None,
                shift: None,
                ..self.clone()
            }
            .one_primitive(whole)?;
            whole.formula(&mean.accumulating(true), &[&own_mean], move |[own, ..]| share * own)?;
            chunks.push((own_mean, own_variance, share));
        }
        for (own_mean, own_variance, share) in chunks {
            let spread =
                move |[own, variance, mean]: [f64; 3]| share * (variance + (own - mean).powi(2));
            whole.formula(
                &variance.accumulating(true),
                &[&own_mean, &own_variance, &mean],
                spread,
            )?;
        }
        self.written_statistics()
            .zip([&mean, &variance])
            .try_for_each(|(output, found)| whole.copy(output, found))?;
        let is_wanted = self.result.is_wanted();
        let normalising =
            Self { has_given_statistics: true, mean: Some(mean), variance: Some(variance), ..self };
        if is_wanted { normalising.one_primitive(whole) } else { Ok(()) }
    }
}
