//! `Linear` and `Embedding` on quantised weights, with floats for x and y.

use std::iter::zip;

use onednn::DataType::{Bf16, F16, F32, I8, U8};
use onednn::Quantization::{self, Int4, Int8};
use onednn::{
    Activation, Backend, Embedding, Error, Format, Linear, Operator, Output, PackedWeights, Pass,
    Tensor, TensorMut, TensorRef,
};
use onednn_catalog::{ACTIVATIONS, Random};
use onednn_test_support::allocations::allocations_on_this_thread;
use onednn_test_support::contexts::{BACKENDS, context};
use onednn_test_support::guarded::{Edge, Guarded};
use onednn_test_support::process::isolated_under;
use onednn_test_support::seeds::{Floor, Tally, for_each_seed};
use onednn_test_support::tensors::{drawn, uniform, values};

use crate::values::assert_same;

const KINDS: [Quantization; 2] = [Int8, Int4];

fn floats(weights: &PackedWeights) -> Vec<f64> {
    values(&weights.view().to_type(F32).unwrap())
}

/// x·wᵀ in f64, and for each result the sum of its terms' magnitudes.
fn product(x: &[f64], w: &[f64], [rows, outputs, inputs]: [usize; 3]) -> Vec<(f64, f64)> {
    let terms =
        |row, output| zip(&x[row * inputs..][..inputs], &w[output * inputs..]).map(|(x, w)| x * w);
    let sums = |at| {
        terms(at / outputs, at % outputs)
            .fold((0.0, 0.0), |(sum, size), term: f64| (sum + term, size + term.abs()))
    };
    (0..rows * outputs).map(sums).collect()
}

/// The root mean square of the errors, over that of the expected values.
fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    let errors: f64 =
        zip(found, expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    (errors / expected.iter().map(|expected| expected * expected).sum::<f64>()).sqrt()
}

/// Weights from integers that are often at the ends of their range, with what they stand for.
fn imported(
    random: &mut Random,
    kind: Quantization,
    dims @ [outputs, inputs]: [usize; 2],
) -> (PackedWeights, Vec<f64>) {
    let (data_type, count) = (random.pick(&[I8, U8]), if kind == Int8 { 256 } else { 16 });
    let (least, group) =
        (if data_type == I8 { -(count as f64) / 2.0 } else { 0.0 }, random.pick(&[32, 64, 96]));
    let table = if kind == Int8 { vec![outputs] } else { vec![outputs, inputs.div_ceil(group)] };
    let (is_symmetric, scale_type) = (random.one_in(2), random.pick(&[F32, Bf16, F16]));
    let mut integer = |_| {
        let any = random.below(count);
        least + random.pick(&[0, count - 1, any]) as f64
    };
    let integers = drawn(&dims, data_type, &mut integer);
    let zero_points = drawn(&table, data_type, |at| {
        if is_symmetric { least + count as f64 / 2.0 } else { integer(at) }
    });
    let scales = drawn(&table, scale_type, |_| random.pick(&[0.25, -0.5, 1.0]) / 64.0);
    let weights = match kind {
        Int8 => PackedWeights::from_int8(&integers, &scales, &zero_points),
        _ => PackedWeights::from_int4(&integers, group, &scales, &zero_points),
    };
    let [scales, zero_points] = [&scales, &zero_points].map(values);
    let real = |(at, integer): (usize, f64)| {
        let entry =
            if kind == Int8 { at / inputs } else { at / inputs * table[1] + at % inputs / group };
        (integer - zero_points[entry]) * scales[entry]
    };
    (weights.unwrap(), values(&integers).into_iter().enumerate().map(real).collect())
}

