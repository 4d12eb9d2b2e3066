//! What a call costs and gives when it is made again.

use std::iter::zip;

use onednn::{
    Activation, Backend, BatchNorm, Context, Convolution, LayerNorm, Linear, Pooling, Reduce,
    RmsNorm, Softmax, Tensor,
};
use onednn_test_support::allocations::usage_of;
use onednn_test_support::contexts::{BACKENDS, context, shared_context};
use onednn_test_support::cpu::has_avx2;
use onednn_test_support::notice::note_if_single_core;
use onednn_test_support::process::isolated;

use crate::sample::{Layer, Sample, distinct, values};

const IMAGES: &[usize] = &[2, 32, 14, 14];
const TOKENS: &[usize] = &[2, 50, 64];

fn convolution(layer: Convolution<'static>, w: &[usize], y: &[usize]) -> Sample {
    Sample::new(Layer::Convolution(layer), &[IMAGES, w, &w[..1]], y)
}

fn three_by_three() -> Sample {
    convolution(Convolution::new().padding(&[1]), &[16, 32, 3, 3], &[2, 16, 14, 14])
}

/// Each layer as a network has it, with packed weights and channels-last images.
fn well_laid_out() -> Vec<Sample> {
    let pooling = |pool, y| Sample::new(Layer::Pooling(pool), &[IMAGES], y).channels_last();
    let batch_norm = |layer| Sample::new(layer, &[IMAGES, &[32], &[32]], IMAGES).channels_last();
    let depthwise = Convolution::new().groups(32).padding(&[1]);
    let convolutions = [
        three_by_three(),
        convolution(Convolution::new().stride(&[2]), &[16, 32, 1, 1], &[2, 16, 7, 7]),
        convolution(depthwise, &[32, 1, 3, 3], IMAGES),
    ];
    let others = [
        Sample::new(Layer::Matmul, &[TOKENS, &[64, 48]], &[2, 50, 48]).packed(),
        Sample::new(Layer::Matmul, &[TOKENS, &[2, 64, 50]], &[2, 50, 50]),
        Sample::new(Layer::Linear(Linear::new()), &[TOKENS, &[48, 64], &[48]], &[2, 50, 48])
            .packed(),
        pooling(Pooling::max(&[3, 3]).stride(&[2]).padding(&[1]), &[2, 32, 7, 7]),
        pooling(Pooling::average(&[2, 2]), &[2, 32, 7, 7]),
        pooling(Pooling::global_max(), &[2, 32, 1, 1]),
        pooling(Pooling::global_average(), &[2, 32, 1, 1]),
        batch_norm(Layer::BatchNorm(BatchNorm::new(1e-5))),
        batch_norm(Layer::FrozenBatchNorm(BatchNorm::new(1e-5))),
        Sample::new(Layer::LayerNorm(LayerNorm::new(1e-5)), &[TOKENS, &[64], &[64]], TOKENS),
        Sample::new(Layer::RmsNorm(RmsNorm::new(1e-5)), &[TOKENS, &[64]], TOKENS),
        Sample::new(Layer::Reduce(Reduce::mean(&[-1])), &[TOKENS], &[2, 50]),
        Sample::new(Layer::Reduce(Reduce::max(&[-1]).keep_dims()), &[TOKENS], &[2, 50, 1]),
    ];
    convolutions.into_iter().map(|sample| sample.channels_last().packed()).chain(others).collect()
}

fn train(sample: &mut Sample, context: &Context) {
    sample.forward(context).unwrap();
    sample.backward(context).unwrap();
}

fn bits_of_training(sample: &mut Sample, context: &Context) -> Vec<u32> {
    sample.clear_results();
    train(sample, context);
    sample.gradients.iter().chain([&sample.y]).flat_map(values).map(f32::to_bits).collect()
}

#[test]
fn a_repeated_call_allocates_nothing_on_any_thread() {
    isolated(|| {
        note_if_single_core();
        // Rayon allocates each task that it is given.
        let teams: &[usize] = if cfg!(feature = "rayon") { &[1] } else { &[1, 3] };
        for &threads in teams {
            let context = context(Backend::Auto, threads);
            let plan = three_by_three().run_plan(&context).unwrap();
            assert_eq!(plan.threads() > 1, context.threads() > 1, "the work is too small to share");
            for mut sample in well_laid_out() {
                let counts =
                    [(); 3].map(|()| usage_of(|| train(&mut sample, &context)).allocations);
                assert!(counts[0] > 0, "planning allocates, so the count works");
                assert_eq!(counts[1..], [0; 2], "{sample:?} on {threads} threads");
            }
        }
    });
}

#[test]
fn well_laid_out_tensors_are_neither_reordered_nor_copied() {
    let mut copying = Vec::new();
    for mut sample in well_laid_out() {
        let plan = sample.run_plan(shared_context(Backend::Auto)).unwrap();
        if plan.reorders() || plan.copied_size() > 0 {
            copying.push(format!("{sample:?} copies {} bytes: {plan:?}", plan.copied_size()));
        }
    }
    assert!(copying.is_empty(), "{copying:#?}");
}

