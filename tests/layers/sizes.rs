//! Long sums, chunks, and tensors past the reach of 32 bits.

use onednn::primitive::{Normalization, Operation, PoolingAlgorithm, Reduction, Window};
use onednn::{
    Backend, BatchNorm, Convolution, DataType, Format, GroupNorm, LayerNorm, Layout, Linear,
    Matmul, Output, Pad, Pass, Pooling, Reduce, Resize, Tensor, TensorMut, TensorRef,
    TransposedConvolution,
};
use onednn_catalog::Pool::{AverageWithoutPadding, Max};
use onednn_catalog::{Problem, Slide};
use onednn_test_support::contexts::{CONTEXTS, context, shared_context};
use onednn_test_support::layers::call::check_each_pass;
use onednn_test_support::operators::Arrangement;
use onednn_test_support::primitive::{row_major, tagged};
use onednn_test_support::tensors::{forward_plan, zeros};

use crate::contracts::assert_refused;

const LONG: usize = (1 << 21) + 5;

/// A tensor of any dims whose elements are all one value.
fn constant<'a>(value: &'a [f32; 1], dims: &[usize]) -> TensorRef<'a> {
    TensorRef::with_layout(value, Layout::strided(dims, &vec![0; dims.len()]).unwrap()).unwrap()
}

#[track_caller]
fn assert_all_near(tensor: &Tensor, expected: f64, tolerance: f64) {
    let is_off =
        |found: &&f32| (f64::from(**found) / expected - 1.0).abs() > tolerance || found.is_nan();
    assert_eq!(tensor.as_slice::<f32>().unwrap().iter().find(is_off), None, "for {expected}");
}

#[test]
fn a_primitive_past_32_bits_is_refused() {
    let (images, window) = (tagged(&[1 << 9, 16, 256, 256], "acdb"), Window::default());
    let (w, matrix) = (tagged(&[16, 16, 1, 1], "any"), row_major(&[1 << 15, 1 << 14]));
    for operation in [
        Operation::convolution_forward(&images, &w, None, &images, window),
        Operation::convolution_backward_weights(&images, &images, &w, None, window),
        Operation::pooling_backward(PoolingAlgorithm::Max, &images, &images, &[1], window),
        Operation::normalization_forward(Normalization::layer(0.0), &matrix, &matrix),
        Operation::matmul(&matrix, &row_major(&[1 << 14, 1]), None, &row_major(&[1 << 15, 1])),
        Operation::reduction(Reduction::Max, &matrix, &row_major(&[1 << 15, 1])),
    ] {
        assert_refused("too large for 32-bit offsets", &operation);
    }
    let (x, y) = (row_major(&[1, 1, 1]), row_major(&[1, 1, 2]));
    let window = window.padding(&[1 << 40]).stride(&[1 << 41]);
    assert_refused(
        "too long with its padding",
        &Operation::convolution_forward(&x, &x, None, &y, window),
    );
}

#[test]
fn a_primitive_whose_sum_would_drift_is_refused() {
    let (row, column, one) = (row_major(&[1, LONG]), row_major(&[LONG, 1]), row_major(&[1, 1]));
    let [channels, line, point] = [[1, LONG, 1], [1, 1, LONG], [1; 3]].map(|dims| row_major(&dims));
    for operation in [
        Operation::matmul(&row, &column, None, &one),
        Operation::reduction(Reduction::Mean, &row, &one),
        Operation::convolution_forward(&channels, &channels, None, &point, Window::default()),
        Operation::convolution_backward_weights(&line, &line, &point, None, Window::default()),
        Operation::normalization_forward(Normalization::layer(0.0), &row, &row),
        Operation::normalization_forward(Normalization::batch(0.0), &column, &column),
    ] {
        assert_refused("whose sum would drift", &operation);
    }
}

#[test]
fn an_operator_takes_long_sums_in_parts() {
    let (tenths, ones) = (constant(&[0.1], &[2, LONG]), constant(&[1.0], &[2, LONG]));
    assert_all_near(&Reduce::sum(&[1]).apply(tenths).unwrap(), 0.1 * LONG as f64, 1e-5);
    assert_all_near(&Reduce::mean(&[]).apply(tenths).unwrap(), 0.1, 1e-5);
    let image = constant(&[0.1], &[1, 2, LONG]);
    assert_all_near(&Pooling::global_average().apply(image).unwrap(), 0.1, 1e-5);

    let bias = constant(&[8.0], &[2]);
    assert_all_near(&Linear::new().bias(bias).apply(ones, ones).unwrap(), (LONG + 8) as f64, 0.0);
    let (rows, mut dw, mut db) = (constant(&[1.0], &[LONG, 2]), zeros(&[2, 2]), zeros(&[2]));
    Linear::new().backward_weights(rows, rows, &mut dw, &mut db).unwrap();
    [dw, db].iter().for_each(|sum| assert_all_near(sum, LONG as f64, 0.0));
}

