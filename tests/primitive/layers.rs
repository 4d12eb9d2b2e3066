//! Deconvolution, group norm, resampling, LRN and shuffle: their conventions, and what oneDNN gets wrong in them.

use std::iter::zip;

use onednn::DataType::{Bf16, F16, F32};
use onednn::Error;
use onednn::primitive::ResamplingAlgorithm::{Linear, Nearest};
use onednn::primitive::Role::{self, *};
use onednn::primitive::{
    Argument, Binary, Lrn, Memory, MemoryDesc, Normalization, Operation, PostOp, PrimitiveDesc,
    Window,
};
use onednn_catalog::{Problem, Slide};
use onednn_test_support::cpu::has_avx2;
use onednn_test_support::layers::primitive::{
    LayerCase, deconvolution_is_refused_or_right, further_layer_is_refused_or_right, transposed,
    vast_further_layer_is_refused_or_created,
};
use onednn_test_support::notice::not_checked;
use onednn_test_support::primitive::{
    describe, primitive, row_major, stream, strided, tagged, typed,
};
use onednn_test_support::seeds::{Floor, for_each_seed};

const X: [f32; 8] = [1.0, -2.0, 3.0, 0.5, 4.0, 1.0, -1.0, 2.0];
const DY: [f32; 8] = [1.0, 0.0, -1.0, 2.0, 0.5, 3.0, -2.0, 1.0];

/// The buffers of the outputs, which start as NaN.
fn run<const N: usize>(
    operation: &Operation,
    inputs: &[(Role, &[f32])],
    outputs: [Role; N],
) -> [Vec<f32>; N] {
    let primitive = primitive(operation);
    let desc = |role| primitive.desc().desc(role).unwrap();
    let mut results = outputs.map(|role| vec![f32::NAN; desc(role).size() / size_of::<f32>()]);
    let read = inputs.iter().map(|&(role, data)| Memory::borrowed(data, desc(role)).unwrap());
    let written = zip(outputs, &mut results);
    let written = written.map(|(role, data)| Memory::borrowed_mut(data, desc(role)).unwrap());
    let (read, mut written) = (Vec::from_iter(read), Vec::from_iter(written));
    let arguments = (zip(inputs, &read).map(|((role, _), memory)| Argument::input(*role, memory)))
        .chain(zip(outputs, &mut written).map(|(role, memory)| Argument::output(role, memory)));
    primitive.execute(&mut stream(), arguments).unwrap();
    drop(written);
    results
}

#[track_caller]
fn assert_near(found: &[f32], expected: [f32; 8]) {
    assert!(
        zip(found, expected).all(|(found, expected)| (found - expected).abs() < 1e-5),
        "{found:?}"
    );
}

#[track_caller]
fn refusal(operation: Operation, message: &str) -> Error {
    let error = describe(&operation).expect_err(message);
    assert!(error.to_string().contains(message), "{error}");
    error
}

#[track_caller]
fn invalid(operation: Operation, message: &str) {
    assert!(!matches!(refusal(operation, message), Error::Unsupported { .. }));
}

#[track_caller]
fn unsupported(operation: Operation, message: &str) {
    assert!(matches!(refusal(operation, message), Error::Unsupported { .. }));
}

fn both_group_norms(groups: usize, x: &MemoryDesc) -> [Operation; 2] {
    let norm = Normalization::group(groups, 0.01);
    [Operation::normalization_forward(norm, x, x), Operation::normalization_backward(norm, x, x, x)]
}

fn both_lrns(lrn: Lrn, x: &MemoryDesc, other: &MemoryDesc) -> [Operation; 2] {
    [Operation::lrn_forward(lrn, x, other), Operation::lrn_backward(lrn, x, other, x)]
}

fn both_resamplings(x: &[usize], y: &[usize]) -> [Operation; 2] {
    let (x, y) = (&row_major(x), &row_major(y));
    [Operation::resampling_forward(Nearest, x, y), Operation::resampling_backward(Linear, y, x)]
}

/// Older versions of oneDNN left the other channels of a group out of it.
#[test]
fn the_gradient_of_a_group_norm_is_pytorchs() {
    let (x, norm) = (&row_major(&[1, 4, 2]), Normalization::group(2, 0.01).scale().training());
    let mut inputs = vec![(Src(0), &X[..]), (Scale, &[1.0, 2.0, 3.0, 4.0])];
    let forward = Operation::normalization_forward(norm, x, x);
    let [_, mean, variance] = run(&forward, &inputs, [Dst, Mean, Variance]);
    inputs.extend([(Mean, &mean[..]), (Variance, &variance), (DiffDst, &DY)]);
    let backward = Operation::normalization_backward(norm, x, x, x);
    let [dx, _] = run(&backward, &inputs, [DiffSrc, DiffScale]);
    assert_near(
        &dx,
        [0.220675, -0.984118, -1.031688, 1.795131, -2.325613, 4.535912, -3.074413, 0.864115],
    );
}

