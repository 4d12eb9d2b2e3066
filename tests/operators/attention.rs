//! What a decoder relies on in a softmax.

use onednn::{Backend, Result, Softmax, Tensor, TensorRef};
use onednn_test_support::contexts::{context, shared_context};

const INF: f32 = f32::INFINITY;

#[test]
fn nothing_in_the_future_or_the_padding_reaches_a_result() -> Result<()> {
    for keys in [3, 16, 45, 200, 700] {
        let (dims, lengths) = ([3, 9, keys], [keys as i64, 0, 2]);
        let places = || (0..27 * keys).map(|i| (i / keys / 9, i / keys % 9, i % keys));
        let offset = keys / 2;
        let kept = |batch: usize, query: usize| (query + offset + 1).min(lengths[batch] as usize);
        // Query 4 keeps a NaN, and every hidden place holds one.
        let score = |(batch, query, key)| match key < kept(batch, query) && (query, key) != (4, 0) {
            true => 3.0,
            false => f32::NAN,
        };
        let scores = Tensor::from_vec(places().map(score).collect(), &dims)?;
        let unpadded = TensorRef::new(&lengths, &[3, 1])?;
        let weights = Softmax::new(-1).causal(offset).lengths(unpadded).apply(scores)?;
        for (place @ (batch, query, key), &weight) in places().zip(weights.as_slice::<f32>()?) {
            match query {
                _ if key >= kept(batch, query) => assert_eq!(weight.to_bits(), 0, "{place:?}"),
                4 => assert!(weight.is_nan(), "{place:?}"),
                _ => approx::assert_relative_eq!(weight, 1.0 / kept(batch, query) as f32),
            }
        }
    }
    Ok(())
}

#[test]
fn a_mask_lengths_and_causality_all_hold() -> Result<()> {
    let scores = TensorRef::new(&[0.0_f32; 4], &[2, 2])?;
    let (mask, lengths) = (TensorRef::new(&[0_u8, 1], &[1, 2])?, [1, 2]);
    let run = |softmax: Softmax<'_>| softmax.apply(scores)?.into_vec::<f32>();
    assert_eq!(run(Softmax::new(1).mask(mask).lengths(&lengths))?, [0.0, 0.0, 0.0, 1.0]);
    assert_eq!(run(Softmax::new(1).lengths(&lengths).mask(mask))?, [0.0, 0.0, 0.0, 1.0]);
    assert_eq!(run(Softmax::new(1).causal(0).mask(mask))?, [0.0, 0.0, 0.0, 1.0]);
    assert_eq!(run(Softmax::new(1).lengths(&lengths).causal(0))?, [1.0, 0.0, 0.5, 0.5]);
    Ok(())
}

#[test]
fn a_bias_applies_after_the_temperature_and_minus_infinity_masks() -> Result<()> {
    for len in [3, 40, 1_000] {
        let mut bias = vec![-INF; 2 * len];
        bias[..2].copy_from_slice(&[3_f32.ln(), -2.0]);
        let (mut scores, bias) = (vec![0.0_f32; 2 * len], TensorRef::new(&bias, &[2, len])?);
        scores[1] = 8.0;
        let softmax = Softmax::new(1).temperature(4.0).bias(bias);
        let y = softmax.apply(Tensor::from_vec(scores, &[2, len])?)?.into_vec::<f32>()?;
        approx::assert_relative_eq!(y[..2], [0.75, 0.25][..], max_relative = 1e-6);
        assert!(y[2..len].iter().all(|&y| y == 0.0) && y[len..].iter().all(|y| y.is_nan()));
    }
    Ok(())
}

#[test]
fn a_new_offset_or_temperature_needs_no_new_plan() -> Result<()> {
    let (context, scores) = (context(Backend::Auto, 1), TensorRef::new(&[0.0_f32; 4], &[1, 4])?);
    for offset in 0..4 {
        let temperatures = [1.0 + offset as f32];
        let softmax = Softmax::new(1).causal(offset).temperatures(&temperatures).context(&context);
        assert_eq!(softmax.apply(scores)?.as_slice::<f32>()?[offset], 1.0 / (offset + 1) as f32);
    }
    assert_eq!(context.stats().misses, 1);
    Ok(())
}

#[test]
fn a_causal_softmax_needs_an_axis_of_queries() {
    let softmax = Softmax::new(0).causal(0).context(shared_context(Backend::Auto));
    assert_eq!(
        softmax.apply([1.0_f32, 2.0]).unwrap_err().to_string(),
        "invalid axis of a causal softmax: expected one with the queries before it, got axis 0 of [2]"
    );
}

#[test]
fn temperatures_may_reach_both_ends_of_their_range() -> Result<()> {
    let (scores, ends) = (TensorRef::new(&[1.0_f32, 0.0, 1.0, 0.0], &[2, 2])?, [1e-30_f32, 1e30]);
    assert_eq!(
        Softmax::new(1).temperatures(&ends).apply(scores)?.as_slice::<f32>()?,
        [1.0, 0.0, 0.5, 0.5]
    );
    for shared in [0.5, 2.0, 1e-300, 1e300] {
        let error =
            Softmax::new(1).temperature(shared).temperatures(&ends).apply(scores).unwrap_err();
        assert!(error.to_string().starts_with("invalid temperatures"), "{error}");
    }
    Ok(())
}
