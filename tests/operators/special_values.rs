//! NaN, infinities, huge values and extreme parameters, in each way that lanes lie in vectors.

use onednn::{
    Activation, Backend, Element, Input, Output, Reorder, Softmax, Tensor, TensorMut, TensorRef,
    bf16, f16,
};
use onednn_test_support::contexts::{CONTEXTS, shared_context};
use onednn_test_support::cpu::{IS_ARM, generates_code};

const INF: f32 = f32::INFINITY;

#[test]
fn a_bad_lane_yields_nan_and_leaves_the_other_lanes_alone() -> onednn::Result<()> {
    for (lanes, len) in [(9, 2), (9, 3), (9, 10), (3, 300), (40, 5), (8, 64), (2, 40_000)] {
        for is_strided in [false, true] {
            let strides = if is_strided { [1, lanes] } else { [len, 1] };
            for (bad, count) in [(f32::NAN, 1), (INF, 1), (-INF, len)] {
                let mut x = vec![0.0_f32; lanes * len];
                (0..count).for_each(|i| x[strides[0] + i * strides[1]] = bad);
                x[0] = -INF;
                let x = TensorRef::strided(&x, &[lanes, len], &strides)?;
                for context in CONTEXTS.iter() {
                    // Listed departures. On Arm, oneDNN generates code for contiguous lanes only.
                    let is_onednn = context.backend() == Backend::OneDnn;
                    let is_reference = is_onednn && (!generates_code() || IS_ARM && is_strided);
                    let is_arms = is_onednn && IS_ARM && !is_strided;
                    let [in_place_of_nan, from_log_in_place_of_nan] = match bad == -INF {
                        true if is_reference => [Some(0.0), None],
                        true if is_arms => [Some(1.0 / len as f32), Some(0.0)],
                        _ => [None; 2],
                    };
                    let least = if is_arms { f32::MIN_POSITIVE } else { 0.0 };
                    let logs = Softmax::log(1).context(context).apply(x)?.to_vec::<f32>()?;
                    let probabilities =
                        Softmax::new(1).context(context).apply(x)?.to_vec::<f32>()?;
                    let from_logs = logs.into_iter().map(f32::exp).collect();
                    for (y, in_place_of_nan) in
                        [(probabilities, in_place_of_nan), (from_logs, from_log_in_place_of_nan)]
                    {
                        let label = format_args!("{bad} in {x:?} on {}", context.backend());
                        let mut spoilt = y[len..2 * len].iter();
                        match in_place_of_nan {
                            Some(all) => {
                                assert!(spoilt.all(|y| (y - all).abs() <= 1e-4 * all), "{label}")
                            }
                            None => assert!(spoilt.any(|y| y.is_nan()), "{label}"),
                        }
                        assert!((0.0..=least).contains(&y[0]), "{label}");
                        let is_uniform = |y: &[f32], count: usize| {
                            y.iter().all(|y| (y * count as f32 - 1.0).abs() < 1e-5)
                        };
                        assert!(
                            is_uniform(&y[1..len], len - 1) && is_uniform(&y[2 * len..], len),
                            "{label}"
                        );
                    }
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_nan_in_the_output_of_log_softmax_reaches_its_gradient() -> onednn::Result<()> {
    for len in [1, 10, 1000] {
        let [y, dy, mut dx] = [f32::NAN, 1.0, 0.0].map(|value| vec![value; len]);
        Softmax::log(0)
            .context(shared_context(Backend::Auto))
            .backward_from_output(y, dy, &mut dx)?;
        assert!(dx.iter().all(|dx| dx.is_nan()), "in a lane of {len}");
    }
    Ok(())
}

#[test]
fn a_smooth_activation_leaves_denormals_to_the_code_after_it() -> onednn::Result<()> {
    let (x, auto) = (&vec![f32::from_bits(77); 100_000], shared_context(Backend::Auto));
    Activation::Gelu.context(auto).apply(x)?;
    let y = Activation::LeakyRelu(0.5).context(auto).apply(x)?;
    assert!(y.as_slice::<f32>()?.iter().all(|y| y.to_bits() == 77));
    Ok(())
}

#[test]
fn masked_places_ignore_nan_and_keep_their_bits_under_accumulate() -> onednn::Result<()> {
    let keep = TensorRef::new(&[true, false, true, false, false, false], &[2, 3])?;
    let with_nans = |a, b| Tensor::from_slice(&[a, f32::NAN, b, f32::NAN, INF, 0.0], &[2, 3]);
    let x = with_nans(1.0, 1.0)?;
    assert_eq!(
        Softmax::new(1).mask(keep).apply(&x)?.as_slice::<f32>()?,
        [0.5, 0.0, 0.5, 0.0, 0.0, 0.0]
    );
    let logs = Softmax::log(1).mask(keep).apply(&x)?;
    assert_eq!(
        logs.as_slice::<f32>()?.iter().map(|&y| y == -INF).collect::<Vec<_>>(),
        [false, true, false, true, true, true]
    );

    let mut dx = [1.0, -0.0, 1.0, 3.0, -0.0, 0.0_f32];
    let (y, dy) = (with_nans(0.5, 0.5)?, with_nans(4.0, 0.0)?);
    Softmax::new(1).mask(keep).backward_from_output(
        &y,
        &dy,
        TensorMut::new(&mut dx, &[2, 3])?.accumulate(),
    )?;
    assert_eq!(dx.map(f32::to_bits), [2.0, -0.0, 0.0, 3.0, -0.0, 0.0].map(f32::to_bits));
    Ok(())
}

#[test]
fn no_temperature_overflows_a_huge_input() -> onednn::Result<()> {
    let x = [3e38_f32, -3e38];
    let run = |softmax: Softmax<'_>, temperature| {
        softmax.temperature(temperature).apply(x)?.to_vec::<f32>()
    };
    for temperature in [1e-300, 1e-20, 0.5, 1.0] {
        assert_eq!(run(Softmax::new(0), temperature)?, [1.0, 0.0]);
    }
    assert_eq!(run(Softmax::log(0), 4.0)?, [0.0, -1.5e38]);
    assert_eq!(run(Softmax::new(0), 1e300)?, [0.5, 0.5]);
    approx::assert_relative_eq!(
        run(Softmax::new(0), 6e38)?[0],
        1.0 / (1.0 + (-1.0_f32).exp()),
        max_relative = 1e-6
    );
    Ok(())
}

#[test]
fn a_slope_outside_the_range_of_f32_is_not_rounded_away() -> onednn::Result<()> {
    let (tiny, huge) = (2_f32.powi(-100), 2_f32.powi(100));
    let leaky = |slope| Activation::LeakyRelu(slope).apply([-tiny, -huge, 0.0])?.into_vec::<f32>();
    assert_eq!(leaky(2_f64.powi(200))?, [-huge, -INF, 0.0]);
    assert_eq!(leaky(2_f64.powi(-200))?, [0.0, -tiny, 0.0]);
    Ok(())
}

fn convert<T: Element, U: Element>(values: &[T]) -> Vec<U> {
    let reorder = Reorder::new().context(shared_context(Backend::Auto));
    reorder
        .apply(values, *values.tensor().unwrap().layout(), U::DATA_TYPE)
        .unwrap()
        .into_vec()
        .unwrap()
}

#[test]
fn conversions_round_once_to_the_nearest_even() {
    // Every pattern of the upper half, with lower halves around bf16's and f16's ties.
    let floats: Vec<_> = (0..1 << 16)
        .flat_map(|high| {
            [0, 0x1000, 0x7fff, 0x8000, 0x8001, 0xffff].map(|low| f32::from_bits(high << 16 | low))
        })
        .collect();
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    let from_brains = convert::<bf16, f32>(&convert(&floats));
    let from_halves = convert::<f16, f32>(&convert(&floats));
    for (index, &value) in floats.iter().enumerate() {
        assert!(
            same(from_brains[index], bf16::from_f32(value).to_f32())
                && same(from_halves[index], f16::from_f32(value).to_f32()),
            "{value:e}"
        );
    }
    // Through f32, this would become a tie, and round down.
    assert_eq!(
        convert::<f64, bf16>(&[1.0 + 2_f64.powi(-8) + 2_f64.powi(-40)]),
        [bf16::from_f32(1.0 + 2_f32.powi(-7))]
    );
    assert_eq!(
        convert::<f32, i8>(&[0.5, 1.5, -2.5, 300.0, -INF, f32::NAN]),
        [0, 2, -2, 127, -128, 0]
    );
}

#[test]
fn a_sum_is_complete_before_it_is_accumulated() -> onednn::Result<()> {
    let terms = [[1e8_f32, 3e38], [-1e8, -3e38]];
    for context in CONTEXTS.iter() {
        let mut total = [1.0_f32, 3e38];
        onednn::Sum::new().context(context).forward(&terms, Output::accumulate(&mut total))?;
        assert_eq!(total, [1.0, 3e38]);
    }
    Ok(())
}

#[test]
fn a_masked_place_keeps_its_bits_in_a_gapped_output_too() -> onednn::Result<()> {
    let (y, mut dx) = ([0.5_f32; 2], [-0.0_f32; 3]);
    let gapped = Output::accumulate(TensorMut::strided(&mut dx, &[2], &[2])?);
    Softmax::new(0).mask(&[false; 2]).backward_from_output(y, y, gapped)?;
    assert!(dx.iter().all(|zero| zero.is_sign_negative()));
    Ok(())
}
