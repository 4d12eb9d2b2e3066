//! Products of bytes as primitives. The random tests are the sweep that `swept.rs` rests on.

use std::iter::zip;

use onednn::DataType::{self, Bf16, F32, I8, I32, U8};
use onednn::primitive::Role::{self, *};
use onednn::primitive::{
    Argument, Attributes, Binary, Eltwise, Engine, FormatTag, Granularity, Memory, MemoryDesc,
    Operation, PostOp, Primitive, PrimitiveDesc, Stream, Window,
};
use onednn::{Element, Error, Result};
use onednn_catalog::Random;
use onednn_test_support::guarded::{Edge, Guarded};
use onednn_test_support::seeds::{Floor, Tally, for_each_seed};

use crate::reference::*;

fn describe(operation: &Operation) -> Result<PrimitiveDesc> {
    PrimitiveDesc::new(Engine::cpu()?, operation)
}

fn tagged(dims: &[usize], data_type: DataType, tag: &str) -> MemoryDesc {
    MemoryDesc::new(dims, data_type, tag.parse().unwrap()).unwrap()
}

fn row_major(dims: &[usize], data_type: DataType) -> MemoryDesc {
    tagged(dims, data_type, &"abcdef"[..dims.len()])
}

/// Whether oneDNN has exact code for bytes on this CPU.
pub fn multiplies_bytes() -> bool {
    let [a, b, c] = [U8, I8, I32].map(|data_type| row_major(&[64, 64], data_type));
    let found = describe(&Operation::matmul(&a, &b, None, &c));
    found.is_ok_and(|desc| !desc.implementation().starts_with("ref"))
}

/// A tensor without blocks, beside a protected page.
struct Placed {
    desc: MemoryDesc,
    buffer: Guarded,
}

impl Placed {
    const GAP: u8 = 0x5b;

    fn new(desc: &MemoryDesc, values: &[f64], edge: Edge) -> Self {
        let mut placed = Self { desc: desc.clone(), buffer: Guarded::new(desc.size(), edge) };
        placed.buffer.as_mut_slice().fill(Self::GAP);
        for (offset, &value) in zip(placed.offsets(), values) {
            match desc.data_type() {
                F32 => placed.buffer.as_mut_slice()[offset] = value as f32,
                I32 => placed.buffer.as_mut_slice()[offset] = value as i32,
                _ => placed.buffer.as_mut_slice()[offset] = value as i32 as u8,
            }
        }
        placed
    }

    fn offsets(&self) -> Vec<usize> {
        let axes = zip(self.desc.dims(), self.desc.strides().unwrap());
        axes.fold(vec![0], |starts, (&dim, &stride)| {
            starts.iter().flat_map(|start| (0..dim).map(move |at| start + at * stride)).collect()
        })
    }

    /// Also checks that the gaps are untouched.
    fn into_values(mut self) -> Vec<f64> {
        let (size, mut values) = (self.desc.data_type().size(), Vec::new());
        for offset in self.offsets() {
            values.push(match self.desc.data_type() {
                F32 => self.buffer.as_slice::<f32>()[offset].into(),
                I32 => self.buffer.as_slice::<i32>()[offset].into(),
                I8 => self.buffer.as_slice::<i8>()[offset].into(),
                _ => self.buffer.as_slice::<u8>()[offset].into(),
            });
            self.buffer.as_mut_slice()[offset * size..][..size].fill(Self::GAP);
        }
        assert!(self.buffer.as_slice::<u8>().iter().all(|&byte| byte == Self::GAP));
        values
    }

    fn memory(&mut self) -> Memory<'_> {
        fn of<T: Element>(placed: &mut Placed) -> Memory<'_> {
            Memory::borrowed_mut(placed.buffer.as_mut_slice::<T>(), &placed.desc).unwrap()
        }
        match self.desc.data_type() {
            F32 => of::<f32>(self),
            I32 => of::<i32>(self),
            I8 => of::<i8>(self),
            _ => of::<u8>(self),
        }
    }
}

fn execute<'a>(desc: &PrimitiveDesc, arguments: impl IntoIterator<Item = Argument<'a>>) {
    let mut stream = Stream::new(Engine::cpu().unwrap()).unwrap();
    Primitive::new(desc).unwrap().execute(&mut stream, arguments).unwrap();
}

/// What a random product does besides multiplying.
#[derive(Debug)]
struct Extras {
    src_type: DataType,
    dst_type: DataType,
    attributes: Attributes,
    post_ops: Vec<PostOp>,
    /// The channels lie along this axis of the result.
    axis: usize,
    has_bias: bool,
}

