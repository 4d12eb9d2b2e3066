//! The loss of a classifier.

mod labels;
mod steps;

pub(super) use labels::count_labels;

use super::Names::These;
use super::arguments::one;
use super::named::{NamedTensor, NamedTensors};
use super::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::kernel::cross_entropy::{IGNORED_LABEL, SMOOTHING};
use crate::plan::{Builder, Few, Place, Scalars};
use crate::tensor::{Held, Spec, resolve_axis};
use crate::{
    Context, DataType, Error, Input, InputMut, Output, Result, Setting, Tensor, TensorRef,
};

const HELD: &[&str] = &["weights"];

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["logits", "labels"]), These(&["loss"])).holding(HELD),
    Signature::new(Pass::Backward, These(&["logits", "labels", "d_loss"]), These(&["d_logits"]))
        .replacing(0)
        .holding(HELD),
    Signature::new(
        Pass::ForwardTraining,
        These(&["logits", "labels"]),
        These(&["d_logits", "loss"]),
    )
    .replacing(0)
    .holding(HELD),
];

/// The cross-entropy of logits with the numbers of the right classes, as PyTorch's `cross_entropy`.
///
/// The labels are i64, i32, u32 or u8, and have the dims of the logits without the axis of the classes. A label
/// that is out of range is an error. The other tensors may be f32, f64, bf16 or f16. Unless it is
/// [`per_lane`](Self::per_lane), the loss is one element, of any rank.
///
/// ```
/// use onednn::{CrossEntropy, Tensor};
///
/// let mut logits = Tensor::from_vec(vec![0.0_f32, 0.0, 5.0, 1.0], &[2, 2])?;
/// let (labels, mut loss) = ([1, -100], 0.0_f32);
/// CrossEntropy::new(-1).forward_training_in_place(&mut logits, labels, &mut loss)?;
/// assert_eq!(loss, 2_f32.ln());
/// assert_eq!(logits.as_slice::<f32>()?, [0.5, -0.5, 0.0, 0.0]); // now their gradient
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct CrossEntropy<'a> {
    key: LossKey,
    ignored_label: i64,
    smoothing: f64,
    weights: Held<'a>,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LossKey {
    axis: isize,
    reduction: LossReduction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum LossReduction {
    Mean,
    Sum,
    None,
}

impl<'a> CrossEntropy<'a> {
    /// The mean loss of the lanes that are not ignored, or NaN if there are none. The classes lie
    /// along `axis`, and a negative one counts from the end.
    pub const fn new(axis: isize) -> Self {
        let key = LossKey { axis, reduction: LossReduction::Mean };
        Self { key, ignored_label: -100, smoothing: 0.0, weights: Held::Unset, context: None }
    }

    /// Takes the sum of the losses, in place of their mean.
    pub const fn sum(mut self) -> Self {
        self.key.reduction = LossReduction::Sum;
        self
    }

    /// Gives each lane's loss, in a tensor with the dims of the labels.
    pub const fn per_lane(mut self) -> Self {
        self.key.reduction = LossReduction::None;
        self
    }

    /// Gives the lanes with this label a loss and a gradient of 0, whatever their logits. The default is -100.
    pub const fn ignoring(self, label: i64) -> Self {
        Self { ignored_label: label, ..self }
    }

    /// Spreads this share of each target, from 0 to 1, evenly over all the classes.
    pub const fn smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// Multiplies the loss of each class by its weight, of dims `[classes]`. The mean then divides by the sum of the
    /// labels' weights.
    pub fn weights(self, weights: impl Setting<'a>) -> Self {
        Self { weights: Held::new(weights), ..self }
    }

