//! Quantised convolutions, linear layers and matmuls on random tensors.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::sync::LazyLock;

use onednn::DataType::{Bf16, F32, I32, U8};
use onednn::{
    Activation, Backend, Context, Convolution, Format, Linear, Matmul, PackedWeights,
    QuantizedProduct, Scale,
};
use onednn_catalog::Random;
use onednn_test_support::seeds::{Floor, Tally, for_each_seed};

use crate::reference::*;
use crate::tensors::*;

/// oneDNN's code where it has any, and our kernels on a number of threads that divides nothing evenly.
static CONTEXTS: LazyLock<[Context; 2]> = LazyLock::new(|| {
    [(Backend::Auto, 2), (Backend::Native, 3)].map(|(backend, threads)| {
        Context::builder().backend(backend).threads(threads).build().unwrap()
    })
});

#[derive(Debug)]
enum Shape {
    Convolution(Windows),
    /// The weights are the transpose of b.
    Linear(Matrices),
    Matmul(Matrices),
}

impl Shape {
    fn random(random: &mut Random) -> Self {
        if random.one_in(2) {
            return Self::Convolution(Windows::random(random));
        }
        match Matrices::random(random) {
            Matrices { a, b, c } if random.one_in(2) => {
                let c = [&a[..a.len() - 1], &c[c.len() - 1..]].concat();
                Self::Linear(Matrices { a, b: b[b.len() - 2..].to_vec(), c })
            }
            matrices => Self::Matmul(matrices),
        }
    }

    /// The dims of x, of the weights and of y, and the axis of y's channels in the last two.
    fn dims(&self) -> ([Vec<usize>; 3], [usize; 2]) {
        match self {
            Self::Convolution(windows) => ([windows.x(), windows.w(), windows.y()], [0, 1]),
            Self::Linear(Matrices { a, b, c }) => {
                ([a.clone(), vec![b[1], b[0]], c.clone()], [0, c.len() - 1])
            }
            Self::Matmul(Matrices { a, b, c }) => ([a, b, c].map(Vec::clone), [c.len() - 1; 2]),
        }
    }

    fn sums(&self, x: &[i32], w: &[i32]) -> Vec<i64> {
        match self {
            Self::Convolution(windows) => windows.sums(x, w),
            Self::Matmul(matrices) => matrices.sums(x, w),
            Self::Linear(Matrices { a, b, c }) => {
                let transposed =
                    Vec::from_iter((0..w.len()).map(|at| w[at % b[1] * b[0] + at / b[1]]));
                let rows = len(&a[..a.len() - 1]);
                Matrices { a: vec![rows, b[0]], b: b.clone(), c: vec![rows, c[c.len() - 1]] }
                    .sums(x, &transposed)
            }
        }
    }

