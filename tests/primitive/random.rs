//! Random operations, valid or not: each is refused, or right and within its buffers.

use std::env;

use onednn::DataType::{self, Bf16, F16, F32, I8, I32, U8};
use onednn::primitive::{Eltwise, MemoryDesc, PostOp, Role, Softmax};

use crate::support::case::{Case, Op};
use crate::support::reference::{BINARY, ELTWISE};
use crate::support::{Random, typed};

#[rustfmt::skip]
const BLOCKED_TAGS: [&[&str]; 7] = [
    &[],
    &[],
    &["Ab4a", "Ab8a", "BA8b8a", "AB16b16a", "BA16a16b"],
    &["aBc8b", "aBc8b", "aBc16b", "aBc4b", "aBc32b", "Abc16a", "Acb8a", "ABc8a8b", "ABc8b16a2b"],
    &["aBcd8b", "aBcd8b", "aBcd16b", "aBcd4b", "Abcd8a", "Acdb16a", "ABcd8b8a", "aBCd8c8b"],
    &["aBcde8b", "aBcde16b", "Abcde16a", "ABcde4a4b"],
    &["aBcdef16b", "aBCdef8c8b", "aBcdef4b"],
];

/// A recipe for a layout, which several tensors of one case can share.
#[derive(Clone)]
enum Style {
    Tag(String),
    /// The axes from the innermost, each with a gap before its next element.
    Gapped(Vec<(usize, usize)>),
    Broadcast(usize),
}

