//! The options and the errors of `generate`, on the tiny decoders.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

fn command(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = program(&["generate", "--weights", text(folder)]);
    command.args(arguments);
    command
}

fn generate(folder: &Path, arguments: &[&str]) -> Output {
    command(folder, arguments).output().unwrap()
}

/// A model with a token for each byte, none of which ends a text, and a context of 40.
fn endless() -> TempDir {
    let changes = json!({
        "config.json": {"max_position_embeddings": 40},
        "generation_config.json": {"eos_token_id": null},
    });
    changed(&tiny("llama"), &changes)
}

#[test]
fn standard_error_has_the_rates_and_says_what_cut_the_text() {
    let folder = endless();
    for (flags, cut, decoded) in [
        (&["--tokens", "9"][..], "cut at 9 tokens by `--tokens`", 8),
        (&["--tokens", "9", "--bf16"], "cut at 9 tokens by `--tokens`", 8),
        (&["--tokens", "18446744073709551615"], "cut at 35 tokens by the model's context", 34),
    ] {
        let (_, notes) = streams(generate(folder.path(), &[&["--raw", "a cat"], flags].concat()));
        let [note, prompt, decoding] = Vec::from_iter(notes.lines())[..] else { panic!("{notes}") };
        assert!(note.ends_with(cut) && prompt.starts_with("prompt: 5 tokens in "), "{notes}");
        assert!(decoding.starts_with(&format!("decoding: {decoded} tokens in ")), "{notes}");
        assert!(prompt.ends_with(" tokens/s") && decoding.ends_with(" tokens/s"), "{notes}");
    }
}

#[test]
fn a_prompt_must_have_a_token_and_leave_room_for_one() {
    let folder = endless();
    let raw = |len| generate(folder.path(), &["--raw", &"a".repeat(len)]);
    assert!(streams(raw(39)).1.contains("cut at 1 tokens"));
    assert_failed(raw(40), &["too long: it has 40 tokens", "takes 40"]);
    assert_failed(raw(0), &["the prompt has no tokens"]);
    // The template's tokens count too.
    assert_failed(generate(folder.path(), &[&"a".repeat(39)]), &["too long"]);
}

#[test]
fn a_seed_repeats_a_sampled_text() {
    let folder = endless();
    let sample = |flags: &[&str]| streams(generate(folder.path(), &[&["a cat"], flags].concat()));
    let seeded = |seed| sample(&["--temperature", "2", "--top-k", "50", "--seed", seed]).0;
    assert_ne!(seeded("1"), seeded("2"));
    let (unseeded, notes) = sample(&["--temperature", "2", "--top-k", "50"]);
    let (seed, _) = notes.strip_prefix("note: `--seed ").unwrap().split_once('`').unwrap();
    assert_eq!(seeded(seed), unseeded);
    for greedy in [["--top-k", "1"], ["--temperature", "0"], ["--temperature", "1e-44"]] {
        assert_eq!(sample(&greedy).0, sample(&[]).0);
    }
}

