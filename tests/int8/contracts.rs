//! What the quantised operators refuse, and what their plans promise.

use std::iter::zip;

use onednn::DataType::{self, F32, F64, I8, U8};
use onednn::{
    Activation, Backend, Concat, Context, Convolution, Dequantize, Error, Format, Layout, Linear,
    Matmul, Operator, Output, PackedWeights, Pass, Pooling, Quantize, Result, Scale, Tensor,
    TensorRef,
};
use onednn_catalog::ACTIVATIONS;
use onednn_test_support::operators::is_same;
use onednn_test_support::tensors::values;

use crate::primitives::multiplies_bytes;

fn zeros(dims: &[usize], data_type: DataType) -> Tensor {
    Tensor::zeros(dims, data_type).unwrap()
}

/// Checks that a call on a 2x2 output of u8 fails for a cause, and writes nothing.
#[track_caller]
fn assert_refused(cause: &str, call: impl FnOnce(Output<'_>) -> Result<()>) {
    let mut y = Tensor::from_vec(vec![77_u8; 4], &[2, 2]).unwrap();
    let error = call(y.overwrite()).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
    assert_eq!(y.as_slice::<u8>().unwrap(), [77; 4]);
}

#[test]
fn a_scale_must_be_positive_and_normal_wherever_it_stands() {
    let (x, w, floats, good) =
        (&zeros(&[2, 2], U8), &zeros(&[2, 2], I8), &zeros(&[2, 2], F32), Scale::new(1.0, 0_u8));
    let layer = Linear::new().quantized(good, Scale::new(1.0, 0_i8)).output(good);
    for value in [0.0, -1.0, 1e-40, f32::INFINITY, f32::NAN] {
        let (bad, channels) = (Scale::new(value, 0_u8), [1.0, value]);
        let refused =
            |call: &dyn Fn(Output<'_>) -> Result<()>| assert_refused("positive, normal", call);
        refused(&|y| Quantize::new(bad).forward(floats, y));
        refused(&|y| Quantize::new(Scale::per_channel(&channels, &[0_u8, 1])).forward(floats, y));
        refused(&|y| layer.output(bad).forward(x, w, y));
        refused(&|y| layer.residual(x, bad).forward(x, w, y));
        refused(&|y| Matmul::new().quantized(bad, good).output(good).forward(x, x, y));
        refused(&|y| Matmul::new().quantized(good, bad).output(good).forward(x, x, y));
        refused(&|y| {
            Matmul::new().quantized(good, Scale::symmetric(&channels)).output(good).forward(x, w, y)
        });
        refused(&|y| Pooling::max(&[1]).quantized(bad).output(good).forward(x, y));
        refused(&|y| Concat::new(0).quantized(&[bad]).output(good).forward(&[x], y));
    }
    assert_refused("positive, normal", |y| {
        Quantize::new(Scale::for_range(f32::NAN, 1.0)).forward(floats, y)
    });
}

#[test]
fn types_dims_and_requests_that_do_not_fit_the_scales_are_refused() {
    let (x, w, floats) = (&zeros(&[2, 2], U8), &zeros(&[2, 2], I8), &zeros(&[2, 2], F32));
    let (unsigned, signed) = (Scale::new(1.0, 0_u8), Scale::new(1.0, 0_i8));
    let with = |layer: Linear<'static>, x, w| layer.quantized(x, w).output(unsigned);
    let (layer, channels) =
        (with(Linear::new(), unsigned, signed), Scale::per_channel(&[1.0; 2], &[0_u8; 2]));

    assert_refused("u8, as its zero point", |y| layer.forward(w, w, y));
    assert_refused("i8, as its zero point", |y| layer.forward(x, floats, y));
    assert_refused("i8, as its zero point", |y| layer.output(signed).forward(x, w, y));
    assert_refused("i8, as its zero point", |y| {
        Concat::new(0).quantized(&[signed]).output(unsigned).forward(&[x], y)
    });
    assert_refused("given no scale", |y| {
        Linear::new().quantized(unsigned, signed).forward(x, w, y)
    });
    assert_refused("given no scale", |y| {
        Linear::new().residual(x).quantized(unsigned, signed).output(unsigned).forward(x, w, y)
    });
    assert_refused("given no scale", |y| Dequantize::new(unsigned).forward(x, y));
    assert_refused("f32, bf16 or f16", |y| Quantize::new(unsigned).forward(zeros(&[2, 2], F64), y));
    assert_refused("f32, bf16, f16 or i32", |y| {
        with(Linear::new().bias(&[0_i8; 2]), unsigned, signed).forward(x, w, y)
    });

    assert_refused("each channel of x", |y| with(Linear::new(), channels, signed).forward(x, w, y));
    assert_refused("each channel of y", |y| layer.output(channels).forward(x, w, y));
    assert_refused("each channel of a part", |y| {
        Concat::new(0).quantized(&[channels]).forward(&[x], y)
    });
    assert_refused("scales of the weights", |y| {
        with(Linear::new(), unsigned, Scale::symmetric(&[1.0; 3])).forward(x, w, y)
    });
    assert_refused("zero points", |y| {
        Quantize::new(Scale::per_channel(&[1.0; 2], &[0_u8])).forward(floats, y)
    });
    assert_refused("axis", |y| Quantize::new(channels).axis(2).forward(floats, y));
    assert_refused("one for each of 1 parts", |y| {
        Concat::new(0).quantized(&[]).output(unsigned).forward(&[x], y)
    });

    assert_refused("finite bias", |y| {
        with(Linear::new().bias(&[0.0, f32::NAN]), unsigned, signed).forward(x, w, y)
    });
    assert_refused("ratios", |y| {
        with(Linear::new(), Scale::new(1e30, 0_u8), Scale::new(1e30, 0_i8)).forward(x, w, y)
    });
    assert_refused("accumulating", |y| layer.forward(x, w, Output::accumulate(y)));
    assert_refused("the pass BackwardData", |y| {
        layer.run(Pass::BackwardData, &[x.view(), w.view()], &mut [y])
    });
}

#[test]
fn new_scales_and_zero_points_take_effect_without_a_new_plan() -> Result<()> {
    let context = Context::builder().build()?;
    let (x, w) = (TensorRef::new(&[8_u8], &[1, 1])?, TensorRef::new(&[2_i8], &[1, 1])?);
    for (scale, zero_point) in [(1.0, 1_u8), (2.0, 4), (4.0, 6)] {
        let (own, of_weights, unit) =
            (Scale::new(scale, zero_point), [scale], Scale::new(1.0, 0_u8));
        let real = scale * f32::from(8 - zero_point);
        let layer = Linear::new()
            .context(&context)
            .quantized(Scale::new(scale, 0_u8), Scale::symmetric(&of_weights));
        let y = layer.residual(x, own).output(own).apply(x, w)?;
        assert_eq!(
            f32::from(y.as_slice::<u8>()?[0] - zero_point) * scale,
            16.0 * scale * scale + real
        );
        let y = Dequantize::new(own).context(&context).apply(x)?;
        assert_eq!(y.as_slice::<f32>()?, [real]);
        let y = Pooling::max(&[1]).context(&context).quantized(own).apply(x)?;
        assert_eq!(y.as_slice::<f32>()?, [real]);
        let y = Concat::new(0).context(&context).quantized(&[own, unit]).apply(&[x, x])?;
        assert_eq!(y.as_slice::<f32>()?, [real, 8.0]);
    }
    assert_eq!(context.stats().misses, 4);
    Ok(())
}

#[test]
fn a_plan_takes_the_scales_of_channels_and_of_parts_after_the_other_inputs() -> Result<()> {
    let (x, mut y) = (TensorRef::new(&[1_i8, 2], &[1, 2])?, zeros(&[1, 2], F32));
    let plan =
        Dequantize::new(Scale::symmetric(&[1.0; 2])).plan(Pass::Forward, &[x], &[y.overwrite()])?;
    plan.run(&[x, TensorRef::new(&[3.0_f32, 5.0], &[2])?], &mut [y.overwrite()])?;
    assert_eq!(y.as_slice::<f32>()?, [3.0, 10.0]);

    let [old, new] = [1.0, 2.0].map(|scale| [Scale::new(scale, 1_i8)]);
    let plan = Concat::new(0).quantized(&old).plan(Pass::Forward, &[x], &[y.overwrite()])?;
    plan.run(&[x, Concat::new(0).quantized(&new).scales()?], &mut [y.overwrite()])?;
    assert_eq!(y.as_slice::<f32>()?, [0.0, 2.0]);
    Ok(())
}

#[test]
fn a_block_of_a_resnet_is_one_step_on_packed_weights_and_copies_nothing() -> Result<()> {
    let image = || Tensor::zeros(Layout::new(&[1, 64, 14, 14], Format::ChannelsLast)?, U8);
    let (x, mut y, scale) = (image()?, image()?, Scale::new(0.1, 0_u8));
    for (backend, kernel) in [Backend::Auto, Backend::Native, Backend::OneDnn]
        .into_iter()
        .flat_map(|it| [(it, 1), (it, 3)])
    {
        let context = Context::builder().backend(backend).build()?;
        let w = PackedWeights::new(zeros(&[64, 64, kernel, kernel], I8))?;
        let layer = Convolution::new()
            .padding(&[kernel / 2])
            .bias(&[0.5_f32; 64])
            .activation(Activation::Relu);
        let layer = layer.context(&context).quantized(scale, Scale::symmetric(&[0.01; 64]));
        let layer = layer.residual(&x, Scale::new(0.2, 9_u8)).output(scale);
        match layer.plan(Pass::Forward, &[x.view(), w.view()], &[y.overwrite()]) {
            Err(Error::Unsupported { .. }) if backend == Backend::OneDnn && !multiplies_bytes() => {
            }
            plan => {
                let plan = plan?;
                let steps = Vec::from_iter(plan.implementation().split(" + "));
                assert!(matches!(steps[..], ["native:scales", _]), "{plan:?}");
                assert!(backend != Backend::OneDnn || steps[1].starts_with("brg"), "{plan:?}");
                assert_eq!((plan.copied_size(), w.size()), (0, 64 * 64 * kernel * kernel));
            }
        }
    }
    Ok(())
}

#[test]
fn a_smooth_activation_comes_before_the_rounding_and_nan_gives_the_zero_point() -> Result<()> {
    let (x, w) = (TensorRef::new(&[2_u8], &[1])?, TensorRef::new(&[-1_i8, 1, 1], &[3, 1])?);
    let (layer, y_scale) =
        (Linear::new().residual(&[0.0, 0.0, f32::NAN]), Scale::new(0.01, 100_u8));
    for (activation, expected) in
        [(Activation::Tanh, [24, 176, 100]), (Activation::Relu, [100, 200, 100])]
    {
        let layer =
            layer.activation(activation).quantized(Scale::new(0.5, 0_u8), Scale::new(1.0, 0_i8));
        assert_eq!(layer.output(y_scale).apply(x, w)?.as_slice::<u8>()?, expected);
        assert!(layer.apply(x, w)?.as_slice::<f32>()?[2].is_nan());
    }
    Ok(())
}

/// The scales are powers of two, so that only the activation and the last step round.
#[test]
fn every_activation_is_fused_as_it_runs_on_its_own() -> Result<()> {
    let bytes = |len: usize, step: usize| (0..len).map(move |index| index * step % 13);
    let x = Tensor::from_vec(bytes(2 * 19 * 5, 5).map(|it| it as u8).collect(), &[2, 19, 5])?;
    let w = Vec::from_iter(bytes(35 * 19, 7).map(|it| it as i8 - 6));
    let (kernels, matrix) = (TensorRef::new(&w, &[35, 19, 1])?, TensorRef::new(&w, &[35, 19])?);
    let (x_scale, w_scale, y_scale) =
        (Scale::new(0.25, 6_u8), Scale::new(0.125, 0_i8), Scale::new(0.0625, 100_u8));
    let (convolution, linear) = (Convolution::new(), Linear::new());
    for activation in ACTIVATIONS {
        let of_images = [convolution, convolution.activation(activation)]
            .map(|it| it.quantized(x_scale, w_scale));
        let of_rows =
            [linear, linear.activation(activation)].map(|it| it.quantized(x_scale, w_scale));
        let rows = x.view().permute(&[0, 2, 1])?;
        for ([bare, fused], x, w) in [(of_images, x.view(), kernels), (of_rows, rows, matrix)] {
            let expected = activation.apply(bare.apply(x, w)?)?;
            let mut pairs = zip(values(&fused.apply(x, w)?), values(&expected));
            assert!(pairs.all(|(found, expected)| is_same(found, expected)), "{activation:?}");
            let rounded = Quantize::new(y_scale).apply(&expected)?;
            assert_eq!(
                values(&fused.output(y_scale).apply(x, w)?),
                values(&rounded),
                "{activation:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn vectors_and_empty_tensors_have_the_dims_of_the_layers_of_floats() -> Result<()> {
    let (unsigned, signed) = (Scale::new(1.0, 1_u8), Scale::new(1.0, -1_i8));
    // Less their zero points, all elements are -1 and 1.
    let (matmul, linear) = (
        Matmul::new().quantized(unsigned, signed),
        Linear::new().bias(&0.5_f32).quantized(unsigned, signed),
    );
    let convolution = Convolution::new().padding(&[1]).quantized(unsigned, signed);
    let check = |layer: onednn::QuantizedProduct<'_>,
                 x: &[usize],
                 w: &[usize],
                 dims: &[usize],
                 value: f32| {
        let y = layer.apply(zeros(x, U8), zeros(w, I8)).unwrap();
        assert_eq!(
            (y.dims(), y.to_vec::<f32>().unwrap()),
            (dims, vec![value; dims.iter().product()])
        );
    };
    check(matmul, &[3], &[3], &[], -3.0);
    check(matmul, &[3], &[2, 3, 4], &[2, 4], -3.0);
    check(matmul, &[2, 4, 3], &[3], &[2, 4], -3.0);
    check(matmul, &[0, 3], &[3, 2], &[0, 2], 0.0);
    check(linear, &[2, 3], &[3], &[2], -2.5);
    check(linear, &[2, 0], &[4, 0], &[2, 4], 0.5);
    check(convolution, &[2, 1], &[3, 2, 3], &[3, 1], -2.0);
    check(convolution, &[1, 2, 0], &[3, 2, 1], &[1, 3, 2], 0.0);
    Ok(())
}
