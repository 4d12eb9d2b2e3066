//! Plans for 64 threads, whose regions and shares can be counted on any machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use onednn::{
    Backend, BatchNorm, Context, Convolution, Matmul, Output, Pass, Prelu, Softmax, Tensor,
};
use onednn_test_support::contexts::context;
use onednn_test_support::cpu::has_avx2;
use onednn_test_support::notice::not_checked;
use onednn_test_support::tensors::{forward_plan, values, zeros};

use crate::samples::sample;

/// The parallel regions of a call, and the shares of all of them together.
#[derive(Debug)]
struct Count {
    regions: usize,
    shares: usize,
}

/// A pool that drops its tasks is asked anew for each helper of each region.
fn count(threads: usize, call: impl Fn(&Context)) -> Count {
    let invitations_to_pool_of = |size| {
        let invitations = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&invitations);
        let settings =
            Context::builder().host_pool(size, move |_| _ = counter.fetch_add(1, Relaxed));
        call(&settings.threads(threads).build().unwrap());
        invitations.load(Relaxed)
    };
    let regions = invitations_to_pool_of(2);
    Count { regions, shares: regions + invitations_to_pool_of(threads) }
}

#[test]
fn a_larger_team_needs_more_work_for_each_thread() {
    let context = context(Backend::Auto, 64);
    let of_product = |rows| {
        let (a, b) = (zeros(&[rows, 384]), zeros(&[384, 384]));
        forward_plan(Matmul::new().context(&context), &[a.view(), b.view()], &[rows, 384]).threads()
    };
    match has_avx2() {
        true => assert_eq!([12, 48, 192].map(of_product), [6, 21, 64]),
        false => not_checked("the threads of oneDNN's product, which needs AVX2"),
    }
    let of_softmax = |rows| {
        let x = zeros(&[rows, 1024]);
        forward_plan(Softmax::new(-1).context(&context), &[x.view()], x.dims()).threads()
    };
    assert_eq!([16, 128, 2048].map(of_softmax), [2, 8, 64]);
}

#[test]
fn the_chunks_of_a_plain_convolution_grow_so_that_each_has_work_for_all_threads() {
    if !has_avx2() {
        return not_checked("the regions of oneDNN's convolution, which needs AVX2");
    }
    let (x, w) = (zeros(&[16, 64, 80, 80]), zeros(&[64, 64, 1, 1]));
    let call = |context: &Context| _ = Convolution::new().context(context).apply(&x, &w).unwrap();
    // A chunk has a region for x's copy, one for the primitive and one for y's copy.
    let (few, many) = (count(2, call), count(64, call));
    assert_eq!((few.regions, many.regions), (3 * 16, 3));
    assert!(many.shares >= 3 * 60, "{many:?}");
}

#[test]
fn the_threads_totals_are_joined_in_halves() {
    let (x, slope) = (zeros(&[256, 32_768]), zeros(&[1, 32_768]));
    let call = |context: &Context| {
        let (mut dx, mut d_slope) = (zeros(x.dims()), zeros(slope.dims()));
        Prelu::new().context(context).backward(&x, &slope, &x, &mut dx, &mut d_slope).unwrap();
    };
    let (few, many) = (count(2, call), count(64, call));
    assert_eq!(many.regions - few.regions, 5, "{few:?}, {many:?}");
}

#[test]
fn a_batch_norm_has_no_more_shares_than_one_thread_joins_quickly() {
    let context = context(Backend::Auto, 64);
    let threads_of_sums = |dims: &[usize]| {
        let (x, channels) = (zeros(dims), zeros(&dims[1..2]));
        let (mut d_scale, mut d_shift) = (channels.clone(), channels.clone());
        let inputs = [x.view(), channels.view(), channels.view(), x.view()];
        let outputs = [Output::skip(dims), d_scale.overwrite(), d_shift.overwrite()];
        BatchNorm::new(1e-5)
            .context(&context)
            .plan(Pass::Backward, &inputs, &outputs)
            .unwrap()
            .threads()
    };
    assert_eq!(threads_of_sums(&[16, 2048, 8, 8]), 16);
    assert_eq!(threads_of_sums(&[16, 256, 32, 32]), 64);
}

#[test]
fn sums_on_64_threads_are_right_and_repeat_bit_for_bit() {
    let data = Vec::from_iter((0..2048 * 2048).map(|index| sample(index) as f32));
    let (x, slope) = (Tensor::from_slice(&data, &[2048, 2048]).unwrap(), zeros(&[1, 2048]));
    let d_slope_on = |threads| {
        let (mut dx, mut d_slope) = (zeros(x.dims()), zeros(slope.dims()));
        let context = context(Backend::Auto, threads);
        Prelu::new().context(&context).backward(&x, &slope, &x, &mut dx, &mut d_slope).unwrap();
        values(&d_slope)
    };
    let on_one = d_slope_on(1);
    for threads in [7, 64] {
        let on_many = d_slope_on(threads);
        assert_eq!(on_many, d_slope_on(threads));
        assert!(on_many.iter().zip(&on_one).all(|(many, one)| (many / one - 1.0).abs() < 1e-5));
    }
}
