//! What bf16, int8 and int4 cost the transformers in accuracy, and the flags that choose them.

use std::collections::BTreeSet;
use std::fs;
use std::iter::zip;
use std::path::Path;

use onednn::{PackedWeights, Quantization, Softmax};
use onednn_models::llama::Llama;
use onednn_models::precision::Precision;
use onednn_models::weights::Weights;
use safetensors::SafeTensors;
use serde::Deserialize;

use crate::decoding::{load, long_text};
use crate::support::*;

fn vectors(inputs: &[String], flags: &[&str]) -> Vec<Vec<f32>> {
    let mut command = program(&["embed", "--literal", "--weights", text(&golden("minilm"))]);
    let (output, _) = streams(command.args(flags).arg("--").args(inputs).output().unwrap());
    output.lines().map(numbers).collect()
}

fn assert_vectors_keep_their_direction(inputs: &[String], least_in_int8: f32) {
    let in_f32 = vectors(inputs, &[]);
    for (flag, least) in [("--bf16", 0.9998), ("--int8", least_in_int8)] {
        assert_aligned(flag, &vectors(inputs, &[flag]), &in_f32, least);
    }
}

#[test]
fn embed_keeps_the_direction_of_its_vectors() {
    let Case { mut inputs, .. } = cases::<Vec<f32>>("minilm").remove(0);
    inputs.retain(|sentence| !sentence.is_empty());
    assert_vectors_keep_their_direction(&inputs, 0.998);
}

#[test]
#[ignore = "needs the real MiniLM, so .ci/models runs it"]
fn embed_keeps_the_direction_of_each_sentence_of_a_licence() {
    let licence = fs::read_to_string("/usr/share/common-licenses/GPL-3").unwrap();
    let words = Vec::from_iter(licence.split_whitespace());
    let sentences = words.split_inclusive(|word| word.ends_with('.')).map(|words| words.join(" "));
    assert_vectors_keep_their_direction(&Vec::from_iter(sentences), 0.998);
}

/// The logits after a prompt, and after each of some more tokens.
fn logits(folder: &Path, precision: Precision) -> Vec<Vec<f32>> {
    let tokens = Vec::from_iter(long_text("llama").into_iter().map(|token| token % 21));
    let model = load(folder, precision);
    let mut cache = model.cache(48).unwrap();
    let pieces = [&tokens[..40]].into_iter().chain(tokens[40..48].chunks(1));
    pieces.map(|piece| values(&model.logits(piece, &mut cache).unwrap())).collect()
}

#[test]
fn decoders_in_int8_stay_near_the_logits_of_f32() {
    for name in ["llama", "llama-sharded"] {
        let [found, expected] = [Precision::Int8, Precision::F32].map(|it| logits(&tiny(name), it));
        assert_aligned(name, &found, &expected, 0.995);
    }
}

/// 4 bits change a tiny, random model too much for its own f32 to be the reference.
#[test]
fn a_decoder_in_int4_stays_near_f32_with_the_same_rounded_weights() {
    let rounded = copy_of(&tiny("llama"));
    let path = rounded.path().join("model.safetensors");
    let (weights, mut bytes) = (Weights::open(&path).unwrap(), fs::read(&path).unwrap());
    let (header_len, index) = SafeTensors::read_metadata(&bytes).unwrap();
    for (name, info) in index.tensors().iter().filter(|(name, _)| name.ends_with("_proj.weight")) {
        let matrix = weights.get(name, &info.shape).unwrap();
        let matrix = PackedWeights::quantized(matrix, Quantization::Int4).unwrap();
        let new = matrix.view().to_vec::<f32>().unwrap().into_iter().flat_map(f32::to_le_bytes);
        let old = &mut bytes[8 + header_len + info.data_offsets.0..];
        zip(old, new).for_each(|(old, new)| *old = new);
    }
    write(&path, bytes);
    let expected = logits(rounded.path(), Precision::F32);
    assert_aligned("int4", &logits(&tiny("llama"), Precision::Int4), &expected, 0.995);
}

#[test]
fn each_flag_of_generate_changes_a_long_sampled_text() {
    let folder = tiny("llama");
    let text_in = |flags: &[&str]| {
        let mut command = program(&["generate", "--raw", "the cat", "--weights", text(&folder)]);
        streams(command.args(["--temperature", "1", "--seed", "1"]).args(flags).output().unwrap()).0
    };
    let texts = [&[][..], &["--bf16"], &["--int8"], &["--int4"]].map(text_in);
    assert_eq!(BTreeSet::from_iter(&texts).len(), texts.len(), "{texts:?}");
}

/// What `python/perplexity.py` saves.
#[derive(Deserialize)]
struct Perplexities {
    windows: Vec<Vec<u32>>,
    prompt_len: usize,
    f32: f64,
    q4_0: f64,
}

fn perplexity(model: &Llama, &Perplexities { ref windows, prompt_len, .. }: &Perplexities) -> f64 {
    let mut losses = Vec::new();
    for window in windows {
        let (prompt, rest) = window.split_at(prompt_len);
        let mut cache = model.cache(window.len()).unwrap();
        for (&next, piece) in zip(rest, [prompt].into_iter().chain(rest.chunks(1))) {
            let chances = Softmax::new(0).apply(model.logits(piece, &mut cache).unwrap()).unwrap();
            losses.push(-f64::from(chances.as_slice::<f32>().unwrap()[next as usize]).ln());
        }
    }
    (losses.iter().sum::<f64>() / losses.len() as f64).exp()
}

#[test]
#[ignore = "needs the real SmolLM2 and its perplexities, which .ci/models saves"]
fn perplexity_is_within_1_percent_of_f32_in_int8_and_2_percent_of_q4_0_in_int4() {
    let saved = fs::read(golden("llama").join("perplexity.json")).unwrap();
    let saved: Perplexities = serde_json::from_slice(&saved).unwrap();
    let ratios =
        [(Precision::Int8, saved.f32), (Precision::Int4, saved.q4_0)].map(|(ours, other)| {
            let found = perplexity(&load(&golden("llama"), ours), &saved);
            println!("the perplexity in {ours:?} is {found:.4}, against {other:.4}");
            found / other
        });
    assert!(ratios[0] <= 1.01 && ratios[1] <= 1.02, "{ratios:?}");
}

#[test]
fn two_precisions_or_one_that_a_model_lacks_are_refused() {
    for (arguments, cause) in [
        (&["embed", "a", "--bf16", "--int8"][..], "cannot be used with"),
        (&["generate", "a", "--int4", "--int8"], "cannot be used with"),
        (&["generate", "a", "--bf16", "--int4"], "cannot be used with"),
        (&["classify", "a", "--bf16", "--int8"], "cannot be used with"),
        (&["classify", "a", "--bf16", "--scales", "b"], "cannot be used with"),
        (&["classify", "a", "--scales", "b"], "--int8"),
        (&["embed", "a", "--int4"], "unexpected argument"),
        (&["bench", "minilm-int4-1x16"], "a case is resnet-"),
        (&["bench", "resnet-int8-0"], "a case is resnet-"),
        (&["bench", "smollm2-int8-512"], "a case is resnet-"),
    ] {
        let output = run(arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(cause), "{output:?}");
    }
    let command = ["bench", "inception-64", "--python", "python", "--peer", "openvino"];
    assert_fails(&command, &["none of the peers of inception-64, which are pytorch"]);
}
