//! Quantising, dequantising, pooling and concat on random tensors.

use onednn::DataType::{Bf16, F16, F32};
use onednn::{Concat, Dequantize, Format, Pooling, Quantize, Scale, Tensor, TensorRef};
use onednn_catalog::Random;
use onednn_test_support::seeds::{Floor, Tally, for_each_seed};

use crate::reference::*;
use crate::tensors::*;

fn random_dims(random: &mut Random, rank: usize) -> Vec<usize> {
    let most = [1, 40_000, 300, 40, 18][rank];
    (0..rank).map(|_| if random.one_in(30) { 0 } else { random_size(random, most) }).collect()
}

fn real(centred: i32, steps: Steps) -> Expected {
    let value = f64::from(centred) * f64::from(steps.scale);
    Expected { value, magnitude: value.abs() }
}

fn conversions_are_right(random: &mut Random, tally: &mut Tally) {
    let rank = 1 + random.below(4);
    let (dims, axis, format) = (
        random_dims(random, rank),
        random.below(rank),
        random.pick(&[Format::Plain, Format::ChannelsLast]),
    );
    let (channels, float) =
        (ChannelSteps::random(random, dims[axis], false), random.pick(&[F32, F32, Bf16, F16]));
    let steps = |index: usize| channels.of(index / len(&dims[axis + 1..]) % dims[axis]);
    println!("{dims:?} along {axis}, {float}");

    // Whole and half steps make ties.
    let values = Vec::from_iter((0..len(&dims)).map(|index| match random.below(50) {
        0 => random.pick(&[f64::NAN, f64::INFINITY, -3e38, 1e-30, -0.0]),
        1..25 => f64::from(steps(index).scale) * (random.below(1200) as f64 / 2.0 - 300.0),
        _ => random.between(-2.0, 2.0),
    }));
    let x = Fenced::new(random, &dims, float, format, &values);
    let mut y = Destination::new(random, &dims, format, channels.data_type, None);
    let bytes =
        y.written_by(|y| Quantize::new(channels.scale()).axis(axis as isize).forward(x.view(), y));
    for (index, (value, &found)) in x.values().into_iter().zip(&bytes).enumerate() {
        let (Steps { scale, zero_point, .. }, [low, high]) =
            (steps(index), range(channels.data_type));
        let rounded = if value.is_nan() { 0.0 } else { (value as f32 / scale).round_ties_even() };
        assert_eq!(
            found,
            (f64::from(rounded) + f64::from(zero_point)).clamp(low, high),
            "{value} at {index}"
        );
    }

    let x = Fenced::new(random, &dims, channels.data_type, format, &bytes);
    let mut y = Destination::new(random, &dims, format, float, None);
    let dequantize = Dequantize::new(channels.scale()).axis(axis as isize - rank as isize);
    let found = y.written_by(|y| dequantize.forward(x.view(), y));
    let expected = bytes
        .iter()
        .enumerate()
        .map(|(at, &byte)| real(byte as i32 - steps(at).zero_point, steps(at)));
    y.check(&found, &Vec::from_iter(expected));
    tally.record("conversions", true);
}

/// The reference is the pooling of floats, which has tests of its own.
fn pooling_is_right(random: &mut Random, tally: &mut Tally) {
    let windows = Windows::random(random);
    let kernel = windows.list(|axis| axis.kernel);
    let slide = |pooling: Pooling<'static>| {
        pooling
            .stride(&windows.list(|axis| axis.stride))
            .dilation(&windows.list(|axis| axis.dilation))
            .padding(&windows.list(|axis| axis.before))
            .end_padding(&windows.list(|axis| axis.after))
    };
    let (max, average) = (slide(Pooling::max(&kernel)), slide(Pooling::average(&kernel)));
    let pooling = random.pick(&[
        max,
        max.ceil_mode(),
        average,
        average.ceil_mode(),
        average.exclude_padding(),
        Pooling::global_max(),
        Pooling::global_average(),
    ]);
    check_pooling(random, pooling, &windows.x(), tally);
}

