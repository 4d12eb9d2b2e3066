//! A layer as one primitive, run between guard pages and compared with the reference.

mod random;

use std::collections::HashMap;
use std::iter::zip;

use onednn::DataType::{self, F32};
use onednn::Result;
use onednn::primitive::Role::{self, *};
use onednn::primitive::{
    Argument, Attributes, Memory, MemoryDesc, Normalization, Operation, PoolingAlgorithm, PostOp,
    Primitive, PrimitiveDesc, Reduction, Window,
};
use onednn_catalog::array::for_each_index;
use onednn_catalog::name::*;
use onednn_catalog::{
    Array, Arrays, Fold, Op, Operand, Over, Pool, PoolingOp, Problem, Random, Scope, Slide,
};

use super::poison::Poison;
use crate::guarded::Edge;
use crate::operators::is_same;
use crate::primitive::bounds::Bounds;
use crate::primitive::tensor::Tensor;
use crate::primitive::{create, stream, typed};
use crate::seeds::Tally;

/// The tensors that a layer may have, inputs first, with their names in the catalog.
#[rustfmt::skip]
const ROLES: [(Role, Name); 14] = [
    (Src(0), X), (Weights, W), (Bias, BIAS), (Scale, SCALE), (Shift, SHIFT), (Mean, MEAN),
    (Variance, VARIANCE), (DiffDst, DY), (Dst, Y), (DiffSrc, DX), (DiffWeights, DW),
    (DiffBias, D_BIAS), (DiffScale, D_SCALE), (DiffShift, D_SHIFT),
];

fn name_of(role: Role) -> Name {
    match role {
        Role::PostOp(step) => Name::new("operand").nth(step),
        _ => ROLES.iter().find(|(own, _)| *own == role).unwrap().1,
    }
}

/// A type that the CPU lacks counts for neither, since only the one-call API goes by way of f32.
pub fn layer_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    is_refused_or_right(&LayerCase::random(random, Scope::Primitive), tally);
}

/// The same for matmul and convolution alone. A case that runs reference code is drawn again, a few times.
pub fn product_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    is_refused_or_right(&likely_tuned(|| LayerCase::random(random, Scope::Product)), tally);
}

/// The same for products of bf16 with a post-op's tensor of that type, which the others draw too seldom.
pub fn residual_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    is_refused_or_right(&likely_tuned(|| LayerCase::random_with_residual(random)), tally);
}

fn likely_tuned(mut draw: impl FnMut() -> LayerCase) -> LayerCase {
    let is_tuned = |case: &LayerCase| {
        println!("{case:?}");
        case.primitive().is_ok_and(|it| !it.desc().implementation().starts_with("ref"))
    };
    (0..8).map(|_| draw()).find(is_tuned).unwrap_or_else(draw)
}

fn is_refused_or_right(case: &LayerCase, tally: &mut Tally) {
    println!("{case:?}");
    let outcome = case.try_check().inspect_err(|error| println!("refused: {error}"));
    if outcome.is_ok() || case.descs.values().all(|desc| desc.data_type() == F32) {
        tally.record(case.family(), outcome.is_ok());
    }
}

pub fn vast_layer_is_refused_or_created(random: &mut Random, tally: &mut Tally) {
    let case = LayerCase::random(random, Scope::VastPrimitive);
    println!("{case:?}");
    tally.record(case.family(), case.primitive().is_ok());
}

#[derive(Clone, Debug)]
pub struct LayerCase {
    pub problem: Problem,
    /// `Dst`, `DiffSrc` or `DiffWeights`, which tells the direction.
    pub output: Role,
    /// A gradient has the descriptor of its tensor. The keys also tell which optional tensors there are.
    pub descs: HashMap<Role, MemoryDesc>,
    pub is_training: bool,
    pub post_ops: Vec<PostOp>,
    pub threads: usize,
    pub poison: Option<Poison>,
}

