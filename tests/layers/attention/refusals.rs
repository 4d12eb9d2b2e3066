//! Bad input gets an error that names the dims, and writes nothing.

use onednn::{Attention, DataType, Output, Tensor, TensorRef};
use onednn_test_support::tensors::ones;

use crate::refusals::{assert_all_refused, assert_refused};

const Q: &[usize] = &[2, 4, 3, 5];
const K: &[usize] = &[2, 2, 7, 5];
const V: &[usize] = &[2, 2, 7, 6];
const Y: &[usize] = &[2, 4, 3, 6];

/// In both passes and in `apply`, and after a valid call has left its plan in the cache.
#[track_caller]
fn assert_attention_refused(cause: &str, attention: Attention<'_>, dims: [&[usize]; 3]) {
    Attention::new().apply(ones(Q), ones(K), ones(V)).unwrap();
    let [q, k, v] = dims.map(ones);
    assert_refused(cause, &[], |_| attention.apply(q, k, v).map(drop));
    assert_refused(cause, Y, |y| attention.forward(q, k, v, y));
    assert_all_refused(cause, dims, |[dq, dk, dv]| {
        attention.backward(q, k, v, ones(Y), dq, dk, dv)
    });
}

#[test]
fn dims_that_do_not_fit_are_named() {
    for (dims, wrong) in [
        ([&[4, 3, 5][..], K, V], 0),
        ([Q, &[2, 7, 5], V], 1),
        ([Q, K, &[1, 2, 2, 7, 6]], 2),
        ([Q, &[1, 2, 7, 5], &[1, 2, 7, 6]], 1),
        ([Q, &[2, 2, 7, 4], V], 1),
        ([Q, &[2, 3, 7, 5], &[2, 3, 7, 6]], 1),
        ([Q, &[2, 0, 7, 5], &[2, 0, 7, 6]], 1),
        ([Q, K, &[1, 2, 7, 6]], 2),
        ([Q, K, &[2, 1, 7, 6]], 2),
        ([Q, K, &[2, 2, 6, 6]], 2),
    ] {
        assert_attention_refused(&format!("{:?}", dims[wrong]), Attention::new(), dims);
    }
}

#[test]
fn a_result_or_a_gradient_of_other_dims_is_named() {
    let (attention, [q, k, v, dy]) = (Attention::new(), [Q, K, V, Y].map(ones));
    for wrong in [Q, &[2, 4, 2, 6], &[1, 4, 3, 6], &[2, 2, 3, 6]] {
        let cause = format!("y has dims {wrong:?}, expected {Y:?}");
        assert_refused(&cause, wrong, |y| attention.forward(q, k, v, y));
        assert_all_refused(&cause, [Q, K, V], |[dq, dk, dv]| {
            attention.backward(q, k, v, ones(wrong), dq, dk, dv)
        });
    }
    for (dims, cause) in
        [([Y, K, V], "dq has dims"), ([Q, V, V], "dk has dims"), ([Q, K, K], "dv has dims")]
    {
        assert_all_refused(cause, dims, |[dq, dk, dv]| attention.backward(q, k, v, dy, dq, dk, dv));
    }
}

#[test]
fn a_mask_or_a_bias_that_does_not_broadcast_is_named() {
    for dims in [&[3, 7][..], &[1, 1, 3, 6], &[1, 2, 3, 7], &[3, 1, 1, 7], &[1, 1, 2, 1]] {
        let (cause, mask) = (format!("{dims:?}"), Tensor::zeros(dims, DataType::U8).unwrap());
        assert_attention_refused(&cause, Attention::new().mask(&mask), [Q, K, V]);
        assert_attention_refused(&cause, Attention::new().bias(ones(dims)), [Q, K, V]);
    }
}

#[test]
fn lengths_are_checked_in_every_call() {
    Attention::new().lengths(&[7, 0]).apply(ones(Q), ones(K), ones(V)).unwrap();
    for (lengths, cause) in [(&[7, 8][..], "8"), (&[-1, 7], "-1"), (&[7; 3], "[3]")] {
        assert_attention_refused(cause, Attention::new().lengths(lengths), [Q, K, V]);
    }
}

#[test]
fn a_scale_must_be_finite() {
    for scale in [f64::NAN, f64::INFINITY] {
        assert_attention_refused("scale", Attention::new().scale(scale), [Q, K, V]);
    }
}

#[test]
fn a_wrong_type_is_named() {
    let attention = Attention::new();
    assert_attention_refused("mask has element type f32", attention.mask(ones(&[1; 4])), [Q, K, V]);
    assert_attention_refused(
        "lengths has element type f32",
        attention.lengths(ones(&[2])),
        [Q, K, V],
    );
    let wide = TensorRef::new(&[1.0_f64; 140], K).unwrap();
    assert_refused("k has element type f64", Y, |y| attention.forward(ones(Q), wide, ones(V), y));
}

#[test]
fn the_gradient_of_a_bias_needs_a_bias_of_its_dims() {
    let [q, k, v, dy] = [Q, K, V, Y].map(ones);
    let gradient =
        |attention: Attention<'_>, d_bias: Output<'_>| attention.backward_bias(q, k, v, dy, d_bias);
    assert_refused("bias", &[2, 4, 3, 7], |d_bias| gradient(Attention::new(), d_bias));
    let biased = Attention::new().bias(ones(&[1, 4, 3, 7]));
    assert_refused("[2, 4, 3, 7]", &[2, 4, 3, 7], |d_bias| gradient(biased, d_bias));
}