impl Extras {
    fn random(random: &mut Random, axis: usize, dst: impl Fn(DataType) -> MemoryDesc) -> Self {
        let (src_type, dst_type) = (random.pick(&[U8, U8, I8]), random.pick(&[U8, I8, I32, F32]));
        let (attributes, post_ops) = (Attributes::default(), Vec::new());
        let mut extras = Self { src_type, dst_type, attributes, post_ops, axis, has_bias: false };
        if random.one_in(4) {
            return Self { dst_type: I32, ..extras };
        }
        type Setter = fn(Attributes) -> Attributes;
        let options: [(usize, Setter); 7] = [
            (2, |it| it.src_scale(0)),
            (4, |it| it.weights_scale(Granularity::PerTensor)),
            (2, |it| it.weights_scale(Granularity::PerChannel)),
            (2, Attributes::dst_scale),
            (4, Attributes::src_zero_point),
            (
                if axis + 1 == dst(U8).dims().len() { 6 } else { 100 },
                Attributes::weights_zero_point,
            ),
            (2, Attributes::dst_zero_point),
        ];
        for (odds, set) in options {
            if random.one_in(odds) {
                extras.attributes = set(extras.attributes);
            }
        }
        let post_ops = [
            (3, PostOp::Binary(Binary::Add, dst(random.pick(&[U8, I8, F32])))),
            (6, PostOp::sum(random.pick(&[1.0, 0.5]))),
            (2, PostOp::Eltwise(Eltwise::Relu { slope: 0.0 })),
        ];
        extras
            .post_ops
            .extend(post_ops.into_iter().filter(|it| random.one_in(it.0)).map(|it| it.1));
        extras.attributes =
            extras.post_ops.iter().cloned().fold(extras.attributes, Attributes::post_op);
        Self { has_bias: random.one_in(2), ..extras }
    }

    /// Runs the product on random values, and compares it with what follows from the exact sums.
    fn check(
        &self,
        random: &mut Random,
        desc: &PrimitiveDesc,
        sums: impl Fn(&[i32], &[i32]) -> Vec<i64>,
    ) {
        let post_ops = (0..self.post_ops.len()).map(Role::PostOp);
        let scales =
            [SrcScale(0), WeightsScale, DstScale, SrcZeroPoint, WeightsZeroPoint, DstZeroPoint];
        let roles = [Src(0), Weights, Dst, Bias].into_iter().chain(scales).chain(post_ops);
        let values =
            Vec::from_iter(roles.filter_map(|role| {
                Some((role, self.random_values(random, role, desc.desc(role)?)))
            }));
        let found = run(desc, &values, random.pick(&[Edge::Start, Edge::End, Edge::End]));

        let of = |role| values.iter().find(|it| it.0 == role).map(|it| &it.1[..]);
        let at =
            |role, index: usize, default| of(role).map_or(default, |all| all[index % all.len()]);
        let centred = |role, zero_point| {
            let zero_point = at(zero_point, 0, 0.0);
            Vec::from_iter(of(role).unwrap().iter().map(|value| (value - zero_point) as i32))
        };
        let sums = sums(&centred(Src(0), SrcZeroPoint), &centred(Weights, WeightsZeroPoint));
        let dims = desc.desc(Dst).unwrap().dims();
        let is_bare = self.attributes == Attributes::default() && !self.has_bias;
        for (index, (sum, found)) in zip(sums, found).enumerate() {
            let channel = index / len(&dims[self.axis + 1..]) % dims[self.axis];
            let product = sum as f64 * at(SrcScale(0), 0, 1.0) * at(WeightsScale, channel, 1.0);
            let mut expected = product + at(Bias, channel, 0.0);
            for (number, post_op) in self.post_ops.iter().enumerate() {
                expected = match post_op {
                    PostOp::Sum { scale, .. } => expected + f64::from(*scale) * at(Dst, index, 0.0),
                    PostOp::Binary(..) => expected + at(Role::PostOp(number), index, 0.0),
                    _ => expected.max(0.0),
                };
            }
            expected = expected / at(DstScale, 0, 1.0) + at(DstZeroPoint, 0, 0.0);
            let mut slack = 4e-7 * (product.abs() + 600.0) / at(DstScale, 0, 1.0).min(1.0);
            if self.dst_type != F32 {
                let [low, high] = range(self.dst_type);
                (expected, slack) =
                    (expected.clamp(low, high), if is_bare { 0.0 } else { slack + 0.5 });
            }
            assert!(
                (found - expected).abs() <= slack,
                "{found} for {expected} at {index}: {desc:?}"
            );
        }
    }

