//! The passes in which oneDNN's norms are wrong or slow, composed of its binary primitive and reductions.

use std::iter::zip;

use super::steps::NormTensors;
use crate::Result;
use crate::ops::layers::reduce::reduce;
use crate::plan::{Descs, Form, Job, Shaped, Whole};
use crate::primitive::Binary::{self, Add, Mul, Sub};
use crate::primitive::Role::{self, Dst, Src};
use crate::primitive::{Operation, PostOp, Reduction};

impl NormTensors {
    /// A vector of the channels, in the rank of x.
    fn along_channels(&self, vector: &Shaped) -> Shaped {
        (2..self.x.rank()).fold(vector.with_rank(2), |vector, axis| vector.with_new_axis(axis))
    }

    /// The mean, the variance, and the scale over the deviation.
    fn per_channel(&self, whole: &mut Whole<'_, '_>, epsilon: f64) -> Result<[Shaped; 3]> {
        let [mean, variance] = [&self.mean, &self.variance]
            .map(|it| self.along_channels(it.as_ref().expect("the pass reads it")));
        let (factor, scale) =
            (whole.scratch(&mean.dims)?, self.scale.as_ref().map(|it| self.along_channels(it)));
        let (inputs, has_scale) =
            (Vec::from_iter([&variance].into_iter().chain(&scale)), scale.is_some());
        whole.formula(&factor, &inputs, move |[variance, scale, _]| {
            (if has_scale { scale } else { 1.0 }) / (variance + epsilon).sqrt()
        })?;
        Ok([mean, variance, factor])
    }

    pub(super) fn batch_inference(self, whole: &mut Whole<'_, '_>, epsilon: f64) -> Result<()> {
        let [mean, _, factor] = self.per_channel(whole, epsilon)?;
        let (offset, shift) =
            (whole.scratch(&mean.dims)?, self.shift.as_ref().map(|it| self.along_channels(it)));
        let shift = shift.unwrap_or(Shaped::zeros(&mean.dims));
        whole.formula(&offset, &[&shift, &mean, &factor], |[shift, mean, factor]| {
            shift - mean * factor
        })?;
        chain(whole, self.form(), [&self.result, &self.x], &[(Mul, &factor), (Add, &offset)])
    }

    pub(super) fn batch_backward(self, whole: &mut Whole<'_, '_>, epsilon: f64) -> Result<()> {
        let (x, dy, form) = (&self.x, self.dy.as_ref().expect("the pass reads it"), self.form());
        let [mean, variance, factor] = self.per_channel(whole, epsilon)?;
        let (offset, slope) = (whole.scratch(&mean.dims)?, whole.scratch(&mean.dims)?);
        let products = whole.scratch(&x.dims)?;
        reduce(whole, Reduction::Sum, dy, &offset)?;
        chain(whole, form, [&products, x], &[(Sub, &mean), (Mul, dy)])?;
        reduce(whole, Reduction::Sum, &products, &slope)?;
        whole.copy(&self.along_channels(&self.d_shift), &offset)?;
        whole.formula(
            &self.along_channels(&self.d_scale),
            &[&slope, &variance],
            move |[sum, variance, _]| sum / (variance + epsilon).sqrt(),
        )?;
        if self.has_given_statistics {
            return chain(whole, form, [&self.result, dy], &[(Mul, &factor)]);
        }
        // The statistics' own part of dx is linear in x.
        let terms = (x.len() / mean.len()) as f64;
        whole.formula(&slope, &[&slope, &variance], move |[sum, variance, _]| {
            -sum / terms / (variance + epsilon)
        })?;
        whole.formula(&offset, &[&offset, &mean, &slope], move |[sum, mean, slope]| {
            sum / terms + mean * slope
        })?;
        chain(
            whole,
            form,
            [&self.result, x],
            &[(Mul, &slope), (Add, dy), (Sub, &offset), (Mul, &factor)],
        )
    }

    /// oneDNN takes a mean from the gradient, as if x had been centred. With constant statistics it
    /// is right, and their own part of dx is a multiple of each row of x.
    pub(super) fn rms_backward(self, whole: &mut Whole<'_, '_>, epsilon: f64) -> Result<()> {
        let frozen = Self { has_given_statistics: true, ..self.clone() };
        if !self.result.is_wanted() {
            return frozen.one_primitive(whole);
        }
        let mean_square = self.variance.expect("the pass reads it").with_new_axis(1);
        let (direct, products, factors) = (
            whole.scratch(&self.x.dims)?,
            whole.scratch(&self.x.dims)?,
            whole.scratch(&mean_square.dims)?,
        );
        Self { result: direct.clone(), ..frozen }.one_primitive(whole)?;
        // In three dims, oneDNN has tuned code for an operand that is constant along the last.
        let [x, dx, direct, products, factors] =
            [self.x, self.result, direct, products, factors].map(|matrix| matrix.with_rank(3));
        chain(whole, Form::RowMajor, [&products, &direct], &[(Mul, &x)])?;
        reduce(whole, Reduction::Mean, &products, &factors)?;
        whole.formula(
            &factors,
            &[&factors, &mean_square.with_rank(3)],
            move |[mean, square, _]| -mean / (square + epsilon),
        )?;
        chain(whole, Form::RowMajor, [&dx, &x], &[(Mul, &factors), (Add, &direct)])
    }
}

/// Takes `start` through each function with its operand, which may broadcast.
fn chain(
    whole: &mut Whole<'_, '_>,
    form: Form,
    [result, start]: [&Shaped; 2],
    steps: &[(Binary, &Shaped)],
) -> Result<()> {
    if !result.is_wanted() {
        return Ok(());
    }
    // A post-op finds a broadcast element by a division, which takes longer than another pass.
    if let Some(split) = (1..steps.len()).find(|&step| steps[step].1.len() < result.len()) {
        let between =
            if result.is_own_scratch() { result.clone() } else { whole.scratch(&result.dims)? };
        chain(whole, form, [&between, start], &steps[..split])?;
        return chain(whole, form, [result, &between], &steps[split..]);
    }
    let describe = |descs: &Descs| {
        let first = Operation::binary(steps[0].0, &descs[Src(0)], &descs[Src(1)], &descs[Dst]);
        zip(0.., &steps[1..]).fold(first, |operation, (index, &(function, _))| {
            operation.then(Some(PostOp::Binary(function, descs[Role::PostOp(index)].clone())))
        })
    };
    let form = if form == Form::RowMajor { Form::Precise } else { Form::PreciseChannelsLast };
    let axis = usize::from(result.dims[0] == 1);
    let cut = |shaped: &Shaped| (shaped.dims[axis] == result.dims[axis]).then_some(axis);
    let job = Job::new(&describe).write(Dst, result, form, Some(axis)).read(
        Src(0),
        start,
        form,
        Some(axis),
    );
    let roles = [Src(1)].into_iter().chain((0..).map(Role::PostOp));
    whole.run(
        zip(roles, steps)
            .fold(job, |job, (role, &(_, operand))| job.read(role, operand, form, cut(operand))),
    )
}
