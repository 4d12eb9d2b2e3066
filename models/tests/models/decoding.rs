//! The decoder against transformers. With `MODELS_GOLDEN`, these tests run the real SmolLM2.

use std::io::Read;
use std::iter::zip;
use std::path::Path;
use std::process::Stdio;

use onednn_models::checkpoint::Checkpoint;
use onednn_models::generate::sampler::{Sampler, Sampling};
use onednn_models::llama::{CHUNK, Config, Llama};
use onednn_models::precision::Precision;
use serde::Deserialize;
use serde_json::json;

use crate::support::*;

#[derive(Deserialize)]
struct Generated {
    chat: Text,
    raw: Text,
}

#[derive(Deserialize)]
struct Text {
    limit: usize,
    prompt: Vec<u32>,
    tokens: Vec<u32>,
    text: String,
}

/// Only the tiny models have one in shards.
fn decoders() -> &'static [&'static str] {
    if golden("llama") == tiny("llama") { &["llama", "llama-sharded"] } else { &["llama"] }
}

pub fn load(folder: &Path, precision: Precision) -> Llama {
    let checkpoint = Checkpoint::Folder(folder.to_owned());
    let config = Config::read(&checkpoint).unwrap();
    Llama::load(&config, &checkpoint.weights().unwrap(), precision).unwrap()
}

pub fn long_text(model: &str) -> Vec<u32> {
    Vec::from_iter(values(&expected(model)("tokens")).into_iter().map(|token| token as u32))
}

fn in_one_pass(model: &Llama, tokens: &[u32]) -> Vec<f32> {
    values(&model.logits(tokens, &mut model.cache(tokens.len()).unwrap()).unwrap())
}

#[test]
fn prompts_of_one_chunk_and_of_several_give_transformers_logits() {
    for name in decoders() {
        let (tokens, expected) = (long_text(name), expected(name));
        assert!(tokens.len() > 2 * CHUNK);
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Bf16, 5e-2)] {
            let model = load(&golden(name), precision);
            let lengths = values(&expected("lengths")).into_iter();
            let found = lengths.flat_map(|len| in_one_pass(&model, &tokens[..len as usize]));
            let name = format!("{name} in {precision:?}");
            assert_near(&name, &Vec::from_iter(found), &values(&expected("logits")), tolerance);
        }
    }
}

#[test]
fn a_text_that_comes_in_pieces_gives_the_logits_of_one_pass() {
    let (model, tokens) = (load(&golden("llama"), Precision::F32), long_text("llama"));
    let (mut cache, mut end) = (model.cache(60).unwrap(), 0);
    // What the cache held before must leave no trace.
    model.logits(&tokens[100..160], &mut cache).unwrap();
    cache.truncate(0);
    for len in [1, 1, 5, 1, 2, 30, 1, 3, 1, 15] {
        let found = model.logits(&tokens[end..end + len], &mut cache).unwrap();
        end += len;
        let name = format!("token {end}");
        assert_near(&name, &values(&found), &in_one_pass(&model, &tokens[..end]), 1e-4);
    }
    let full = model.logits(&tokens[..1], &mut cache).unwrap_err();
    assert_eq!(full.to_string(), "the cache has room for 0 tokens, not 1");
}

#[test]
fn greedy_tokens_are_those_of_transformers() {
    for name in decoders() {
        let (model, case) = (load(&golden(name), Precision::F32), cases(name).swap_remove(0));
        let texts = Vec::from_iter(
            case.results.into_iter().flat_map(|Generated { chat, raw }| [chat, raw]),
        );
        // The sharded model is there for its end tokens. The other must have a text of full length.
        assert!(*name != "llama" || texts.iter().any(|text| text.tokens.len() == text.limit));
        for Text { prompt, tokens, .. } in texts {
            let mut cache = model.cache(prompt.len() + tokens.len()).unwrap();
            let (mut sampler, mut found) = (Sampler::new(&Sampling::default()), Vec::new());
            while found.len() < tokens.len() {
                let new = found.last().map_or(&prompt[..], std::slice::from_ref);
                found.push(sampler.choose(&model.logits(new, &mut cache).unwrap()).unwrap());
            }
            assert_eq!(found, tokens, "{name}");
            println!("{name} gives the same {} tokens", tokens.len());
        }
    }
}

