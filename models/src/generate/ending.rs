//! Reads a model's settings for generation, of which only the end tokens are followed.

use anyhow::Result;
use serde::Deserialize;

use crate::checkpoint::Checkpoint;
use crate::settings::Settings;

const FILE: &str = "generation_config.json";

/// The settings that would change even a greedy text, each with the number at which it does not.
const NEUTRAL_NUMBERS: [(&str, f64); 9] = [
    ("encoder_no_repeat_ngram_size", 0.0),
    ("encoder_repetition_penalty", 1.0),
    ("guidance_scale", 1.0),
    ("min_length", 0.0),
    ("min_new_tokens", 0.0),
    ("no_repeat_ngram_size", 0.0),
    ("num_beams", 1.0),
    ("penalty_alpha", 0.0),
    ("repetition_penalty", 1.0),
];

#[derive(Deserialize)]
#[serde(untagged, expecting = "it is neither a token's number nor a list of them")]
enum Tokens {
    One(u32),
    Several(Vec<u32>),
}

/// The tokens that end a text. As in transformers, `config.json` serves where `FILE` is missing.
pub fn end_tokens(checkpoint: &Checkpoint) -> Result<Vec<u32>> {
    let file = if checkpoint.has(FILE) { FILE } else { "config.json" };
    checkpoint.json(file, |mut settings: Settings| {
        for (name, neutral) in NEUTRAL_NUMBERS {
            settings.require_number(name, neutral)?;
        }
        settings.require_off(&[
            "bad_words_ids",
            "begin_suppress_tokens",
            "constraints",
            "dola_layers",
            // A server's JSON message would otherwise pass for a file with no settings.
            "error",
            "exponential_decay_length_penalty",
            "force_words_ids",
            "forced_bos_token_id",
            "forced_eos_token_id",
            "sequence_bias",
            "stop_strings",
            "suppress_tokens",
            "token_healing",
            "watermarking_config",
        ])?;
        Ok(match settings.take_or("eos_token_id", None)? {
            Some(Tokens::One(token)) => vec![token],
            Some(Tokens::Several(tokens)) => tokens,
            None => Vec::new(),
        })
    })
}