#[test]
fn the_plan_of_a_plain_convolution_says_that_it_reorders_both_images() {
    let mut sample = three_by_three().packed();
    let plan = sample.run_plan(shared_context(Backend::Auto)).unwrap();
    let elements = sample.inputs[0].layout().len() + sample.y.layout().len();
    assert!(plan.reorders(), "{plan:?}");
    assert_eq!(plan.copied_size(), elements * size_of::<f32>());
}

#[test]
fn packed_weights_that_would_be_mostly_padding_stay_plain_and_the_plan_says_so() {
    let few = convolution(Convolution::new().padding(&[1]), &[5, 32, 3, 3], &[2, 5, 14, 14]);
    let plan = few.channels_last().packed().run_plan(shared_context(Backend::Auto)).unwrap();
    assert_eq!(plan.reorders() && plan.copied_size() > 0, has_avx2(), "{plan:?}");
}

#[test]
fn a_plan_gives_what_the_call_gives() {
    let context = shared_context(Backend::Auto);
    for mut sample in well_laid_out() {
        sample.forward(context).unwrap();
        let called = values(&sample.y);
        sample.clear_results();
        sample.run_plan(context).unwrap();
        // A norm's inference is another primitive than its training.
        approx::assert_abs_diff_eq!(values(&sample.y)[..], called[..], epsilon = 1e-5);
    }
}

#[test]
fn a_repeated_call_gives_the_same_bits_on_every_backend() {
    for mut sample in well_laid_out().into_iter().chain([three_by_three()]) {
        for backend in BACKENDS {
            let mut bits = || bits_of_training(&mut sample, shared_context(backend));
            assert!(bits() == bits(), "{sample:?} on {backend}");
        }
    }
}

#[test]
fn other_tensors_of_the_same_layouts_find_the_cached_plans() {
    let context = context(Backend::Auto, 2);
    for (mut first, mut second) in zip(well_laid_out(), well_laid_out()) {
        let before = context.stats();
        train(&mut first, &context);
        let planned = context.stats();
        train(&mut second, &context);
        let (after, passes) = (context.stats(), planned.misses - before.misses);
        let has_two_backward_passes =
            matches!(first.layer, Layer::Linear(_) | Layer::Convolution(_));
        assert_eq!(passes, 2 + u64::from(has_two_backward_passes), "{first:?}");
        assert_eq!(
            (after.hits - planned.hits, after.misses),
            (passes, planned.misses),
            "{first:?}"
        );
    }
}

#[test]
fn layers_and_other_operators_evict_each_other() {
    let context = Context::builder().cache_capacity(1).build().unwrap();
    let x = distinct(&[2, 3], 1);
    for _ in 0..2 {
        Reduce::sum(&[0]).context(&context).apply(&x.view()).unwrap();
        Softmax::new(0).context(&context).apply(&x.view()).unwrap();
    }
    let stats = context.stats();
    assert_eq!((stats.hits, stats.misses, stats.evictions, stats.len), (0, 4, 3, 1));
}

/// Each of these keeps the dims of y, so the setting alone tells the plans apart.
#[test]
fn every_setting_is_part_of_the_key() {
    let (x, context) = (distinct(&[1, 2, 4], 1), context(Backend::Auto, 1));
    let (w, vector, square) = (distinct(&[2, 2, 2], 2), distinct(&[4], 3), distinct(&[4, 4], 4));
    let [x, w, vector, square] = [&x, &w, &vector, &square].map(Tensor::view);
    let convolution = Convolution::new().context(&context);
    let (linear, norm) = (Linear::new().context(&context), LayerNorm::new(0.1).context(&context));
    let pool = |pool: Pooling<'_>| pool.stride(&[1]).padding(&[1]).context(&context).apply(&x);
    let results = [
        convolution.end_padding(&[1]).apply(&x, w),
        convolution.padding(&[1]).end_padding(&[0]).apply(&x, w),
        convolution.padding(&[1]).dilation(&[2]).apply(&x, w),
        convolution.padding(&[2]).stride(&[2]).apply(&x, w),
        linear.apply(&x, square),
        linear.bias(vector).apply(&x, square),
        linear.residual(x).apply(&x, square),
        linear.activation(Activation::Elu(1.0)).apply(&x, square),
        linear.activation(Activation::Elu(2.0)).apply(&x, square),
        pool(Pooling::max(&[3])),
        pool(Pooling::average(&[3])),
        pool(Pooling::average(&[3]).exclude_padding()),
        norm.apply(&x),
        norm.scale(vector).apply(&x),
        norm.shift(vector).apply(&x),
        norm.last_axes(2).apply(&x),
        LayerNorm::new(0.2).context(&context).apply(&x),
        RmsNorm::new(0.1).context(&context).apply(&x),
    ]
    .map(|y| values(&y.unwrap()));
    for (index, y) in results.iter().enumerate() {
        assert!(y.len() == 8 && !results[..index].contains(y), "result {index}: {y:?}");
    }
    assert_eq!((context.stats().hits, context.stats().len), (0, results.len()));
}
