//! A layer of the one-call API on tensors of any type, layout and request, compared with the reference.

use std::collections::HashMap;

use onednn::DataType::{self, Bf16, F16, F32};
use onednn::primitive::Role::{self, *};
use onednn::primitive::{PoolingAlgorithm, Reduction};
use onednn::{
    Activation, Backend, BatchNorm, Context, Convolution, LayerNorm, Linear, Matmul, Output,
    PackedWeights, Pooling, PoolingIndices, Reduce, Result, RmsNorm, Tensor, TensorRef,
};

use super::generator::{Scope, problem};
use super::problem::{Inputs, Layer, Over, Problem, Slide};
use crate::contexts::{BACKENDS, context};
use crate::guarded::Edge;
use crate::operators::generator::arrangement;
use crate::operators::{ACTIVATIONS, Arrangement, Fixture, Request, activate};
use crate::primitive::bounds::Bounds;
use crate::random::Random;
use crate::seeds::Tally;

const RESIDUAL: Role = PostOp(0);

/// Runs between protected pages. No case may be refused.
pub fn layer_call_is_right(random: &mut Random, tally: &mut Tally) {
    let call = LayerCall::random(random);
    println!("{call:?}");
    call.check();
    tally.record(call.family(), !call.problem.x.contains(&0));
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub role: Role,
    pub data_type: DataType,
    pub arrangement: Arrangement,
    /// `None` for an input.
    pub request: Option<Request>,
}

#[derive(Clone, Debug)]
pub struct LayerCall {
    pub problem: Problem,
    /// The outputs come in the order of the method's, and tell which method it is.
    pub operands: Vec<Operand>,
    pub activation: Option<Activation>,
    pub is_packed: bool,
    /// One in so many elements of x is NaN or infinite.
    pub special_share: Option<usize>,
    pub backend: Backend,
    pub threads: usize,
}

impl LayerCall {
    /// In f32, with one arrangement for all.
    pub fn new(
        problem: Problem,
        inputs: &[Role],
        outputs: &[Role],
        arrangement: &Arrangement,
    ) -> Self {
        let requests = inputs
            .iter()
            .map(|&role| (role, None))
            .chain(outputs.iter().map(|&role| (role, Some(Request::Overwrite))));
        let operand = |(role, request)| Operand {
            role,
            data_type: F32,
            arrangement: arrangement.clone(),
            request,
        };
        let operands = requests.map(operand).collect();
        Self {
            problem,
            operands,
            activation: None,
            is_packed: false,
            special_share: None,
            backend: Backend::Auto,
            threads: 2,
        }
    }

    pub fn of_each_pass(problem: &Problem, arrangement: &Arrangement) -> Vec<Self> {
        let passes = Self::passes(&problem.layer).iter();
        passes
            .map(|[inputs, outputs]| Self::new(problem.clone(), inputs, outputs, arrangement))
            .collect()
    }

    #[track_caller]
    pub fn check_each_pass(problem: &Problem, arrangement: &Arrangement) {
        Self::of_each_pass(problem, arrangement).iter().for_each(Self::check);
    }

