//! Convolutions by Winograd's method, against those by oneDNN.

use std::iter::zip;

use onednn::DataType::{Bf16, F32};
use onednn::Format::{ChannelsLast, Plain};
use onednn::{Backend, Convolution, PackedWeights, Pass, Tensor};
use onednn_catalog::{ACTIVATIONS, Random};
use onednn_test_support::allocations::allocations_on_this_thread;
use onednn_test_support::contexts::context;
use onednn_test_support::operators::is_same;
use onednn_test_support::seeds::{Floor, Tally, for_each_seed};
use onednn_test_support::tensors::{drawn, uniform, values};

const NAME: &str = "native:winograd";

fn implementation(layer: &Convolution<'_>, x: &Tensor, w: &PackedWeights) -> String {
    let mut y = layer.apply(x, w).unwrap();
    let plan = layer.plan(Pass::Forward, &[x.view(), w.view()], &[y.overwrite()]).unwrap();
    plan.implementation().to_owned()
}

fn images(dims: &[usize], seed: u64) -> Tensor {
    uniform(dims, seed).to_format(ChannelsLast).unwrap()
}

/// Small whole numbers and their quarters add up exactly, so both ways must give the same values.
fn exact_case(random: &mut Random, tally: &mut Tally) {
    let [inputs, outputs] = [(); 2].map(|()| 16 * random.pick(&[3, 3, 4, 5, 8, 13]));
    let [batch, height, width] = [1 + random.below(3), 6 + random.below(14), 8 + random.below(20)];
    let [before, after] = [(); 2].map(|()| [random.below(4), random.below(4)]);
    let (threads, activation) = (1 + random.below(6), random.pick(&ACTIVATIONS));
    let [has_bias, has_residual, has_activation] = [(); 3].map(|()| random.one_in(2));
    let bias_type = random.pick(&[F32, Bf16]);
    let mut whole = |dims: &[usize]| drawn(dims, F32, |_| random.below(9) as f64 - 4.0);
    let x = whole(&[batch, inputs, height, width]).to_format(ChannelsLast).unwrap();
    let (w, bias) =
        (whole(&[outputs, inputs, 3, 3]), whole(&[outputs]).to_type(bias_type).unwrap());

    let context = context(Backend::Auto, threads);
    let mut layer = Convolution::new().padding(&before).end_padding(&after).context(&context);
    let residual = whole(layer.apply(&x, &w).unwrap().dims()).to_format(ChannelsLast).unwrap();
    layer = if has_bias { layer.bias(&bias) } else { layer };
    layer = if has_residual { layer.residual(&residual) } else { layer };
    layer = if has_activation { layer.activation(activation) } else { layer };
    let (packed, expected) = (PackedWeights::new(&w).unwrap(), layer.apply(&x, &w).unwrap());
    tally.record("winograd", implementation(&layer.winograd(), &x, &packed) == NAME);
    let found = values(&layer.winograd().apply(&x, &packed).unwrap());
    assert!(
        zip(found, values(&expected)).all(|(found, expected)| is_same(found, expected)),
        "{layer:?}"
    );
}

#[test]
fn a_random_layer_of_whole_numbers_is_exact() {
    for_each_seed(60, exact_case, Floor { families: 1, percent: 75 });
}

#[test]
fn other_numbers_are_as_accurate_as_on_onednn_with_any_threads() {
    let (x, w) = (images(&[1, 128, 16, 16], 1), uniform(&[48, 128, 3, 3], 2));
    let (layer, packed) = (Convolution::new(), PackedWeights::new(&w).unwrap());
    let [alone, shared] = [1, 5].map(|threads| {
        values(
            &layer.winograd().context(&context(Backend::Auto, threads)).apply(&x, &packed).unwrap(),
        )
    });
    assert!(alone == shared);
    let direct = values(&layer.context(&context(Backend::OneDnn, 2)).apply(&x, &w).unwrap());
    let (x, w) = (values(&x), values(&w));
    let exact = Vec::from_iter((0..48 * 14 * 14).map(|at| {
        let (output, corner) = (at / 196, at / 14 % 14 * 16 + at % 14);
        let pixel = |tap: usize| x[tap / 9 * 256 + corner + tap / 3 % 3 * 16 + tap % 3];
        (0..128 * 9).map(|tap| pixel(tap) * w[output * 128 * 9 + tap]).sum::<f64>()
    }));
    let [found, usual] = [alone, direct]
        .map(|y| zip(y, &exact).map(|(found, exact)| (found - exact).powi(2)).sum::<f64>().sqrt());
    assert!(found <= usual, "the error is {found}, where oneDNN has {usual}");
}

#[test]
fn a_nan_spoils_its_own_windows_and_no_other() {
    let w = PackedWeights::new(uniform(&[48, 48, 3, 3], 2)).unwrap();
    let layer = Convolution::new().padding(&[1]);
    for pixel in [0, 13, 14, 25, 26, 143] {
        let x = drawn(&[1, 48, 12, 12], F32, |at| if at == pixel { f64::NAN } else { 1.0 });
        let x = x.to_format(ChannelsLast).unwrap();
        let [found, expected] = [layer.winograd(), layer].map(|layer| {
            Vec::from_iter(values(&layer.apply(&x, &w).unwrap()).into_iter().map(f64::is_nan))
        });
        assert!(found == expected, "{pixel}");
    }
}

#[test]
fn it_runs_only_where_it_is_allowed_and_suits() {
    let (x, w) = (images(&[1, 64, 24, 24], 1), uniform(&[64, 64, 3, 3], 2));
    let (layer, w) = (Convolution::new().winograd(), PackedWeights::new(w).unwrap());
    assert_eq!(implementation(&layer, &x, &w), NAME);
    let onednn = context(Backend::OneDnn, 2);
    for other in
        [Convolution::new(), layer.stride(&[2]), layer.dilation(&[2]), layer.context(&onednn)]
    {
        assert_ne!(implementation(&other, &x, &w), NAME, "{other:?}");
    }
    for other in [x.to_format(Plain).unwrap(), x.to_type(Bf16).unwrap(), images(&[9, 64, 7, 7], 1)]
    {
        assert_ne!(implementation(&layer, &other, &w), NAME, "{:?}", other.layout());
    }
    let (mut sum, once) = (layer.apply(&x, &w).unwrap(), values(&layer.apply(&x, &w).unwrap()));
    layer.forward(&x, &w, sum.accumulate()).unwrap();
    assert!(zip(values(&sum), once).all(|(sum, once)| (sum - 2.0 * once).abs() < 1e-4));
}

#[test]
fn packed_weights_keep_their_points_and_a_plan_takes_plain_ones_too() {
    let (x, plain) = (images(&[1, 64, 12, 12], 1), uniform(&[64, 64, 3, 3], 2));
    let layer = Convolution::new().winograd();
    let w = layer.pack(&x, &plain).unwrap();
    assert_eq!(w.size(), 64 * 64 * (9 + 16) * 4);
    let mut y = layer.apply(&x, &w).unwrap();
    assert_eq!(allocations_on_this_thread(|| layer.forward(&x, &w, &mut y).unwrap()), 0);
    assert_eq!(w.view().to_vec::<f32>().unwrap(), plain.to_vec::<f32>().unwrap());

    let mut other = Tensor::zeros_like(&y).unwrap();
    let plan = layer.plan(Pass::Forward, &[x.view(), w.view()], &[other.overwrite()]).unwrap();
    plan.run(&[x.view(), plain.view()], &mut [other.overwrite()]).unwrap();
    assert!(values(&other) == values(&y));
}