#[test]
fn a_group_norm_needs_rank_3_to_5_and_groups_that_divide_its_channels() {
    for operation in both_group_norms(2, &row_major(&[3, 4])) {
        unsupported(operation, "append an axis of size 1");
    }
    for operation in both_group_norms(2, &row_major(&[1, 4, 2, 2, 2, 2])) {
        assert!(matches!(describe(&operation), Err(Error::Rank { rank: 6, limit: 5, .. })));
    }
    for groups in [0, 3, 8, usize::MAX] {
        for operation in both_group_norms(groups, &row_major(&[3, 4, 1])) {
            invalid(operation, "divides the 4 elements of axis 1");
        }
    }
    let (empty, norm) = (&row_major(&[3, 4, 0]), Normalization::group(2, 0.01).training());
    unsupported(Operation::normalization_forward(norm, empty, empty), "the mean of no elements");
}

#[test]
fn the_reference_code_takes_no_group_whose_variance_would_drift() {
    // Only the reference code takes this layout.
    let norm = |len, tag| {
        let x = &tagged(&[2, 2, len], tag);
        Operation::normalization_forward(Normalization::group(1, 0.0).training(), x, x)
    };
    unsupported(norm(200_000, "cba"), "use plain layouts");
    for (len, tag) in [(1 << 14, "cba"), (200_000, "abc")] {
        let x = Vec::from_iter((0..4 * len).map(|at| [17.0 / 16.0, -17.0 / 16.0][at / 2 % 2]));
        let [_, _, variances] = run(&norm(len, tag), &[(Src(0), &x)], [Dst, Mean, Variance]);
        assert!(
            variances.iter().all(|found| (found - 289.0 / 256.0).abs() < 1e-4),
            "{variances:?}"
        );
    }
}

#[test]
fn an_lrn_and_its_gradient_are_pytorchs() {
    let x = &row_major(&[1, 4, 2]);
    let [forward, backward] = both_lrns(Lrn::across_channels(3).alpha(0.5).k(2.0), x, x);
    let [y] = run(&forward, &[(Src(0), &X)], [Dst]);
    assert_near(
        &y,
        [0.377395, -0.947335, 0.751445, 0.22646, 1.001926, 0.45292, -0.306771, 0.915813],
    );
    let [dx] = run(&backward, &[(Src(0), &X), (DiffDst, &DY)], [DiffSrc]);
    assert_near(
        &dx,
        [0.381326, 0.078769, -0.298014, 0.827072, 0.037851, 1.120416, -0.562033, 0.059986],
    );
}

#[test]
fn an_lrn_needs_an_odd_size_one_layout_and_rank_5_at_most() {
    let (x, across) = (&row_major(&[2, 16, 3, 3]), Lrn::across_channels);
    for operation in both_lrns(across(0), x, x) {
        invalid(operation, "1 or more");
    }
    for operation in both_lrns(across(3).beta(f32::NAN), x, x) {
        invalid(operation, "a finite number");
    }
    for operation in both_lrns(across(4), x, x) {
        unsupported(operation, "take an odd size");
    }
    // oneDNN's count of the window's elements would overflow.
    for operation in both_lrns(Lrn::within_channel(usize::MAX), x, x) {
        unsupported(operation, "take up to 2^20");
    }
    for operation in both_lrns(across(5), x, &tagged(x.dims(), "acdb")) {
        unsupported(operation, "laid out as");
    }
    let deep = &row_major(&[1, 4, 2, 2, 2, 2]);
    for operation in both_lrns(across(3), deep, deep) {
        assert!(matches!(describe(&operation), Err(Error::Rank { rank: 6, limit: 5, .. })));
    }
}

#[test]
fn an_lrn_has_no_workspace_where_onednn_has_kernels_that_want_one() {
    let x = &tagged(&[2, 32, 5, 5], "acdb");
    for operation in both_lrns(Lrn::across_channels(5), x, x) {
        assert_eq!(describe(&operation).unwrap().desc(Workspace), None);
    }
}