/// The rows of x are whole numbers that reach both ±127 in every group, so that quantising them loses nothing, and
/// the result must be right to the rounding of f32.
fn exact_case(random: &mut Random, tally: &mut Tally) {
    let (kind, backend) = (random.pick(&KINDS), random.pick(&BACKENDS));
    let [rows, outputs, inputs] = [[5, 14, 220], [3, 70, 400], [4, 100, 500]].map(|limits| {
        let limit = random.pick(&limits);
        random.below(limit)
    });
    let (batch, inputs) = (random.pick(&[1, 1, 2]), inputs + usize::from(inputs % 32 == 1));
    let (w, real) = imported(random, kind, [outputs, inputs]);
    assert_eq!(floats(&w), real);
    // Rows of small numbers get a second row of bytes.
    let sizes = Vec::from_iter((0..batch * rows).map(|_| random.pick(&[1, 127])));
    let x = drawn(&[batch, rows, inputs], random.pick(&[F32, Bf16, F16]), |at| {
        match at % inputs % 32 {
            0 => 127.0,
            1 => -127.0,
            _ => random.below(2 * sizes[at / inputs] + 1) as f64 - sizes[at / inputs] as f64,
        }
    });
    let (x, dims) = (
        x.to_format(random.pick(&[Format::Plain, Format::ChannelsLast, Format::Blocked8])).unwrap(),
        [batch, rows, outputs],
    );
    let [bias, residual, old] =
        [&[outputs][..], &dims, &dims].map(|dims| drawn(dims, F32, |_| random.below(9) as f64));
    let [has_bias, has_residual, accumulates] = [(); 3].map(|()| random.one_in(2));

    let context = context(backend, 1 + random.below(5));
    let layer = Linear::new().context(&context);
    let layer = if has_bias { layer.bias(&bias) } else { layer };
    let layer = if has_residual { layer.residual(&residual) } else { layer };
    let edge = random.pick(&[Edge::Start, Edge::End]);
    let [mut x_memory, mut y_memory] =
        [x.layout().span() * x.data_type().size(), 4 * old.layout().len()]
            .map(|size| Guarded::new(size, edge));
    // SAFETY: both buffers have this many bytes, and are distinct. The view then has the layout and the type of x.
    let placed = unsafe {
        let bytes = x_memory.as_mut_slice::<u8>();
        x.view().as_ptr().copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len());
        TensorRef::from_raw_parts(bytes.as_ptr(), *x.layout(), x.data_type()).unwrap()
    };
    y_memory.as_mut_slice::<f32>().copy_from_slice(old.as_slice().unwrap());
    let y = TensorMut::new(y_memory.as_mut_slice::<f32>(), &dims).unwrap();
    let result =
        layer.forward(placed, &w, if accumulates { Output::accumulate(y) } else { y.into() });
    tally.record(if kind == Int8 { "int8" } else { "int4" }, result.is_ok());
    if backend == Backend::OneDnn && matches!(result, Err(Error::Unsupported { .. })) {
        return assert_eq!(y_memory.as_slice::<f32>(), old.as_slice::<f32>().unwrap());
    }
    result.unwrap();

    let [bias, residual, old] = [(bias, has_bias), (residual, has_residual), (old, accumulates)]
        .map(|(tensor, counts)| {
            Vec::from_iter(values(&tensor).into_iter().map(|value| value * f64::from(counts)))
        });
    for (at, (sum, size)) in
        product(&values(&x), &real, [batch * rows, outputs, inputs]).into_iter().enumerate()
    {
        let (found, expected) = (
            f64::from(y_memory.as_slice::<f32>()[at]),
            sum + bias[at % outputs] + residual[at] + old[at],
        );
        // One step of a wrong integer is 2⁻⁸ or more.
        assert!(
            (found - expected).abs() <= 2e-7 * size + 1e-3,
            "{kind:?} {dims:?} by {inputs} on {backend}: {found} at {at}, not {expected}"
        );
    }
}

#[test]
fn random_integers_add_up_exactly_under_each_cap() {
    let caps = ["ALL", "AVX512_CORE_VNNI", "AVX512_CORE", "AVX2_VNNI", "AVX2", "SSE41"]
        .map(|cap| format!("ONEDNN_MAX_CPU_ISA={cap}"));
    let environments = caps.each_ref().map(|cap| [cap.as_str()]);
    isolated_under(&environments.each_ref().map(|it| &it[..]), || {
        for_each_seed(80, exact_case, Floor { families: 2, percent: 45 })
    });
}