#[test]
fn the_command_prints_the_text_of_transformers_under_each_set_of_settings() {
    for name in decoders() {
        for Case { changes, inputs, results } in cases::<Generated>(name) {
            let folder = changed(&golden(name), &changes);
            for (prompt, Generated { chat, raw }) in zip(&inputs, results) {
                for (expected, flags) in [(chat, &[][..]), (raw, &["--raw"])] {
                    let limit = expected.limit.to_string();
                    let mut command = program(&["generate", prompt, "--tokens", &limit]);
                    command.arg("--weights").arg(folder.path()).args(flags);
                    let (found, notes) = streams(command.output().unwrap());
                    assert_eq!(found, expected.text + "\n", "{name} {changes} {flags:?}");
                    let count = format!("prompt: {} tokens", expected.prompt.len());
                    assert!(notes.contains(&count), "{name} {changes} {flags:?}: {notes}");
                }
            }
        }
    }
}

/// The resident bytes of a run each time that it has printed something, and its peak.
struct Footprint {
    samples: Vec<usize>,
    peak: usize,
}

fn footprint(folder: &Path, prompt: &str, tokens: usize, flags: &[&str]) -> Footprint {
    let mut command = program(&["generate", "--raw", prompt, "--tokens", &tokens.to_string()]);
    command.arg("--weights").arg(folder).args(flags);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut footprint = Footprint { samples: Vec::new(), peak: 0 };
    while child.stdout.as_mut().unwrap().read(&mut [0; 256]).unwrap() > 0 {
        footprint.samples.extend(memory_of(&child, "VmRSS"));
        footprint.peak = footprint.peak.max(memory_of(&child, "VmHWM").unwrap_or(0));
    }
    assert!(child.wait().unwrap().success() && footprint.samples.len() > tokens / 2);
    footprint
}

#[test]
#[ignore = "needs the real SmolLM2, so .ci/models runs it"]
fn memory_stays_flat_and_near_the_weights_plus_the_cache() {
    const PARAMETERS: usize = 134_515_008;
    const CACHED_PER_TOKEN: usize = 30 * 2 * 3 * 64;
    let endless = json!({"generation_config.json": {"eos_token_id": null}});
    let folder = changed(&golden("llama"), &endless);
    const IN_TABLE: usize = 49_152 * 576;
    let in_int4 = IN_TABLE + (PARAMETERS - IN_TABLE) * 9 / 16;
    for (flags, weights, size) in [
        (&[][..], PARAMETERS * 4, 4),
        (&["--bf16"], PARAMETERS * 2, 2),
        (&["--int8"], PARAMETERS, 2),
        (&["--int4"], in_int4, 2),
    ] {
        for (prompt_len, tokens) in [(4, 2000), (2000, 100)] {
            let prompt = " one two three four".repeat(prompt_len / 4);
            let Footprint { samples, peak } = footprint(folder.path(), &prompt, tokens, flags);
            let cache = (prompt_len + tokens) * CACHED_PER_TOKEN * size;
            let ratio = (peak - cache) as f64 / weights as f64;
            // The first samples come before the plans for single tokens are made.
            let growth = samples[4..].iter().max().unwrap() - samples[4];
            println!(
                "{flags:?}, {prompt_len} + {tokens} tokens: {} MiB, which is {ratio:.2} times the \
                 weights plus the cache, and grew by {} KiB",
                peak >> 20,
                growth >> 10
            );
            // The program, its tokenizer and its buffers are no smaller beside integers than in bf16.
            let allowance = PARAMETERS * size * 3 / 10;
            assert!(peak <= weights + cache + allowance && growth < 1 << 20);
        }
    }
}
