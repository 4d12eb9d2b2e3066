//! What a call costs and gives when it is made again.

use std::iter::zip;

use onednn::{
    Activation, Backend, Context, Convolution, Linear, Pass, Plan, Pooling, Reduce, Result,
    Softmax, Tensor,
};
use onednn_catalog::name::{X, Y};
use onednn_catalog::{
    ArgMaxOp, AttentionOp, DropoutOp, Fold, Fused, NormOp, Op, Over, Pool, Problem, ReduceOp,
    RotaryOp, Slide, TopKOp,
};
use onednn_test_support::allocations::usage_of;
use onednn_test_support::contexts::{BACKENDS, context, shared_context};
use onednn_test_support::cpu::has_tuned_products;
use onednn_test_support::notice::{not_checked, note_if_single_core};
use onednn_test_support::operators::{Sample, overwrite};
use onednn_test_support::process::isolated;
use onednn_test_support::tensors::values;

use crate::refusals::distinct;

const IMAGES: &[usize] = &[2, 32, 14, 14];
const TOKENS: &[usize] = &[2, 50, 64];

fn convolution(outputs: usize, groups: usize, slide: Slide) -> Sample {
    Sample::distinct(
        Problem::convolution(IMAGES, outputs, groups, &[slide; 2]).fusing(Fused::BIASED),
    )
}

fn three_by_three() -> Sample {
    convolution(16, 1, Slide::new(3, 1, 1))
}

/// Each layer as a network has it, with packed weights and channels-last images.
fn well_laid_out() -> Vec<Sample> {
    let pooling = |pool, slide| Problem::pooling(pool, IMAGES, &[slide; 2]);
    let frozen = NormOp { is_frozen: true, ..NormOp::new(Over::Batch) };
    let mean = ReduceOp { fold: Fold::Mean, axes: vec![-1], keep_dims: false };
    let norm = |over| Problem::norm(over, if over == Over::Batch { IMAGES } else { TOKENS });
    let problems = [
        Problem::matmul(TOKENS, &[2, 64, 50]),
        pooling(Pool::Max, Slide::new(3, 2, 1)),
        pooling(Pool::AverageWithPadding, Slide::new(2, 2, 0)),
        pooling(Pool::Max, Slide::new(14, 1, 0)),
        pooling(Pool::AverageWithPadding, Slide::new(14, 1, 0)),
        Problem::new(Op::Norm(frozen), IMAGES),
        Problem::new(Op::Reduce(mean), TOKENS),
        Problem::reduction(Fold::Max, TOKENS, &[-1]),
    ];
    let with_weights = [
        three_by_three(),
        convolution(16, 1, Slide::new(1, 2, 0)),
        convolution(32, 32, Slide::new(3, 1, 1)),
        Sample::distinct(Problem::matmul(TOKENS, &[64, 48])),
        Sample::distinct(Problem::linear(TOKENS, 48).fusing(Fused::BIASED)),
    ];
    let others = problems.into_iter().chain(Over::each(1).map(norm)).map(Sample::distinct);
    let lay_out = |it: Sample| if it.problem.dims == IMAGES { it.channels_last() } else { it };
    with_weights.into_iter().map(Sample::packed).chain(others).map(lay_out).collect()
}

/// Those of a transformer, which [`well_laid_out`] lacks.
fn of_tokens() -> [Sample; 9] {
    let causal =
        AttentionOp { causal: Some(250), bias: Some(0b0001), ..AttentionOp::new(2, 300, 8) };
    let rotary = RotaryOp { is_interleaved: false, tables: vec![50, 32] };
    let problems = [
        causal.on([1, 4, 50, 8]),
        causal.on([1, 4, 1, 8]),
        AttentionOp::new(1, 3_000, 16).on([1, 1, 1, 16]),
        Problem::linear(&[2, 300], 500),
        Problem::new(Op::Rotary(rotary), TOKENS),
        Problem::embedding(&[30, 64], &TOKENS[..2]),
        Problem::new(Op::TopK(TopKOp { k: 5, axis: -1, is_smallest: false }), TOKENS),
        Problem::new(Op::ArgMax(ArgMaxOp { axis: -1, keep_dims: false }), TOKENS),
        Problem::new(Op::Dropout(DropoutOp { probability: 0.1, seed: 1 }), TOKENS),
    ];
    problems.map(Sample::distinct)
}

