//! Random operations, valid or not, and what must hold for each. The fuzzer runs these too.

use std::sync::LazyLock;

use onednn::DataType::{self, Bf16, F16, F32, I8, I32, U8};
use onednn::primitive::{Argument, Binary, Memory, MemoryDesc, PostOp, Role, SoftmaxAlgorithm};
use onednn_catalog::Random;

use super::case::{Case, Op};
use super::reference::{BINARY, ELTWISE, FROM_DST, INTEGER_ELTWISE};
use super::tensor::Tensor;
use super::{is_integer, library_tags, stream, typed};
use crate::guarded::Edge;
use crate::seeds::Tally;

/// Runs between guard pages.
pub fn operation_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    let case = Generator::new(random).case();
    println!("{case:?}");
    // A sum zeroes scratch as large as its destination, gaps and all.
    let primitive = case.primitive().ok().filter(|made| made.desc().scratchpad_size() < 1 << 26);
    tally.record(case.op.family(), primitive.is_some());
    primitive.inspect(|primitive| case.check_results(primitive));
}

/// Only creates the primitive, since no machine holds its tensors.
pub fn vast_operation_is_refused_or_created(random: &mut Random, tally: &mut Tally) {
    let mut generator = Generator::new(random);
    for _ in 0..1 + generator.random.below(3) {
        let axis = generator.random.below(generator.dims.len());
        generator.dims[axis] = generator.random.pick(&[1 << 10, 4_099, 46_341, 1 << 16, 1_000_003]);
    }
    generator.shrink_to(1e13);
    let case = generator.case();
    println!("{case:?}");
    tally.record(case.op.family(), case.primitive().is_ok());
}

/// Spoils one argument. Every buffer is read-only, so that any write is a fault.
pub fn mismatched_argument_is_refused(random: &mut Random, tally: &mut Tally) {
    let mut generator = Generator::new(random);
    let case = generator.case();
    tally.record(case.op.family(), refuses_a_mismatch(&case, generator));
}

/// Returns false if the case is refused.
fn refuses_a_mismatch(case: &Case, mut generator: Generator) -> bool {
    let Ok(primitive) = case.primitive() else { return false };
    let (inputs, outputs, _) = case.roles();
    let expected = Vec::from_iter(inputs.iter().chain(&outputs).map(|&role| {
        (role, primitive.desc().desc(role).unwrap().clone(), outputs.contains(&role))
    }));
    let (mut given, index) = (expected.clone(), generator.random.below(expected.len()));
    let (role, desc, is_output) = &mut given[index];
    match generator.random.below(8) {
        0 => *role = generator.random.pick(&[Role::Src(1), Role::Dst, Role::PostOp(0)]),
        1 => *is_output ^= true,
        2 => drop(given.remove(index)),
        3 => given.push(expected[index].clone()),
        4 => *desc = generator.broadcast(),
        _ => {
            generator.style = Generator::style(generator.random, generator.dims.len());
            generator.data_type = Generator::data_type(generator.random);
            *desc = generator.full();
        }
    }
    if given == expected {
        given.remove(index);
    }
    let tensor = |(_, desc, _): &(_, MemoryDesc, _)| Tensor::new(desc, Edge::End, || 1.0);
    let mut tensors = Vec::from_iter(given.iter().map(tensor));
    tensors.iter_mut().for_each(|tensor| tensor.buffer.freeze());
    let mut memories: Vec<Memory> = tensors.iter_mut().map(Tensor::memory_mut).collect();
    let arguments = given.iter().zip(&mut memories).map(|(&(role, _, is_output), memory)| {
        if is_output { Argument::output(role, memory) } else { Argument::input(role, memory) }
    });
    let outcome = primitive.execute(&mut stream(), arguments);
    assert!(outcome.is_err(), "{given:?} passed for {expected:?}");
    true
}

const DATA_TYPES: [DataType; 6] = [F32, Bf16, F16, I8, U8, I32];

/// For offsets that overflow an `int`, in few elements. Windows would want memory for all of a gap.
const VAST_GAPS: [usize; 3] =
    if cfg!(windows) { [1 << 16; 3] } else { [1 << 27, 1 << 29, 1 << 31] };

#[rustfmt::skip]
const COMMON_TAGS: [&[&str]; 7] = [
    &[],
    &[],
    &["Ab4a", "Ab8a", "BA8b8a", "AB16b16a", "BA16a16b"],
    &["aBc8b", "aBc8b", "aBc16b", "aBc4b", "aBc32b", "Abc16a", "Acb8a", "ABc8a8b", "ABc8b16a2b"],
    &["aBcd8b", "aBcd8b", "aBcd16b", "aBcd4b", "Abcd8a", "Acdb16a", "ABcd8b8a", "aBCd8c8b"],
    &["aBcde8b", "aBcde16b", "Abcde16a", "ABcde4a4b"],
    &["aBcdef16b", "aBCdef8c8b", "aBcdef4b"],
];