    fn layer<'a>(&self, fused: &'a Fused, [x, w]: [Scale<'a>; 2]) -> QuantizedProduct<'a> {
        macro_rules! with_fused {
            ($layer:expr) => {{
                let layer = fused.bias.iter().fold($layer, |layer, bias| layer.bias(bias.view()));
                let layer =
                    fused.activation.into_iter().fold(layer, |layer, it| layer.activation(it));
                match &fused.residual {
                    Some((residual, Some(steps))) => {
                        layer.quantized(x, w).residual(residual.view(), steps.scale())
                    }
                    Some((residual, None)) => layer.residual(residual.view()).quantized(x, w),
                    None => layer.quantized(x, w),
                }
            }};
        }
        match self {
            Self::Convolution(windows) => with_fused!(
                Convolution::new()
                    .groups(windows.groups)
                    .stride(&windows.list(|axis| axis.stride))
                    .dilation(&windows.list(|axis| axis.dilation))
                    .padding(&windows.list(|axis| axis.before))
                    .end_padding(&windows.list(|axis| axis.after))
            ),
            Self::Linear(_) => with_fused!(Linear::new()),
            Self::Matmul(_) => Matmul::new().quantized(x, w),
        }
    }
}

#[derive(Default)]
struct Fused {
    bias: Option<Fenced>,
    residual: Option<(Fenced, Option<Steps>)>,
    activation: Option<Activation>,
}

impl Fused {
    /// Also applies what it draws to the expected values. `step` gives that of a channel's sums.
    fn random(
        random: &mut Random,
        (dims, axis): (&[usize], usize),
        usual: Format,
        step: impl Fn(usize) -> f64,
        expected: &mut [Expected],
    ) -> Self {
        let size = expected.iter().map(|it| it.magnitude).fold(0.01, f64::max);
        let floats = |random: &mut Random, dims: &[usize], data_type, size: f64| {
            let values = Vec::from_iter((0..len(dims)).map(|_| random.between(-size, size)));
            Fenced::new(random, dims, data_type, usual, &values)
        };
        let mut add = |term: &dyn Fn(usize) -> f64, magnitude: f64| {
            for (index, it) in expected.iter_mut().enumerate() {
                (it.value, it.magnitude) =
                    (it.value + term(index), it.magnitude + term(index).abs() + magnitude);
            }
        };
        let mut fused = Self::default();
        if let Some(data_type) = random.pick(&[None, Some(F32), Some(F32), Some(Bf16), Some(I32)]) {
            let bias = floats(
                random,
                &dims[axis..=axis],
                data_type,
                if data_type == I32 { 30_000.0 } else { size / 2.0 },
            );
            let (values, channel) =
                (bias.values(), |index: usize| index / len(&dims[axis + 1..]) % dims[axis]);
            add(
                &|at| values[channel(at)] * if data_type == I32 { step(channel(at)) } else { 1.0 },
                0.0,
            );
            fused.bias = Some(bias);
        }
        if random.one_in(3) {
            let steps = Steps::random(random, size / 300.0);
            let (residual, centred) = steps.tensor(random, dims, usual);
            add(
                &|at| f64::from(centred[at]) * f64::from(steps.scale),
                255.0 * f64::from(steps.scale),
            );
            fused.residual = Some((residual, Some(steps)));
        } else if random.one_in(6) {
            let data_type = random.pick(&[F32, Bf16]);
            let residual = floats(random, dims, data_type, size);
            let values = residual.values();
            add(&|at| values[at], 0.0);
            fused.residual = Some((residual, None));
        }
        let (relu, leaky) = (Some(Activation::Relu), Some(Activation::LeakyRelu(0.25)));
        fused.activation = random.pick(&[None, None, relu, relu, relu, leaky]);
        let slope =
            fused.activation.map_or(1.0, |it| if it == Activation::Relu { 0.0 } else { 0.25 });
        expected.iter_mut().for_each(|it| it.value = it.value.max(slope * it.value));
        fused
    }
}

/// Checks a layer on random tensors, and returns its result.
fn check(random: &mut Random, shape: &Shape) -> Vec<f64> {
    let (([x_dims, w_dims, dims], [w_axis, axis]), is_usual) = (shape.dims(), random.one_in(2));
    let format =
        if matches!(shape, Shape::Convolution(_)) { Format::ChannelsLast } else { Format::Plain };
    let x_steps = Steps::random(random, 0.02);
    let x_steps =
        if is_usual { Steps { data_type: U8, zero_point: 0, ..x_steps } } else { x_steps };
    let has_usual_weights = is_usual || random.one_in(2);
    let w_steps = ChannelSteps::random(random, dims[axis], has_usual_weights);
    println!("{shape:?}, {x_steps:?}, usual weights: {has_usual_weights}");

    let (x, centred_x) = x_steps.tensor(random, &x_dims, format);
    let (w, mut centred_w) =
        Steps { zero_point: 0, ..w_steps.of(0) }.tensor(random, &w_dims, Format::Plain);
    for (index, weight) in centred_w.iter_mut().enumerate() {
        *weight -= w_steps.of(index / len(&w_dims[w_axis + 1..]) % dims[axis]).zero_point;
    }
    let step = |channel: usize| f64::from(x_steps.scale) * f64::from(w_steps.of(channel).scale);
    let mut expected = Vec::from_iter(shape.sums(&centred_x, &centred_w).iter().enumerate().map(
        |(index, &sum)| {
            let value = sum as f64 * step(index / len(&dims[axis + 1..]) % dims[axis]);
            Expected { value, magnitude: value.abs() }
        },
    ));
    let fused = match shape {
        Shape::Matmul(_) => Fused::default(),
        _ => Fused::random(random, (&dims, axis), format, step, &mut expected),
    };
    let mut y = Destination::random(random, &dims, format, &expected);
    let layer = shape.layer(&fused, [x_steps.scale(), w_steps.scale()]);
    let layer = y.steps.map_or(layer, |steps| layer.output(steps.scale()));
    let packed = random.one_in(2).then(|| PackedWeights::new(w.view()).unwrap());
    let weights = packed.as_ref().map_or(w.view(), PackedWeights::view);

    let [found, on_kernels] = CONTEXTS
        .each_ref()
        .map(|context| y.written_by(|y| layer.context(context).forward(x.view(), weights, y)));
    y.check(&on_kernels, &expected);
    y.check(&found, &expected);
    assert!(found == on_kernels, "oneDNN and our kernels differ");
    found
}

#[test]
fn a_random_quantised_product_gives_the_nearest_bytes_on_onednn_and_on_our_kernels() {
    let case = |random: &mut Random, tally: &mut Tally| {
        let shape = Shape::random(random);
        check(random, &shape);
        tally.record(
            if matches!(shape, Shape::Convolution(_)) { "convolution" } else { "matrices" },
            true,
        );
    };
    for_each_seed(600, case, Floor { families: 2, percent: 100 });
}

/// Draws a convolution of narrow groups, and names its family.
fn narrow_groups(random: &mut Random) -> (&'static str, Windows) {
    let mut windows = Windows::random(random);
    let (family, inputs, outputs) = match random.below(3) {
        0 => ("3x3", 1, 1),
        1 => ("depthwise", 1, random.pick(&[1, 1, 2, 3])),
        _ => ("groups", 1 + random.below(9), random.pick(&[1, 2, 3, 4, 4, 8, 16, 32])),
    };
    if family == "3x3" {
        windows.axes = Vec::from_iter([12, 40].map(|longest| {
            let (stride, before, after) = (1 + random.below(2), random.below(4), random.below(3));
            let input = 3_usize.saturating_sub(before + after).max(1) + random.below(longest);
            Axis { input, kernel: 3, stride, dilation: 1, before, after }
        }));
    }
    let mut windows =
        Windows { groups: random_size(random, 300 / outputs), inputs, outputs, ..windows };
    while windows.groups > 2 && len(&windows.y()) * len(&windows.w()[1..]) > 1 << 20 {
        windows.groups /= 2;
    }
    (family, windows)
}

/// The kernels for these cut their work by lines, by strips along those, and by vectors of channels.
#[test]
fn a_random_convolution_of_narrow_groups_gives_the_nearest_bytes() {
    let case = |random: &mut Random, tally: &mut Tally| {
        let (family, windows) = narrow_groups(random);
        check(random, &Shape::Convolution(windows));
        tally.record(family, true);
    };
    for_each_seed(200, case, Floor { families: 3, percent: 100 });
}

#[test]
fn sums_of_no_terms_and_sums_too_long_for_an_i32_are_right() {
    for (seed, terms) in
        [0, 32_768, 32_769, 65_536, 65_537, 150_001].repeat(10).into_iter().enumerate()
    {
        let matrices = Matrices { a: vec![2, terms], b: vec![terms, 3], c: vec![2, 3] };
        check(&mut Random::seeded(seed as u64), &Shape::Linear(matrices));
    }
}

#[test]
#[ignore = "the next test runs it under each cap"]
fn print_a_digest_of_random_products() {
    let mut digest = DefaultHasher::new();
    for mut random in (1000..1100).map(Random::seeded) {
        let shape = match random.one_in(4) {
            true => Shape::Convolution(narrow_groups(&mut random).1),
            false => Shape::random(&mut random),
        };
        // Adding 0 takes the sign from a zero.
        check(&mut random, &shape)
            .iter()
            .for_each(|value| (value + 0.0).to_bits().hash(&mut digest));
    }
    println!("digest {}", digest.finish());
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the caps are those of x86")]
fn every_instruction_set_gives_the_same_results() {
    let digests =
        ["ALL", "AVX512_CORE_VNNI", "AVX512_CORE", "AVX2_VNNI", "AVX2", "SSE41"].map(|cap| {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let child = child
                .args(["print_a_digest", "--ignored", "--nocapture"])
                .env("ONEDNN_MAX_CPU_ISA", cap);
            let output = child.output().unwrap();
            assert!(output.status.success(), "{cap}: {}", String::from_utf8_lossy(&output.stderr));
            let text = String::from_utf8(output.stdout).unwrap();
            text.lines().find(|line| line.starts_with("digest ")).unwrap().to_owned()
        });
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
}