struct Expected {
    role: Role,
    /// What the output holds before the primitive runs.
    old: Array,
    result: Array,
}

impl LayerCase {
    /// In f32, with x and y in the layout of `tag`, and the weights in oneDNN's.
    pub fn new(problem: Problem, output: Role, tag: &str) -> Self {
        let mut case = Self {
            problem,
            output,
            descs: HashMap::new(),
            is_training: false,
            post_ops: Vec::new(),
            threads: 2,
            poison: None,
        };
        case.set(Src(0), F32, tag);
        case.set(Dst, F32, tag);
        if case.is_product() {
            case.set(Weights, F32, "any");
        }
        case
    }

    pub fn set(&mut self, role: Role, data_type: DataType, tag: &str) {
        self.set_desc(role, typed(&self.dims(role), data_type, tag));
    }

    fn set_desc(&mut self, role: Role, desc: MemoryDesc) {
        let gradient = match role {
            Src(_) => DiffSrc,
            Dst => DiffDst,
            Weights => DiffWeights,
            _ => role,
        };
        self.descs.extend([(role, desc.clone()), (gradient, desc)]);
    }

    /// A primitive may have tensors that the operator lacks, which are like others.
    fn operand(&self, role: Role) -> Operand {
        let like = match role {
            Shift | DiffShift => SCALE,
            Mean | Variance => MEAN_SQUARE,
            _ => Y,
        };
        let found = self.problem.tensor(name_of(role)).or_else(|| self.problem.tensor(like));
        Operand { name: name_of(role), ..found.unwrap() }
    }

    fn dims(&self, role: Role) -> Vec<usize> {
        let dims = self.operand(role).dims;
        match (role, &self.problem.op) {
            (Weights, Op::Convolution(layer)) if layer.groups > 1 => {
                [&[layer.groups, dims[0] / layer.groups], &dims[1..]].concat()
            }
            _ => dims,
        }
    }

    fn is_product(&self) -> bool {
        matches!(self.problem.op, Op::Matmul(_) | Op::Convolution(_))
    }

    fn data_type(&self) -> DataType {
        self.descs[&Src(0)].data_type()
    }