    fn random_values(&self, random: &mut Random, role: Role, desc: &MemoryDesc) -> Vec<f64> {
        let count = len(desc.dims());
        let mut floats =
            |low, high| (0..count).map(|_| random.between(low, high) as f32 as f64).collect();
        match role {
            SrcScale(_) | DstScale => floats(0.25, 2.0),
            WeightsScale => floats(1e-5, 2e-3),
            Bias => floats(-50.0, 50.0),
            _ => {
                let is_unsigned =
                    if role == SrcZeroPoint { self.src_type } else { desc.data_type() } == U8;
                let bytes = random_bytes(random, if is_unsigned { U8 } else { I8 }, count);
                bytes.into_iter().map(f64::from).collect()
            }
        }
    }
}

/// Returns the result. Weights in a layout with blocks or sums pass through a reorder.
fn run(desc: &PrimitiveDesc, values: &[(Role, Vec<f64>)], edge: Edge) -> Vec<f64> {
    let (mut placed, mut reordered) = (Vec::new(), None);
    for (role, values) in values {
        let wanted = desc.desc(*role).unwrap();
        if wanted.blocks().is_empty() && !format!("{wanted:?}").starts_with("opaque") {
            placed.push((*role, Placed::new(wanted, values, edge)));
            continue;
        }
        let mut plain = Placed::new(&row_major(wanted.dims(), I8), values, edge);
        let reorder = describe(&Operation::reorder(&plain.desc, wanted)).unwrap();
        let weights = reordered.insert(Memory::zeros(wanted).unwrap());
        execute(
            &reorder,
            [Argument::input(Src(0), &plain.memory()), Argument::output(Dst, weights)],
        );
    }
    let mut memories = Vec::from_iter(placed.iter_mut().map(|(role, it)| (*role, it.memory())));
    memories.extend(reordered.map(|weights| (Weights, weights)));
    execute(
        desc,
        memories.iter_mut().map(|(role, memory)| match role {
            Dst => Argument::output(Dst, memory),
            _ => Argument::input(*role, memory),
        }),
    );
    drop(memories);
    placed.into_iter().find(|it| it.0 == Dst).unwrap().1.into_values()
}

/// Returns the descriptor, unless the product is refused as unsupported.
fn accepted(
    operation: &Operation,
    family: &'static str,
    tally: &mut Tally,
) -> Option<PrimitiveDesc> {
    let found = describe(operation);
    assert!(matches!(found, Ok(_) | Err(Error::Unsupported { .. })), "{found:?}");
    println!("{:?}", found.as_ref().map(PrimitiveDesc::implementation));
    tally.record(family, found.is_ok());
    found.ok()
}

/// A row-major tensor with a gap after each row.
fn with_gaps(dims: &[usize], data_type: DataType, gap: usize) -> MemoryDesc {
    let mut wider = dims.to_vec();
    wider[dims.len() - 1] += gap;
    MemoryDesc::strided(dims, data_type, row_major(&wider, data_type).strides().unwrap()).unwrap()
}

fn matmul_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    let matrices @ Matrices { a, b, c } = &Matrices::random(random);
    let last = c.len() - 1;
    let extras = Extras::random(random, last, |data_type| row_major(c, data_type));
    let [src, dst] = [(a, extras.src_type), (c, extras.dst_type)]
        .map(|(dims, data_type)| with_gaps(dims, data_type, random.pick(&[0, 0, 0, 1, 3, 16, 61])));
    let weights = match random.below(5) {
        0 => with_gaps(b, I8, random.pick(&[0, 0, 5])),
        1 => tagged(b, I8, ["ba", "acb", "abdc"][last - 1]),
        2 | 3 if last == 1 => tagged(b, I8, &format!("BA16a{}b4a", 16 * (1 + random.below(4)))),
        _ => tagged(b, I8, "any"),
    };
    let bias = extras.has_bias.then(|| row_major(&[&vec![1; last][..], &c[last..]].concat(), F32));
    let operation = Operation::matmul(&src, &weights, bias.as_ref(), &dst);
    println!("{src:?} by {weights:?} to {dst:?}, {extras:?}");
    if let Some(desc) = accepted(&operation.attributes(extras.attributes.clone()), "matmul", tally)
    {
        extras.check(random, &desc, |a, b| matrices.sums(a, b));
    }
}

