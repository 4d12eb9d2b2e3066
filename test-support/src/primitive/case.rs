//! One operation, run between guard pages and compared with the reference.

use onednn::primitive::{
    Argument, Attributes, Binary, Eltwise, MemoryDesc, Operation, PostOp, Primitive, PrimitiveDesc,
    Role, SoftmaxAlgorithm,
};
use onednn::{DataType, Result};
use onednn_catalog::Random;
use onednn_catalog::array::{Array, for_each_index, sum_to};

use super::bounds::Bounds;
use super::tensor::Tensor;
use super::{create, is_integer, reference, stream};
use crate::guarded::Edge;

/// What a trip through `f32` changes: denormals, -0, signalling NaNs in `bf16` and `f16`, `i32::MAX`.
const FRAGILE_BITS: [u32; 6] = [1, 127, 0x8000, 0x7f81, 0x7c01, 0x7fff_ffff];

#[derive(Clone, Debug)]
pub enum Op {
    Softmax(SoftmaxAlgorithm, usize),
    SoftmaxBackward(SoftmaxAlgorithm, usize),
    Eltwise(Eltwise),
    EltwiseBackward(Eltwise),
    EltwiseBackwardFromDst(Eltwise),
    Prelu,
    PreluBackward,
    Binary(Binary),
    Select,
    Concat(usize),
    Sum(Vec<f32>),
    Reorder,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub op: Op,
    /// In the order of the constructor's parameters.
    pub tensors: Vec<MemoryDesc>,
    pub post_ops: Vec<PostOp>,
    pub scales: Vec<Role>,
    pub threads: usize,
}

impl Op {
    pub fn family(&self) -> &'static str {
        match self {
            Self::Softmax(..) => "softmax",
            Self::SoftmaxBackward(..) => "softmax backward",
            Self::Eltwise(_) => "eltwise",
            Self::EltwiseBackward(_) => "eltwise backward",
            Self::EltwiseBackwardFromDst(_) => "eltwise backward from dst",
            Self::Prelu => "prelu",
            Self::PreluBackward => "prelu backward",
            Self::Binary(_) => "binary",
            Self::Select => "select",
            Self::Concat(_) => "concat",
            Self::Sum(_) => "sum",
            Self::Reorder => "reorder",
        }
    }

    pub fn on<'a>(self, tensors: impl IntoIterator<Item = &'a MemoryDesc>) -> Case {
        Case {
            op: self,
            tensors: tensors.into_iter().cloned().collect(),
            post_ops: Vec::new(),
            scales: Vec::new(),
            threads: 2,
        }
    }
}

impl Case {
    pub fn then(mut self, post_op: PostOp) -> Self {
        self.post_ops.push(post_op);
        self
    }

    pub fn scaled(mut self, role: Role) -> Self {
        self.scales.push(role);
        self
    }

    pub fn operation(&self) -> Operation {
        let (t, (dst, srcs)) = (&self.tensors, self.tensors.split_last().unwrap());
        let operation = match self.op {
            Op::Softmax(kind, axis) => Operation::softmax_forward(kind, &t[0], dst, axis),
            Op::SoftmaxBackward(kind, axis) => {
                Operation::softmax_backward(kind, &t[0], &t[1], dst, axis)
            }
            Op::Eltwise(f) => Operation::eltwise_forward(f, &t[0], dst),
            Op::EltwiseBackward(f) => Operation::eltwise_backward(f, &t[0], &t[1], dst),
            Op::EltwiseBackwardFromDst(f) => {
                Operation::eltwise_backward_from_dst(f, &t[0], &t[1], dst)
            }
            Op::Prelu => Operation::prelu_forward(&t[0], &t[1], dst),
            Op::PreluBackward => Operation::prelu_backward(&t[0], &t[1], &t[2], &t[3], &t[4]),
            Op::Binary(f) => Operation::binary(f, &t[0], &t[1], dst),
            Op::Select => Operation::select(&t[0], &t[1], &t[2], dst),
            Op::Concat(axis) => Operation::concat(srcs, dst, axis),
            Op::Sum(ref scales) => Operation::sum(srcs, scales, dst),
            Op::Reorder => Operation::reorder(&t[0], dst),
        };
        let post_ops = self.post_ops.iter().cloned();
        let attributes = post_ops.fold(Attributes::default(), Attributes::post_op);
        operation.attributes(self.scales.iter().fold(attributes, |all, role| match role {
            Role::SrcScale(index) => all.src_scale(*index),
            _ => all.dst_scale(),
        }))
    }