#[test]
fn a_shuffle_counts_its_groups_as_pytorch_does() {
    let (x, places) = (&row_major(&[1, 6, 1]), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    let [y] = run(&Operation::shuffle_forward(x, x, 1, 2), &[(Src(0), &places)], [Dst]);
    assert_eq!(y, [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    let [dx] = run(&Operation::shuffle_backward(x, x, 1, 2), &[(DiffDst, &y)], [DiffSrc]);
    assert_eq!(dx, places);

    invalid(Operation::shuffle_forward(x, x, 1, 4), "divides the 6 elements");
    invalid(Operation::shuffle_forward(x, x, 1, 0), "divides the 6 elements");
    invalid(Operation::shuffle_backward(x, x, 3, 1), "axis 3 is out of range");
    let gapped = &strided(&[2, 6], &[8, 1]);
    unsupported(Operation::shuffle_forward(gapped, gapped, 1, 2), "has gaps");
    let empty = &row_major(&[2, 0]);
    let desc = describe(&Operation::shuffle_forward(empty, empty, 1, 2)).unwrap();
    assert_eq!(desc.implementation(), "none");
}

#[test]
fn a_resampling_is_refused_where_f32_may_misplace_a_position() {
    for (from, to) in
        [(1 << 20, 2), (2, 1 << 20), (1 << 25, 1 << 26), (16_000, 44_101), (2_049, 2_048)]
    {
        for operation in both_resamplings(&[1, 1, 2, from], &[1, 1, 2, to]) {
            unsupported(operation, "which f32 may misplace");
        }
    }
}

#[test]
fn the_longest_resamplings_that_are_accepted_place_each_position_exactly() {
    for (from, to) in
        [(2_047, 2_049), (2_049, 2_047), (3_840, 1_366), (65_536, 196_608), (99_999, 41)]
    {
        let (x, y) = (&row_major(&[1, 1, from]), &row_major(&[1, 1, to]));
        let places = Vec::from_iter((0..from).map(|place| place as f32));
        let nearest = Vec::from_iter((0..to).map(|at| (2 * at + 1) * from / (2 * to)));
        let [found] =
            run(&Operation::resampling_forward(Nearest, x, y), &[(Src(0), &places)], [Dst]);
        assert!(
            zip(found, &nearest).all(|(found, &place)| found == place as f32),
            "{from} to {to}"
        );

        let (ones, mut readers) = (vec![1.0; to], vec![0.0; from]);
        nearest.iter().for_each(|&place| readers[place] += 1.0);
        let gradient = |algorithm| {
            run(&Operation::resampling_backward(algorithm, y, x), &[(DiffDst, &ones)], [DiffSrc])
        };
        assert!(gradient(Nearest) == [readers], "{from} to {to}");

        let mut shares = vec![0.0; from];
        for at in 0..to {
            let position = ((at as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0);
            shares[position as usize] += 1.0 - position.fract();
            shares[(position as usize + 1).min(from - 1)] += position.fract();
        }
        let ([found], bound) = (gradient(Linear), from as f64 * 2e-7);
        assert!(zip(found, shares).all(|(found, share)| (f64::from(found) - share).abs() < bound));
    }
}

#[test]
fn a_resampling_finds_the_channels_of_a_source_with_one_position() {
    let (x, y) = (tagged(&[2, 3, 1], "acb"), tagged(&[2, 3, 2], "acb"));
    let [y] = run(&Operation::resampling_forward(Nearest, &x, &y), &[(Src(0), &X[..6])], [Dst]);
    assert_eq!(y, [&X[..3], &X[..3], &X[3..6], &X[3..6]].concat());
}

#[test]
fn a_position_on_an_edge_gives_its_gradient_to_the_element_that_it_read() {
    let gradient = |from, to, tag| {
        Operation::resampling_backward(
            Nearest,
            &tagged(&[2, 2, to], tag),
            &tagged(&[2, 2, from], tag),
        )
    };
    // Position 246 falls on the edge between the elements 152 and 153.
    let dy = Vec::from_iter((0..4 * 261).map(|at| f32::from(at == 246)));
    let [dx] = run(&gradient(162, 261, "abc"), &[(DiffDst, &dy)], [DiffSrc]);
    assert_eq!(dx[152..154], [0.0, 1.0]);
    // Only the reference code takes this layout.
    unsupported(gradient(162, 261, "cba"), "use plain layouts");
    assert_eq!(describe(&gradient(162, 81, "cba")).unwrap().implementation(), "ref:any");
}

#[test]
fn nothing_is_resampled_from_an_empty_axis() {
    for operation in both_resamplings(&[1, 2, 0], &[1, 2, 3]) {
        invalid(operation, "an element to resample");
    }
    for operation in both_resamplings(&[1, 2, 3], &[1, 3, 3]) {
        invalid(operation, "expected [1, 2, 3]");
    }
    let [_, backward] = both_resamplings(&[1, 2, 3], &[1, 2, 0]);
    assert_eq!(run(&backward, &[(DiffDst, &[])], [DiffSrc]), [[0.0; 6]]);
}

#[test]
fn a_resampling_is_refused_before_its_offsets_overflow() {
    for operation in both_resamplings(&[1, 512, 512, 512], &[1, 512, 1_024, 1_024]) {
        unsupported(operation, "32-bit offsets");
    }
}

#[test]
fn a_deconvolution_has_as_many_sizes_as_its_stride_and_its_output_channels_first() {
    let (x, w) = (&row_major(&[1, 2, 2]), &row_major(&[2, 2, 2]));
    let to = |len| {
        let window = Window::default().stride(&[2]);
        Operation::deconvolution_forward(x, w, None, &row_major(&[1, 2, len]), window)
    };
    let weights = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    let inputs = [(Src(0), &[1.0, 10.0, 0.0, 0.0][..]), (Weights, &weights)];
    assert_eq!(run(&to(4), &inputs, [Dst]), [[1.0, 2.0, 10.0, 20.0, 5.0, 6.0, 50.0, 60.0]]);
    assert_eq!(run(&to(5), &inputs, [Dst])[0][..5], [1.0, 2.0, 10.0, 20.0, 0.0]);
    invalid(to(6), "expected [1, 2, 3]");
    // oneDNN's own check of the sizes truncates, and lets this one pass.
    invalid(to(1), "one that spans 2");
}

#[test]
fn a_deconvolution_hides_neither_reference_code_nor_an_untrusted_convolution() {
    let gradient = |channels, weights| {
        let [x, dy] = [[2, 16, 7, 7], [2, channels, 14, 14]].map(|dims| tagged(&dims, "acdb"));
        let (dw, window) = (tagged(&[channels, 16, 1, 1], weights), Window::default().stride(&[2]));
        describe(&Operation::deconvolution_backward_weights(&x, &dy, &dw, None, window))
    };
    // An installed oneDNN may wrap a convolution on gemm instead.
    let assert_plain = |found: Result<PrimitiveDesc, Error>| match found.unwrap().implementation() {
        "x64:gemm:jit" if cfg!(onednn_installed) => {}
        name => assert_eq!(name, "ref:any"),
    };
    assert_plain(gradient(16, "abcd"));
    if !has_avx2() {
        return not_checked("which generated convolutions are wrapped, since that needs AVX2");
    }
    assert!(gradient(16, "any").unwrap().implementation().starts_with("jit_1x1"));
    // With few channels that generator overruns its scratch.
    assert_plain(gradient(3, "any"));
}

#[test]
fn a_strided_deconvolution_stays_inside_the_tensor_of_its_post_op() {
    let convolution = Problem::convolution(&[1, 16, 42], 48, 1, &[Slide::new(38, 4, 19)]);
    let mut case = LayerCase::new(transposed(convolution), Dst, "acb");
    case.threads = 6;
    case.set(Bias, F32, "a");
    case.check();
    case.post_ops.push(PostOp::Binary(Binary::Add, tagged(&[1, 16, 42], "acb")));
    case.check();
}

#[test]
fn a_16_bit_gradient_is_not_summed_as_f32_for_the_bias_of_a_deconvolution() {
    for (data_type, tag) in [(F16, "cba"), (Bf16, "cba"), (Bf16, "aBc8b")] {
        let [x, dy] = ["abc", tag].map(|tag| typed(&[2, 8, 5], data_type, tag));
        let (dw, db, window) = (row_major(&[8, 8, 1]), row_major(&[8]), Window::default());
        let operation = Operation::deconvolution_backward_weights(&x, &dy, &dw, Some(&db), window);
        unsupported(operation, "as if it were f32");
    }
}

#[test]
fn a_random_deconvolution_is_right_and_seldom_refused() {
    for_each_seed(600, deconvolution_is_refused_or_right, Floor { families: 3, percent: 95 });
}

#[test]
fn a_random_group_norm_resampling_lrn_or_shuffle_is_right_and_seldom_refused() {
    for_each_seed(1_000, further_layer_is_refused_or_right, Floor { families: 10, percent: 90 });
}

#[test]
fn a_vast_one_of_these_layers_is_refused_or_created() {
    for_each_seed(
        1_200,
        vast_further_layer_is_refused_or_created,
        Floor { families: 13, percent: 30 },
    );
}
