//! Results that oneDNN's own layers get wrong, and that ours must have in each layout.

use onednn::DataType::{Bf16, F16, F32};
use onednn::{
    Activation, BatchNorm, Convolution, DataType, LayerNorm, Linear, Output, Pooling,
    PoolingIndices, Reduce, TransposedConvolution,
};
use onednn_catalog::{ACTIVATIONS, Array, Random};
use onednn_test_support::operators::{Arrangement, Fixture};
use onednn_test_support::tensors::values;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn layouts() -> [Arrangement; 2] {
    [Arrangement::plain(), Arrangement::channels_last()]
}

fn holding(values: &[f64], dims: &[usize], data_type: DataType, layout: &Arrangement) -> Fixture {
    let values = values.iter().copied().cycle().take(dims.iter().product()).collect();
    Fixture::holding(&Array { values, dims: dims.to_vec() }, data_type, layout)
}

fn plain(values: &[f64], dims: &[usize]) -> Fixture {
    holding(values, dims, F32, &Arrangement::plain())
}

#[track_caller]
fn assert_near(found: &[f64], expected: f64, tolerance: f64) {
    let is_near = |found: &&f64| (**found - expected).abs() <= tolerance;
    assert_eq!(found.iter().find(|found| !is_near(found)), None, "for {expected}");
}

#[track_caller]
pub fn assert_same(found: &[f64], expected: &[f64]) {
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
}

/// y, the mean and the variance.
fn trained(x: &Fixture) -> [Fixture; 3] {
    let x = x.view();
    let mut results = [x.dims(), &x.dims()[1..2], &x.dims()[1..2]].map(|dims| plain(&[NAN], dims));
    let [y, mean, variance] = results.each_mut().map(Fixture::view_mut);
    BatchNorm::new(1e-5).forward_training(x, y, mean, variance).unwrap();
    results
}

#[test]
fn a_constant_is_normalised_to_0() {
    for (value, len) in [(1234.56, 768), (3000.3, 1024), (-1e30, 19), (0.7, (1 << 21) + 5)] {
        let y = LayerNorm::new(1e-5).apply(plain(&[value], &[1, len])).unwrap();
        assert_near(&values(&y), 0.0, 0.0);
    }
    for layout in layouts() {
        let [y, mean, variance] = trained(&holding(&[114.8], &[2, 3, 64, 64], F32, &layout));
        assert_near(&y.read().values, 0.0, 0.0);
        assert_near(&mean.read().values, 114.8_f32.into(), 0.0);
        assert_near(&variance.read().values, 0.0, 0.0);
    }
}

#[test]
fn a_small_variance_survives_a_large_mean() {
    // The period is odd, so that each channel sees all of it in each layout. Its variance is 2/3.
    let period = [999.0, 1000.0, 1001.0];
    for layout in layouts() {
        let [y, mean, variance] = trained(&holding(&period, &[63, 2, 112, 112], F32, &layout));
        assert_near(&mean.read().values, 1000.0, 0.0);
        assert_near(&variance.read().values, 2.0 / 3.0, 1e-7);
        assert_near(&y.read().values[..1], -(2.0 / 3.0 + 1e-5_f64).powf(-0.5), 1e-6);
    }
    let y = LayerNorm::new(0.0).apply(plain(&[1e7, 1e7 + 1.0], &[3, 1000])).unwrap();
    assert_near(&Vec::from_iter(values(&y).iter().map(|y| y.abs())), 1.0, 1e-6);
}

#[test]
fn long_sums_keep_their_bound() {
    let bound = 3e-5 * 0.7;
    for layout in layouts() {
        for channels in [1, 3, 20] {
            let x = holding(&[0.7], &[1, channels, 512, 513], F32, &layout);
            for pooling in [Pooling::average(&[512, 512]).stride(&[1]), Pooling::global_average()] {
                assert_near(&values(&pooling.apply(&x).unwrap()), 0.7, bound);
            }
            for axes in [&[2_isize, 3][..], &[1, 2], &[]] {
                assert_near(&values(&Reduce::mean(axes).apply(&x).unwrap()), 0.7, bound);
            }
        }
    }

    // One element wins every window, and so gets all of dy.
    let (len, pooling, mut indices) =
        (20_000, Pooling::max(&[20_000]).stride(&[1]), PoolingIndices::new());
    let x = Array::from_fn(&[1, 1, 2 * len - 1], |at| f64::from(at[2] == len - 1));
    let mut x = Fixture::plain(&x, F32);
    pooling.apply_training(&x, &mut indices).unwrap();
    pooling.backward(&indices, plain(&[0.7], &[1, 1, len]), x.view_mut()).unwrap();
    assert_near(&[x.read().values[len - 1] / len as f64], 0.7, bound);

    let (dy, mut db) =
        (holding(&[0.7], &[4, 2, 500, 500], F32, &layouts()[1]), plain(&[NAN], &[2]));
    let mut dw = plain(&[NAN], &[2, 2, 1, 1]);
    Convolution::new().backward_weights(&dy, &dy, dw.view_mut(), db.view_mut()).unwrap();
    assert_near(&db.read().map(|sum| sum / 1e6).values, 0.7, bound);
}