fn check_pooling(
    random: &mut Random,
    pooling: Pooling<'static>,
    dims: &[usize],
    tally: &mut Tally,
) {
    let steps = Steps::random(random, 0.1);
    println!("{pooling:?} of {dims:?}, {steps:?}");
    let (x, centred) = steps.tensor(random, dims, Format::ChannelsLast);
    let floats = Tensor::from_vec(centred.iter().map(|&it| it as f32).collect(), dims).unwrap();
    let Ok(pooled) = pooling.apply(floats) else {
        assert!(pooling.quantized(steps.scale()).apply(x.view()).is_err());
        return tally.record("pooling", false);
    };
    let scale = f64::from(steps.scale);
    let expected = Vec::from_iter(
        values_of(pooled.view())
            .iter()
            .map(|value| Expected { value: value * scale, magnitude: 255.0 * scale }),
    );
    let mut y = Destination::random(random, pooled.dims(), Format::ChannelsLast, &expected);
    let pooling = pooling.quantized(steps.scale());
    let pooling = y.steps.map_or(pooling, |steps| pooling.output(steps.scale()));
    let found = y.written_by(|y| pooling.forward(x.view(), y));
    y.check(&found, &expected);
    tally.record("pooling", true);
}

fn concat_is_right(random: &mut Random, tally: &mut Tally) {
    let (rank, is_stack) = (2 + random.below(3), random.one_in(4));
    let (mut dims, axis, format) = (
        random_dims(random, rank),
        random.below(rank),
        random.pick(&[Format::Plain, Format::ChannelsLast]),
    );
    let (mut parts, mut scales, mut rows) =
        (Vec::new(), Vec::new(), vec![Vec::new(); len(&dims[..axis])]);
    dims[axis] = 0;
    for _ in 0..1 + random.below(4) {
        let (steps, mut own) = (Steps::random(random, 0.1), dims.clone());
        own[axis] = if is_stack { 1 } else { random.below(24) };
        dims[axis] += own[axis];
        let run = len(&own[axis..]);
        own.drain(axis..axis + usize::from(is_stack));
        let (part, centred) = steps.tensor(random, &own, format);
        for (index, row) in rows.iter_mut().enumerate() {
            row.extend(centred[index * run..][..run].iter().map(|&it| real(it, steps)));
        }
        parts.push(part);
        scales.push(steps.scale());
    }
    println!("{dims:?} along {axis}");
    let expected = rows.concat();
    let mut y = Destination::random(random, &dims, format, &expected);
    let concat = if is_stack { Concat::stack(axis as isize) } else { Concat::new(axis as isize) }
        .quantized(&scales);
    let concat = y.steps.map_or(concat, |steps| concat.output(steps.scale()));
    let found =
        y.written_by(|y| concat.forward(&Vec::from_iter(parts.iter().map(Fenced::view)), y));
    y.check(&found, &expected);
    tally.record("concat", true);
}

#[test]
fn a_random_conversion_is_exactly_that_of_onnx() {
    for_each_seed(400, conversions_are_right, Floor { families: 1, percent: 100 });
}

#[test]
fn a_random_quantised_pooling_gives_the_nearest_bytes() {
    for_each_seed(500, pooling_is_right, Floor { families: 1, percent: 90 });
}

#[test]
fn a_random_quantised_concat_gives_the_nearest_bytes() {
    for_each_seed(300, concat_is_right, Floor { families: 1, percent: 100 });
}

#[test]
fn a_window_too_large_for_exact_sums_in_f32_is_right() {
    for (seed, side) in [256, 257, 300].repeat(4).into_iter().enumerate() {
        check_pooling(
            &mut Random::seeded(seed as u64),
            Pooling::global_average(),
            &[1, 2, 256, side],
            &mut Tally::default(),
        );
    }
}

#[test]
fn bytes_that_keep_their_scale_stay_as_they_are() {
    let bytes = Vec::from_iter(0..=255_u8);
    let x = TensorRef::new(&bytes, &[1, 256, 1]).unwrap();
    for scale in [Scale::new(0.3, 7_u8), Scale::new(1.7e-30, 255_u8), Scale::new(3.3e30, 0_u8)] {
        let joined = Concat::new(0).quantized(&[scale]).output(scale).apply(&[x]);
        let pooled = Pooling::max(&[1]).quantized(scale).output(scale).apply(x);
        assert_eq!([joined, pooled].map(|y| y.unwrap().to_vec::<u8>().unwrap()), [&bytes[..]; 2]);
    }
}

#[test]
fn a_scalar_is_quantised_too() {
    assert_eq!(
        Quantize::new(Scale::new(0.5, -3_i8)).apply(2.0_f32).unwrap().to_vec::<i8>().unwrap(),
        [1]
    );
}
