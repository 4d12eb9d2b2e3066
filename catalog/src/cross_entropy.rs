//! Cross-entropy, whose logits are x and whose loss is y.

use onednn::DataType::{self, I32, I64, U8, U32};
use onednn::Pass::{self, Backward, Forward, ForwardTraining};
use onednn::{Context, CrossEntropy};

use crate::array::{resolve, volume, without};
use crate::name::*;
use crate::{
    Arrays, Contents, Description, Made, Op, Operand, Problem, Random, Settings, Signature,
    SoftmaxOp, Spelling, Views, With,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    PerLane,
    Mean,
    Sum,
}

impl Reduction {
    /// In the order of PyTorch's numbers for them.
    pub const ALL: [Self; 3] = [Self::PerLane, Self::Mean, Self::Sum];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossOp {
    pub axis: isize,
    pub reduction: Reduction,
    pub smoothing: f64,
    /// It must fit the type of the labels.
    pub ignored: i64,
    pub labels: DataType,
    /// Whether each class has a weight.
    pub has_weights: bool,
}

/// `cross_entropy` takes `axis`, `reduction`, `smoothing` and `ignored`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let loss = LossOp {
        axis: settings.axis(),
        reduction: *Reduction::ALL.get(settings.count("reduction").unwrap_or(1))?,
        smoothing: settings.number("smoothing").unwrap_or(0.0),
        ignored: settings.number("ignored").map_or(-100, |label| label as i64),
        labels: I64,
        has_weights: settings.dims_of(WEIGHTS).is_some(),
    };
    (name == "cross_entropy").then_some(Problem::new(Op::Loss(loss), settings.dims_of(X)?))
}

pub(crate) fn random(random: &mut Random, axis: usize) -> Op {
    let (labels, ignored) = random.pick(&[(I64, -100), (I32, -100), (U32, 0), (I64, 0), (U8, 255)]);
    let (reduction, smoothing) = (random.pick(&Reduction::ALL), random.pick(&[0.0, 0.1, 1.0]));
    let has_weights = random.one_in(2);
    Op::Loss(LossOp { axis: axis as isize, reduction, smoothing, ignored, labels, has_weights })
}

impl Op {
    pub const fn loss(axis: usize, reduction: Reduction, smoothing: f64) -> Self {
        Self::Loss(LossOp::new(axis, reduction, smoothing))
    }

    pub const fn weighted_loss(axis: usize, reduction: Reduction, smoothing: f64) -> Self {
        Self::Loss(LossOp { has_weights: true, ..LossOp::new(axis, reduction, smoothing) })
    }
}

impl LossOp {
    const fn new(axis: usize, reduction: Reduction, smoothing: f64) -> Self {
        Self {
            axis: axis as isize,
            reduction,
            smoothing,
            ignored: -100,
            labels: I64,
            has_weights: false,
        }
    }
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X, LABELS, WEIGHTS], &[Y]),
    Signature::new(ForwardTraining, &[X, LABELS, WEIGHTS], &[DX, Y]).replacing(0),
    Signature::new(Backward, &[X, LABELS, DY, WEIGHTS], &[DX]).replacing(0),
];

impl Description for LossOp {
    fn family(&self) -> &'static str {
        "cross-entropy"
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        let reduction = match self.reduction {
            Reduction::PerLane => "REDUCE_NONE",
            Reduction::Mean => "REDUCE_MEAN",
            Reduction::Sum => "REDUCE_SUM",
        };
        let loss = Spelling::of("CROSS_ENTROPY")
            .integer(c"axis", self.axis)
            .real(c"smoothing", self.smoothing)
            .constant(c"reduction", reduction);
        if self.ignored == -100 { loss } else { loss.integer(c"ignoring", self.ignored) }
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        let axis = resolve(self.axis, dims);
        let lanes = without(dims, axis);
        let labels = Contents::Labels { classes: dims[axis], data_type: self.labels };
        let loss = if self.reduction == Reduction::PerLane { &lanes[..] } else { &[] };
        let weights =
            Operand::new(WEIGHTS, &[dims[axis]], Contents::Variances).held_if(self.has_weights);
        vec![
            Operand::data(X, dims),
            Operand::new(LABELS, &lanes, labels),
            weights,
            Operand::data(Y, loss),
        ]
    }

    fn operator<'a>(&self, views: &Views<'a>, context: &'a Context) -> Made<'a> {
        let mean = CrossEntropy::new(self.axis).smoothing(self.smoothing).ignoring(self.ignored);
        let loss = match self.reduction {
            Reduction::PerLane => mean.per_lane(),
            Reduction::Mean => mean,
            Reduction::Sum => mean.sum(),
        };
        Some(Box::new(loss.with(views.get(&WEIGHTS), CrossEntropy::weights).context(context)))
    }

    /// With no dy, dx is the gradient of the loss itself.
    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let log_softmax = SoftmaxOp::new(resolve(self.axis, dims), true);
        let (logs, labels) = (log_softmax.reference(dims, Y, inputs), &inputs[&LABELS].values);
        let counts = |label: f64| label != self.ignored as f64;
        let weight = |class: usize| inputs.get(&WEIGHTS).map_or(1.0, |it| it.values[class]);
        let counted = labels.iter().filter(|&&label| counts(label));
        let divisor = match self.reduction {
            Reduction::Mean => counted.map(|&label| weight(label as usize)).sum(),
            _ => 1.0,
        };
        let dy = inputs.get(&DY).map_or(&[1.0][..], |dy| &dy.values);
        let (mut losses, mut dx) = (vec![0.0; labels.len()], vec![0.0; logs.len()]);
        log_softmax.for_each_lane(dims, inputs, |lane, places| {
            let target = |class: usize| {
                let own = f64::from(class as f64 == labels[lane]) * (1.0 - self.smoothing);
                weight(class) * (own + self.smoothing / places.len() as f64)
            };
            let total: f64 = (0..places.len()).map(target).sum();
            for (class, &at) in places.iter().enumerate().filter(|_| counts(labels[lane])) {
                let target = target(class);
                match output {
                    DX => {
                        dx[at] = (total * logs[at].exp() - target) * dy[lane % dy.len()] / divisor
                    }
                    // A class with no share of the target may have a logit of -inf.
                    _ if target > 0.0 => losses[lane] -= target * logs[at],
                    _ => {}
                }
            }
        });
        match (output, self.reduction) {
            (DX, _) => dx,
            (_, Reduction::PerLane) => losses,
            _ => vec![losses.iter().sum::<f64>() / divisor],
        }
    }

    fn draw(&self, input: &Operand, random: &mut Random) -> f64 {
        match input.contents {
            Contents::Labels { classes, .. } if classes == 0 || random.one_in(5) => {
                self.ignored as f64
            }
            Contents::Labels { classes, data_type: U8 } => random.below(classes.min(256)) as f64,
            Contents::Labels { classes, .. } => random.below(classes) as f64,
            Contents::Variances => random.between(0.25, 1.5),
            other => self.class().draw(other, random),
        }
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }

    fn size_of_terms(&self, dims: &[usize], _: Pass) -> f64 {
        let share = dims[resolve(self.axis, dims)] as f64 / volume(dims).max(1) as f64;
        if self.reduction == Reduction::Mean { 3.0 * share } else { 3.0 }
    }
}