    /// The inputs, the outputs, and the input that may be overwritten.
    pub fn roles(&self) -> (Vec<Role>, Vec<Role>, Option<Role>) {
        use Role::*;
        let mut inputs = Vec::from_iter((0..self.tensors.len() - 1).map(Src));
        let (mut outputs, mut in_place) = (vec![Dst], None);
        match self.op {
            Op::SoftmaxBackward(..) | Op::EltwiseBackwardFromDst(_) => {
                (inputs, outputs, in_place) = (vec![Dst, DiffDst], vec![DiffSrc], Some(DiffDst));
            }
            Op::EltwiseBackward(_) => {
                (inputs, outputs, in_place) = (vec![Src(0), DiffDst], vec![DiffSrc], Some(DiffDst));
            }
            Op::Prelu => inputs = vec![Src(0), Weights],
            Op::PreluBackward => {
                (inputs, outputs) = (vec![Src(0), Weights, DiffDst], vec![DiffSrc, DiffWeights]);
            }
            Op::Concat(_) | Op::Reorder => {}
            _ => in_place = Some(Src(0)),
        }
        let is_binary = |index: &usize| matches!(self.post_ops[*index], self::PostOp::Binary(..));
        inputs.extend((0..self.post_ops.len()).filter(is_binary).map(PostOp));
        inputs.extend(&self.scales);
        (inputs, outputs, in_place)
    }

    /// Panics unless the operation is accepted, and right.
    #[track_caller]
    pub fn check(&self) -> PrimitiveDesc {
        self.try_check().unwrap_or_else(|error| panic!("{self:?} was refused: {error}"))
    }

    /// Panics if the operation is accepted, but wrong. Runs in place too, where that is allowed.
    pub fn try_check(&self) -> Result<PrimitiveDesc> {
        let primitive = self.primitive()?;
        self.check_results(&primitive);
        Ok(primitive.desc().clone())
    }

    pub fn primitive(&self) -> Result<Primitive> {
        create(&self.operation(), self.threads, self)
    }

    pub fn check_results(&self, primitive: &Primitive) {
        let mut expected = None;
        self.run(primitive, Edge::End, None, &mut expected);
        self.run(primitive, Edge::Start, None, &mut expected);
        let (desc, (_, outputs, in_place)) = (primitive.desc(), self.roles());
        if let Some(input) = in_place.filter(|&input| desc.desc(input) == desc.desc(outputs[0])) {
            self.run(primitive, Edge::End, Some(input), &mut None);
        }
    }

