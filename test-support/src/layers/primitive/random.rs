//! Draws a layer primitive at random.

use std::iter::{repeat_with, zip};

use onednn::DataType::{Bf16, F16, F32};
use onednn::primitive::Role::{self, *};
use onednn::primitive::{Binary, Eltwise, MemoryDesc, PostOp};
use onednn_catalog::Interpolation::{Linear, NearestExact};
use onednn_catalog::name::{DY, W, X, Y};
use onednn_catalog::{NormOp, Op, Over, Problem, Random, ResizeOp, Scope, TransposedOp};

use super::{LayerCase, Uncatalogued};
use crate::layers::poison::Poison;
use crate::primitive::reference::{BINARY, ELTWISE};
use crate::primitive::typed;

impl LayerCase {
    /// One that the documentation allows.
    pub(super) fn random(random: &mut Random, scope: Scope) -> Self {
        Self::random_around(Problem::random_layer(random, scope), random, scope)
    }

    /// The transpose of a random convolution, whose classes it thus covers.
    pub(super) fn random_deconvolution(random: &mut Random, scope: Scope) -> Self {
        let convolution = first_drawn(random, scope, |op| matches!(op, Op::Convolution(_)));
        Self::random_around(transposed(convolution), random, scope)
    }

    /// A group norm, a resampling, an LRN or a shuffle, of the image of a random pooling.
    pub(super) fn random_further(random: &mut Random, scope: Scope) -> Self {
        let mut x = first_drawn(random, scope, |op| matches!(op, Op::Pooling(_))).dims;
        let (op, uncatalogued) = match random.below(8) {
            0..3 => {
                let over = Over::Groups(divisor(random, x[1]));
                let (is_frozen, epsilon) = (random.one_in(3), random.pick(&[0.01, 1.0]));
                (Op::Norm(NormOp { is_frozen, epsilon, ..NormOp::new(over) }), None)
            }
            3..6 => {
                let interpolation = random.pick(&[Linear, NearestExact]);
                // Beyond this length, the rounding of a position in f32 exceeds the tolerance.
                if interpolation == Linear && scope != Scope::VastPrimitive {
                    x[2..].iter_mut().for_each(|len| *len = (*len).min(120));
                }
                let resized = |&len: &usize| {
                    let any = 1 + random.below(2 * len + 4);
                    random.pick(&[1, len, 2 * len, 3 * len, len.div_ceil(2), any, any, any])
                };
                let size = x[2..].iter().map(resized).collect();
                let resize = ResizeOp { interpolation, aligns_corners: false, size };
                (
                    Op::Resize(resize),
                    (interpolation != Linear).then_some(Uncatalogued::NearestResampling),
                )
            }
            _ => {
                x.truncate(random.pick(&[2, 5, 5, 5, 5]));
                (Op::Reorder, Some(Uncatalogued::random(random, &x)))
            }
        };
        Self { uncatalogued, ..Self::random_around(Problem::new(op, &x), random, scope) }
    }

