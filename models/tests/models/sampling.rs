//! The choice of a token, and the text of a stream of them.

use std::iter::zip;
use std::num::NonZeroUsize;

use onednn::Tensor;
use onednn_models::checkpoint::Checkpoint;
use onednn_models::generate::sampler::{Sampler, Sampling};
use onednn_models::generate::text::{TextStream, Tokenizer};
use serde_json::json;

use crate::support::*;

fn sampler(temperature: Option<f64>, top_k: usize) -> Sampler {
    Sampler::new(&Sampling { temperature, top_k: NonZeroUsize::new(top_k), seed: Some(1) })
}

#[test]
fn tokens_are_drawn_as_often_as_the_temperature_and_top_k_say() {
    const DRAWS: usize = 10_000;
    let logits = Tensor::from_slice(&[0.0_f32, 2.0, 4.0, 1.0, 3.0].map(f32::ln), &[5]).unwrap();
    for (temperature, top_k, weights) in [
        (None, 0, [0, 0, 1, 0, 0]),
        (Some(0.0), 3, [0, 0, 1, 0, 0]),
        (Some(1e-37), 0, [0, 0, 1, 0, 0]),
        (Some(9.0), 1, [0, 0, 1, 0, 0]),
        (Some(1.0), 0, [0, 2, 4, 1, 3]),
        (Some(0.5), 0, [0, 4, 16, 1, 9]),
        (Some(0.5), 3, [0, 4, 16, 0, 9]),
        (Some(1e30), 0, [0, 1, 1, 1, 1]),
        (None, 2, [0, 0, 4, 0, 3]),
        (None, 99, [0, 2, 4, 1, 3]),
    ] {
        let (mut sampler, mut counts) = (sampler(temperature, top_k), [0; 5]);
        (0..DRAWS).for_each(|_| counts[sampler.choose(&logits).unwrap() as usize] += 1);
        for (count, weight) in zip(counts, weights) {
            let mean = DRAWS as f64 * f64::from(weight) / f64::from(weights.iter().sum::<i32>());
            let deviation = (mean * (1.0 - mean / DRAWS as f64)).sqrt();
            let is_near = (f64::from(count) - mean).abs() <= 4.0 * deviation;
            assert!(is_near, "{temperature:?}, {top_k}: {counts:?}");
        }
    }
}

#[test]
fn a_logit_that_overflowed_is_an_error() {
    for (bad, temperature) in [(f32::NAN, None), (f32::INFINITY, Some(1.0))] {
        let logits = Tensor::from_slice(&[1.0, bad, 2.0], &[3]).unwrap();
        let error = sampler(temperature, 0).choose(&logits).unwrap_err();
        assert_eq!(error.to_string(), format!("the model gave a logit of {bad}"));
    }
}

/// The text that each token gives, and then the rest.
fn pieces(tokenizer: &Tokenizer, before: &[u32], tokens: &[u32]) -> Vec<String> {
    let mut stream = TextStream::new(tokenizer, before);
    let mut pieces = Vec::from_iter(tokens.iter().map(|&token| stream.push(token).unwrap()));
    pieces.push(stream.finish().unwrap());
    pieces
}

#[test]
fn a_character_comes_with_its_last_byte() {
    let tokenizer = Tokenizer::load(&Checkpoint::Folder(tiny("llama"))).unwrap();
    let bytes = tokenizer.encode("aé🙂b猫").unwrap();
    let expected = ["a", "", "é", "", "", "", "🙂", "b", "", "", "\u{fffd}"];
    assert_eq!(pieces(&tokenizer, &[], &bytes[..bytes.len() - 1]), expected);
}

#[test]
fn sentencepiece_keeps_its_spaces_and_survives_a_stray_byte() {
    let steps = json!([
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]);
    let vocabulary =
        json!({"<unk>": 0, "<s>": 1, "</s>": 2, "<end>": 3, "▁a": 4, "<0xC3>": 5, "<0xA9>": 6});
    let changes = json!({"tokenizer.json": {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": true},
        "decoder": {"type": "Sequence", "decoders": steps},
    }});
    let folder = changed(&tiny("llama"), &changes);
    let tokenizer = Tokenizer::load(&Checkpoint::Folder(folder.path().to_owned())).unwrap();
    assert_eq!(pieces(&tokenizer, &[], &[4, 1, 4]), ["a", "", " a", ""]);
    assert_eq!(pieces(&tokenizer, &[4], &[4, 5, 6, 5, 4]), [" a", "", "é", "", "\u{fffd} a", ""]);
}