#[test]
fn a_sum_too_long_for_an_i32_is_split() {
    const INPUTS: usize = 200_000;
    let w = PackedWeights::from_int8(
        drawn(&[2, INPUTS], I8, |at| [-128.0, 127.0][at / INPUTS]),
        [1.0_f32],
        [0_i8],
    )
    .unwrap();
    for rows in [1, 7] {
        let y = Linear::new().apply(drawn(&[rows, INPUTS], F32, |_| 254.0), &w).unwrap();
        let expected = [-128.0, 127.0].map(|weight| weight * 254.0 * INPUTS as f64).repeat(rows);
        assert!(relative_error(&values(&y), &expected) < 1e-6, "{y}");
    }
}

#[test]
fn rounding_the_weights_and_x_loses_what_their_bits_allow() {
    let (x, w) = (uniform(&[60, 300], 1), uniform(&[100, 300], 2));
    let expected = values(&Linear::new().apply(&x, &w).unwrap());
    // Uniform numbers in n steps err by 1/n of their size.
    for (kind, steps, bits) in [(Int8, 254.0, 8.0), (Int4, 16.0, 4.5)] {
        for source in [w.to_type(F32).unwrap(), w.to_format(Format::Blocked16).unwrap()] {
            let quantized = PackedWeights::quantized(&source, kind).unwrap();
            assert!((quantized.size() * 8) as f64 <= 1.03 * bits * (128 * 320) as f64);
            let y = Linear::new().apply(&x, &quantized).unwrap();
            assert!(relative_error(&values(&y), &expected) < 1.5 / steps, "{kind:?}");
            assert!(relative_error(&floats(&quantized), &values(&w)) < 1.02 / steps, "{kind:?}");
        }
    }
}

#[test]
fn an_outlier_leaves_the_rest_of_its_row_accurate() {
    let mut x = uniform(&[3, 512], 1);
    x.as_mut_slice::<f32>().unwrap()[512 + 7] = 500.0;
    let plain = values(&uniform(&[64, 512], 2));
    let w = drawn(&[64, 512], F32, |at| if at % 512 == 7 { 0.0 } else { plain[at] });
    // With 4 bits, the outlier still costs the other 31 of its group.
    for (kind, bound) in [(Int8, 0.006), (Int4, 0.3)] {
        let w = PackedWeights::quantized(&w, kind).unwrap();
        let y = values(&Linear::new().apply(&x, &w).unwrap());
        let expected = Vec::from_iter(
            product(&values(&x), &floats(&w), [3, 64, 512]).into_iter().map(|(sum, _)| sum),
        );
        assert!(relative_error(&y[64..128], &expected[64..128]) < bound, "{kind:?}");
    }
}

#[test]
fn an_outlier_among_the_weights_leaves_the_rest_of_its_output_accurate() {
    let plain = values(&uniform(&[300, 200], 2));
    let outliers = [(0, 50.0), (70 * 200 + 3, -40.0), (70 * 200 + 199, 30.0), (299 * 200 + 5, 9.0)];
    let w = drawn(&[300, 200], F32, |at| {
        outliers.iter().find(|(place, _)| *place == at).map_or(plain[at], |&(_, value)| value)
    });
    let quantized = PackedWeights::quantized(&w, Int8).unwrap();
    let rounded = floats(&quantized);
    assert!(
        zip(&rounded, values(&w)).all(|(found, expected)| (found - expected).abs() < 0.5 / 126.0)
    );
    for rows in [1, 5, 100] {
        // These rows lose nothing as bytes, and every other one gets a second row.
        let x = drawn(&[rows, 200], F32, |at| match at % 200 {
            0 => 127.0,
            1 => -127.0,
            _ => (at * 7 % [3, 100][at / 200 % 2]) as f64,
        });
        let y = values(&Linear::new().apply(&x, &quantized).unwrap());
        for (found, (sum, size)) in zip(y, product(&values(&x), &rounded, [rows, 300, 200])) {
            assert!((found - sum).abs() <= 1e-6 * size, "{found} of {rows} rows, not {sum}");
        }
    }
}

