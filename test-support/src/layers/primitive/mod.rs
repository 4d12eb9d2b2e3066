//! A layer as one primitive, run between guard pages and compared with the reference.

mod random;

use std::collections::HashMap;

use onednn::DataType::{self, F32};
use onednn::primitive::Role::{self, *};
use onednn::primitive::{
    Argument, Attributes, Memory, MemoryDesc, Normalization, Operation, PostOp, Primitive,
    PrimitiveDesc,
};
use onednn::{Context, Error, Result};

use super::generator::Scope;
use super::poison::{Poison, is_same};
use super::problem::{Inputs, Layer, Over, Problem, Slide};
use crate::array::{Array, for_each_index};
use crate::guarded::Edge;
use crate::primitive::bounds::Bounds;
use crate::primitive::tensor::Tensor;
use crate::primitive::{stream, typed};
use crate::random::Random;
use crate::seeds::Tally;

/// A type that the CPU lacks counts for neither, since only the one-call API goes by way of f32.
pub fn layer_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    is_refused_or_right(&LayerCase::random(random, Scope::Primitive), tally);
}

/// The same for matmul and convolution alone. A case that runs reference code is drawn again, a few times.
pub fn product_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    let mut case = LayerCase::random(random, Scope::Product);
    for _ in 0..8 {
        println!("{case:?}");
        let primitive = case.primitive(&case.operation());
        if primitive.is_ok_and(|it| !it.desc().implementation().starts_with("ref")) {
            break;
        }
        case = LayerCase::random(random, Scope::Product);
    }
    is_refused_or_right(&case, tally);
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
    tally.record(case.family(), case.primitive(&case.operation()).is_ok());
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
        if case.problem.is_product() {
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

    fn dims(&self, role: Role) -> Vec<usize> {
        let dims = self.problem.given_dims(role);
        match (role, &self.problem.layer) {
            (Weights, &Layer::Convolution { groups, .. }) if groups > 1 => {
                [&[groups, dims[0] / groups], &dims[1..]].concat()
            }
            _ => dims,
        }
    }

    fn data_type(&self) -> DataType {
        self.descs[&Src(0)].data_type()
    }

    fn family(&self) -> &'static str {
        match (&self.problem.layer, self.output) {
            (Layer::Convolution { .. }, Dst) => "convolution",
            (Layer::Convolution { .. }, DiffSrc) => "convolution backward data",
            (Layer::Convolution { .. }, _) => "convolution backward weights",
            (Layer::Pooling { .. }, Dst) => "pooling",
            (Layer::Pooling { .. }, _) => "pooling backward",
            (Layer::Norm { .. }, Dst) => "normalization",
            (Layer::Norm { .. }, _) => "normalization backward",
            (Layer::Reduce(_), _) => "reduction",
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
        let operation = match (&self.problem.layer, self.output) {
            (Layer::Convolution { slides, .. }, output) => {
                match (w.unwrap(), Slide::window(slides)) {
                    (w, window) if output == Dst => {
                        Operation::convolution_forward(x, w, bias, y, window)
                    }
                    (w, window) if output == DiffSrc => {
                        Operation::convolution_backward_data(y, w, x, window)
                    }
                    (w, window) => Operation::convolution_backward_weights(x, y, w, bias, window),
                }
            }
            (&Layer::Pooling { algorithm, ref slides }, output) => {
                match (&Slide::lists(slides)[0], Slide::window(slides)) {
                    (kernel, window) if output != Dst => {
                        Operation::pooling_backward(algorithm, y, x, kernel, window)
                    }
                    (kernel, window) if self.is_training => {
                        Operation::pooling_forward_training(algorithm, x, y, kernel, window)
                    }
                    (kernel, window) => Operation::pooling_forward(algorithm, x, y, kernel, window),
                }
            }
            (&Layer::Norm { over, epsilon, is_frozen }, output) => {
                let mut settings = match over {
                    Over::Batch => Normalization::batch(epsilon as f32),
                    Over::Layer(_) => Normalization::layer(epsilon as f32),
                    Over::Rms(_) => Normalization::rms(epsilon as f32),
                };
                settings =
                    if self.descs.contains_key(&Scale) { settings.scale() } else { settings };
                settings =
                    if self.descs.contains_key(&Shift) { settings.shift() } else { settings };
                settings = if self.is_training { settings.training() } else { settings };
                settings = if is_frozen { settings.given_statistics() } else { settings };
                match output {
                    Dst => Operation::normalization_forward(settings, x, y),
                    _ => Operation::normalization_backward(settings, x, y, x),
                }
            }
            (&Layer::Reduce(function), _) => Operation::reduction(function, x, y),
            _ => Operation::matmul(x, w.unwrap(), bias, y),
        };
        operation.attributes(
            self.post_ops.iter().cloned().fold(Attributes::default(), Attributes::post_op),
        )
    }

    /// Panics if oneDNN fails where no check of ours foresaw it.
    fn primitive(&self, operation: &Operation) -> Result<Primitive> {
        let primitive = Context::builder().threads(self.threads).build()?.primitive(operation);
        primitive.inspect_err(|error| {
            assert!(!matches!(error, Error::Library { .. }), "{error}: {self:?}")
        })
    }

    /// Panics unless the operation is accepted, and right.
    #[track_caller]
    pub fn check(&self) -> PrimitiveDesc {
        self.try_check().unwrap_or_else(|error| panic!("{self:?} was refused: {error}"))
    }

    /// Panics if the operation is accepted, but wrong.
    pub fn try_check(&self) -> Result<PrimitiveDesc> {
        let primitive = self.primitive(&self.operation())?;
        println!("on {}", primitive.desc().implementation());
        let ((reads, writes), mut random) = (self.roles(primitive.desc()), Random::seeded(1));
        // The gradient of a pooling does not read x, but follows from it.
        let mut inputs = Inputs::new();
        for role in reads.iter().copied().chain([Src(0)]) {
            let dims = match (role, &self.problem.layer) {
                (Role::PostOp(_), _) | (Bias, Layer::Matmul(_)) => {
                    primitive.desc().desc(role).unwrap().dims().to_vec()
                }
                _ => self.problem.dims(role),
            };
            inputs.insert(role, self.problem.values(role, &dims, &mut random));
        }
        self.poison.inspect(|poison| poison.put_into(&mut inputs));
        let old =
            |role| self.problem.values(role, &self.problem.dims(role), &mut Random::seeded(2));
        let expected = Vec::from_iter(
            writes.iter().map(|&role| (role, old(role), self.problem.result(role, &inputs))),
        );

        let mut workspace = primitive.desc().desc(Workspace).map(Memory::zeros).transpose()?;
        if workspace.is_some() && self.output != Dst {
            let mut forward = Self { output: Dst, is_training: true, ..self.clone() };
            forward.set_desc(Src(0), primitive.desc().desc(DiffSrc).unwrap().clone());
            let y = [(Dst, old(Dst), self.problem.result(Dst, &inputs))];
            forward.run(
                &forward.primitive(&forward.operation())?,
                Edge::End,
                &inputs,
                &y,
                workspace.as_mut(),
            );
        }
        for edge in [Edge::End, Edge::Start] {
            self.run(&primitive, edge, &inputs, &expected, workspace.as_mut());
        }
        Ok(primitive.desc().clone())
    }

    /// The inputs and the outputs, without the workspace.
    fn roles(&self, desc: &PrimitiveDesc) -> (Vec<Role>, Vec<Role>) {
        let all = [
            Src(0),
            Weights,
            Bias,
            Scale,
            Shift,
            Mean,
            Variance,
            DiffDst,
            Dst,
            DiffSrc,
            DiffWeights,
            DiffBias,
            DiffScale,
            DiffShift,
        ];
        let all = all.into_iter().chain((0..self.post_ops.len()).map(Role::PostOp));
        let finds_statistics = self.output == Dst
            && matches!(self.problem.layer, Layer::Norm { is_frozen: false, .. });
        all.filter(|&role| desc.desc(role).is_some()).partition(|role| match role {
            Mean | Variance => !finds_statistics,
            Dst | DiffSrc | DiffWeights | DiffBias | DiffScale | DiffShift => false,
            _ => true,
        })
    }

    /// Each output comes with its old values and its result.
    fn run(
        &self,
        primitive: &Primitive,
        edge: Edge,
        inputs: &Inputs,
        outputs: &[(Role, Array, Array)],
        workspace: Option<&mut Memory>,
    ) {
        let tensor = |role, array: &Array| {
            let mut values = array.values.iter();
            Tensor::new(primitive.desc().desc(role).unwrap(), edge, || *values.next().unwrap())
        };
        let mut read = Vec::from_iter(
            self.roles(primitive.desc())
                .0
                .into_iter()
                .map(|role| (role, tensor(role, &inputs[&role]))),
        );
        read.iter_mut().for_each(|(_, tensor)| tensor.buffer.freeze());
        let mut written =
            Vec::from_iter(outputs.iter().map(|(role, old, _)| (*role, tensor(*role, old))));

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

        for ((role, old, result), (_, tensor)) in outputs.iter().zip(&written) {
            let (mut found, post_ops) =
                (tensor.values().into_iter(), if *role == Dst { &self.post_ops[..] } else { &[] });
            let is_exact =
                self.problem.is_product() && post_ops.is_empty() && tensor.desc.data_type() == F32;
            for_each_index(&result.dims, |index| {
                let operand = |step| inputs[&Role::PostOp(step)].at(index);
                let (found, result) = (found.next().unwrap(), result.at(index));
                let agrees = match self.poison {
                    Some(poison) if poison.meets_padding(&self.problem, *role, index, found) => {
                        true
                    }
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