    /// Draws the pass, the types, the layouts and the post-ops.
    fn random_around(mut problem: Problem, random: &mut Random, scope: Scope) -> Self {
        let (layer, rank) = (problem.op.clone(), problem.dims.len());
        let output = match layer {
            Op::Convolution(_) | Op::Transposed(_) => random.pick(&[Dst, DiffSrc, DiffWeights]),
            Op::Pooling(_) | Op::Norm(_) | Op::Resize(_) | Op::Reorder => {
                random.pick(&[Dst, DiffSrc])
            }
            _ => Dst,
        };
        if let Op::Norm(norm) = &mut problem.op {
            // oneDNN's whole gradient always takes a mean.
            norm.is_frozen |= output != Dst && !norm.is_centred();
        }
        let data_type = random.pick(&[F32, F32, F32, Bf16, Bf16, F16]);
        let threads = if random.one_in(2) { 1 + random.below(16) } else { 1 + random.below(2) };
        let mut case =
            Self { is_training: random.one_in(2), threads, ..Self::new(problem, output, "any") };
        let (is_product, is_norm) = (case.is_product(), matches!(layer, Op::Norm(_)));

        let shared = match layer {
            // Only these have generated code on every CPU.
            _ if case.is_convolution() && !random.one_in(3) => {
                random.pick(&["any".into(), letters([0].into_iter().chain(2..rank).chain([1]))])
            }
            Op::Matmul(_) | Op::Reduce(_) => tag(random, rank, false),
            Op::Norm(norm) => tag(random, rank, matches!(norm.over, Over::Batch | Over::Groups(_))),
            _ => tag(random, rank, true),
        };
        let other = |random: &mut Random| match random.below(12) {
            0 => tag(random, rank, true),
            1 | 2 if is_product => "any".into(),
            _ => shared.clone(),
        };
        let x = other(random);
        let y = if is_norm || layer == Op::Reorder { x.clone() } else { other(random) };
        let wide =
            |role| if is_product && role == output && threads % 2 == 1 { F32 } else { data_type };
        case.set(Src(0), wide(DiffSrc), &x);
        case.set(Dst, wide(Dst), if output == Dst && random.one_in(6) { "any" } else { &y });
        if is_product {
            let rank = case.dims(Weights).len();
            let is_open = random.one_in(2) || case.is_convolution() && !random.one_in(8);
            let (mut data_type, mut tag) =
                (wide(DiffWeights), if is_open { "any".into() } else { tag(random, rank, false) });
            if matches!(layer, Op::Matmul(_)) {
                if rank == 2 && random.one_in(2) {
                    let pairs = if data_type == Bf16 { "2a" } else { "" };
                    tag = format!("BA16a{}b{pairs}", random.pick(&[16, 32, 48, 64]));
                }
                if data_type == F32 {
                    data_type = random.pick(&[F32, F32, Bf16, F16]);
                }
            }
            case.set(Weights, data_type, &tag);
        }
        for role in [Bias, Scale, Shift] {
            if random.one_in(2)
                && if role == Bias { is_product && output != DiffSrc } else { is_norm }
            {
                case.set(role, random.pick(&[F32, data_type]), "any");
            }
        }
        if let Some(bias) = case.descs.get(&Bias) {
            let dims = if matches!(layer, Op::Matmul(_)) {
                case.broadcast(random)
            } else {
                bias.dims().to_vec()
            };
            case.set_desc(Bias, typed(&dims, bias.data_type(), &letters(0..dims.len())));
        }
        if matches!(layer, Op::Matmul(_)) && scope != Scope::VastPrimitive && random.one_in(3) {
            case.widen(random.pick(&[Src(0), Src(0), Weights, Dst]), random.pick(&[1, 3, 16]));
        }
        while output == Dst && layer != Op::Reorder && case.post_ops.len() < 3 && random.one_in(3) {
            case.add_post_op(random, &y);
        }
        if is_product && case.post_ops.is_empty() && !random.one_in(3) {
            let factors = match output {
                Dst if matches!(layer, Op::Matmul(_)) => [X, W],
                Dst => [X; 2],
                DiffSrc => [DY; 2],
                // A deconvolution may or may not multiply x by the zeros that lie beyond y.
                _ if matches!(layer, Op::Transposed(_)) => [DY; 2],
                _ => [X, DY],
            };
            case.poison = Poison::random(&case.problem, &factors, random);
        }
        case
    }

    /// A product of bf16 whose first post-op adds bf16 that is laid out as the result.
    pub(super) fn random_with_residual(random: &mut Random) -> Self {
        loop {
            let mut case = Self::random(random, Scope::Product);
            if case.output != Dst || case.descs[&Src(0)].data_type() != Bf16 {
                continue;
            }
            let (y, rank) = (&case.descs[&Dst], case.dims(Dst).len());
            let residual = match y.strides().filter(|_| y.blocks().is_empty()) {
                Some(strides) => MemoryDesc::strided(y.dims(), Bf16, strides).unwrap(),
                None => typed(y.dims(), Bf16, &letters([0].into_iter().chain(2..rank).chain([1]))),
            };
            // A post-op's tensor may have no gaps.
            if residual.size() == 2 * y.dims().iter().product::<usize>() {
                case.post_ops.insert(0, PostOp::Binary(Binary::Add, residual));
                return Self { poison: None, ..case };
            }
        }
    }