#[test]
fn the_weights_of_a_long_image_get_their_gradient_in_parts() {
    // Each tap misses one position for each step that it lies off the middle.
    let (len, tenth) = (LONG * 2, f64::from(0.1_f32));
    let x = Vec::from_iter((0..len).map(|at| if at < 2 { 1e5_f32 } else { 0.1 }));
    let (x, dy) = (TensorRef::new(&x, &[1, 1, len]).unwrap(), constant(&[1.0], &[1, 1, len]));
    let (mut dw, mut db) = (zeros(&[1, 1, 3]), zeros(&[1]));
    Convolution::new().padding(&[1]).backward_weights(x, dy, &mut dw, &mut db).unwrap();
    assert_all_near(&db, len as f64, 0.0);
    for (found, large) in dw.as_slice::<f32>().unwrap().iter().zip([2e5, 2e5, 1e5]) {
        let error = f64::from(*found) / (large + tenth * len as f64) - 1.0;
        assert!(error.abs() < 0.02, "{found}");
    }

    // Sums of ones are exact, also where a half lies wholly in the padding.
    for (input, padding, expected) in [(len, 1, [len - 1, len, len - 1]), (5, LONG, [5; 3])] {
        let [x, dy] = [input, input + 2 * padding - 2].map(|len| constant(&[1.0], &[1, 1, len]));
        Convolution::new()
            .padding(&[padding])
            .backward_weights(x, dy, &mut dw, Output::skip(&[]))
            .unwrap();
        assert_eq!(dw.as_slice::<f32>().unwrap(), expected.map(|sum| sum as f32));
    }
}

#[test]
fn a_product_is_split_along_any_of_its_batch_axes() {
    let (a, b) = (constant(&[1.0], &[2, 32, 4096, 4096]), constant(&[1.0], &[2, 32, 4096, 1]));
    assert!(forward_plan(Matmul::new(), &[a, b], &[2, 32, 4096, 1]).scratch_size() <= 1 << 27);
}

#[test]
fn a_long_batch_norm_joins_the_sums_of_its_threads() {
    // The halves have the means 1 and 3, and no spread of their own.
    let dims = [1 << 21, 1];
    let x =
        Tensor::from_slice(&[vec![1.0_f32; 1 << 20], vec![3.0; 1 << 20]].concat(), &dims).unwrap();
    let (norm, mut y, [mut mean, mut variance]) =
        (BatchNorm::new(0.0), zeros(&dims), [(); 2].map(|()| zeros(&[1])));
    norm.forward_training(&x, &mut y, &mut mean, &mut variance).unwrap();
    assert_all_near(&mean, 2.0, 0.0);
    assert_all_near(&variance, 1.0, 0.0);
    assert_eq!(y.as_slice::<f32>().unwrap()[(1 << 20) - 1..][..2], [-1.0, 1.0]);

    // A dy that is linear in x only changes the statistics.
    let (mut dx, [mut d_scale, mut d_shift]) = (zeros(&dims), [(); 2].map(|()| zeros(&[1])));
    norm.backward(&x, mean, variance, &x, &mut dx, &mut d_scale, &mut d_shift).unwrap();
    assert!(dx.as_slice::<f32>().unwrap().iter().all(|&dx| dx == 0.0));
    assert_all_near(&d_scale, 2_097_152.0, 0.0);
    assert_all_near(&d_shift, 4_194_304.0, 0.0);
}

#[test]
fn a_batch_that_is_copied_in_chunks_is_right() {
    let slides = [Slide::new(1, 1, 0), Slide::new(1, 8, 0)];
    for problem in [
        Problem::convolution(&[3, 2, 500, 500], 1, 1, &slides),
        Problem::pooling(Max, &[3, 2, 500, 500], &slides),
    ] {
        check_each_pass(&problem, &Arrangement::plain());
    }
}

