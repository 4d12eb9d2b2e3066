//! Bad input gets an error that names the cause, and writes nothing.

use onednn::{
    Activation, Backend, BatchNorm, Convolution, DataType, LayerNorm, Linear, Matmul, Output,
    PackedWeights, Pad, Pass, Pooling, PoolingIndices, Reduce, Resize, Result, Select, Tensor,
    TensorMut,
};
use onednn_test_support::contexts::shared_context;
use onednn_test_support::tensors::{forward_plan, ones, values};

const IMAGE: &[usize] = &[1, 4, 5, 5];
const KERNELS: &[usize] = &[2, 4, 3, 3];
const FEATURES: &[usize] = &[1, 2, 3, 3];

/// No two of its elements are equal.
pub fn distinct(dims: &[usize]) -> Tensor {
    let sines = (1..=dims.iter().product()).map(|index: usize| (index as f32).sin());
    Tensor::from_vec(sines.collect(), dims).unwrap()
}

/// Gives `call` an output for each of the dims.
#[track_caller]
pub fn assert_all_refused<const N: usize>(
    cause: &str,
    dims: [&[usize]; N],
    call: impl FnOnce([Output<'_>; N]) -> Result<()>,
) {
    let mut outputs = dims.map(distinct);
    let before = outputs.each_ref().map(values);
    let message = call(outputs.each_mut().map(Tensor::overwrite)).expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
    assert_eq!(outputs.each_ref().map(values), before, "{message}");
}

#[track_caller]
pub fn assert_refused(cause: &str, dims: &[usize], call: impl FnOnce(Output<'_>) -> Result<()>) {
    assert_all_refused(cause, [dims], |[output]| call(output));
}

/// In every pass, and in `apply`.
#[track_caller]
fn assert_convolution_refused(cause: &str, layer: Convolution<'_>, x: &[usize], w: &[usize]) {
    let dy = ones(FEATURES);
    assert_refused(cause, &[], |_| layer.apply(ones(x), ones(w)).map(drop));
    assert_refused(cause, FEATURES, |y| layer.forward(ones(x), ones(w), y));
    assert_refused(cause, x, |dx| layer.backward_data(dy, ones(w), dx));
    assert_all_refused(cause, [w, &w[..1]], |[dw, db]| layer.backward_weights(ones(x), dy, dw, db));
}

/// In the forward passes, and in `apply`.
#[track_caller]
fn assert_pooling_refused(cause: &str, pool: Pooling<'_>, x: &[usize]) {
    assert_refused(cause, &[], |_| pool.apply(ones(x)).map(drop));
    assert_refused(cause, FEATURES, |y| pool.forward(ones(x), y));
    assert_refused(cause, FEATURES, |y| {
        pool.forward_training(ones(x), y, &mut PoolingIndices::new())
    });
}

#[test]
fn factors_that_do_not_fit_are_named_with_both_dims() {
    for (a, b, cause) in [
        (&[2, 3][..], &[4, 5][..], "b (for an a of dims [2, 3]) has dims [4, 5], expected [3, 5]"),
        (&[3], &[4], "b (for an a of dims [3]) has dims [4], expected [3]"),
        (&[2, 1], &[3, 5], "has dims [3, 5], expected [1, 5]"),
        (&[2, 2, 3], &[3, 3, 5], "has dims [3, 3, 5], expected [2, 3, 5]"),
        (&[0, 2, 3], &[2, 3, 5], "has dims [2, 3, 5], expected [0, 3, 5]"),
        (&[], &[3], "expected rank 1 or more, got the dims [] and [3]"),
    ] {
        assert_refused(cause, &[2, 5], |c| Matmul::new().forward(ones(a), ones(b), c));
        assert_all_refused(cause, [a, b], |[da, db]| {
            Matmul::new().backward(ones(a), ones(b), ones(&[2, 5]), da, db)
        });
    }
}

#[test]
fn mismatched_channels_are_named_with_the_weights() {
    let (linear, x, w, dy) = (Linear::new(), ones(&[2, 3]), ones(&[5, 4]), ones(&[2, 5]));
    let cause = "x (for weights of dims [5, 4]) has dims [2, 3], expected [2, 4]";
    assert_refused(cause, &[2, 5], |y| linear.forward(x, w, y));
    assert_refused(cause, &[2, 5], |y| linear.forward(x, &PackedWeights::new(w)?, y));
    assert_refused(&format!("d{cause}"), &[2, 3], |dx| linear.backward_data(dy, w, dx));
    assert_all_refused(cause, [&[5, 4], &[5]], |[dw, db]| linear.backward_weights(x, dy, dw, db));

    let cause = "x (its channels, for weights of dims [2, 4, 3, 3] and a group count of 1) \
                 has dims [1, 3, 5, 5], expected [1, 4, 5, 5]";
    assert_convolution_refused(cause, Convolution::new(), &[1, 3, 5, 5], KERNELS);
    let cause = "a group count of 2) has dims [1, 4, 5, 5], expected [1, 8, 5, 5]";
    assert_convolution_refused(cause, Convolution::new().groups(2), IMAGE, KERNELS);
}

#[test]
fn a_wrong_rank_is_named_with_the_dims_that_would_do() {
    let (x, convolution) = (ones(&[2, 3]), Convolution::new());
    assert_refused("weights: expected the dims [out, in]", &[2, 5], |y| {
        Linear::new().forward(x, ones(&[1, 5, 3]), y)
    });
    assert_refused("has dims [], expected [3]", &[5], |y| {
        Linear::new().forward(ones(&[]), ones(&[5, 3]), y)
    });
    for w in [&[2, 4][..], &[2, 4, 1, 1, 1, 1]] {
        assert_convolution_refused("one to three spatial axes", convolution, IMAGE, w);
    }
    let cause = "x: expected the dims [N, C, …] or [C, …]";
    for x in [&[5, 5][..], &[1, 1, 4, 5, 5]] {
        assert_convolution_refused(cause, convolution, x, KERNELS);
        assert_pooling_refused(cause, Pooling::max(&[2, 2]), x);
    }
    for kernel in [&[][..], &[1; 4]] {
        assert_pooling_refused("kernel: expected one to three sizes", Pooling::max(kernel), IMAGE);
    }
    assert_pooling_refused("with a spatial axis, got [2, 3]", Pooling::global_average(), &[2, 3]);
    assert_refused("x: expected the dims [N, C, …], got [3]", &[3], |y| {
        BatchNorm::new(0.1).forward(ones(&[3]), ones(&[3]), ones(&[3]), y)
    });
}

#[test]
fn a_result_or_gradient_of_the_wrong_dims_is_named() {
    let (x, w, wrong) = (ones(&[2, 3]), ones(&[3, 3]), ones(&[3, 2]));
    let cause = |name: &str| format!(" {name} has dims [3, 2], expected [2, 3]");
    assert_refused(&cause("c"), &[3, 2], |c| Matmul::new().forward(x, w, c));
    assert_refused(&cause("y"), &[3, 2], |y| Linear::new().forward(x, w, y));
    assert_refused(&cause("y"), &[3, 2], |y| LayerNorm::new(0.1).forward(x, y));
    assert_refused(&cause("y"), &[3, 2], |y| Pooling::max(&[1]).forward(x, y));
    assert_refused(&cause("dy"), &[2, 3], |dx| Linear::new().backward_data(wrong, w, dx));
    assert_refused(&cause("dx"), &[3, 2], |dx| Reduce::max(&[0]).backward(x, ones(&[3]), dx));
    assert_refused("y has dims [2, 1], expected [2]", &[2, 1], |y| Reduce::sum(&[1]).forward(x, y));
    assert_refused("y has dims [1, 2, 5, 5], expected [1, 2, 3, 3]", &[1, 2, 5, 5], |y| {
        Convolution::new().forward(ones(IMAGE), ones(KERNELS), y)
    });
}

#[test]
fn a_wrong_last_output_leaves_the_first_unwritten() {
    let (x, w, row) = (ones(&[2, 3]), ones(&[3, 3]), ones(&[3]));
    let cause = |name: &str, expected: &str| format!("{name} has dims [4], expected {expected}");
    assert_all_refused(&cause("db", "[3, 3]"), [&[2, 3], &[4]], |[da, db]| {
        Matmul::new().backward(x, w, x, da, db)
    });
    assert_all_refused(&cause("db", "[3]"), [&[3, 3], &[4]], |[dw, db]| {
        Linear::new().backward_weights(x, x, dw, db)
    });
    assert_all_refused(&cause("db", "[2]"), [KERNELS, &[4]], |[dw, db]| {
        Convolution::new().backward_weights(ones(IMAGE), ones(FEATURES), dw, db)
    });
    assert_all_refused(&cause("variance", "[2]"), [&[2, 3], &[2], &[4]], |[y, mean, variance]| {
        LayerNorm::new(0.1).forward_training(x, y, mean, variance)
    });
    assert_all_refused(
        &cause("d_shift", "[3]"),
        [&[2, 3], &[3], &[4]],
        |[dx, d_scale, d_shift]| BatchNorm::new(0.1).backward(x, row, row, x, dx, d_scale, d_shift),
    );
}

#[test]
fn a_wrong_bias_or_residual_is_named() {
    let (x, w, wrong) = (ones(&[2, 3]), ones(&[3, 3]), ones(&[4]));
    let refused = |name: &str, expected: &str, call: &dyn Fn(Output<'_>) -> Result<()>| {
        assert_refused(&format!("{name} has dims [4], expected {expected}"), &[2, 3], call);
    };
    refused("bias", "[3]", &|y| Linear::new().bias(wrong).forward(x, w, y));
    refused("residual", "[2, 3]", &|y| Linear::new().residual(wrong).forward(x, w, y));
    let (convolution, kernels) = (Convolution::new(), ones(&[2, 2, 1]));
    refused("bias", "[2]", &|y| convolution.bias(wrong).forward(x, kernels, y));
    refused("residual", "[2, 3]", &|y| convolution.residual(wrong).forward(x, kernels, y));
}

#[test]
fn a_refused_pass_in_place_leaves_x_as_it_was() {
    let (mut data, wrong) = ([1.0_f32, 2.0, 4.0], ones(&[4]));
    let mut x = TensorMut::new(&mut data, &[1, 3]).unwrap();
    let cause = "has dims [4], expected [3]";
    assert_refused(cause, &[], |_| LayerNorm::new(0.1).scale(wrong).forward_in_place(&mut x));
    assert_refused(cause, &[], |_| BatchNorm::new(0.1).forward_in_place(&mut x, wrong, wrong));
    assert_eq!(data, [1.0, 2.0, 4.0]);
}

#[test]
fn a_window_larger_than_its_input_is_named_with_the_axis() {
    let (convolution, pool, narrow) = (Convolution::new(), Pooling::max(&[3, 3]), &[1, 4, 5, 2]);
    let cause = "at most the 2 padded positions of spatial axis 1, got one that spans 3";
    assert_convolution_refused(cause, convolution, narrow, KERNELS);
    assert_pooling_refused(cause, pool, narrow);
    assert_pooling_refused(cause, Pooling::average(&[3, 3]).stride(&[1]).ceil_mode(), narrow);
    let cause = "at most the 7 padded positions of spatial axis 0, got one that spans 9";
    assert_convolution_refused(cause, convolution.padding(&[1]).dilation(&[4]), IMAGE, KERNELS);
    assert_pooling_refused(cause, pool.padding(&[1]).dilation(&[4]), IMAGE);
}

#[test]
fn a_zero_in_a_window_is_named() {
    let (convolution, pool) = (Convolution::new(), Pooling::average(&[2, 2]));
    let cause = |name: &str| format!("{name}: expected 1 or more on each axis, got [1, 0]");
    assert_convolution_refused(&cause("stride"), convolution.stride(&[1, 0]), IMAGE, KERNELS);
    assert_convolution_refused(&cause("dilation"), convolution.dilation(&[1, 0]), IMAGE, KERNELS);
    assert_convolution_refused(&cause("kernel"), convolution, IMAGE, &[2, 4, 1, 0]);
    let no_room = "at most the 0 padded positions of spatial axis 1";
    assert_convolution_refused(no_room, convolution, &[1, 4, 5, 0], KERNELS);
    assert_pooling_refused(&cause("spatial dims"), pool.padding(&[1]), &[1, 4, 1, 0]);
    assert_pooling_refused(&cause("stride"), pool.stride(&[1, 0]), IMAGE);
    assert_pooling_refused(&cause("dilation"), pool.dilation(&[1, 0]), IMAGE);
    assert_pooling_refused(&cause("kernel"), Pooling::max(&[1, 0]), IMAGE);
}

#[test]
fn a_global_maximum_of_nothing_blames_x_and_not_a_kernel() {
    assert_pooling_refused("spatial dims", Pooling::global_max(), &[1, 2, 3, 0]);
}

#[test]
fn a_setting_for_other_axes_is_named() {
    let (convolution, pool) = (Convolution::new(), Pooling::max(&[2, 2]));
    for list in [&[1; 3][..], &[1; 4]] {
        for (name, convolution, pool) in [
            ("stride", convolution.stride(list), pool.stride(list)),
            ("dilation", convolution.dilation(list), pool.dilation(list)),
            ("padding", convolution.padding(list), pool.padding(list)),
            ("end padding", convolution.end_padding(list), pool.end_padding(list)),
        ] {
            let expected = "expected one number, or one for each of 2 spatial axes";
            let cause = format!("invalid {name}: {expected}, got {} numbers", list.len());
            assert_convolution_refused(&cause, convolution, IMAGE, KERNELS);
            assert_pooling_refused(&cause, pool, IMAGE);
        }
    }
    let cause = "global or adaptive pooling: expected no stride, padding or dilation";
    assert_pooling_refused(cause, Pooling::global_max().stride(&[2]), IMAGE);
    assert_pooling_refused(cause, Pooling::global_average().padding(&[1]), IMAGE);
    assert_pooling_refused("no ceil mode", Pooling::adaptive_max(&[1, 1]).ceil_mode(), IMAGE);
}

#[test]
fn a_bad_group_count_is_named_with_the_channels() {
    for groups in [0, 3, 4, usize::MAX] {
        let cause = format!("a divisor of the 4 input and 2 output channels, got {groups}");
        assert_convolution_refused(&cause, Convolution::new().groups(groups), IMAGE, KERNELS);
    }
}

#[test]
fn vast_settings_overflow_nothing() {
    let (convolution, pool) = (Convolution::new(), Pooling::max(&[2, 2]));
    for vast in [1 << 30, 1 << 32, (1 << 32) + 1, usize::MAX / 2 + 1, usize::MAX] {
        let vast = &[vast, 1];
        for (cause, convolution, pool) in [
            ("with its padding", convolution.padding(vast), pool.padding(vast)),
            ("with its padding", convolution.end_padding(vast), pool.end_padding(vast)),
            ("invalid window", convolution.dilation(vast), pool.dilation(vast)),
        ] {
            assert_convolution_refused(cause, convolution, IMAGE, KERNELS);
            assert_pooling_refused(cause, pool, IMAGE);
        }
        assert_pooling_refused("invalid window", Pooling::average(vast), IMAGE);
    }
}

/// Rounding up makes room for any kernel, by padding that nobody asked for.
#[test]
fn a_vast_kernel_in_ceil_mode_overflows_nothing() {
    for new in [Pooling::max, Pooling::average] {
        let (pool, x) = (new(&[usize::MAX]).ceil_mode(), ones(&[1, 2, 3]));
        assert_eq!(values(&pool.apply(x).unwrap()), [1.0; 2]);
        let on_onednn = pool.context(shared_context(Backend::OneDnn));
        assert_refused("keep it below 2^29", &[1, 2, 1], |y| on_onednn.forward(x, y));
    }
}

#[test]
fn a_vast_stride_is_never_taken_and_so_is_not_refused() {
    let (x, vast) = (ones(IMAGE), &[usize::MAX]);
    let y = Convolution::new().stride(vast).apply(x, ones(KERNELS)).unwrap();
    assert_eq!((y.dims(), values(&y)), (&[1, 2, 1, 1][..], vec![36.0; 2]));
    let y = Pooling::average(&[2, 2]).stride(vast).ceil_mode().apply(x).unwrap();
    assert_eq!((y.dims(), values(&y)), (&[1, 4, 1, 1][..], vec![1.0; 4]));
}

#[test]
fn an_average_of_padding_alone_is_refused_if_padding_does_not_count() {
    let pool = Pooling::average(&[2]).padding(&[2]).exclude_padding();
    assert_refused("padding", &[1, 2, 4], |y| pool.forward(ones(&[1, 2, 4]), y));
}

#[test]
fn a_type_that_no_layer_has_is_named_with_its_tensor() {
    let x = ones(&[3, 3]);
    for found in [DataType::F64, DataType::I32, DataType::U8] {
        let bad = &x.to_type(found).unwrap();
        let refused = |name: &str, call: &dyn Fn(Output<'_>) -> Result<()>| {
            let cause = format!("{name} has element type {found}, expected f32, bf16 or f16");
            assert_refused(&cause, &[3, 3], call);
        };
        let bad_row = bad.select(0, 0).unwrap();
        refused("b", &|c| Matmul::new().forward(x, bad, c));
        refused("w", &|y| Linear::new().forward(x, &PackedWeights::new(bad)?, y));
        refused("bias", &|y| Linear::new().bias(bad_row).forward(x, x, y));
        refused("x", &|y| Convolution::new().forward(bad, ones(&[3, 3, 1]), y));
        refused("x", &|y| Pooling::max(&[1]).forward(bad, y));
        refused("dy", &|dx| Reduce::sum(&[0]).backward(x, bad_row, dx));
    }
    let mut y = [7.0_f64; 3];
    assert_refused("y has element type f64", &[], |_| Reduce::sum(&[0]).forward(x, &mut y));
    assert_eq!(y, [7.0; 3]);
}

fn filled_by(pool: Pooling<'_>, x: &Tensor) -> PoolingIndices {
    let (mut y, mut indices) = (pool.apply(x).unwrap(), PoolingIndices::new());
    pool.forward_training(x, &mut y, &mut indices).unwrap();
    indices
}

#[test]
fn empty_foreign_or_stale_indices_are_refused() {
    let (pool, x, dy) = (Pooling::max(&[2]), distinct(&[1, 2, 4]), ones(&[1, 2, 2]));
    // The last two give y the same dims as the right ones would.
    for (indices, cause) in [
        (PoolingIndices::new(), "`forward_training` filled, got empty ones"),
        (filled_by(Pooling::average(&[2]), &x), "`forward_training` filled, got empty ones"),
        (filled_by(Pooling::max(&[3]).stride(&[1]), &x), "a pooling with other settings"),
        (
            filled_by(pool, &distinct(&[1, 2, 5])),
            "dx (for the x of the indices) has dims [1, 2, 4], expected [1, 2, 5]",
        ),
    ] {
        assert_refused(cause, x.dims(), |dx| pool.backward(&indices, dy, dx));
    }
    assert_refused("dy has dims [1, 2, 3], expected [1, 2, 2]", x.dims(), |dx| {
        pool.backward(&filled_by(pool, &x), ones(&[1, 2, 3]), dx)
    });
}

#[test]
fn a_refused_training_pass_leaves_the_indices_as_they_were() {
    let (pool, x) = (Pooling::max(&[2]), Tensor::from_slice(&[1.0_f32, 2.0], &[1, 2]).unwrap());
    let (mut indices, mut dx) = (filled_by(pool, &x), distinct(&[1, 2]));
    for other in [ones(&[1, 2]), ones(&[1, 4])] {
        assert_refused("y has dims [1, 3]", &[1, 3], |y| {
            pool.forward_training(other, y, &mut indices)
        });
    }
    pool.backward(&indices, ones(&[1, 1]), &mut dx).unwrap();
    assert_eq!(values(&dx), [0.0, 1.0]);
}

#[test]
fn the_backward_passes_of_a_fused_activation_say_what_to_do() {
    let cause = "the gradient of a layer with Relu fused is unsupported; take dy through";
    let (linear, x) = (Linear::new().activation(Activation::Relu), ones(&[3, 3]));
    assert_refused(cause, &[3, 3], |dx| linear.backward_data(x, x, dx));
    assert_all_refused(cause, [&[3, 3], &[3]], |[dw, db]| linear.backward_weights(x, x, dw, db));
    let (convolution, dy) = (Convolution::new().activation(Activation::Relu), ones(FEATURES));
    assert_refused(cause, IMAGE, |dx| convolution.backward_data(dy, ones(KERNELS), dx));
    assert_all_refused(cause, [KERNELS, &[2]], |[dw, db]| {
        convolution.backward_weights(ones(IMAGE), dy, dw, db)
    });
}

#[test]
fn a_parameter_that_is_not_finite_is_named() {
    let x = ones(&[3, 3]);
    for activation in [Activation::LeakyRelu(f64::NAN), Activation::Elu(f64::INFINITY)] {
        let cause = &activation.apply(x).unwrap_err().to_string();
        assert_refused(cause, &[3, 3], |y| Linear::new().activation(activation).forward(x, x, y));
        assert_refused(cause, FEATURES, |y| {
            Convolution::new().activation(activation).forward(ones(IMAGE), ones(KERNELS), y)
        });
    }
}

#[test]
fn bad_axes_are_named() {
    let x = ones(&[2, 3]);
    for axis in [2, -3, 12, -13, isize::MIN, isize::MAX] {
        let (reduce, cause) =
            (Reduce::sum(&[0, axis]), format!("axis {axis} is out of range for rank 2"));
        assert_refused(&cause, &[3], |y| reduce.forward(x, y));
        assert_refused(&cause, &[2, 3], |dx| reduce.backward(x, ones(&[3]), dx));
    }
    for reduce in [Reduce::max(&[1]), Reduce::min(&[-1])] {
        assert_refused("an element along axis 1", &[2], |y| reduce.forward(ones(&[2, 0]), y));
    }
}

#[test]
fn a_plan_names_the_passes_and_tensors_that_it_takes() {
    let (x, bias) = (ones(&[3, 3]), ones(&[3]));
    assert_refused("has [Forward, BackwardData, BackwardWeights]", &[3, 3], |dx| {
        Linear::new().plan(Pass::Backward, &[x, x], &[dx]).map(drop)
    });
    assert_refused("inputs: expected a, b, got 1", &[3, 3], |c| {
        Matmul::new().plan(Pass::Forward, &[x], &[c]).map(drop)
    });
    let plan = forward_plan(Linear::new().bias(bias), &[x, x], &[3, 3]);
    assert_refused("expected 3 inputs", &[3, 3], |y| plan.run(&[x, x], &mut [y]));
    assert_refused("[2, 3]", &[3, 3], |y| plan.run(&[ones(&[2, 3]), x, bias], &mut [y]));
}

#[test]
fn an_empty_axis_is_neither_resized_nor_extended() {
    let x = ones(&[2, 0]);
    assert_refused("[2, 0]", &[2, 2], |y| Resize::linear(&[2]).forward(x, y));
    assert_refused("an element to reflect or replicate", &[2, 2], |y| {
        Pad::reflect(&[1, 1]).forward(x, y)
    });
    assert_refused("an element to reflect or replicate", &[2, 2], |y| {
        Pad::replicate(&[1, 1]).forward(x, y)
    });
    assert_refused("spatial dims", &[2, 2], |y| Pooling::adaptive_max(&[2]).forward(x, y));
}

#[test]
fn a_select_names_a_mask_of_floats_and_dims_that_do_not_broadcast() {
    let (select, mask, three) = (Select::new(), [true, false], ones(&[3]));
    assert_refused("mask has element type f32", &[3], |y| select.forward(three, three, three, y));
    assert_refused("[3]", &[2], |y| select.forward(mask, 1.0_f32, three, y));
    assert_all_refused("[3]", [&[2], &[3]], |[da, db]| select.backward(mask, ones(&[2]), da, db));
}