    /// Fills in `expected` if there is none. It holds for either edge.
    fn run(
        &self,
        primitive: &Primitive,
        edge: Edge,
        in_place: Option<Role>,
        expected: &mut Option<Vec<Vec<Bounds>>>,
    ) {
        let (input_roles, output_roles, _) = self.roles();
        let make = |&role: &Role, seed| self.tensor(role, primitive.desc(), edge, seed);
        let mut inputs = Vec::from_iter(input_roles.iter().zip(1..).map(|(r, seed)| make(r, seed)));
        let mut outputs = Vec::from_iter(output_roles.iter().map(|role| match in_place {
            Some(input) => make(&input, 1 + position(&input_roles, input).unwrap() as u64),
            None => make(role, 0),
        }));
        let expected =
            expected.get_or_insert_with(|| self.expected(&input_roles, &inputs, &outputs[0]));
        if let Op::EltwiseBackwardFromDst(function) = self.op {
            let mut values = inputs[0].values().into_iter();
            let result = || reference::eltwise(function, values.next().unwrap());
            inputs[0] = Tensor::new(&inputs[0].desc, edge, result);
        }
        inputs.iter_mut().for_each(|input| input.buffer.freeze());

        let read = Vec::from_iter(inputs.iter().map(Tensor::memory));
        let mut written = Vec::from_iter(outputs.iter_mut().map(Tensor::memory_mut));
        let reads = (input_roles.iter().zip(&read))
            .filter(|(role, _)| Some(**role) != in_place)
            .map(|(&role, memory)| Argument::input(role, memory));
        let writes =
            (output_roles.iter().zip(&mut written)).map(|(&role, memory)| match in_place {
                Some(input) => Argument::in_place(input, memory),
                None => Argument::output(role, memory),
            });
        let outcome = primitive.execute(&mut stream(), writes.chain(reads));

        let name = primitive.desc().implementation();
        let context = format_args!("{name}, in place on {in_place:?}, {self:?}");
        assert_eq!(outcome, Ok(()), "{context}");
        for (output, expected) in outputs.iter().zip(expected) {
            let (found, copies_bits) = (self.observed(output), self.copies_bits());
            for (at, (found, expected)) in found.into_iter().zip(expected).enumerate() {
                let agrees = match copies_bits {
                    true => found == expected.low,
                    false => expected.admits(found, output.desc.data_type()),
                };
                assert!(agrees, "element {at} is {found}, not {expected:?}: {context}");
            }
            assert_eq!(output.stray_write(), None, "stray write: {context}");
        }
    }

    /// Values that avoid each function's kinks and poles.
    fn tensor(&self, role: Role, desc: &PrimitiveDesc, edge: Edge, seed: u64) -> Tensor {
        let (desc, mut random) = (desc.desc(role).unwrap(), Random::seeded(seed));
        let is_positive = desc.data_type() == DataType::U8
            || match self.op {
                Op::Eltwise(f) | Op::EltwiseBackward(f) | Op::EltwiseBackwardFromDst(f) => {
                    reference::needs_positive_input(f)
                }
                _ => false,
            };
        if self.copies_bits() {
            let mut tensor = Tensor::new(desc, edge, || 0.0);
            tensor.set_bits(|| match random.one_in(2) {
                true => random.pick(&FRAGILE_BITS),
                false => random.below(1 << 32) as u32,
            });
            return tensor;
        }
        let may_be_vast = matches!(role, Role::Src(_)) && self.takes_vast_sources();
        Tensor::new(desc, edge, || {
            let sign = if is_positive || random.one_in(2) { 1.0 } else { -1.0 };
            match (role, desc.data_type()) {
                (Role::SrcScale(_), _) if self.overflows() => random.pick(&[0.5, 2.0, 4096.0]),
                (Role::SrcScale(_) | Role::DstScale, _) => random.pick(&[0.25, 0.5, 2.0]),
                (Role::Src(2), _) if matches!(self.op, Op::Select) => random.pick(&[0.0, sign]),
                // Past the ends of the byte types, and of the 16 bits that conversions go through.
                _ if self.only_copies() && random.one_in(8) => sign * random.pick(&[200.0, 4e4]),
                // An integer source takes the end of its range in place of what lies past it.
                _ if may_be_vast && random.one_in(8) => {
                    let beyond = if self.only_copies() { f64::INFINITY } else { 3e9 };
                    let vast = sign * random.pick(&[f64::from(1 << 29), 3e9, beyond]);
                    let is_narrow = desc.data_type() == DataType::F16 && vast.is_finite();
                    if is_narrow { sign * 4e4 } else { vast }
                }
                (_, DataType::I8 | DataType::U8 | DataType::I32) => {
                    sign * (1 + random.below(5)) as f64
                }
                _ => sign * (1 + 2 * random.below(24)) as f64 / 16.0,
            }
        })
    }