fn every_layer() -> impl Iterator<Item = Sample> {
    let examples = Problem::examples([2, 32, 14, 14]).into_iter().map(Sample::distinct);
    well_laid_out().into_iter().chain(of_tokens()).chain(examples)
}

fn train(sample: &mut Sample, context: &Context) {
    sample.training_passes().into_iter().for_each(|pass| sample.run(pass, context));
}

/// The count covers the whole process, so the caller must be isolated.
fn allocations_of_training(sample: &mut Sample, context: &Context) -> usize {
    let passes = sample.training_passes();
    let run = |pass| {
        sample.with_call(pass, context, |call, _, outputs| {
            let mut outputs = overwrite(outputs);
            usage_of(|| call.run(&mut outputs).unwrap()).allocations
        })
    };
    passes.into_iter().map(run).sum()
}

/// Attention gives a tile to whichever thread is free, and a thread allocates when it first runs a
/// primitive. So no number of calls is sure to have warmed every thread.
fn assert_allocations_stop(sample: &mut Sample, context: &Context) {
    let mut is_quiet = || (0..5).all(|_| allocations_of_training(sample, context) == 0);
    assert!((0..100).any(|_| is_quiet()), "{:?}", sample.problem);
}

/// Plans the forward pass, and runs that plan into y.
fn run_plan(sample: &mut Sample, context: &Context) -> Plan {
    sample.with_call(Pass::Forward, context, |call, inputs, outputs| {
        let plan = call.plan(&overwrite(outputs)).unwrap();
        plan.run(inputs, &mut overwrite(outputs)).unwrap();
        plan
    })
}

#[test]
fn a_repeated_call_allocates_nothing_on_any_thread() {
    isolated(|| {
        note_if_single_core();
        // Rayon allocates each task that it is given.
        let teams: &[usize] = if cfg!(feature = "rayon") { &[1] } else { &[1, 3] };
        for &threads in teams {
            let context = context(Backend::Auto, threads);
            let plan = run_plan(&mut three_by_three(), &context);
            assert_eq!(plan.threads() > 1, context.threads() > 1, "the work is too small to share");
            for mut sample in every_layer() {
                if threads > 1 && matches!(sample.problem.op, Op::Attention(_)) {
                    assert_allocations_stop(&mut sample, &context);
                    continue;
                }
                let counts = [(); 3].map(|()| allocations_of_training(&mut sample, &context));
                assert!(counts[0] > 0, "planning allocates, so the count works");
                assert_eq!(counts[1..], [0; 2], "{:?} on {threads} threads", sample.problem);
            }
        }
    });
}

#[test]
fn well_laid_out_tensors_are_neither_reordered_nor_copied() {
    let mut copying = Vec::new();
    for mut sample in well_laid_out() {
        let plan = run_plan(&mut sample, shared_context(Backend::Auto));
        let copies_windows = !has_tuned_products()
            && matches!(&sample.problem.op, Op::Convolution(layer) if layer.groups == 1);
        if (plan.reorders() || plan.copied_size() > 0) != copies_windows {
            copying.push(format!(
                "{:?} copies {} bytes: {plan:?}",
                sample.problem,
                plan.copied_size()
            ));
        }
    }
    assert!(copying.is_empty(), "{copying:#?}");
}

#[test]
fn the_plan_of_a_plain_convolution_says_that_it_reorders_both_images() {
    if !has_tuned_products() {
        return not_checked("the copies around oneDNN's convolution, which needs AVX2 or SVE");
    }
    let mut sample = three_by_three().packed();
    let plan = run_plan(&mut sample, shared_context(Backend::Auto));
    let elements = sample.tensors[&X].layout().len() + sample.tensors[&Y].layout().len();
    assert!(plan.reorders(), "{plan:?}");
    assert_eq!(plan.copied_size(), elements * size_of::<f32>());
}

