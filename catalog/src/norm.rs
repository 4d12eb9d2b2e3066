//! Batch, layer, RMS, group and instance norms, which differ in the elements that share their statistics.

use std::iter::{repeat_n, zip};

use onednn::Pass::{Backward, Forward, ForwardTraining};

use crate::array::{stride, volume};
use crate::name::*;
use crate::{
    Array, Arrays, Class, Contents, Description, Op, Operand, Problem, Settings, Signature, Sizes,
    Spelling,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Over {
    Batch,
    /// So many last axes.
    Layer(usize),
    Rms(usize),
    /// So many groups of the channels of each sample.
    Groups(usize),
    /// Each channel of each sample.
    Instance,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NormOp {
    pub over: Over,
    pub epsilon: f64,
    /// Whether its gradient takes the statistics as constants. Of the operators, only a batch norm can.
    pub is_frozen: bool,
    pub has_scale: bool,
    pub has_shift: bool,
}

/// `batch_norm`, `frozen_batch_norm`, `instance_norm`, `group_norm`, `layer_norm` and `rms_norm` take
/// `epsilon`. The last two take `last_axes`, and a group norm `groups`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let axes = settings.count("last_axes").unwrap_or(1);
    let norm = NormOp {
        over: match name {
            "batch_norm" | "frozen_batch_norm" => Over::Batch,
            "layer_norm" => Over::Layer(axes),
            "rms_norm" => Over::Rms(axes),
            "group_norm" => Over::Groups(settings.count("groups")?),
            "instance_norm" => Over::Instance,
            _ => return None,
        },
        epsilon: settings.number("epsilon")?,
        is_frozen: name == "frozen_batch_norm",
        has_scale: settings.dims_of(SCALE).is_some(),
        has_shift: settings.dims_of(SHIFT).is_some(),
    };
    Some(Problem::new(Op::Norm(norm), settings.dims_of(X)?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let (dims, is_for_call, random) = (sizes.tensor(), sizes.is_for_call(), &mut sizes.random);
    let axes = if is_for_call && random.one_in(3) { 1 + random.below(dims.len()) } else { 1 };
    let over = random.pick(&[Over::Batch, Over::Batch, Over::Layer(axes), Over::Rms(axes)]);
    let norm = NormOp {
        over,
        is_frozen: random.one_in(3) && (over == Over::Batch || !is_for_call),
        epsilon: random.pick(&[0.01, 1.0]),
        has_scale: is_for_call && random.one_in(2),
        has_shift: is_for_call && random.one_in(2),
    };
    Problem { op: Op::Norm(norm), dims }
}

pub(crate) fn random_of_groups(sizes: &mut Sizes) -> Problem {
    let (groups, channels) = (sizes.random.pick(&[1, 2, 3, 4, 8, 32]), sizes.channels());
    let channels = sizes.random.pick(&[1, 2, 3, 4, 16, channels]) * groups;
    let spatial = match sizes.random.below(8) {
        0 => Vec::new(),
        1 => sizes.tensor(),
        _ => sizes.spatial(),
    };
    let (dims, random) = ([&[sizes.batch(), channels], &spatial[..]].concat(), &mut sizes.random);
    let norm = NormOp {
        over: if random.one_in(3) { Over::Instance } else { Over::Groups(groups) },
        is_frozen: false,
        epsilon: random.pick(&[0.01, 1.0]),
        has_scale: random.one_in(2),
        has_shift: random.one_in(2),
    };
    Problem { op: Op::Norm(norm), dims }
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    let all = Over::each(1).into_iter().chain([Over::Groups(1), Over::Groups(2), Over::Instance]);
    all.map(|over| Problem::norm(over, &x)).collect()
}

impl Over {
    /// Each kind of norm, with so many last axes for those that take them.
    pub const fn each(axes: usize) -> [Self; 3] {
        [Self::Batch, Self::Layer(axes), Self::Rms(axes)]
    }
}

impl Problem {
    pub fn norm(over: Over, x: &[usize]) -> Self {
        Self::new(Op::Norm(NormOp::new(over)), x)
    }
}

/// Sorts the elements of x into sets, each of which shares a statistic or a parameter.
struct Sets {
    /// Those of a tensor with an element for each set.
    dims: Vec<usize>,
    /// So many elements in a row belong to one set.
    run: usize,
    elements: usize,
}

impl Sets {
    /// The set of each element of x.
    fn of_each(&self) -> impl Iterator<Item = usize> + use<> {
        let run = self.run;
        let runs = (0..volume(&self.dims)).cycle().flat_map(move |set| repeat_n(set, run));
        runs.take(self.elements)
    }

    fn sums(&self, terms: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut sums = vec![0.0; volume(&self.dims)];
        zip(self.of_each(), terms).for_each(|(set, term)| sums[set] += term);
        sums
    }

    fn means(&self, terms: impl Iterator<Item = f64>) -> Vec<f64> {
        let size = self.elements as f64 / volume(&self.dims) as f64;
        self.sums(terms).into_iter().map(|sum| sum / size).collect()
    }

    /// For each element of x, its set's value in an input, or `default` if there is no such input.
    fn spread(&self, input: Option<&Array>, default: f64) -> impl Iterator<Item = f64> {
        self.of_each().map(move |set| input.map_or(default, |input| input.values[set]))
    }
}

impl NormOp {
    /// With a scale and, if it takes one, a shift.
    pub const fn new(over: Over) -> Self {
        Self { over, epsilon: 0.01, is_frozen: false, has_scale: true, has_shift: true }
    }

    /// Whether it takes off a mean. A norm that does not has a mean square for its variance, and no shift.
    pub fn is_centred(&self) -> bool {
        !matches!(self.over, Over::Rms(_))
    }

    /// The sets that share statistics, and those that share parameters.
    fn sets(&self, x: &[usize]) -> [Sets; 2] {
        let sets = |dims: &[usize], run| Sets { dims: dims.to_vec(), run, elements: volume(x) };
        let grouped = |groups: usize| {
            [sets(&[x[0], groups], stride(x, 0) / groups.max(1)), sets(&x[1..2], stride(x, 1))]
        };
        match self.over {
            Over::Batch => [(); 2].map(|()| sets(&x[1..2], stride(x, 1))),
            Over::Groups(groups) => grouped(groups),
            Over::Instance => grouped(x[1]),
            Over::Layer(axes) | Over::Rms(axes) => {
                let (rows, features) = x.split_at(x.len() - axes);
                [sets(rows, volume(features)), sets(features, 1)]
            }
        }
    }

    fn centres(&self, sets: &Sets, terms: impl Iterator<Item = f64>) -> Vec<f64> {
        if self.is_centred() { sets.means(terms) } else { vec![0.0; volume(&sets.dims)] }
    }
}

const TRAINING: Signature =
    Signature::new(ForwardTraining, &[X, SCALE, SHIFT], &[Y, MEAN, VARIANCE, MEAN_SQUARE]);
const BACKWARD: Signature =
    Signature::new(Backward, &[X, MEAN, VARIANCE, MEAN_SQUARE, DY, SCALE], &[DX, D_SCALE, D_SHIFT]);
const OF_BATCHES: Signature = Signature::new(Forward, &[X, MEAN, VARIANCE, SCALE, SHIFT], &[Y]);
const OF_ROWS: Signature = Signature::new(Forward, &[X, SCALE, SHIFT], &[Y]);

impl Description for NormOp {
    fn family(&self) -> &'static str {
        match self.over {
            Over::Batch => "batch norm",
            Over::Layer(_) => "layer norm",
            Over::Rms(_) => "RMS norm",
            Over::Groups(_) | Over::Instance => "group norm",
        }
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        match self.over {
            Over::Batch => const { &[OF_BATCHES.replacing(0), TRAINING, BACKWARD] },
            _ => const { &[OF_ROWS.replacing(0), TRAINING, BACKWARD] },
        }
    }

    fn spelling(&self) -> Spelling {
        let norm = match self.over {
            Over::Batch => Spelling::of("BATCH_NORM").integer(c"frozen", self.is_frozen),
            Over::Layer(axes) => Spelling::of("LAYER_NORM").integer(c"last_axes", axes),
            Over::Rms(axes) => Spelling::of("RMS_NORM").integer(c"last_axes", axes),
            Over::Groups(groups) => Spelling::of("GROUP_NORM").integer(c"groups", groups),
            Over::Instance => Spelling::of("INSTANCE_NORM"),
        };
        norm.real(c"epsilon", self.epsilon)
    }

    fn flawed(&self, x: &[usize]) -> Vec<Op> {
        let mut flawed =
            Vec::from([f64::NAN, f64::INFINITY, -0.5].map(|epsilon| Self { epsilon, ..*self }));
        if let Over::Groups(_) = self.over {
            flawed.extend(
                [0, x[1] - 1, usize::MAX]
                    .map(|groups| Self { over: Over::Groups(groups), ..*self }),
            );
        }
        flawed.into_iter().map(Op::Norm).collect()
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let [statistics, parameters] = self.sets(x);
        let statistic = |name, contents| {
            let statistic = Operand::new(name, &statistics.dims, contents);
            if self.is_frozen { statistic } else { statistic.saved() }
        };
        let parameter = |name| Operand::new(name, &parameters.dims, Contents::Ordinary);
        let scale = parameter(SCALE).held_if(self.has_scale);
        let mut tensors = vec![Operand::data(X, x), Operand::data(Y, x), scale];
        if self.is_centred() {
            tensors.push(parameter(SHIFT).held_if(self.has_shift));
            tensors.push(statistic(MEAN, Contents::Ordinary));
        }
        let spread = if self.is_centred() { VARIANCE } else { MEAN_SQUARE };
        tensors.push(statistic(spread, Contents::Variances));
        tensors
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(
        &self,
        views: &crate::Views<'a>,
        context: &'a onednn::Context,
    ) -> crate::Made<'a> {
        use crate::With;
        use onednn::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};

        let [scale, shift] = [SCALE, SHIFT].map(|name| views.get(&name));
        let grouped = |norm: GroupNorm<'a>| {
            Box::new(
                norm.with(scale, GroupNorm::scale).with(shift, GroupNorm::shift).context(context),
            )
        };
        Some(match self.over {
            Over::Groups(groups) => grouped(GroupNorm::new(groups, self.epsilon)),
            Over::Instance => grouped(GroupNorm::instance(self.epsilon)),
            Over::Batch => {
                let norm = BatchNorm::new(self.epsilon).context(context);
                let norm = if self.is_frozen { norm.frozen() } else { norm };
                Box::new(norm.with(scale, BatchNorm::scale).with(shift, BatchNorm::shift))
            }
            Over::Layer(axes) => {
                let norm = LayerNorm::new(self.epsilon).last_axes(axes).context(context);
                Box::new(norm.with(scale, LayerNorm::scale).with(shift, LayerNorm::shift))
            }
            Over::Rms(axes) => {
                let norm = RmsNorm::new(self.epsilon).last_axes(axes).context(context);
                Box::new(norm.with(scale, RmsNorm::scale))
            }
        })
    }

    /// Statistics that are not among the inputs are those of x.
    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let ([sets, parameters], x) = (self.sets(dims), &inputs[&X]);
        let given = |name| inputs.get(&name).map(|statistic| statistic.values.clone());
        let mean = given(MEAN).unwrap_or_else(|| self.centres(&sets, x.iter()));
        let centred = || zip(x.iter(), sets.of_each()).map(|(x, set)| x - mean[set]);
        let variance = given(VARIANCE).or(given(MEAN_SQUARE));
        let variance = variance.unwrap_or_else(|| sets.means(centred().map(|x| x * x)));
        let deviation = Vec::from_iter(variance.iter().map(|own| (own + self.epsilon).sqrt()));
        let normal = || zip(centred(), sets.of_each()).map(|(x, set)| x / deviation[set]);
        let scale = || parameters.spread(inputs.get(&SCALE), 1.0);
        match output {
            MEAN => mean,
            VARIANCE | MEAN_SQUARE => variance,
            Y => {
                let shift = parameters.spread(inputs.get(&SHIFT), 0.0);
                zip(times(normal(), scale()), shift).map(|(y, shift)| y + shift).collect()
            }
            D_SHIFT => parameters.sums(inputs[&DY].iter()),
            D_SCALE => parameters.sums(times(inputs[&DY].iter(), normal())),
            _ => {
                let d_normal = || times(inputs[&DY].iter(), scale());
                let through_mean = self.centres(&sets, d_normal());
                let through_variance = sets.means(times(d_normal(), normal()));
                let dx = |((d_normal, normal), set): ((f64, f64), usize)| {
                    let through_both = through_mean[set] + normal * through_variance[set];
                    (d_normal - if self.is_frozen { 0.0 } else { through_both }) / deviation[set]
                };
                zip(zip(d_normal(), normal()), sets.of_each()).map(dx).collect()
            }
        }
    }
}

fn times(a: impl Iterator<Item = f64>, b: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
    zip(a, b).map(|(a, b)| a * b)
}