/// All blocked tags, by rank.
static RARE_TAGS: LazyLock<[Vec<&str>; 13]> = LazyLock::new(|| {
    let mut tags = [const { Vec::new() }; 13];
    let blocked = library_tags().filter(|(name, rank)| name.len() > *rank);
    blocked.for_each(|(name, rank)| tags[rank].push(name));
    tags
});

/// A recipe for a layout, which several tensors of one case can share.
#[derive(Clone)]
struct Style {
    blocked: Option<&'static str>,
    /// The axes from the innermost, for a plain layout.
    order: Vec<usize>,
    /// What each of those axes skips before its next element. `None` repeats the element.
    gaps: Vec<Option<usize>>,
}

struct Generator<'r, 'a> {
    random: &'r mut Random<'a>,
    dims: Vec<usize>,
    style: Style,
    data_type: DataType,
    /// Most of what oneDNN takes is f32 in one layout without gaps, which chance alone seldom gives.
    is_tidy: bool,
}

impl<'r, 'a> Generator<'r, 'a> {
    fn new(random: &'r mut Random<'a>) -> Self {
        let rank = random.pick(&[1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 7, 12]);
        let mut dims = Vec::from_iter((0..rank).map(|_| Self::dim(random)));
        // Kernels take other paths for whole tiles, for much work, and for runs that leave the cache.
        let limit = match random.below(100) {
            0..10 => {
                dims.fill_with(|| random.pick(&[2, 3, 8, 8, 16]));
                3e3
            }
            10..12 => {
                dims.iter_mut().for_each(|dim| *dim *= 1 + random.below(8));
                4e4
            }
            12 => {
                dims.fill_with(|| random.pick(&[1, 1, 1, 2]));
                dims[random.below(rank)] = 4 * (2_000 + random.below(8_000)) + random.below(2);
                8e4
            }
            _ => 3e3,
        };
        let (style, data_type) = (Self::style(random, rank), Self::data_type(random));
        let mut generator = Self { is_tidy: random.one_in(2), random, dims, style, data_type };
        if generator.is_tidy {
            generator.data_type = F32;
            generator.style.gaps.fill(Some(0));
        }
        generator.shrink_to(limit);
        if generator.random.one_in(2) {
            generator.fill_blocks();
        }
        generator
    }

    /// Generated code takes few layouts with padding, and random dims nearly always have some.
    fn fill_blocks(&mut self) {
        let tag = self.style.blocked.map(|tag| tag.parse().unwrap());
        let Some(Ok(desc)) = tag.map(|tag| MemoryDesc::new(&self.dims, F32, tag)) else { return };
        if volume(desc.padded_dims()) < 4e4 {
            self.dims = desc.padded_dims().to_vec();
        }
    }