#[test]
fn an_image_that_is_cut_into_parts_is_right() {
    let (tall, wide) = (Slide::new(3, 2, 1), Slide { dilation: 2, ..Slide::new(2, 1, 1) });
    for arrangement in [Arrangement::plain(), Arrangement::channels_last()] {
        for problem in [
            Problem::convolution(&[1, 2, 1_100, 1_500], 1, 1, &[tall, wide]),
            Problem::convolution(&[1, 2, 700, 1_200], 2, 2, &[wide; 2]),
            Problem::convolution(&[2, 1, 9_000], 2, 1, &[Slide::new(200, 1, 150)]),
            Problem::convolution(&[1, 2, 10], 2, 1, &[Slide::new(200, 1, 9_000)]),
            Problem::pooling(Max, &[1, 3, 70, 2_500], &[tall, wide]),
            Problem::pooling(AverageWithoutPadding, &[1, 20, 70, 300], &[wide, tall]),
        ] {
            check_each_pass(&problem, &arrangement);
        }
    }
}

#[test]
fn an_image_past_32_bits_is_split() {
    let x = constant(&[1.0], &[1, 48, 3_000, 4_000]);
    let y =
        Convolution::new().stride(&[100]).padding(&[1]).apply(x, constant(&[1.0], &[1, 48, 3, 3]));
    let taps = |window: usize| if window == 0 { 2.0 } else { 3.0 };
    let expected = Vec::from_iter((0..30 * 40).map(|at| 48.0 * taps(at / 40) * taps(at % 40)));
    assert_eq!(y.unwrap().to_vec::<f32>().unwrap(), expected);
    assert_all_near(&Pooling::max(&[2, 2]).stride(&[100]).apply(x).unwrap(), 1.0, 0.0);
    assert_all_near(&Pooling::global_max().apply(x).unwrap(), 1.0, 0.0);
}

#[test]
fn scratch_stays_in_proportion_to_the_job() {
    let one = constant(&[1.0], &[1; 4]);
    let convolution = Convolution::new().padding(&[1 << 15]).stride(&[1 << 17]);
    assert!(forward_plan(convolution, &[one, one], &[1; 4]).scratch_size() < 1 << 20);

    let x = constant(&[1.0], &[1, 1, 1, 10_000]);
    let pooling = Pooling::max(&[1, 10_000]).padding(&[10_000, 0]);
    assert!(forward_plan(pooling, &[x], &[1, 1, 20_001, 1]).scratch_size() < 1 << 20);

    let (x, many) = (constant(&[1.0], &[2, 1 << 20]), context(Backend::Auto, 64));
    let mut mean = zeros(&[1 << 20]);
    let outputs = [Output::skip(x.dims()), mean.overwrite(), Output::skip(&[1 << 20])];
    let plan = BatchNorm::new(0.0).context(&many).plan(Pass::ForwardTraining, &[x], &outputs);
    assert!(plan.unwrap().scratch_size() < 1 << 26);
}

#[test]
fn a_group_norm_of_16_bits_stages_no_large_image_whole() {
    let (context, dims) = (context(Backend::Auto, 2), [2, 256, 64, 64]);
    let image = || {
        Tensor::zeros(Layout::new(&dims, Format::ChannelsLast).unwrap(), DataType::Bf16).unwrap()
    };
    let (x, mut y) = (image(), image());
    let norm = GroupNorm::new(32, 1e-5).context(&context);
    let plan = norm.plan(Pass::Forward, &[x.view()], &[y.overwrite()]).unwrap();
    assert!(plan.scratch_size() <= 1 << 20, "{} bytes", plan.scratch_size());
}

#[test]
fn a_few_long_lines_take_scratch_for_those_lines_alone() {
    let (many, len) = (context(Backend::Auto, 64), 1 << 16);
    let (line, lines) = (zeros(&[len]), zeros(&[3, len]));
    let resize = Resize::linear(&[2 * len]).context(&many);
    assert!(forward_plan(resize, &[line.view()], &[2 * len]).scratch_size() < len);
    let pad = Pad::constant(&[0, 0, 0, 1], 0.0).context(&many);
    assert!(forward_plan(pad, &[lines.view()], &[4, len]).scratch_size() < len);
}

#[test]
fn an_adaptive_maximum_refuses_to_grow_on_the_way_to_its_indices() {
    let (x, pool) = (constant(&[2.0], &[1, 1, 30_000, 1]), Pooling::adaptive_max(&[1, 30_000]));
    assert_all_near(&pool.apply(x).unwrap(), 2.0, 0.0);
    let message = pool.with_indices().apply(x).unwrap_err().to_string();
    assert!(message.contains("over 64 times"), "{message}");
}

#[test]
fn a_reduction_of_the_highest_rank_takes_groups() {
    let x = constant(&[1.0], &[5_000, 2, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1]);
    for context in &*CONTEXTS {
        assert_all_near(&Reduce::sum(&[0, 2]).context(context).apply(x).unwrap(), 15_000.0, 0.0);
    }
}

