//! Kinds of fault that users of other oneDNN integrations have reported. The service that sees
//! ever new shapes is in `tests/memory/`.

use onednn::{
    Activation, Backend, Concat, Context, Error, Format, Pass, Softmax, Tensor, TensorMut,
    TensorRef,
};
use onednn_test_support::contexts::CONTEXTS;
use onednn_test_support::cpu;

fn tensor(values: &[f32], dims: &[usize], format: Format) -> Tensor {
    TensorRef::new(values, dims).unwrap().to_format(format).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn ramp(len: usize) -> Vec<f32> {
    (0..len).map(|i| (i * 37 % 101) as f32 / 16.0).collect()
}

fn on_every_backend(test: impl Fn(&Context) -> onednn::Result<()>) {
    CONTEXTS.iter().for_each(|context| test(context).unwrap());
}

#[test]
fn softmax_of_an_empty_tensor_is_empty() {
    on_every_backend(|context| {
        let (x, softmax) =
            (TensorRef::new::<f32>(&[], &[2, 1, 0])?, Softmax::new(-1).context(context));
        let mut y = softmax.apply(x)?;
        softmax.backward_from_output(x, x, &mut y)?;
        assert_eq!((y.dims(), values(&y).len()), (&[2, 1, 0][..], 0));
        Ok(())
    });
}

#[test]
fn softmax_from_channels_last_into_plain_equals_the_plain_result() {
    const DIMS: [usize; 4] = [2, 19, 16, 64];
    let x = ramp(DIMS.iter().product());
    on_every_backend(|context| {
        for axis in 0..4 {
            let softmax = Softmax::new(axis).context(context);
            let mut y = tensor(&x, &DIMS, Format::Plain);
            softmax.forward(tensor(&x, &DIMS, Format::ChannelsLast), &mut y)?;
            approx::assert_relative_eq!(
                y.as_slice::<f32>()?,
                softmax.apply(TensorRef::new(&x, &DIMS)?)?.as_slice()?,
                max_relative = 1e-6
            );
        }
        Ok(())
    });
}

#[test]
fn axes_are_logical_whatever_the_layout() {
    on_every_backend(|context| {
        let zeros = tensor(&[0.0; 6], &[1, 2, 1, 3], Format::ChannelsLast);
        assert_eq!(values(&Softmax::new(1).context(context).apply(&zeros)?), [0.5; 6]);
        Ok(())
    });
}

#[test]
fn leaky_relu_with_slope_zero_is_relu_and_keeps_nan() {
    on_every_backend(|context| {
        for repeats in [1, 50_000] {
            let x = [f32::NAN, f32::NEG_INFINITY, f32::INFINITY].repeat(repeats);
            for activation in
                [Activation::Relu, Activation::LeakyRelu(0.0), Activation::LeakyRelu(-0.0)]
            {
                let mut in_place = x.clone();
                activation.context(context).forward_in_place(&mut in_place)?;
                for y in [values(&activation.context(context).apply(&x)?), in_place] {
                    assert!(y.chunks(3).all(|y| y[0].is_nan() && y[1..] == [0.0, f32::INFINITY]));
                }
            }
        }
        Ok(())
    });
}

#[test]
fn gelu_of_infinity_is_infinity() {
    on_every_backend(|context| {
        for gelu in [Activation::Gelu, Activation::GeluTanh] {
            let y = values(&gelu.context(context).apply([f32::INFINITY])?);
            let is_onednns_gelu = gelu == Activation::Gelu && context.backend() == Backend::OneDnn;
            // A listed departure.
            if is_onednns_gelu && cpu::has_512_bit_vectors() {
                assert!(y[0].is_nan(), "{y:?}");
            } else {
                assert_eq!(y, [f32::INFINITY]);
            }
        }
        Ok(())
    });
}

#[test]
fn concat_of_blocked_and_plain_fills_a_buffer_of_exactly_its_size() {
    let all = ramp(33 * 64);
    on_every_backend(|context| {
        let blocked = tensor(&all, &[1, 32, 8, 8], Format::Blocked8);
        let plain = TensorRef::new(&all[32 * 64..], &[1, 1, 8, 8])?;
        let mut buffer = vec![-1.0_f32; 40 * 64];
        let (joined, beyond) = buffer.split_at_mut(33 * 64);
        Concat::new(1)
            .context(context)
            .forward(&[blocked.view(), plain], TensorMut::new(joined, &[1, 33, 8, 8])?)?;
        assert_eq!(joined, all);
        assert!(beyond.iter().all(|&value| value == -1.0));
        Ok(())
    });
}

#[test]
fn concat_of_padded_blocks_along_another_axis_keeps_the_order() {
    on_every_backend(|context| {
        let a = tensor(&[1.0], &[1, 1, 1, 1], Format::Blocked8);
        let b = tensor(&[2.0, 3.0], &[1, 1, 2, 1], Format::Blocked8);
        let joined = Concat::new(2).context(context).apply(&[a, b])?;
        assert_eq!(
            (values(&joined), joined.layout().format()),
            (vec![1.0, 2.0, 3.0], Some(Format::Blocked8))
        );
        Ok(())
    });
}

#[test]
fn concat_checks_its_axis_and_counts_a_negative_one_from_the_end() {
    on_every_backend(|context| {
        let part = TensorRef::new(&[1.0_f32, 2.0], &[1, 2, 1, 1])?;
        let mut joined = Concat::new(-1).context(context).apply(&[part, part])?;
        assert_eq!((joined.dims(), values(&joined)), (&[1, 2, 1, 2][..], vec![1.0, 1.0, 2.0, 2.0]));
        for axis in [4, 100] {
            let error =
                Concat::new(axis).context(context).forward(&[part, part], &mut joined).unwrap_err();
            assert!(matches!(error, Error::Axis { rank: 4, .. }));
            assert_eq!(error.to_string(), format!("axis {axis} is out of range for rank 4"));
        }
        Ok(())
    });
}

#[test]
fn concat_takes_more_parts_than_onednn_does() {
    let all = ramp(601);
    on_every_backend(|context| {
        let parts = Vec::from_iter(all.chunks(1).map(|it| TensorRef::new(it, &[1, 1]).unwrap()));
        let joined = Concat::new(1).context(context).apply(&parts)?;
        assert_eq!((joined.dims(), &values(&joined)), (&[1, 601][..], &all));
        Ok(())
    });
}

#[test]
fn a_plan_runs_and_drops_on_another_thread_after_its_context_is_gone() {
    on_every_backend(|shared| {
        let context = Context::builder().backend(shared.backend()).build()?;
        let mut x = Tensor::from_slice(&vec![3.0_f32; 1 << 16], &[1 << 14, 4])?;
        let plan =
            Softmax::new(1).context(&context).plan(Pass::ForwardInPlace, &[], &[x.overwrite()])?;
        drop(context);
        let x = std::thread::spawn(move || plan.run(&[], &mut [x.overwrite()]).map(|()| x))
            .join()
            .unwrap()?;
        assert!(values(&x).iter().all(|&y| y == 0.25));
        Ok(())
    });
}