    /// Whether the results are integers, which are given cause to saturate.
    fn overflows(&self) -> bool {
        is_integer(self.tensors[self.tensors.len() - 1].data_type())
    }

    /// Not where an exponential would overflow, or where terms could cancel all their digits.
    fn takes_vast_sources(&self) -> bool {
        let is_simple = |post_op: &PostOp| match post_op {
            PostOp::Eltwise(function) => {
                matches!(
                    function,
                    Eltwise::Relu { .. } | Eltwise::Clip { .. } | Eltwise::Linear { .. }
                )
            }
            _ => true,
        };
        let keeps_digits = match &self.op {
            Op::Softmax(..) | Op::SoftmaxBackward(..) | Op::PreluBackward => false,
            Op::Sum(scales) => scales.len() <= 2,
            _ => true,
        };
        self.overflows() && keeps_digits && self.post_ops.iter().all(is_simple)
    }

    fn only_copies(&self) -> bool {
        matches!(self.op, Op::Reorder | Op::Concat(_))
            && self.post_ops.is_empty()
            && self.scales.is_empty()
    }

    /// A copy within one type keeps every bit, except that one of `f32` may lose the sign of a zero.
    fn copies_bits(&self) -> bool {
        let data_type = self.tensors[0].data_type();
        self.only_copies()
            && data_type != DataType::F32
            && self.tensors.iter().all(|desc| desc.data_type() == data_type)
    }

    /// The elements as a primitive sees them: as bits, or rounded to `f32`.
    fn observed(&self, tensor: &Tensor) -> Vec<f64> {
        match self.copies_bits() {
            true => tensor.bits().into_iter().map(f64::from).collect(),
            false => tensor.values().into_iter().map(|value| f64::from(value as f32)).collect(),
        }
    }

    fn expected(&self, roles: &[Role], inputs: &[Tensor], output: &Tensor) -> Vec<Vec<Bounds>> {
        let scale = |role| position(roles, role).map_or(1.0, |at| inputs[at].values()[0]);
        let values = |tensor: &Tensor, scale: f64| Array {
            dims: tensor.desc.dims().to_vec(),
            values: self.observed(tensor).iter().map(|value| value * scale).collect(),
        };
        // Softmax alone applies its source's scale to the result.
        let is_softmax = matches!(self.op, Op::Softmax(..));
        let late_scale = if is_softmax { scale(Role::SrcScale(0)) } else { 1.0 };
        let inputs = Vec::from_iter(roles.iter().zip(inputs).map(|(role, tensor)| match role {
            Role::Src(index) if !is_softmax => values(tensor, scale(Role::SrcScale(*index))),
            _ => values(tensor, 1.0),
        }));
        let (old, dst_scale) = (values(output, 1.0), scale(Role::DstScale));

        let results = reference::output(self, &inputs, &old.dims);
        let element = |index: &[usize]| {
            let mut result = late_scale * results.at(index);
            if self.only_copies() {
                // An infinity saturates as any vast number does.
                result = result.clamp(-1e30, 1e30);
            }
            let operand = |step| inputs[position(roles, Role::PostOp(step)).unwrap()].at(index);
            let bounds = Bounds::exactly(result).after(&self.post_ops, old.at(index), operand);
            bounds.map(|x| x / dst_scale)
        };
        let mut expected = vec![Vec::new()];
        for_each_index(&old.dims, |index| expected[0].push(element(index)));
        if let (Op::PreluBackward, [src, weights, diff_dst]) = (&self.op, &inputs[..]) {
            let terms = src.iter().zip(diff_dst.iter()).map(|(x, dy)| x.min(0.0) * dy);
            expected.push(
                sum_to(&weights.dims, &src.dims, terms).into_iter().map(Bounds::exactly).collect(),
            );
        }
        expected
    }
}

fn position(roles: &[Role], role: Role) -> Option<usize> {
    roles.iter().position(|&other| other == role)
}
