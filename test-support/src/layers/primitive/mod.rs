//! A layer as one primitive, run between guard pages and compared with the reference.

mod operation;
mod random;
mod uncatalogued;

use std::collections::HashMap;
use std::iter::zip;

use onednn::DataType::{self, F32};
use onednn::Result;
use onednn::primitive::Role::{self, *};
use onednn::primitive::{Argument, Memory, MemoryDesc, PostOp, Primitive, PrimitiveDesc};
use onednn_catalog::array::{for_each_index, volume};
use onednn_catalog::name::*;
use onednn_catalog::{Array, Arrays, Op, Operand, Problem, Random, Scope, TransposedOp};

use super::poison::Poison;
use crate::guarded::Edge;
use crate::operators::is_same;
use crate::primitive::bounds::Bounds;
use crate::primitive::tensor::Tensor;
use crate::primitive::{create, stream, typed};
use crate::seeds::Tally;
pub use random::transposed;
pub use uncatalogued::Uncatalogued;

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

/// The same for a deconvolution, which is mostly drawn again if it runs reference code.
pub fn deconvolution_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    let (draws_again, scope) = (!random.one_in(8), Scope::Product);
    let mut draw = || LayerCase::random_deconvolution(random, scope);
    is_refused_or_right(&if draws_again { likely_tuned(draw) } else { draw() }, tally);
}

/// The same for group norm, resampling, LRN and shuffle. They are drawn apart, so that the seeds of the
/// others keep their cases.
pub fn further_layer_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    is_refused_or_right(&LayerCase::random_further(random, Scope::Primitive), tally);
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
    is_refused_or_created(&LayerCase::random(random, Scope::VastPrimitive), tally);
}

pub fn vast_further_layer_is_refused_or_created(random: &mut Random, tally: &mut Tally) {
    let draws = [LayerCase::random_further, LayerCase::random_deconvolution];
    let draw = random.pick(&draws);
    is_refused_or_created(&draw(random, Scope::VastPrimitive), tally);
}

fn is_refused_or_created(case: &LayerCase, tally: &mut Tally) {
    println!("{case:?}");
    let outcome = case.primitive();
    let lacks_type = outcome.as_ref().is_err_and(|error| error.to_string().contains("on this CPU"))
        && case.descs.values().any(|desc| desc.data_type() != F32);
    if !lacks_type {
        tally.record(case.family(), outcome.is_ok());
    }
}

#[derive(Clone, Debug)]
pub struct LayerCase {
    pub problem: Problem,
    /// Takes the place of the problem's operator, which then gives only the dims and the values.
    pub uncatalogued: Option<Uncatalogued>,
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
            uncatalogued: None,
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
            (Weights, Op::Transposed(TransposedOp { layer, .. })) => {
                let groups = Vec::from_iter(Some(layer.groups).filter(|&groups| groups > 1));
                [&groups, &[dims[1], dims[0] / layer.groups][..], &dims[2..]].concat()
            }
            _ => dims,
        }
    }

    /// The catalog's values in the primitive's order, which for a deconvolution's weights has the outputs first.
    fn reordered(&self, role: Role, array: Array) -> Array {
        let (Weights | DiffWeights, Op::Transposed(transposed)) = (role, &self.problem.op) else {
            return array;
        };
        let (groups, w) = (transposed.layer.groups, &array.dims);
        let (inputs, outputs, taps) = (w[0] / groups, w[1], volume(&w[2..]));
        let grouped = Array { dims: vec![groups, inputs, outputs, taps], values: array.values };
        Array::from_fn(&[groups, outputs, inputs, taps], |at| {
            grouped.at(&[at[0], at[2], at[1], at[3]])
        })
    }

    fn is_convolution(&self) -> bool {
        matches!(self.problem.op, Op::Convolution(_) | Op::Transposed(_))
    }

    fn is_product(&self) -> bool {
        matches!(self.problem.op, Op::Matmul(_)) || self.is_convolution()
    }

    fn data_type(&self) -> DataType {
        self.descs[&Src(0)].data_type()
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
        let values = match self.uncatalogued {
            Some(layer) => layer.reference(&self.dims(Dst), inputs),
            None => op.reference(dims, operand.name, inputs),
        };
        let mut result = Array { values, dims: operand.dims };
        // Only as a primitive does a matmul have a bias.
        if let (Op::Matmul(_), Some(bias)) = (op, inputs.get(&BIAS)) {
            zip(&mut result.values, bias.spread(&result.dims)).for_each(|(y, bias)| *y += bias);
        }
        Expected { role, old: self.reordered(role, old), result: self.reordered(role, result) }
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
        let input =
            |role| (role, tensor(role, &self.reordered(role, inputs[&name_of(role)].clone())));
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