#[test]
fn a_result_of_16_bits_is_rounded_once_in_any_layout() {
    let (x, bias) = (uniform(&[3, 35, 70], 1), uniform(&[300], 2));
    let w = PackedWeights::quantized(uniform(&[300, 70], 3), Int8).unwrap();
    for (data_type, residual_type) in [(Bf16, Bf16), (F16, F16), (Bf16, F32)] {
        let residual = uniform(&[3, 35, 300], 4).to_type(residual_type).unwrap();
        let layer = Linear::new().bias(&bias);
        for layer in [layer, layer.residual(&residual), layer.activation(Activation::Gelu)] {
            let expected = layer.apply(&x, &w).unwrap().to_type(data_type).unwrap();
            for format in [Format::Plain, Format::ChannelsLast] {
                let mut y = Tensor::zeros_like(&expected).unwrap().to_format(format).unwrap();
                layer.forward(&x, &w, &mut y).unwrap();
                assert!(values(&y) == values(&expected), "{layer:?} to {data_type} as {format:?}");
            }
        }
    }
}

#[test]
fn a_row_has_the_same_bits_alone_as_among_others_on_any_threads() {
    let x =
        drawn(&[150, 200], F32, |at| (at as f64).sin() * if at % 997 == 0 { 300.0 } else { 1.0 });
    for kind in KINDS {
        let w = PackedWeights::quantized(uniform(&[330, 200], 1), kind).unwrap();
        let alone =
            Vec::from_iter((0..150).flat_map(|row| {
                values(&Linear::new().apply(x.select(0, row).unwrap(), &w).unwrap())
            }));
        for (backend, threads) in [(Backend::Auto, 1), (Backend::Auto, 7), (Backend::Native, 2)] {
            assert_eq!(
                values(&Linear::new().context(&context(backend, threads)).apply(&x, &w).unwrap()),
                alone,
                "{kind:?}"
            );
        }
    }
}

#[test]
fn a_nan_or_an_infinity_spoils_its_own_row_and_no_other() {
    for (kind, rows) in KINDS.into_iter().flat_map(|kind| [(kind, 3), (kind, 100)]) {
        let (w, clean) = (
            PackedWeights::quantized(uniform(&[70, 90], 1), kind).unwrap(),
            uniform(&[rows, 90], 2),
        );
        let expected = values(&Linear::new().apply(&clean, &w).unwrap());
        for (special, column) in
            [(f32::NAN, 0), (-f32::NAN, 89), (f32::INFINITY, 40), (f32::NEG_INFINITY, 89)]
        {
            let mut x = clean.to_type(F32).unwrap();
            x.as_mut_slice().unwrap()[90 + column] = special;
            for (at, found) in values(&Linear::new().apply(&x, &w).unwrap()).into_iter().enumerate()
            {
                assert!(
                    if at / 70 == 1 { !found.is_finite() } else { found == expected[at] },
                    "{kind:?}, {special}: {found} at {at}"
                );
            }
        }
    }
}

#[test]
fn zeros_and_extreme_sizes_keep_their_meaning() {
    for kind in KINDS {
        for (x_size, w_size) in [(0.0, 1.0), (1.0, 0.0), (3e38, 1e-30), (1e-30, 3e38), (1e-34, 1.0)]
        {
            let (x, w) = (
                drawn(&[2, 40], F32, |at| [x_size, -x_size][at % 2]),
                drawn(&[3, 40], F32, |at| [w_size, -w_size][at % 2]),
            );
            let y = Linear::new().apply(&x, PackedWeights::quantized(&w, kind).unwrap()).unwrap();
            let expected = 40.0 * x_size * w_size;
            assert!(
                values(&y).iter().all(|y| (y - expected).abs() <= 0.1 * expected),
                "{kind:?}: {y}, not {expected}"
            );
        }
    }
}

#[test]
fn the_largest_weights_stay_finite() {
    for kind in KINDS {
        let w = PackedWeights::quantized(
            drawn(&[1, 2], F32, |at| [f32::MAX, -3.4e38][at].into()),
            kind,
        )
        .unwrap();
        assert!(
            floats(&w).iter().all(|weight| (2.9e38..=f32::MAX.into()).contains(&weight.abs())),
            "{kind:?}"
        );
    }
}

#[test]
fn a_fused_activation_has_the_bits_that_it_has_on_its_own() {
    let (x, w) =
        (uniform(&[2, 9, 50], 1), PackedWeights::quantized(uniform(&[75, 50], 2), Int8).unwrap());
    let sums = Linear::new().apply(&x, &w).unwrap();
    for activation in ACTIVATIONS.into_iter().chain([Activation::LeakyRelu(1e-50)]) {
        let fused = Linear::new().activation(activation).apply(&x, &w).unwrap();
        assert_same(&values(&fused), &values(&activation.apply(&sums).unwrap()));
    }
}