fn convolution_is_refused_or_right(random: &mut Random, tally: &mut Tally) {
    let windows = Windows::random(random);
    let channels_last = ["acb", "acdb", "acdeb"][windows.axes.len() - 1];
    let extras = Extras::random(random, 1, |it| tagged(&windows.y(), it, channels_last));
    let (src, dst) = (
        tagged(&windows.x(), extras.src_type, channels_last),
        tagged(&windows.y(), extras.dst_type, channels_last),
    );
    let weights = match windows.groups {
        1 => windows.w(),
        groups => [&[groups, windows.outputs], &windows.w()[1..]].concat(),
    };
    let weights = MemoryDesc::new(&weights, I8, FormatTag::ANY).unwrap();
    let bias = extras.has_bias.then(|| row_major(&windows.w()[..1], F32));
    let window = Window::default()
        .stride(&windows.list(|axis| axis.stride))
        .dilation(&windows.list(|axis| axis.dilation))
        .padding(&windows.list(|axis| axis.before))
        .end_padding(&windows.list(|axis| axis.after));
    let operation = Operation::convolution_forward(&src, &weights, bias.as_ref(), &dst, window)
        .attributes(extras.attributes.clone());
    println!("{windows:?}, {extras:?}");
    if let Some(desc) = accepted(&operation, "convolution", tally) {
        extras.check(random, &desc, |x, w| windows.sums(x, w));
    }
}

/// Without VNNI the slim oneDNN has nothing exact, and all must be refused.
fn floor(percent: usize) -> Floor {
    Floor { families: 1, percent: if multiplies_bytes() { percent } else { 0 } }
}

#[test]
fn a_random_matmul_of_bytes_is_refused_or_right() {
    for_each_seed(600, matmul_is_refused_or_right, floor(70));
}

#[test]
fn a_random_convolution_of_bytes_is_refused_or_right() {
    for_each_seed(600, convolution_is_refused_or_right, floor(55));
}

/// Each seed draws one of the faults that docs/onednn-faults.md lists.
#[test]
fn the_products_that_onednn_gets_wrong_are_refused_or_right() {
    for seed in [
        56, 125, 1155, 7856, 7879, 7937, 9484, 9861, 10899, 13238, 17257, 17304, 21129, 37493,
        64991,
    ] {
        convolution_is_refused_or_right(&mut Random::seeded(seed), &mut Tally::default());
    }
    matmul_is_refused_or_right(&mut Random::seeded(66761), &mut Tally::default());
}

#[test]
fn the_longest_sum_is_exact_and_a_longer_one_is_refused() {
    let product = |terms, attributes| {
        let (a, b) = (row_major(&[2, terms], U8), row_major(&[terms, 16], I8));
        describe(&Operation::matmul(&a, &b, None, &row_major(&[2, 16], I32)).attributes(attributes))
    };
    let (plain, longest) = (Attributes::default, 1 << 16);
    for refused in
        [product(longest + 1, plain()), product(longest / 2 + 1, plain().weights_zero_point())]
    {
        assert!(refused.unwrap_err().to_string().contains("overflow an i32"));
    }
    let found = product(longest, plain());
    assert!(found.is_ok() || !multiplies_bytes());
    if let Ok(desc) = found {
        // One odd term makes a sum that f32 would round.
        let mut weights = vec![-128.0; 16 * longest];
        weights[..16].fill(-127.0);
        let values = [(Src(0), vec![255.0; 2 * longest]), (Weights, weights), (Dst, vec![0.0; 32])];
        assert_eq!(run(&desc, &values, Edge::End), [255.0 * (1.0 - 128.0 * longest as f64); 32]);
    }
}

#[test]
fn types_and_attributes_that_make_no_sense_are_refused_by_name() {
    let refuses = |operation: Operation, cause: &str| {
        let error = describe(&operation).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    let [unsigned, signed, floats, halves] = &[U8, I8, F32, Bf16].map(|it| row_major(&[4, 4], it));
    let plain = Attributes::default;
    refuses(Operation::matmul(unsigned, unsigned, None, floats), "Weights");
    refuses(Operation::matmul(unsigned, signed, Some(signed), floats), "Bias");
    refuses(Operation::matmul(unsigned, signed, None, halves), "f32, i32, i8 or u8");
    refuses(
        Operation::matmul(unsigned, signed, None, floats).attributes(plain().src_scale(1)),
        "SrcScale(1)",
    );
    for operation in
        [Operation::matmul(floats, floats, None, floats), Operation::reorder(floats, signed)]
    {
        refuses(operation.clone().attributes(plain().dst_zero_point()), "DstZeroPoint");
        refuses(
            operation.attributes(plain().weights_scale(Granularity::PerChannel)),
            "WeightsScale",
        );
    }
    let [x, w] = [U8, I8].map(|it| row_major(&[1, 1, 1], it));
    let convolution = Operation::convolution_forward(&x, &w, None, &x, Window::default());
    refuses(convolution.attributes(plain().weights_zero_point()), "WeightsZeroPoint");
    let empty = Operation::matmul(&row_major(&[4, 0], U8), &row_major(&[0, 4], I8), None, signed);
    refuses(empty.attributes(plain().dst_zero_point()), "empty inputs");
}