#[test]
fn packed_weights_that_would_be_mostly_padding_stay_plain_and_the_plan_says_so() {
    let mut few = convolution(5, 1, Slide::new(3, 1, 1)).channels_last().packed();
    let plan = run_plan(&mut few, shared_context(Backend::Auto));
    assert!(plan.reorders() && plan.copied_size() > 0, "{plan:?}");
}

#[test]
fn a_plan_gives_what_the_call_gives() {
    let context = shared_context(Backend::Auto);
    for mut sample in every_layer() {
        sample.run(sample.problem.saving_pass(), context);
        let called = sample.values(Y);
        run_plan(&mut sample, context);
        // A norm's inference is another primitive than its training.
        approx::assert_abs_diff_eq!(sample.values(Y)[..], called[..], epsilon = 1e-5);
    }
}

#[test]
fn a_repeated_call_gives_the_same_bits_on_every_backend() {
    for mut sample in every_layer().chain([three_by_three()]) {
        let is_in_onednn = sample.problem.op.is_in_onednn(Pass::Forward);
        for backend in BACKENDS.into_iter().filter(|&it| is_in_onednn || it != Backend::OneDnn) {
            let mut bits = || {
                train(&mut sample, shared_context(backend));
                Vec::from_iter(sample.tensors.values().flat_map(values).map(f64::to_bits))
            };
            assert!(bits() == bits(), "{:?} on {backend}", sample.problem);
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
        let problem = &first.problem;
        assert_eq!(passes, first.training_passes().len() as u64, "{problem:?}");
        assert_eq!(
            (after.hits - planned.hits, after.misses),
            (passes, planned.misses),
            "{problem:?}"
        );
    }
}

#[test]
fn layers_and_other_operators_evict_each_other() {
    let context = Context::builder().cache_capacity(1).build().unwrap();
    let x = distinct(&[2, 3]);
    for _ in 0..2 {
        Reduce::sum(&[0]).context(&context).apply(&x).unwrap();
        Softmax::new(0).context(&context).apply(&x).unwrap();
    }
    let stats = context.stats();
    assert_eq!((stats.hits, stats.misses, stats.evictions, stats.len), (0, 4, 3, 1));
}

/// Each of these keeps the dims of y, so the setting alone tells the plans apart.
#[test]
fn every_setting_is_part_of_the_key() {
    let (x, context) = (distinct(&[1, 2, 4]), context(Backend::Auto, 1));
    let (w, vector, square) = (distinct(&[2, 2, 2]), distinct(&[4]), distinct(&[4, 4]));
    let [x, w, vector, square] = [&x, &w, &vector, &square].map(Tensor::view);
    let convolution = Convolution::new().context(&context);
    let linear = Linear::new().context(&context);
    let pool = |pool: Pooling<'_>| pool.stride(&[1]).padding(&[1]).context(&context).apply(x);
    let results = [
        convolution.end_padding(&[1]).apply(x, w),
        convolution.padding(&[1]).end_padding(&[0]).apply(x, w),
        convolution.padding(&[1]).dilation(&[2]).apply(x, w),
        convolution.padding(&[2]).stride(&[2]).apply(x, w),
        linear.apply(x, square),
        linear.bias(vector).apply(x, square),
        linear.residual(x).apply(x, square),
        linear.activation(Activation::Elu(1.0)).apply(x, square),
        linear.activation(Activation::Elu(2.0)).apply(x, square),
        pool(Pooling::max(&[3])),
        pool(Pooling::average(&[3])),
        pool(Pooling::average(&[3]).exclude_padding()),
    ];
    assert_each_had_its_own_plan(results, &context);
}

pub fn assert_each_had_its_own_plan<const N: usize>(
    results: [Result<Tensor>; N],
    context: &Context,
) {
    let results = results.map(|y| values(&y.unwrap()));
    for (index, y) in results.iter().enumerate() {
        assert!(y.len() == 8 && !results[..index].contains(y), "result {index}: {y:?}");
    }
    assert_eq!((context.stats().hits, context.stats().len), (0, results.len()));
}