#[test]
fn an_option_that_is_out_of_range_is_named() {
    let temperatures = ["-1", "nan", "inf", "warm"].map(|value| ["--temperature", value]);
    for option in temperatures.into_iter().chain([["--top-k", "0"], ["--tokens", "0"]]) {
        let output = generate(&tiny("llama"), &["a cat", option[0], option[1]]);
        let expected = format!("invalid value '{}' for '{}", option[1], option[0]);
        assert!(String::from_utf8_lossy(&output.stderr).contains(&expected), "{output:?}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    }
}

#[test]
fn a_reader_that_has_left_ends_it_quietly() {
    let (_, writer) = std::io::pipe().unwrap();
    let output = command(&tiny("llama"), &["a cat"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_setting_that_the_decoder_lacks_is_named() {
    let in_config = json!([
        [{"model_type": "qwen2"}, "model_type is \"qwen2\""],
        [{"hidden_act": "gelu"}, "hidden_act is \"gelu\""],
        [{"attention_bias": true}, "attention_bias is true"],
        [{"mlp_bias": true}, "mlp_bias is true"],
        [{"sliding_window": 64}, "sliding_window is 64"],
        [{"model_type": "mistral", "max_position_embeddings": 5000}, "sliding_window is 4096"],
        [{"quantization_config": {"bits": 4}}, "quantization_config"],
        [{"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"],
        [{"rope_scaling": {"type": "dynamic"}}, "rope_scaling: its rope_type is \"dynamic\""],
        [{"rope_parameters": {"rope_type": "yarn"}}, "rope_parameters: its rope_type is \"yarn\""],
        [{"rope_parameters": {"rope_type": "llama3"}}, "it has no factor"],
        [{"rope_parameters": {"mrope_section": [1]}}, "mrope_section is [1]"],
        [{"rope_parameters": {"rope_theta": 0}}, "rope_theta is 0"],
        [{"rms_norm_eps": -1}, "rms_norm_eps is -1"],
        [{"num_attention_heads": 0}, "num_attention_heads is 0"],
        [{"num_key_value_heads": 3}, "num_key_value_heads is 3"],
        [{"head_dim": 5}, "head_dim is 5"],
        [{"head_dim": null}, "has the shape [24, 16], not [16, 16]"],
        [{"vocab_size": 4_000_000_000_u32}, "has the shape [260, 16], not [4000000000, 16]"],
        [{"num_hidden_layers": 3}, "has no tensor model.layers.2"],
        [{"tie_word_embeddings": false}, "has no tensor lm_head.weight"],
    ]);
    let in_generation_config = json!([
        [{"repetition_penalty": 1.1}, "repetition_penalty is 1.1"],
        [{"num_beams": 4}, "num_beams is 4"],
        [{"suppress_tokens": [7]}, "suppress_tokens is [7]"],
        [{"eos_token_id": "</s>"}, "eos_token_id is \"</s>\""],
    ]);
    for (file, list) in
        [("config.json", in_config), ("generation_config.json", in_generation_config)]
    {
        for (settings, cause) in serde_json::from_value::<Vec<(Value, String)>>(list).unwrap() {
            let folder = changed(&tiny("llama"), &json!({file: settings}));
            assert_failed(generate(folder.path(), &["a cat"]), &[&cause]);
        }
    }
}

#[test]
fn a_chat_needs_a_template_that_works_and_a_raw_prompt_does_not() {
    for (template, cause) in [
        (json!(null), "has no chat template"),
        (json!([{"name": "tool_use", "template": "a"}]), "has no chat template"),
        (json!("{% if %}"), "syntax error"),
        (
            json!("{{ raise_exception('a system message is needed') }}"),
            "a system message is needed",
        ),
    ] {
        let changes = json!({
            "chat_template.jinja": null,
            "tokenizer_config.json": {"chat_template": template},
        });
        let folder = changed(&tiny("llama"), &changes);
        assert_failed(generate(folder.path(), &["a cat"]), &[cause, "--raw"]);
        streams(generate(folder.path(), &["a cat", "--raw", "--tokens", "2"]));
    }
}

#[test]
fn a_missing_or_cut_shard_or_index_is_named() {
    let (shard, index) = ("model-00002-of-00002.safetensors", "model.safetensors.index.json");
    for file in [shard, index, "generation_config.json", "tokenizer_config.json"] {
        let folder = copy_of(&tiny("llama-sharded"));
        cut(&folder.path().join(file));
        assert_failed(generate(folder.path(), &["a cat"]), &[file, "cut short"]);
    }
    let folder = copy_of(&tiny("llama-sharded"));
    fs::remove_file(folder.path().join(shard)).unwrap();
    assert_failed(generate(folder.path(), &["a cat"]), &[shard, "No such file"]);
    let folder = changed(&tiny("llama-sharded"), &json!({"config.json": {"num_hidden_layers": 3}}));
    assert_failed(generate(folder.path(), &["a cat"]), &["2 shards has the tensor model.layers.2"]);
}