#[test]
fn a_maximum_keeps_nan_minus_infinity_and_denormals() {
    let tiny = f64::from(f32::from_bits(0x000b_0000));
    for (data_type, x, expected) in [
        (F32, [1.0, NAN, 3.0], NAN),
        (F16, [NAN, 1.0, 3.0], NAN),
        (F32, [-INF; 3], -INF),
        (Bf16, [0.0, tiny, 0.0], tiny),
    ] {
        for (layout, channels) in layouts().iter().flat_map(|layout| [(layout, 1), (layout, 17)]) {
            let x = holding(&x, &[1, channels, 3], data_type, layout);
            for pooling in
                [Pooling::global_max(), Pooling::max(&[3]), Pooling::max(&[5]).padding(&[1])]
            {
                let training = pooling.apply_training(&x, &mut PoolingIndices::new());
                for y in [pooling.apply(&x), training, Reduce::max(&[2]).apply(&x)] {
                    assert_same(&values(&y.unwrap()), &vec![expected; channels]);
                }
            }
        }
    }
}

#[test]
fn the_gradient_of_a_maximum_never_goes_to_the_padding() {
    let (pooling, mut indices) =
        (Pooling::max(&[3, 3]).stride(&[1]).padding(&[1]), PoolingIndices::new());
    for (layout, channels) in layouts().iter().flat_map(|layout| [(layout, 1), (layout, 17)]) {
        let [mut x, dy] =
            [-INF, 1.0].map(|value| holding(&[value], &[1, channels, 2, 2], F32, layout));
        pooling.apply_training(&x, &mut indices).unwrap();
        pooling.backward(&indices, &dy, x.view_mut()).unwrap();
        assert_eq!(x.read().values, [4.0, 0.0, 0.0, 0.0].repeat(channels));
    }
}

#[test]
fn a_fused_activation_gives_the_bits_of_one_on_its_own() {
    let inputs = [NAN, INF, -INF, 2e38, -2e38, 20.0, -20.0, 0.0, 1e-30, 0.3, -5.0];
    for data_type in [F32, Bf16, F16] {
        let x = holding(&inputs, &[inputs.len(), 1, 1], data_type, &Arrangement::plain());
        let w = holding(&[1.0], &[2, 1, 1], data_type, &Arrangement::plain());
        let (x, w) = (&x.view(), w.view());
        let matrix = w.reshape(&[2, 1]).unwrap();
        for activation in ACTIVATIONS.into_iter().chain([Activation::LeakyRelu(1e-50)]) {
            let (convolution, linear) = (Convolution::new(), Linear::new());
            let (transposed, turned) =
                (TransposedConvolution::new(), w.reshape(&[1, 2, 1]).unwrap());
            for [fused, sums] in [
                [convolution.activation(activation).apply(x, w), convolution.apply(x, w)],
                [linear.activation(activation).apply(x, matrix), linear.apply(x, matrix)],
                [transposed.activation(activation).apply(x, turned), transposed.apply(x, turned)],
            ] {
                let (fused, unfused) = (values(&fused.unwrap()), activation.apply(sums.unwrap()));
                assert_same(&fused, &values(&unfused.unwrap()));
                assert!(fused[0].is_nan(), "{activation:?}");
            }
        }
    }
}

#[test]
fn the_gradient_of_training_refuses_stored_statistics() {
    let mut random = Random::seeded(1);
    let x = Array::from_fn(&[4, 19, 5], |_| 3.0 + random.below(1000) as f64 / 500.0);
    let x = Fixture::plain(&x, F32);
    let [_, mean, variance] = trained(&x).map(|statistic| statistic.read());
    let backward = |norm: BatchNorm<'_>, statistics: [&Array; 2], data_type| {
        let [mean, variance] = statistics.map(|it| Fixture::plain(it, data_type));
        let (mut dx, mut d_scale) = (plain(&[7.0], &[4, 19, 5]), [7.0_f32; 19]);
        let (dx_view, d_shift) = (dx.view_mut(), Output::skip(&[]));
        let outcome = norm.backward(&x, mean, variance, &x, dx_view, &mut d_scale, d_shift);
        let is_untouched = dx.read().iter().all(|dx| dx == 7.0) && d_scale == [7.0; 19];
        assert_eq!(is_untouched, outcome.is_err());
        outcome.map_err(|error| error.to_string())
    };
    let norm = BatchNorm::new(1e-5);
    for data_type in [F32, Bf16, F16] {
        assert_eq!(backward(norm, [&mean, &variance], data_type), Ok(()));
    }
    // Running statistics lie near those of a batch.
    let (near_mean, near_variance) =
        (mean.map(|mean| mean + 0.011), variance.map(|variance| variance * 1.01));
    for stored in [[&near_mean, &variance], [&mean, &near_variance]] {
        assert!(backward(norm, stored, F32).unwrap_err().contains("`.frozen()`"));
        assert_eq!(backward(norm.frozen(), stored, F32), Ok(()));
    }
}