    /// Each pass of a layer, as its inputs and its outputs.
    fn passes(layer: &Layer) -> &'static [[&'static [Role]; 2]] {
        const X: Role = Src(0);
        match layer {
            Layer::Matmul(_) => {
                &[[&[X, Weights], &[Dst]], [&[X, Weights, DiffDst], &[DiffSrc, DiffWeights]]]
            }
            Layer::Linear | Layer::Convolution { .. } => &[
                [&[X, Weights, Bias, RESIDUAL], &[Dst]],
                [&[DiffDst, Weights], &[DiffSrc]],
                [&[X, DiffDst], &[DiffWeights, DiffBias]],
            ],
            Layer::Pooling { .. } | Layer::Reduce(_) => {
                &[[&[X], &[Dst]], [&[X, DiffDst], &[DiffSrc]]]
            }
            Layer::Norm { over: Over::Rms(_), .. } => &[
                [&[X, Scale], &[Dst]],
                [&[X, Scale], &[Dst, Variance]],
                [&[X, Variance, DiffDst, Scale], &[DiffSrc, DiffScale]],
            ],
            Layer::Norm { over, .. } => {
                const TRAINING: [&[Role]; 2] = [&[X, Scale, Shift], &[Dst, Mean, Variance]];
                const BACKWARD: [&[Role]; 2] =
                    [&[X, Mean, Variance, DiffDst, Scale], &[DiffSrc, DiffScale, DiffShift]];
                match over {
                    Over::Batch => {
                        &[[&[X, Mean, Variance, Scale, Shift], &[Dst]], TRAINING, BACKWARD]
                    }
                    _ => &[[&[X, Scale, Shift], &[Dst]], TRAINING, BACKWARD],
                }
            }
        }
    }

    fn random(random: &mut Random) -> Self {
        let problem = problem(random, Scope::Call);
        let [inputs, outputs] = random.pick(Self::passes(&problem.layer));
        let shared = random.pick(&[Arrangement::plain(), Arrangement::channels_last()]);
        let mut call = Self::new(problem, inputs, outputs, &shared);
        call.operands.retain(|operand| {
            ![Bias, RESIDUAL, Scale, Shift].contains(&operand.role) || random.one_in(2)
        });
        let (data_type, mixes_types, mixes_layouts) =
            (random.pick(&[F32, F32, Bf16, F16]), random.one_in(4), random.one_in(2));
        let edge = random.pick(&[Edge::End, Edge::End, Edge::Start]);
        let is_batch_norm = matches!(call.problem.layer, Layer::Norm { over: Over::Batch, .. });
        for operand in &mut call.operands {
            operand.data_type =
                if mixes_types { random.pick(&[F32, Bf16, F16]) } else { data_type };
            let rank = call.problem.given_dims(operand.role).len();
            if mixes_layouts && rank > 0 && random.one_in(2) {
                operand.arrangement = arrangement(random, rank);
                // Statistics that repeat are not those of x.
                let may_repeat = !is_batch_norm || !matches!(operand.role, Mean | Variance);
                if operand.request.is_none() && may_repeat && random.one_in(6) {
                    let bits = if random.one_in(3) {
                        &mut operand.arrangement.slides
                    } else {
                        &mut operand.arrangement.repeats
                    };
                    *bits = random.below(1 << rank) as u32;
                }
            }
            operand.arrangement.edge = Some(edge);
            operand.request =
                operand.request.map(|_| Request::ALL[random.pick(&[0, 0, 0, 0, 1, 1, 2])]);
        }
        let takes_activation = inputs.contains(&RESIDUAL) && random.one_in(2);
        call.activation = takes_activation.then(|| random.pick(&ACTIVATIONS));
        let backend = random.pick(&BACKENDS);
        let takes_special_values = backend != Backend::OneDnn
            && matches!(call.problem.layer, Layer::Pooling { .. } | Layer::Reduce(_));
        Self {
            is_packed: random.one_in(3),
            special_share: random
                .pick(&[None, None, Some(1), Some(30)])
                .filter(|_| takes_special_values),
            backend,
            threads: random.pick(&[1, 2, 3, 7]),
            ..call
        }
    }

    fn family(&self) -> &'static str {
        match self.problem.layer {
            Layer::Matmul(_) => "matmul",
            Layer::Linear => "linear",
            Layer::Convolution { .. } => "convolution",
            Layer::Pooling { .. } => "pooling",
            Layer::Norm { over: Over::Batch, .. } => "batch norm",
            Layer::Norm { over: Over::Layer(_), .. } => "layer norm",
            Layer::Norm { .. } => "RMS norm",
            Layer::Reduce(_) => "reduce",
        }
    }

    /// Panics unless the call succeeds, and is right.
    #[track_caller]
    pub fn check(&self) {
        let (mut random, mut read, mut written) = (Random::seeded(1), Vec::new(), Vec::new());
        for operand in &self.operands {
            let dims = self.problem.given_dims(operand.role);
            let mut values = self.problem.values(operand.role, &dims, &mut random);
            if let Some(share) = self.special_share.filter(|_| operand.role == Src(0)) {
                for value in &mut values.values {
                    let special =
                        random.pick(&[f64::NAN, f64::INFINITY, -f64::INFINITY, -f64::INFINITY]);
                    *value = if random.one_in(share) { special } else { *value };
                }
            }
            if self.reads_statistics_of_x(operand) {
                let (role, x): &(Role, Fixture) = &read[0];
                let inputs = Inputs::from([(*role, x.read())]);
                let own = self.problem.result(operand.role, &inputs).reshaped(&dims);
                values = own.map(|statistic| if statistic.is_nan() { 1.0 } else { statistic });
            }
            let mut fixture = Fixture::holding(&values, operand.data_type, &operand.arrangement);
            match operand.request {
                Some(request) => written.push((operand.role, request, values, fixture)),
                None => {
                    fixture.freeze();
                    read.push((operand.role, fixture));
                }
            }
        }
        let views = HashMap::from_iter(read.iter().map(|(role, fixture)| (*role, fixture.view())));
        let mut tensors = Vec::from_iter(
            written.iter_mut().map(|(_, request, _, fixture)| (*request, fixture.view_mut())),
        );
        let outputs = tensors.iter_mut().map(|(request, tensor)| request.of(tensor)).collect();
        let outcome = self.run(&context(self.backend, self.threads), &views, outputs);
        assert_eq!(outcome, Ok(()), "{self:?}");

        let inputs =
            Inputs::from_iter(read.iter().map(|(role, fixture)| {
                (*role, fixture.read().reshaped(&self.problem.dims(*role)))
            }));
        for (role, request, old, fixture) in &written {
            let (found, result) =
                (fixture.read().values, self.problem.result(*role, &inputs).values);
            if *request == Request::Skip {
                assert_eq!(found, old.values, "{role} was written: {self:?}");
                continue;
            }
            for (at, (found, result)) in found.into_iter().zip(result).enumerate() {
                let residual = inputs.get(&RESIDUAL).map_or(0.0, |residual| residual.values[at]);
                let old = if *request == Request::Accumulate { old.values[at] } else { 0.0 };
                let finish = |sum: f64| {
                    old + self.activation.map_or(sum, |activation| activate(activation, sum).0)
                };
                let agrees = match result {
                    _ if result.is_nan() => found.is_nan(),
                    // The maximum of a window that misses the input is finite on oneDNN.
                    f64::NEG_INFINITY if self.backend == Backend::OneDnn => found < -1e38,
                    _ if result.is_infinite() => found == result,
                    _ => Bounds::exactly(result + residual)
                        .map(finish)
                        .admits(found, fixture.data_type),
                };
                assert!(
                    agrees,
                    "{role} at {at} is {found}, not {}: {self:?}",
                    finish(result + residual)
                );
            }
            assert!(fixture.surroundings_are_right(), "stray write in {role}: {self:?}");
        }
    }

    fn reads_statistics_of_x(&self, operand: &Operand) -> bool {
        matches!(self.problem.layer, Layer::Norm { over: Over::Batch, is_frozen: false, .. })
            && self.operands.iter().any(|other| other.role == DiffDst)
            && matches!(operand.role, Mean | Variance)
    }

    fn run(
        &self,
        context: &Context,
        views: &HashMap<Role, TensorRef>,
        outputs: Vec<Output>,
    ) -> Result<()> {
        let (first, count) =
            (self.operands[self.operands.len() - outputs.len()].role, outputs.len());
        let mut outputs = outputs.into_iter();
        let mut next = || outputs.next().unwrap();
        let packed =
            views.get(&Weights).filter(|_| self.is_packed).map(PackedWeights::new).transpose()?;
        let w = || packed.as_ref().map_or_else(|| views[&Weights], PackedWeights::view);
        let (x, dy, statistics) =
            (|| &views[&Src(0)], || &views[&DiffDst], || (&views[&Mean], &views[&Variance]));
        macro_rules! holding {
            ($layer:expr $(, $setter:ident $role:expr)*) => {{
                let layer = $layer.context(context);
                $(let layer = views.get(&$role).map_or(layer, |tensor| layer.$setter(tensor));)*
                layer
            }};
        }
        macro_rules! fused {
            ($layer:expr) => {{
                let layer = holding!($layer, bias Bias, residual RESIDUAL);
                match first {
                    Dst => self.activation.map_or(layer, |it| layer.activation(it)).forward(x(), w(), next()),
                    DiffSrc => layer.backward_data(dy(), w(), next()),
                    _ => layer.backward_weights(x(), dy(), next(), next()),
                }
            }};
        }
        macro_rules! normalised {
            ($layer:expr $(, $mean:expr, $variance:expr)?) => {{
                let layer = holding!($layer, scale Scale, shift Shift);
                match (first, count) {
                    (Dst, 1) => layer.forward(x(), $($mean, $variance,)? next()),
                    (Dst, _) => layer.forward_training(x(), next(), next(), next()),
                    _ => layer.backward(x(), statistics().0, statistics().1, dy(), next(), next(), next()),
                }
            }};
        }
        match self.problem.layer {
            Layer::Matmul(_) if first == Dst => holding!(Matmul::new()).forward(x(), w(), next()),
            Layer::Matmul(_) => holding!(Matmul::new()).backward(x(), w(), dy(), next(), next()),
            Layer::Linear => fused!(Linear::new()),
            Layer::Convolution { ref slides, groups } => {
                let [_, stride, dilation, before, after] = Slide::lists(slides);
                fused!(
                    Convolution::new()
                        .stride(&stride)
                        .dilation(&dilation)
                        .padding(&before)
                        .end_padding(&after)
                        .groups(groups)
                )
            }
            Layer::Pooling { algorithm, ref slides } => {
                let (pooling, mut indices) =
                    (holding!(self.pooling(algorithm, slides)), PoolingIndices::new());
                if first == Dst {
                    return pooling.forward(x(), next());
                }
                let mut y: Tensor = pooling.apply(x())?;
                pooling.forward_training(x(), &mut y, &mut indices)?;
                pooling.backward(&indices, dy(), next())
            }
            Layer::Norm { over: Over::Batch, epsilon, is_frozen } => {
                let norm = BatchNorm::new(epsilon);
                normalised!(
                    if is_frozen { norm.frozen() } else { norm },
                    statistics().0,
                    statistics().1
                )
            }
            Layer::Norm { over: Over::Layer(axes), epsilon, .. } => {
                normalised!(LayerNorm::new(epsilon).last_axes(axes))
            }
            Layer::Norm { over: Over::Rms(axes), epsilon, .. } => {
                let norm = holding!(RmsNorm::new(epsilon).last_axes(axes), scale Scale);
                match (first, count) {
                    (Dst, 1) => norm.forward(x(), next()),
                    (Dst, _) => norm.forward_training(x(), next(), next()),
                    _ => norm.backward(x(), &views[&Variance], dy(), next(), next()),
                }
            }
            Layer::Reduce(function) => {
                let axes = Vec::from_iter(
                    (0..).zip(&self.problem.y).filter(|(_, dim)| **dim == 1).map(|(axis, _)| axis),
                );
                let reduce = holding!(
                    match function {
                        Reduction::Sum => Reduce::sum(&axes),
                        Reduction::Mean => Reduce::mean(&axes),
                        Reduction::Max => Reduce::max(&axes),
                        _ => Reduce::min(&axes),
                    }
                    .keep_dims()
                );
                if first == Dst {
                    reduce.forward(x(), next())
                } else {
                    reduce.backward(x(), dy(), next())
                }
            }
        }
    }

    fn pooling(&self, algorithm: PoolingAlgorithm, slides: &[Slide]) -> Pooling<'static> {
        let ([kernel, stride, dilation, before, after], is_max) =
            (Slide::lists(slides), algorithm == PoolingAlgorithm::Max);
        if kernel == self.problem.x[2..]
            && slides.iter().all(|slide| slide.before + slide.after == 0)
        {
            return if is_max { Pooling::global_max() } else { Pooling::global_average() };
        }
        let pooling = match algorithm {
            PoolingAlgorithm::Max => Pooling::max(&kernel),
            PoolingAlgorithm::AverageWithPadding => Pooling::average(&kernel),
            _ => Pooling::average(&kernel).exclude_padding(),
        };
        let pooling =
            pooling.stride(&stride).dilation(&dilation).padding(&before).end_padding(&after);
        let rounds_down = Problem::pooling(algorithm, &self.problem.x, slides).y == self.problem.y;
        if rounds_down { pooling } else { pooling.ceil_mode() }
    }
}