#[test]
fn a_convolution_takes_a_long_sum_in_parts() {
    let (x, mut dx) = (constant(&[1.0], &[1, LONG, 1]), zeros(&[1, 1, 1]));
    assert_all_near(&Convolution::new().apply(x, x).unwrap(), LONG as f64, 0.0);
    Convolution::new().backward_data(x, constant(&[1.0], &[LONG, 1, 1]), &mut dx).unwrap();
    assert_all_near(&dx, LONG as f64, 0.0);
}

#[test]
fn what_cannot_be_split_is_refused_at_once() {
    let (row, mut y) = (constant(&[1.0], &[1 << 40]), [7.0_f32]);
    let (image, point) = (constant(&[1.0], &[1, 1, 1 << 16, 1 << 16]), constant(&[1.0], &[1; 4]));
    let (long, on_onednn) = (constant(&[1.0], &[LONG]), shared_context(Backend::OneDnn));
    let mut refuses =
        |cause, dims: &[usize], call: &dyn Fn(TensorMut<'_>) -> onednn::Result<()>| {
            let message = call(TensorMut::new(&mut y, dims).unwrap()).expect_err(cause).to_string();
            assert!(message.contains(cause), "{message:?} does not say {cause:?}");
        };
    refuses("over 4096 primitives", &[], &|y| Matmul::new().forward(row, row, y));
    refuses("2^29", &[1; 4], &|y| {
        let window = Convolution::new().dilation(&[1 << 15]).padding(&[1 << 14]);
        window.forward(point, constant(&[1.0], &[1, 1, 2, 2]), y)
    });
    refuses("2^29", &[1; 3], &|y| {
        Pooling::max(&[1 << 40]).forward(row.reshape(&[1, 1, 1 << 40])?, y)
    });
    refuses("2^29", &[1; 4], &|y| Pooling::global_max().context(on_onednn).forward(image, y));
    refuses("more than 2^20", &[], &|mean| {
        let norm = LayerNorm::new(0.0).context(on_onednn);
        norm.forward_training(long, Output::skip(&[LONG]), mean, Output::skip(&[]))
    });
    assert_eq!(y, [7.0]);
}

/// f32 holds no odd number above 2²⁴.
#[test]
fn positions_past_24_bits_are_exact() {
    const LAST: usize = (1 << 24) + 1;
    let mut signal = vec![0.0_f32; LAST + 1];
    signal[LAST] = 1.0;
    let x = TensorRef::new(&signal, &[1, 1, LAST + 1]).unwrap();
    for pooling in [Pooling::global_max(), Pooling::adaptive_max(&[5]), Pooling::max(&[6])] {
        let (_, indices) = pooling.with_indices().apply(x).unwrap();
        assert_eq!(indices.as_slice::<i64>().unwrap().last(), Some(&(LAST as i64)), "{pooling:?}");
    }
    // The centre of the second half is 12,582,913.5, which f32 would round up.
    signal.swap(LAST, 12_582_913);
    let y = Resize::nearest_exact(&[2]).apply(&signal).unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [0.0, 1.0]);
}

#[test]
#[ignore = "needs 9 GiB"]
fn a_batch_past_32_bits_is_split() {
    let dims = [(1 << 13) + 3, 16, 128, 128];
    let layout = Layout::new(&dims, Format::ChannelsLast).unwrap();
    let mut x = vec![0.0_f32; layout.len()];
    let of_image = |image: usize| (image % 251) as f32;
    for (image, data) in x.chunks_mut(1 << 18).enumerate() {
        data.fill(of_image(image));
    }
    let rows = TensorRef::new(&x, &[dims[0], 1 << 18]).unwrap();
    let x = TensorRef::with_layout(&x, layout).unwrap();
    for y in [
        Convolution::new().stride(&[64]).apply(x, constant(&[0.0625], &[2, 16, 1, 1])),
        Pooling::max(&[64, 64]).apply(x),
        Linear::new().apply(rows, constant(&[0.5_f32.powi(18)], &[2, 1 << 18])),
        Reduce::mean(&[1]).apply(rows),
        Resize::linear(&[2, 2]).apply(x),
        Pad::replicate(&[1, -127, -127, 1]).apply(x),
        Pooling::adaptive_max(&[3, 3]).with_indices().apply(x).map(|(y, _)| y),
        TransposedConvolution::new().padding(&[63]).apply(x, constant(&[0.0625], &[16, 2, 1, 1])),
    ] {
        let y = y.unwrap().to_vec::<f32>().unwrap();
        for (image, found) in y.chunks(y.len() / dims[0]).enumerate() {
            assert!(found.iter().all(|&found| found == of_image(image)), "{image}: {found:?}");
        }
    }
}