    fn family(&self) -> &'static str {
        match (&self.problem.op, self.output) {
            (Op::Convolution(_), Dst) => "convolution",
            (Op::Convolution(_), DiffSrc) => "convolution backward data",
            (Op::Convolution(_), _) => "convolution backward weights",
            (Op::Pooling(_), Dst) => "pooling",
            (Op::Pooling(_), _) => "pooling backward",
            (Op::Norm(_), Dst) => "normalization",
            (Op::Norm(_), _) => "normalization backward",
            (Op::Reduce(_), _) => "reduction",
            _ => "matmul",
        }
    }

    pub fn operation(&self) -> Operation {
        let (x, y, w, bias) = (
            &self.descs[&Src(0)],
            &self.descs[&Dst],
            self.descs.get(&Weights),
            self.descs.get(&Bias),
        );
        let slides = self.problem.op.slides();
        let each = |size: fn(&Slide) -> usize| Vec::from_iter(slides.iter().map(size));
        let window = Window::default()
            .stride(&each(|slide| slide.stride))
            .dilation(&each(|slide| slide.dilation))
            .padding(&each(|slide| slide.before))
            .end_padding(&each(|slide| slide.after));
        let operation = match &self.problem.op {
            Op::Convolution(_) => match self.output {
                Dst => Operation::convolution_forward(x, w.unwrap(), bias, y, window),
                DiffSrc => Operation::convolution_backward_data(y, w.unwrap(), x, window),
                _ => Operation::convolution_backward_weights(x, y, w.unwrap(), bias, window),
            },
            Op::Pooling(PoolingOp { pool, kernel, .. }) => {
                let algorithm = match pool {
                    Pool::Max => PoolingAlgorithm::Max,
                    Pool::AverageWithPadding => PoolingAlgorithm::AverageWithPadding,
                    Pool::AverageWithoutPadding => PoolingAlgorithm::AverageWithoutPadding,
                };
                match self.output {
                    Dst if self.is_training => {
                        Operation::pooling_forward_training(algorithm, x, y, kernel, window)
                    }
                    Dst => Operation::pooling_forward(algorithm, x, y, kernel, window),
                    _ => Operation::pooling_backward(algorithm, y, x, kernel, window),
                }
            }
            Op::Norm(norm) => {
                let mut settings = match norm.over {
                    Over::Batch => Normalization::batch(norm.epsilon as f32),
                    Over::Layer(_) => Normalization::layer(norm.epsilon as f32),
                    Over::Rms(_) => Normalization::rms(norm.epsilon as f32),
                    other => panic!("no primitive is drawn for {other:?}"),
                };
                let has = |role| self.descs.contains_key(&role);
                settings = if has(Scale) { settings.scale() } else { settings };
                settings = if has(Shift) { settings.shift() } else { settings };
                settings = if self.is_training { settings.training() } else { settings };
                settings = if norm.is_frozen { settings.given_statistics() } else { settings };
                match self.output {
                    Dst => Operation::normalization_forward(settings, x, y),
                    _ => Operation::normalization_backward(settings, x, y, x),
                }
            }
            Op::Reduce(reduce) => {
                let function = match reduce.fold {
                    Fold::Sum => Reduction::Sum,
                    Fold::Mean => Reduction::Mean,
                    Fold::Max => Reduction::Max,
                    Fold::Min => Reduction::Min,
                    Fold::Product => Reduction::Product,
                    other => panic!("no primitive is drawn for {other:?}"),
                };
                Operation::reduction(function, x, y)
            }
            _ => Operation::matmul(x, w.unwrap(), bias, y),
        };
        operation.attributes(
            self.post_ops.iter().cloned().fold(Attributes::default(), Attributes::post_op),
        )
    }

    fn primitive(&self) -> Result<Primitive> {
        create(&self.operation(), self.threads, self)
    }

    /// Panics unless the operation is accepted, and right.
    #[track_caller]
    pub fn check(&self) -> PrimitiveDesc {
        self.try_check().unwrap_or_else(|error| panic!("{self:?} was refused: {error}"))
    }

    /// Panics if the operation is accepted, but wrong.
    pub fn try_check(&self) -> Result<PrimitiveDesc> {
        let primitive = self.primitive()?;
        println!("on {}", primitive.desc().implementation());
        let ((reads, writes), mut random) = (self.roles(primitive.desc()), Random::seeded(1));
        // The gradient of a pooling does not read x, but follows from it.
        let mut inputs = Arrays::new();
        for role in reads.iter().copied().chain([Src(0)]) {
            let mut operand = self.operand(role);
            if matches!(role, Role::PostOp(_) | Bias) {
                operand.dims = primitive.desc().desc(role).unwrap().dims().to_vec();
            }
            inputs.insert(operand.name, self.problem.draw(&operand, &mut random));
        }
        self.poison.inspect(|poison| poison.put_into(&mut inputs));
        let expected = Vec::from_iter(writes.iter().map(|&role| self.expected(role, &inputs)));

        let mut workspace = primitive.desc().desc(Workspace).map(Memory::zeros).transpose()?;
        if workspace.is_some() && self.output != Dst {
            let mut forward = Self { output: Dst, is_training: true, ..self.clone() };
            forward.set_desc(Src(0), primitive.desc().desc(DiffSrc).unwrap().clone());
            let y = self.expected(Dst, &inputs);
            forward.run(&forward.primitive()?, Edge::End, &inputs, &[y], workspace.as_mut());
        }
        for edge in [Edge::End, Edge::Start] {
            self.run(&primitive, edge, &inputs, &expected, workspace.as_mut());
        }
        Ok(primitive.desc().clone())
    }

    fn expected(&self, role: Role, inputs: &Arrays) -> Expected {
        let (operand, Problem { op, dims }) = (self.operand(role), &self.problem);
        let old = self.problem.draw(&operand, &mut Random::seeded(2));
        let mut result =
            Array { values: op.reference(dims, operand.name, inputs), dims: operand.dims };
        // Only as a primitive does a matmul have a bias.
        if let (Op::Matmul(_), Some(bias)) = (op, inputs.get(&BIAS)) {
            zip(&mut result.values, bias.spread(&result.dims)).for_each(|(y, bias)| *y += bias);
        }
        Expected { role, old, result }
    }

    /// The inputs and the outputs, without the workspace.
    fn roles(&self, desc: &PrimitiveDesc) -> (Vec<Role>, Vec<Role>) {
        let all = ROLES.map(|(role, _)| role).into_iter();
        let all = all.chain((0..self.post_ops.len()).map(Role::PostOp));
        let finds_statistics =
            self.output == Dst && matches!(self.problem.op, Op::Norm(norm) if !norm.is_frozen);
        all.filter(|&role| desc.desc(role).is_some()).partition(|role| match role {
            Mean | Variance => !finds_statistics,
            Dst | DiffSrc | DiffWeights | DiffBias | DiffScale | DiffShift => false,
            _ => true,
        })
    }

    fn run(
        &self,
        primitive: &Primitive,
        edge: Edge,
        inputs: &Arrays,
        outputs: &[Expected],
        workspace: Option<&mut Memory>,
    ) {
        let tensor = |role, array: &Array| {
            let mut values = array.values.iter();
            Tensor::new(primitive.desc().desc(role).unwrap(), edge, || *values.next().unwrap())
        };
        let input = |role| (role, tensor(role, &inputs[&name_of(role)]));
        let mut read = Vec::from_iter(self.roles(primitive.desc()).0.into_iter().map(input));
        read.iter_mut().for_each(|(_, tensor)| tensor.buffer.freeze());
        let mut written =
            Vec::from_iter(outputs.iter().map(|it| (it.role, tensor(it.role, &it.old))));

        let sources = Vec::from_iter(read.iter().map(|(role, tensor)| (*role, tensor.memory())));
        let mut destinations =
            Vec::from_iter(written.iter_mut().map(|(role, tensor)| (*role, tensor.memory_mut())));
        let arguments = (sources.iter().map(|(role, memory)| Argument::input(*role, memory)))
            .chain(destinations.iter_mut().map(|(role, memory)| Argument::output(*role, memory)))
            .chain(workspace.map(|memory| match self.output {
                Dst => Argument::output(Workspace, memory),
                _ => Argument::input(Workspace, memory),
            }));
        let context = format_args!("{:?}, {self:?}", primitive.desc());
        assert_eq!(primitive.execute(&mut stream(), arguments), Ok(()), "{context}");

        for (Expected { role, old, result }, (_, tensor)) in outputs.iter().zip(&written) {
            let (mut found, post_ops) =
                (tensor.values().into_iter(), if *role == Dst { &self.post_ops[..] } else { &[] });
            let name = name_of(*role);
            let is_exact =
                self.is_product() && post_ops.is_empty() && tensor.desc.data_type() == F32;
            for_each_index(&result.dims, |index| {
                let operand = |step| inputs[&name_of(Role::PostOp(step))].at(index);
                let (found, result) = (found.next().unwrap(), result.at(index));
                let agrees = match self.poison {
                    Some(it) if it.meets_padding(&self.problem, name, index, found) => true,
                    Some(_) if !result.is_finite() => is_same(found, result),
                    _ if is_exact => found == result,
                    _ => Bounds::exactly(result)
                        .after(post_ops, old.at(index), operand)
                        .admits(found, tensor.desc.data_type()),
                };
                assert!(agrees, "{role} at {index:?} is {found}, from {result}: {context}");
            });
            assert_eq!(tensor.stray_write(), None, "stray write in {role}: {context}");
        }
    }
}