#[test]
fn a_lookup_and_a_layer_make_no_copy_and_any_other_use_sees_the_floats() {
    for kind in KINDS {
        let w = PackedWeights::quantized(uniform(&[70, 1100], 1), kind).unwrap();
        let (size, x, mut y) = (w.size(), uniform(&[2, 1100], 2), uniform(&[2, 70], 3));
        let rows = Embedding::new().apply([69, 0], &w).unwrap();
        Linear::new().forward(&x, &w, &mut y).unwrap();
        assert_eq!(
            allocations_on_this_thread(|| Linear::new().forward(&x, &w, &mut y).unwrap()),
            0
        );
        assert_eq!(w.size(), size);

        let plain = w.view().to_type(F32).unwrap();
        assert_eq!(w.size(), size + 4 * 70 * 1100);
        assert_eq!(values(&rows), values(&Embedding::new().apply([69, 0], &plain).unwrap()));
        let gradient = |w: TensorRef<'_>| {
            let mut dx = Tensor::zeros_like(&x).unwrap();
            Linear::new().backward_data(&y, w, &mut dx).unwrap();
            values(&dx)
        };
        assert_eq!(gradient(w.view()), gradient(plain.view()));
    }
}

#[test]
fn a_plan_refuses_weights_of_another_kind() {
    let (x, plain, mut y) = (uniform(&[1, 8], 1), uniform(&[4, 8], 2), uniform(&[1, 4], 3));
    let ([bytes, nibbles], old) =
        (KINDS.map(|kind| PackedWeights::quantized(&plain, kind).unwrap()), values(&y));
    let plan =
        Operator::plan(&Linear::new(), Pass::Forward, &[x.view(), bytes.view()], &[y.overwrite()])
            .unwrap();
    for other in [plain.view(), nibbles.view()] {
        let error = plan.run(&[x.view(), other], &mut [y.overwrite()]).unwrap_err();
        assert!(error.to_string().contains("Int8"), "{error}");
    }
    let (plan, size) = (
        Linear::new().plan(Pass::Forward, &[x.view(), plain.view()], &[y.overwrite()]).unwrap(),
        bytes.size(),
    );
    assert!(plan.run(&[x.view(), bytes.view()], &mut [y.overwrite()]).is_err());
    assert_eq!((values(&y), bytes.size()), (old, size));
}

#[test]
fn bad_weights_are_refused_with_their_cause() {
    let (ones, scales) = (drawn(&[3, 40], U8, |_| 1.0), drawn(&[3, 2], F32, |_| 1.0));
    let with = |value: f64, data_type| {
        drawn(&[70, 40], data_type, |at| if at == 66 * 40 + 5 { value } else { 0.0 })
    };
    let refusals = [
        (PackedWeights::quantized(with(f64::NAN, F32), Int8), "NaN at [66, 5]"),
        (PackedWeights::quantized(with(f64::INFINITY, Bf16), Int4), "inf at [66, 5]"),
        (PackedWeights::quantized([1.0_f32; 4], Int8), "[out, in]"),
        (PackedWeights::quantized(&ones, Int8), "from_int8"),
        (PackedWeights::from_int8(&scales, [1.0_f32], [0_i8]), "i8 or u8"),
        (PackedWeights::from_int8(&ones, [1.0_f32], [0_i8]), "zero points"),
        (PackedWeights::from_int8(&ones, &scales, [0_u8]), "[3, 2]"),
        (PackedWeights::from_int8(&ones, [f32::NAN], [0_u8]), "scales"),
        (PackedWeights::from_int4(&ones, 20, &scales, [8_u8]), "multiple of 32"),
        (PackedWeights::from_int4(&ones, 64, &scales, [8_u8]), "[3, 1]"),
        (PackedWeights::from_int4(with(16.0, U8), 32, [1.0_f32], [8_u8]), "16 at [66, 5]"),
        (PackedWeights::from_int4(with(-9.0, I8), 32, [1.0_f32], [0_i8]), "from -8 to 7"),
    ];
    for (result, cause) in refusals {
        let error = result.expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}