    /// Computes the loss.
    pub fn forward<'o>(
        &self,
        logits: impl Input,
        labels: impl Input,
        loss: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[logits.tensor()?, labels.tensor()?], &mut [loss.into()])
    }

    /// Returns the loss as a new plain tensor, in the type of the logits.
    pub fn apply(&self, logits: impl Input, labels: impl Input) -> Result<Tensor> {
        apply(self, &[logits.tensor()?, labels.tensor()?])
    }

    /// Computes the loss and its gradient together, which reads the logits from memory once. Either may be
    /// skipped. With [`per_lane`](Self::per_lane), the gradient is that of the sum of the losses.
    pub fn forward_training<'o>(
        &self,
        logits: impl Input,
        labels: impl Input,
        d_logits: impl Into<Output<'o>>,
        loss: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(
            Pass::ForwardTraining,
            &[logits.tensor()?, labels.tensor()?],
            &mut [d_logits.into(), loss.into()],
        )
    }

    /// Replaces the logits by their gradient, and computes the loss.
    pub fn forward_training_in_place<'o>(
        &self,
        logits: &mut (impl InputMut + ?Sized),
        labels: impl Input,
        loss: impl Into<Output<'o>>,
    ) -> Result<()> {
        let outputs = &mut [logits.into(), loss.into()];
        self.run(Pass::ForwardTrainingInPlace, &one(&labels)?, outputs)
    }

    /// Computes the gradient of the logits from `d_loss`, which has the dims of the loss.
    pub fn backward<'o>(
        &self,
        logits: impl Input,
        labels: impl Input,
        d_loss: impl Input,
        d_logits: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(
            Pass::Backward,
            &[logits.tensor()?, labels.tensor()?, d_loss.tensor()?],
            &mut [d_logits.into()],
        )
    }

    /// Replaces the logits by their gradient.
    pub fn backward_in_place(
        &self,
        logits: &mut (impl InputMut + ?Sized),
        labels: impl Input,
        d_loss: impl Input,
    ) -> Result<()> {
        self.run(Pass::BackwardInPlace, &[labels.tensor()?, d_loss.tensor()?], &mut [logits.into()])
    }
}

impl Definition for CrossEntropy<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::CrossEntropy(self.key)
    }

    #[inline]
    fn held(&self, _: Pass) -> impl AsRef<[&Held<'_>]> {
        [&self.weights]
    }

    fn scalars(&self) -> Result<Scalars> {
        // `total_cmp` compares bits, so a NaN cannot set off a trap that the host has enabled.
        if self.smoothing.total_cmp(&-0.0).is_lt() || self.smoothing.total_cmp(&1.0).is_gt() {
            return Err(Error::invalid("smoothing", "a share from 0 to 1", self.smoothing));
        }
        Ok(Scalars::default()
            .with(IGNORED_LABEL, self.ignored_label.cast_unsigned())
            .with(SMOOTHING, self.smoothing.to_bits()))
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let (logits, labels) = (&inputs[0], &inputs[1]);
        let dims = if self.key.reduction == LossReduction::None { labels.dims() } else { &[] };
        Spec::plain(dims, logits.data_type())
    }

    fn other_results(&self, signature: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        let d_logits = inputs[0].spec().compact()?;
        Ok(match signature.pass {
            Pass::ForwardTraining => vec![d_logits, self.result(inputs)?],
            _ => vec![d_logits],
        })
    }
}

impl_operator!(CrossEntropy);

pub(super) fn lower(
    LossKey { axis, reduction }: LossKey,
    pass: Pass,
    NamedTensors { inputs, held: [weights, ..], outputs }: NamedTensors<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    let (logits, labels) = (&inputs[0], &inputs[1]);
    let (gradient, loss) = match pass {
        Pass::Forward => (None, outputs.first()),
        _ => (outputs.first(), outputs.get(1)),
    };
    [logits]
        .into_iter()
        .chain(inputs.get(2))
        .chain(&weights)
        .chain(&outputs)
        .try_for_each(|tensor| tensor.expect_float())?;
    let is_label_type =
        |found| matches!(found, DataType::I64 | DataType::I32 | DataType::U32 | DataType::U8);
    labels.expect_type(is_label_type, "i64, i32, u32 or u8")?;
    let (dims, mut lanes) = (logits.dims(), Few::<_>::from_slice(logits.dims()));
    let lane = resolve_axis(axis, dims.len())?;
    lanes.remove(lane);
    labels.expect_dims(&lanes)?;
    weights.iter().try_for_each(|weights| weights.expect_dims(&dims[lane..=lane]))?;
    gradient.map_or(Ok(()), |gradient| gradient.expect_dims(dims))?;

    // This gives the loss, or its gradient, a place in the rank of the logits.
    let spread = |tensor: &NamedTensor| -> Result<Place> {
        if reduction == LossReduction::None {
            return tensor.expect_dims(&lanes).map(|()| tensor.place.clone().with_new_axis(lane));
        }
        tensor.single(dims.len()).ok_or_else(|| Error::shape(&tensor.name, &[], tensor.dims()))
    };
    let is_wanted = |output: Option<&NamedTensor>| output.is_some_and(|output| !output.is_skipped);
    let places = steps::LossPlaces {
        gradient: gradient.map(|gradient| gradient.place.clone()).filter(|_| is_wanted(gradient)),
        logits: logits.place.clone(),
        labels: labels.place.clone().with_new_axis(lane),
        losses: loss.map(spread).transpose()?.filter(|_| is_wanted(loss)),
        d_losses: inputs.get(2).map(spread).transpose()?,
        weights: weights.map(|weights| weights.place),
    };
    places.lower(builder, dims, lane, reduction != LossReduction::None)
}