struct Generator {
    random: Random,
    dims: Vec<usize>,
    style: Style,
    data_type: DataType,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let rank = random.pick(&[1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 7, 12]);
        let mut dims = Vec::from_iter((0..rank).map(|_| Self::dim(&mut random)));
        // Kernels share out work differently once there is enough of it.
        let is_large = random.one_in(100);
        if is_large {
            dims.iter_mut().for_each(|dim| *dim *= 1 + random.below(8));
        }
        let limit = if is_large { 4e4 } else { 3e3 };
        while dims.iter().map(|&dim| dim.max(1) as f64).product::<f64>() > limit {
            let axis = random.below(rank);
            dims[axis] = dims[axis].div_ceil(2);
        }
        Self {
            style: Self::style(&mut random, rank),
            data_type: Self::data_type(&mut random),
            random,
            dims,
        }
    }

    fn dim(random: &mut Random) -> usize {
        match random.below(200) {
            0 => 0,
            1..30 => 1 + random.below(70),
            _ => random.pick(&[1, 1, 1, 2, 2, 3, 4, 5, 8, 9, 16, 17]),
        }
    }

    fn data_type(random: &mut Random) -> DataType {
        match random.one_in(4) {
            true => random.pick(&[Bf16, F16, I8, U8, I32]),
            false => F32,
        }
    }

    fn style(random: &mut Random, rank: usize) -> Style {
        let mut order = Vec::from_iter(0..rank);
        match random.below(4) {
            0 => (1..rank).for_each(|axis| order.swap(axis, random.below(axis + 1))),
            1 if rank > 2 => order[1..].rotate_left(1),
            _ => {}
        }
        match (random.below(20), BLOCKED_TAGS.get(rank)) {
            (0, _) => Style::Broadcast(random.below(rank)),
            (1..4, _) => {
                let gaps = order.into_iter().rev();
                let gaps = gaps.map(|axis| (axis, random.pick(&[0, 0, 1, 8])));
                Style::Gapped(gaps.collect())
            }
            (4..10, Some(tags)) if !tags.is_empty() => Style::Tag(random.pick(tags).to_owned()),
            _ => Style::Tag(order.iter().map(|&axis| (b'a' + axis as u8) as char).collect()),
        }
    }

    /// Mostly like the other tensors of the case, and now and then of a shape that does not fit.
    fn input(&mut self, dims: &[usize]) -> MemoryDesc {
        let (random, mut dims) = (&mut self.random, dims.to_vec());
        if random.one_in(100) {
            dims[random.below(self.dims.len())] = random.below(4);
        }
        let data_type = match random.one_in(8) {
            true => Self::data_type(random),
            false => self.data_type,
        };
        let style = match random.one_in(5) {
            true => Self::style(random, dims.len()),
            false => self.style.clone(),
        };
        let mut strides = vec![0; dims.len()];
        let steps = match style {
            Style::Tag(tag) => return typed(&dims, data_type, &tag),
            Style::Gapped(steps) => steps,
            Style::Broadcast(skipped) => {
                let axes = (0..dims.len()).rev().filter(|&axis| axis != skipped);
                axes.map(|axis| (axis, 0)).collect()
            }
        };
        steps.into_iter().fold(1, |extent, (axis, gap)| {
            strides[axis] = extent + gap;
            strides[axis] * dims[axis]
        });
        MemoryDesc::strided(&dims, data_type, &strides).unwrap()
    }

    fn full(&mut self) -> MemoryDesc {
        self.input(&self.dims.clone())
    }

    fn output(&mut self, dims: &[usize]) -> MemoryDesc {
        let desc = self.input(dims);
        match self.random.one_in(5) {
            true => typed(desc.dims(), desc.data_type(), "any"),
            false => desc,
        }
    }

    fn broadcast(&mut self) -> MemoryDesc {
        let (pattern, last) = (self.random.below(8), self.dims.len() - 1);
        let mut dims = self.dims.clone();
        for (axis, dim) in dims.iter_mut().enumerate() {
            let keeps = match pattern {
                0 => false,
                1 | 2 => true,
                3 => axis == 1,
                4 => axis == last,
                _ => self.random.one_in(2),
            };
            *dim = if keeps { *dim } else { 1 };
        }
        self.input(&dims)
    }

    fn case(&mut self) -> Case {
        let mut dims = self.dims.clone();
        let axis = self.random.below(dims.len()) + usize::from(self.random.one_in(50));
        let variant = self.random.pick(&[Softmax::Accurate, Softmax::Log]);
        let (function, count) = (self.random.pick(&ELTWISE), 1 + self.random.below(4));
        let mut tensors = vec![self.full()];
        let op = match self.random.below(16) {
            0 | 1 => Op::Softmax(variant, axis),
            2 => Op::SoftmaxBackward(variant, axis),
            3 => Op::Eltwise(function),
            4 => Op::EltwiseBackward(function),
            5 => Op::EltwiseBackwardFromDst(function),
            6 => Op::Prelu,
            7 => Op::PreluBackward,
            8..11 => Op::Binary(self.random.pick(&BINARY)),
            11 => self.random.pick(&[Op::Select, Op::Reorder]),
            12 => Op::Concat(axis),
            13 => Op::Sum((0..count).map(|_| self.random.pick(&[1.0, -0.5])).collect()),
            _ => Op::Reorder,
        };
        match op {
            Op::SoftmaxBackward(..) | Op::EltwiseBackward(_) | Op::EltwiseBackwardFromDst(_) => {
                tensors.push(self.full());
            }
            Op::Prelu => tensors.push(self.broadcast()),
            Op::PreluBackward => {
                tensors.extend([self.broadcast(), self.full(), self.output(&dims)]);
                dims = tensors[1].dims().to_vec();
            }
            Op::Binary(_) | Op::Select => {
                tensors.push(self.broadcast());
                if self.random.one_in(8) {
                    tensors.reverse();
                }
                if matches!(op, Op::Select) {
                    let data_type = std::mem::replace(&mut self.data_type, I8);
                    tensors.push(self.broadcast());
                    self.data_type = data_type;
                }
            }
            Op::Concat(axis) if axis < dims.len() => {
                for _ in 1..count {
                    let mut part = self.dims.clone();
                    part[axis] = self.random.pick(&[0, 1, 3, 8, 16, part[axis]]);
                    dims[axis] += part[axis];
                    tensors.push(self.input(&part));
                }
            }
            Op::Sum(_) => tensors.extend((1..count).map(|_| self.full())),
            _ => {}
        }
        tensors.push(self.output(&dims));
        self.with_attributes(op.on(&tensors))
    }

    fn with_attributes(&mut self, mut case: Case) -> Case {
        let odds = match case.op {
            Op::Binary(_) | Op::Select | Op::Softmax(..) => 2,
            Op::Eltwise(_) | Op::Reorder | Op::Concat(_) => 4,
            _ => 50,
        };
        // Only continuous functions: after a step, rounding could change a result by any amount.
        let (relu, shift) = (Eltwise::Relu { slope: 0.25 }, 1.0);
        let functions = [relu, Eltwise::Logistic, Eltwise::Linear { scale: -2.0, shift }];
        while self.random.one_in(odds) && case.post_ops.len() < 3 {
            case.post_ops.push(match self.random.below(4) {
                _ if matches!(case.op, Op::Reorder) => PostOp::Sum { scale: 2.0 },
                0 => PostOp::Sum { scale: 0.5 },
                1 => PostOp::Eltwise(self.random.pick(&functions)),
                _ => PostOp::Binary(self.random.pick(&BINARY[..6]), self.broadcast()),
            });
        }
        let scales = [Role::SrcScale(0), Role::SrcScale(1), Role::DstScale];
        case.scales = Vec::from_iter(scales.into_iter().filter(|_| self.random.one_in(2 * odds)));
        case
    }
}

/// `RANDOM_SEEDS=0..1000000` asks for a longer run. With `--nocapture`, the last line names a crash.
#[test]
fn a_random_operation_is_refused_or_right() {
    let seeds = env::var("RANDOM_SEEDS").unwrap_or_else(|_| "0..4000".to_owned());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let accepted = seeds.clone().filter(|&seed| {
        let case = Generator::new(seed).case();
        println!("seed {seed}: {case:?}");
        match case.try_check() {
            Err(error @ onednn::Error::Library { .. }) => panic!("no check foresaw: {error}"),
            outcome => outcome.is_ok(),
        }
    });
    let accepted = accepted.count();
    assert!(4 * accepted >= seeds.count(), "only {accepted} were accepted");
}
