//! Causal attention weights in bf16: one call scales, masks and normalises the scores.

use onednn::{Result, Softmax, TensorRef, bf16};

const HEADS: usize = 4;
const TOKENS: usize = 48;
const HEAD_SIZE: f64 = 64.0;

fn main() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let scores: Vec<_> =
        (0..HEADS * TOKENS * TOKENS).map(|_| bf16::from_f32(40.0 * rng.f32())).collect();

    // A query sees the keys up to its own, and none is cached from earlier calls.
    let softmax = Softmax::new(-1).temperature(HEAD_SIZE.sqrt()).causal(0);
    let weights = softmax.apply(TensorRef::new(&scores, &[HEADS, TOKENS, TOKENS])?)?;

    let exp = |score: &bf16| (score.to_f64() / HEAD_SIZE.sqrt()).exp();
    for (row, weights) in weights.as_slice::<bf16>()?.chunks(TOKENS).enumerate() {
        let seen = &scores[row * TOKENS..][..=row % TOKENS];
        let total: f64 = seen.iter().map(exp).sum();
        for (key, weight) in weights.iter().enumerate() {
            let exact = seen.get(key).map_or(0.0, exp) / total;
            assert!((weight.to_f64() - exact).abs() <= exact * bf16::EPSILON.to_f64());
        }
    }
    println!("{weights:?} matches f64 to bf16's precision, and masked keys weigh 0");
    Ok(())
}
