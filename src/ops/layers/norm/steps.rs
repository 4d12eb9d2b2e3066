//! The steps of a normalisation.

use crate::ops::layers::reduce::reduce;
use crate::plan::{Descs, Form, Job, MAX_CHUNKS, Shaped, Whole};
use crate::primitive::Role::{
    self, DiffDst, DiffScale, DiffShift, DiffSrc, Dst, Mean, Scale, Shift, Src, Variance,
};
use crate::primitive::{
    Binary, INT_LIMIT, MAX_SUMMED_TERMS, Normalization, Operation, PostOp, Reduction,
};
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
        match self.is_backward {
            true if self.is_rms => self.rms_backward(whole, epsilon),
            _ if !self.is_batch || self.has_given_statistics || rows <= len => {
                self.one_primitive(whole)
            }
            false => self.train_in_chunks(whole, len),
            true => self.backward_from_sums(whole, epsilon),
        }
    }

    /// Makes x rows of features, or for a plain batch `[N, C, positions]`, and the rest vectors.
    fn flatten(&mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let (len, features) = (self.x.len(), self.d_scale.len());
        let positions = if self.is_batch { len / features / self.x.dims[0] } else { 1 };
        let stays_plain = self.x.is_row_major()
            && !self.x.with_rank(2).is_channels_last()
            && (2..=MAX_SUMMED_TERMS).contains(&positions);
        let dims = if stays_plain {
            vec![self.x.dims[0], features, positions]
        } else {
            vec![len / features, features]
        };
        let moves_channels = self.is_batch && !stays_plain;
        let arranged = |shaped: &Shaped| {
            if moves_channels { shaped.moved(1, shaped.rank() - 1) } else { shaped.clone() }
        };

        self.result = whole.output(&arranged(&self.result), &dims)?;
        for input in [&mut self.x].into_iter().chain(&mut self.dy) {
            *input = whole.input(&arranged(input), &dims)?;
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

    fn one_primitive(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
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

        let cut = (!self.is_batch || self.has_given_statistics).then_some(0);
        let (statistics, cut_of_statistics) =
            ([(Mean, &self.mean), (Variance, &self.variance)], (!self.is_batch).then_some(0));
        let mut job = Job::new(&describe)
            .read(Src(0), &self.x, Form::RowMajor, cut)
            .read(Scale, &self.scale, Form::Precise, None)
            .read(Shift, &self.shift, Form::Precise, None);
        for (role, statistic) in statistics {
            job = match self.writes_statistics() {
                true => job.write(role, statistic, Form::Precise, cut_of_statistics),
                false => job.read(role, statistic, Form::Precise, cut_of_statistics),
            };
        }
        whole.run(match self.is_backward {
            false => job.write(Dst, &self.result, Form::RowMajor, cut),
            true => job
                .read(DiffDst, &self.dy, Form::RowMajor, cut)
                .write(DiffSrc, &self.result, Form::RowMajor, cut)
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
        if rows.div_ceil(len) > MAX_CHUNKS {
            let what = format_args!("a batch norm that takes over {MAX_CHUNKS} primitives");
            return Err(Error::unsupported(what, "take a smaller batch"));
        }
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

    /// The gradient with constant statistics can be taken in chunks. The statistics' own part of dx
    /// is then a normalisation of x, whose scale and shift follow from the two sums.
    fn backward_from_sums(self, whole: &mut Whole<'_, '_>, epsilon: f64) -> Result<()> {
        let (channels, terms) = ([self.x.dims[1]], (self.x.len() / self.x.dims[1]) as f64);
        let (dx, sums) =
            (whole.scratch(&self.x.dims)?, [whole.scratch(&channels)?, whole.scratch(&channels)?]);
        let frozen = Self { has_given_statistics: true, ..self.clone() };
        let [d_scale, d_shift] = sums.clone();
        Self { result: dx.clone(), d_scale, d_shift, ..frozen.clone() }.one_primitive(whole)?;

        let (variance, has_scale) =
            (self.variance.as_ref().expect("a backward pass reads it"), self.scale.is_some());
        for (output, sum) in [&self.d_scale, &self.d_shift].into_iter().zip(&sums) {
            whole.copy(output, sum)?;
            let inputs = Vec::from_iter([sum, variance].into_iter().chain(&self.scale));
            whole.formula(sum, &inputs, move |[sum, variance, scale]| {
                -sum / terms / (variance + epsilon).sqrt() * if has_scale { scale } else { 1.0 }
            })?;
        }
        let ([scale, shift], [d_scale, d_shift]) =
            (sums.map(Some), [(); 2].map(|()| Shaped::skipped(&channels)));
        Self {
            is_backward: false,
            result: dx.accumulating(true),
            scale,
            shift,
            d_scale,
            d_shift,
            ..frozen
        }
        .one_primitive(whole)?;
        whole.copy(&self.result, &dx)
    }

    /// oneDNN takes a mean from the gradient, as if x had been centred. With constant statistics it
    /// is right, and their own part of dx is a multiple of each row of x.
    fn rms_backward(self, whole: &mut Whole<'_, '_>, epsilon: f64) -> Result<()> {
        let frozen = Self { has_given_statistics: true, ..self.clone() };
        if !self.result.is_wanted() {
            return frozen.one_primitive(whole);
        }
        let (x, mean_square) =
            (&self.x, self.variance.expect("a backward pass reads it").with_new_axis(1));
        let (direct, products, factors) =
            (whole.scratch(&x.dims)?, whole.scratch(&x.dims)?, whole.scratch(&mean_square.dims)?);
        Self { result: direct.clone(), ..frozen }.one_primitive(whole)?;
        multiply_rows(whole, [&products, &direct, x], None)?;
        reduce(whole, Reduction::Mean, &products, &factors)?;
        whole.formula(&factors, &[&factors, &mean_square], move |[mean, square, _]| {
            -mean / (square + epsilon)
        })?;
        multiply_rows(whole, [&self.result, x, &factors], Some(&direct))
    }
}

/// result = a·b + addend, element by element. The rows of b may have one element.
fn multiply_rows(
    whole: &mut Whole<'_, '_>,
    [result, a, b]: [&Shaped; 3],
    addend: Option<&Shaped>,
) -> Result<()> {
    const ADDEND: Role = Role::PostOp(0);
    let describe = |descs: &Descs| {
        let add = descs.get(ADDEND).map(|addend| PostOp::Binary(Binary::Add, addend.clone()));
        Operation::binary(Binary::Mul, &descs[Src(0)], &descs[Src(1)], &descs[Dst]).then(add)
    };
    // In three dims, oneDNN has tuned code for an operand that is constant along the last.
    let [result, a, b] = [result, a, b].map(|matrix| matrix.with_rank(3));
    let (addend, form, by_row) = (addend.map(|addend| addend.with_rank(3)), Form::Precise, Some(1));
    let job = Job::new(&describe).read(Src(0), &a, form, by_row).read(Src(1), &b, form, by_row);
    whole.run(job.read(ADDEND, &addend, form, by_row).write(Dst, &result, form, by_row))
}