    /// Some dims of y, and 1 for the others.
    fn broadcast(&self, random: &mut Random) -> Vec<usize> {
        let (pattern, y) = (random.below(8), self.dims(Dst));
        let mut keeps = |axis: usize| match pattern {
            0 => false,
            1..4 => true,
            4 => axis == 1,
            5 => axis + 1 == y.len(),
            _ => random.one_in(2),
        };
        Vec::from_iter((0..y.len()).map(|axis| if keeps(axis) { y[axis] } else { 1 }))
    }

    /// Leaves a gap after each run of a plain tensor.
    fn widen(&mut self, role: Role, gap: usize) {
        let desc = &self.descs[&role];
        let Some(strides) = desc.strides().filter(|_| desc.blocks().is_empty()) else { return };
        let mut order = Vec::from_iter(0..strides.len());
        order.sort_by_key(|&axis| strides[axis]);
        let (mut wider, mut extent) = (strides.to_vec(), 1);
        for axis in order {
            (wider[axis], extent) = (extent, extent * desc.dims()[axis] + gap);
        }
        self.set_desc(role, MemoryDesc::strided(desc.dims(), desc.data_type(), &wider).unwrap());
    }

    fn add_post_op(&mut self, random: &mut Random, tag: &str) {
        let has_sum = self.post_ops.iter().any(|post_op| matches!(post_op, PostOp::Sum { .. }));
        let takes_sum = !has_sum && !matches!(self.problem.op, Op::Pooling(_) | Op::Norm(_));
        let post_op = match (&self.problem.op, random.below(3)) {
            (Op::Norm(NormOp { over: Over::Batch, is_frozen, .. }), _) => {
                let takes_relu = *is_frozen || !self.is_training;
                self.post_ops = Vec::from_iter(
                    takes_relu.then_some(PostOp::Eltwise(Eltwise::Relu { slope: 0.0 })),
                );
                return;
            }
            (_, 0) if takes_sum => PostOp::sum(random.pick(&[1.0, 0.5])),
            (_, 0 | 1) => PostOp::Eltwise(random.pick(&ELTWISE)),
            _ => {
                // Rounding decides whether two results are equal.
                let function = Some(random.pick(&BINARY))
                    .filter(|function| !matches!(function, Binary::Eq | Binary::Ne));
                let (dims, plain) = (self.broadcast(random), letters(0..self.problem.dims.len()));
                let tag = if tag == "any" || random.one_in(3) { &plain } else { tag };
                PostOp::Binary(
                    function.unwrap_or(Binary::Add),
                    typed(&dims, random.pick(&[F32, F32, self.data_type()]), tag),
                )
            }
        };
        self.post_ops.push(post_op);
    }
}

/// The deconvolution that leads from the y of a convolution to its x.
pub fn transposed(convolution: Problem) -> Problem {
    let unread = zip(convolution.op.slides(), &convolution.dims[2..])
        .map(|(slide, &len)| (slide.padded(len) - slide.span()) % slide.stride);
    let (output_padding, x) = (Some(unread.collect()), convolution.tensor(Y).unwrap().dims);
    let Op::Convolution(layer) = convolution.op else { panic!("it is no convolution") };
    Problem::new(Op::Transposed(TransposedOp { layer, output_padding }), &x)
}

fn first_drawn(random: &mut Random, scope: Scope, is_wanted: fn(&Op) -> bool) -> Problem {
    let mut problems = repeat_with(|| Problem::random_layer(random, scope));
    problems.find(|problem| is_wanted(&problem.op)).expect("it draws on")
}

/// A number of equal groups that an axis can be cut into.
pub(super) fn divisor(random: &mut Random, len: usize) -> usize {
    random.pick(&Vec::from_iter((1..=len.max(1)).filter(|&it| len.is_multiple_of(it))))
}

fn letters(axes: impl IntoIterator<Item = usize>) -> String {
    axes.into_iter().map(|axis| char::from(b'a' + axis as u8)).collect()
}

fn tag(random: &mut Random, rank: usize, has_channels: bool) -> String {
    let mut order = Vec::from_iter(0..rank);
    match random.below(12) {
        0 => random.shuffle(&mut order),
        1..6 if has_channels => order[1..].rotate_left(1),
        6..9 if has_channels && (3..=5).contains(&rank) => {
            return format!("aB{}{}b", letters(2..rank), random.pick(&[8, 16]));
        }
        1..4 => order.swap(rank - 2, rank - 1),
        _ => {}
    }
    letters(order)
}