    fn shrink_to(&mut self, limit: f64) {
        let mut axis = self.random.below(self.dims.len());
        while volume(&self.dims) > limit {
            self.dims[axis] = self.dims[axis].div_ceil(2);
            axis = (axis + 1) % self.dims.len();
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
        match random.one_in(3) {
            true => random.pick(&DATA_TYPES[1..]),
            false => F32,
        }
    }

    fn style(random: &mut Random, rank: usize) -> Style {
        let mut order = Vec::from_iter(0..rank);
        match random.below(4) {
            0 => random.shuffle(&mut order),
            1 if rank > 2 => order[1..].rotate_left(1),
            _ => {}
        }
        order.reverse();
        let (mut gaps, mut tags) = (vec![Some(0); rank], &[][..]);
        match random.below(40) {
            0 | 1 => gaps[random.below(rank)] = None,
            2..8 => gaps.fill_with(|| Some(random.pick(&[0, 0, 0, 1, 3, 8]))),
            8 => gaps[rank - 1] = Some(random.pick(&VAST_GAPS)),
            9..17 => tags = COMMON_TAGS.get(rank).copied().unwrap_or_default(),
            17..21 => tags = &RARE_TAGS[rank],
            _ => {}
        }
        Style { blocked: (!tags.is_empty()).then(|| random.pick(tags)), order, gaps }
    }

    /// Mostly like the other tensors of the case, and now and then of a shape that does not fit.
    fn input(&mut self, dims: &[usize]) -> MemoryDesc {
        let (random, mut dims) = (&mut *self.random, dims.to_vec());
        let rank = dims.len();
        let is_wild = !self.is_tidy;
        if is_wild && random.one_in(100) {
            dims[random.below(rank)] = random.below(4);
        }
        let data_type =
            if is_wild && random.one_in(8) { Self::data_type(random) } else { self.data_type };
        let mut style = self.style.clone();
        match random.below(20) {
            _ if self.is_tidy => {}
            0..4 => style = Self::style(random, rank),
            4 if rank > 1 => style.order.swap(0, 1),
            _ => {}
        }
        let blocked = style
            .blocked
            .and_then(|tag| MemoryDesc::new(&dims, data_type, tag.parse().unwrap()).ok());
        // Large blocks on short axes are nearly all padding, and slow to check.
        let is_modest = |desc: &MemoryDesc| volume(desc.padded_dims()) < 2e5 + 16.0 * volume(&dims);
        blocked.filter(is_modest).unwrap_or_else(|| {
            let (mut strides, mut extent) = (vec![0; rank], 1);
            for (axis, gap) in style.order.into_iter().zip(style.gaps) {
                let Some(gap) = gap else { continue };
                strides[axis] = extent + if dims[axis] <= 70 || gap <= 8 { gap } else { 0 };
                extent = strides[axis] * dims[axis];
            }
            MemoryDesc::strided(&dims, data_type, &strides).unwrap()
        })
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
        let choice = self.random.below(16);
        // Of all the tags, generated softmax accepts only these with two blocks on its axis.
        if choice < 3 && (3..=5).contains(&self.dims.len()) && self.random.one_in(6) {
            let tags = ["ABc2b32a8b", "ABcd2b32a8b", "ABcde2b32a8b"];
            self.style.blocked = Some(tags[self.dims.len() - 3]);
            self.fill_blocks();
        }
        let mut dims = self.dims.clone();
        let mut tensors = vec![self.full()];
        let axis = match tensors[0].blocks().last() {
            // Generated softmax takes a blocked layout only along its innermost block.
            Some(block) if self.random.one_in(2) => block.axis(),
            _ => self.random.below(dims.len()) + usize::from(self.random.one_in(50)),
        };
        let variant = self.random.pick(&[SoftmaxAlgorithm::Accurate, SoftmaxAlgorithm::Log]);
        let functions = if is_integer(self.data_type) { &INTEGER_ELTWISE[..] } else { &ELTWISE };
        let (function, count) =
            (self.random.pick(functions), self.random.pick(&[1, 2, 2, 3, 4, 4, 17]));
        let op = match choice {
            0 | 1 => Op::Softmax(variant, axis),
            2 => Op::SoftmaxBackward(variant, axis),
            3 => Op::Eltwise(function),
            4 => Op::EltwiseBackward(function),
            5 if self.is_tidy => Op::EltwiseBackwardFromDst(self.random.pick(&FROM_DST)),
            5 => Op::EltwiseBackwardFromDst(function),
            6 => Op::Prelu,
            7 => Op::PreluBackward,
            8..11 => Op::Binary(self.random.pick(&BINARY)),
            11 => self.random.pick(&[Op::Select, Op::Reorder]),
            12 => Op::Concat(axis),
            13 => Op::Sum((0..count).map(|_| self.random.pick(&[1.0, -0.5, 0.0])).collect()),
            _ => Op::Reorder,
        };
        // Each pair of types has conversions of its own.
        let converts =
            matches!(op, Op::Reorder | Op::Concat(_) | Op::Sum(_)) && self.random.one_in(3);
        if converts {
            self.data_type = self.random.pick(&DATA_TYPES);
            tensors = vec![self.full()];
        }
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
        if converts {
            self.data_type = self.random.pick(&DATA_TYPES);
        }
        tensors.push(self.output(&dims));
        // Implementations cut their work by the number of threads.
        let threads = self.random.pick(&[1, 1, 1, 2, 2, 2, 3, 7]);
        self.with_attributes(Case { threads, ..op.on(&tensors) })
    }

    fn with_attributes(&mut self, mut case: Case) -> Case {
        let odds = match case.op {
            Op::Binary(_) | Op::Select | Op::Softmax(..) => 2,
            Op::Eltwise(_) | Op::Reorder | Op::Concat(_) => 4,
            _ => 50,
        };
        // Rounding decides whether two results are equal.
        let functions = Vec::from_iter(
            BINARY.into_iter().filter(|function| !matches!(function, Binary::Eq | Binary::Ne)),
        );
        while self.random.one_in(odds) && case.post_ops.len() < 3 {
            case.post_ops.push(match self.random.below(4) {
                _ if matches!(case.op, Op::Reorder) => {
                    PostOp::sum(self.random.pick(&[1.0, 2.0, 0.0]))
                }
                0 => PostOp::sum(self.random.pick(&[0.5, 1.0, 0.0])),
                1 => PostOp::Eltwise(self.random.pick(&ELTWISE)),
                _ => PostOp::Binary(self.random.pick(&functions), self.broadcast()),
            });
        }
        let takes_scales = matches!(case.op, Op::Binary(_) | Op::Reorder | Op::Concat(_));
        let odds_of_scale = if self.is_tidy && !takes_scales { 100 } else { 2 * odds };
        let scales = [Role::SrcScale(0), Role::SrcScale(1), Role::DstScale];
        case.scales =
            Vec::from_iter(scales.into_iter().filter(|_| self.random.one_in(odds_of_scale)));
        case
    }
}

fn volume(dims: &[usize]) -> f64 {
    dims.iter().map(|&dim| dim.max(1) as f64).product()
}
