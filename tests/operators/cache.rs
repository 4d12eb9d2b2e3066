//! The cache's counts, its bound, and its use from many threads.

use std::thread;

use onednn::primitive::{Operation, Role, SoftmaxAlgorithm};
use onednn::{Activation, Backend, Context, Pass, Softmax, TensorMut, TensorRef};
use onednn_catalog::Op;
use onednn_test_support::operators::Case;
use onednn_test_support::primitive::row_major;

fn context(capacity: usize) -> Context {
    Context::builder().cache_capacity(capacity).build().unwrap()
}

/// Hits, misses, evictions and entries.
fn counts(context: &Context) -> (u64, u64, u64, usize) {
    let stats = context.stats();
    (stats.hits, stats.misses, stats.evictions, stats.len)
}

fn relu(context: &Context, len: usize) {
    let mut x = vec![-1.0_f32; len];
    Activation::Relu.context(context).forward_in_place(&mut x).unwrap();
    assert_eq!(x, vec![0.0; len]);
}

#[test]
fn the_entry_that_was_used_last_survives_an_eviction() {
    let context = context(2);
    for len in [1, 2, 1, 3] {
        relu(&context, len);
    }
    assert_eq!(counts(&context), (1, 3, 1, 2));
    relu(&context, 1);
    assert_eq!(counts(&context), (2, 3, 1, 2));
    relu(&context, 2);
    assert_eq!(counts(&context), (2, 4, 2, 2));
}

#[test]
fn a_capacity_of_zero_keeps_nothing() {
    let context = context(0);
    for len in [1, 1] {
        relu(&context, len);
    }
    assert_eq!(counts(&context), (0, 2, 0, 0));
}

#[test]
fn clearing_empties_the_cache_and_leaves_plans_valid() {
    let context = context(8);
    let (relu_in_context, mut x) = (Activation::Relu.context(&context), [-1.0_f32]);
    let plan = relu_in_context.plan(Pass::ForwardInPlace, &[], &[(&mut x).into()]).unwrap();
    context.clear();
    plan.run(&[], &mut [(&mut x).into()]).unwrap();
    assert_eq!((x, counts(&context)), ([0.0], (0, 1, 0, 0)));
    relu(&context, 1);
    assert_eq!(counts(&context), (0, 2, 0, 1));
}

#[test]
fn a_new_temperature_needs_no_new_plan_and_still_takes_effect() {
    for backend in [Backend::Auto, Backend::OneDnn] {
        let context = Context::builder().backend(backend).build().unwrap();
        for temperature in [0.5, 0.7, 2.0] {
            let x = [0.0_f32, 1.0];
            let y = Softmax::new(0).temperature(temperature).context(&context).apply(x).unwrap();
            approx::assert_relative_eq!(
                f64::from(y.as_slice::<f32>().unwrap()[0]),
                1.0 / (1.0 + temperature.recip().exp()),
                max_relative = 1e-6
            );
        }
        assert_eq!(counts(&context), (2, 1, 0, 1));
    }
}

#[test]
fn everything_that_a_plan_bakes_in_is_in_its_key() {
    let context = context(64);
    let (data, mut result) = ([-1.0_f32; 8], [0.0_f32; 8]);
    let (x, mut y) =
        (TensorRef::new(&data, &[2, 2]).unwrap(), TensorMut::new(&mut result, &[2, 2]).unwrap());
    let leaky = |slope| Activation::LeakyRelu(slope).context(&context);
    for _ in 0..2 {
        leaky(0.1).forward(x, &mut y).unwrap();
        leaky(0.2).forward(x, &mut y).unwrap();
        Activation::Elu(0.1).context(&context).forward(x, &mut y).unwrap();
        leaky(0.1).forward(x, y.accumulate()).unwrap();
        leaky(0.1).forward(x.permute(&[1, 0]).unwrap(), &mut y).unwrap();
        leaky(0.1).forward(TensorRef::new(&[1.0_f64; 4], &[2, 2]).unwrap(), &mut y).unwrap();
        leaky(0.1).backward(x, x, &mut y).unwrap();
        leaky(0.1).backward_from_output(x, x, &mut y).unwrap();
    }
    assert_eq!(counts(&context), (8, 8, 0, 8));
}

#[test]
fn primitives_share_the_cache_with_plans() {
    let context = context(1);
    let desc = row_major(&[4, 4]);
    let softmax = Operation::softmax_forward(SoftmaxAlgorithm::Accurate, &desc, &desc, 1);
    for _ in 0..2 {
        assert_eq!(context.primitive(&softmax).unwrap().desc().desc(Role::Dst), Some(&desc));
    }
    relu(&context, 1);
    assert_eq!(counts(&context), (1, 2, 1, 1));
}

#[test]
fn threads_share_a_cache_that_evicts_and_is_cleared_under_them() {
    const THREADS: usize = 16;
    const ROUNDS: usize = 100;
    for backend in [Backend::Auto, Backend::OneDnn] {
        let context = &Context::builder().backend(backend).cache_capacity(2).build().unwrap();
        thread::scope(|scope| {
            for thread in 0..THREADS {
                scope.spawn(move || {
                    for round in 0..ROUNDS {
                        let dims = [3, 1 + (thread + round) % 5];
                        Case::new(&Op::softmax(1, false), Pass::Forward, &dims)
                            .check(context)
                            .unwrap();
                        if round % 37 == 0 {
                            context.clear();
                        }
                    }
                });
            }
        });
        // Each check makes one call and asks for one plan.
        let (hits, misses, _, len) = counts(context);
        assert_eq!(hits + misses, (2 * THREADS * ROUNDS) as u64);
        assert!(len <= 2);
    }
}
