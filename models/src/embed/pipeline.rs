//! Reads what sentence-transformers does before and after a model's encoder.

use std::collections::HashMap;
use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::pooling::{Mode, Pooling};
use crate::checkpoint::Checkpoint;
use crate::settings::Settings;

/// Older folders have a flag for each mode, and their results are joined in this order.
const MODE_FLAGS: [(&str, Mode); 6] = [
    ("pooling_mode_cls_token", Mode::Cls),
    ("pooling_mode_max_tokens", Mode::Max),
    ("pooling_mode_mean_tokens", Mode::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Mode::MeanSqrtLenTokens),
    ("pooling_mode_weightedmean_tokens", Mode::WeightedMean),
    ("pooling_mode_lasttoken", Mode::LastToken),
];

/// Older folders name the encoder's settings after other architectures. The first that exists counts.
const ENCODER_FILES: [&str; 7] = [
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_camembert_config.json",
    "sentence_albert_config.json",
    "sentence_xlm-roberta_config.json",
    "sentence_xlnet_config.json",
];

pub struct Pipeline {
    pub text: TextSettings,
    pub pooling: Pooling,
}

#[derive(Default)]
pub struct TextSettings {
    /// This stands before every sentence.
    pub prompt: String,
    /// The most tokens of a sentence, if the tokenizer's own limit is overridden.
    pub max_seq_length: Option<usize>,
    pub lowercases: bool,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Pipeline {
    /// `width` is the size of the encoder's vectors.
    pub fn read(checkpoint: &Checkpoint, width: usize) -> Result<Self> {
        if !checkpoint.has("modules.json") {
            eprintln!("note: the model has no modules.json, so vectors are means, not normalised");
            let pooling = read_pooling(Settings::default(), width)?;
            return Ok(Self { text: TextSettings::default(), pooling });
        }
        let (pooling_file, normalize_file) = checkpoint.json("modules.json", module_files)?;
        let pooling = checkpoint.json(&pooling_file, |settings| read_pooling(settings, width))?;
        if let Some(file) = &normalize_file {
            checkpoint.optional_settings(file, check_normalize)?;
        }
        let encoder_file = ENCODER_FILES.into_iter().find(|file| checkpoint.has(file));
        let text = encoder_file.map(|file| checkpoint.json(file, read_encoder)).transpose()?;
        let (prompt, kept_numbers) =
            checkpoint.optional_settings("config_sentence_transformers.json", read_model)?;
        Ok(Self {
            text: TextSettings { prompt, ..text.unwrap_or_default() },
            pooling: Pooling { normalises: normalize_file.is_some(), kept_numbers, ..pooling },
        })
    }
}

/// The settings files of the modules Pooling and, if the model has it, Normalize.
fn module_files(modules: Vec<Module>) -> Result<(String, Option<String>)> {
    // The classes have moved between packages, but have kept their names.
    let names = Vec::from_iter(modules.iter().map(|Module { class, .. }| {
        let is_built_in = class.starts_with("sentence_transformers.");
        class.rsplit('.').next().filter(|_| is_built_in).unwrap_or(class)
    }));
    ensure!(
        names == ["Transformer", "Pooling"] || names == ["Transformer", "Pooling", "Normalize"],
        "its modules are {names:?}; supported are Transformer, Pooling and an optional Normalize"
    );
    let encoder = &modules[0].path;
    ensure!(encoder.is_empty(), "its Transformer has the path {encoder}, and not the folder's own");
    let file = |module: &Module| Path::new(&module.path).join("config.json").display().to_string();
    Ok((file(&modules[1]), modules.get(2).map(file)))
}

fn read_pooling(mut settings: Settings, width: usize) -> Result<Pooling> {
    settings.require("embedding_dimension", width)?;
    settings.require("word_embedding_dimension", width)?;
    let mut flagged = Vec::new();
    for (flag, mode) in MODE_FLAGS {
        flagged.extend(settings.take_or(flag, false)?.then_some(mode));
    }
    let modes = match settings.take::<Value>("pooling_mode")? {
        Some(named) => {
            let list = if named.is_string() { json!([named]) } else { named.clone() };
            Vec::deserialize(list).with_context(|| format!("its pooling_mode is {named}"))?
        }
        None if flagged.is_empty() => vec![Mode::Mean],
        None => flagged,
    };
    ensure!(!modes.is_empty(), "its pooling_mode is empty");
    let includes_prompt = settings.take_or("include_prompt", true)?;
    settings.finish(&[])?;
    Ok(Pooling { width, modes, includes_prompt, normalises: false, kept_numbers: usize::MAX })
}

fn check_normalize(mut settings: Settings) -> Result<()> {
    settings.require("module_input_name", "sentence_embedding")?;
    settings.require("module_output_name", "sentence_embedding")?;
    settings.finish(&[])
}

fn read_encoder(mut settings: Settings) -> Result<TextSettings> {
    let hidden_states = json!({"method": "forward", "method_output_name": "last_hidden_state"});
    settings.require("modality_config", json!({"text": hidden_states}))?;
    settings.require("module_output_name", "token_embeddings")?;
    settings.require("transformer_task", "feature-extraction")?;
    settings.require_off(&[
        "config_args",
        "config_kwargs",
        "model_args",
        "model_kwargs",
        "processing_kwargs",
        "processor_kwargs",
        "tokenizer_args",
        "tokenizer_name_or_path",
    ])?;
    let text = TextSettings {
        prompt: String::new(),
        max_seq_length: settings.take_or("max_seq_length", None)?,
        lowercases: settings.take_or("do_lower_case", false)?,
    };
    // The first three apply only to `encode_query` and `encode_document`, and the last to speed.
    settings.finish(&["document_length", "query_expansion", "query_length", "unpad_inputs"])?;
    Ok(text)
}

/// The default prompt, and how many numbers of a vector are kept.
fn read_model(mut settings: Settings) -> Result<(String, usize)> {
    settings.require("model_type", "SentenceTransformer")?;
    let mut prompts: HashMap<String, Option<String>> =
        settings.take_or("prompts", HashMap::new())?;
    let prompt = match settings.take_or::<Option<String>>("default_prompt_name", None)? {
        Some(name) => prompts.remove(&name).with_context(|| {
            format!("its default_prompt_name is {name:?}, which is not among its prompts")
        })?,
        None => None,
    };
    let kept_numbers: Option<NonZero<usize>> = settings.take_or("truncate_dim", None)?;
    settings.finish(&["__version__", "similarity_fn_name"])?;
    Ok((prompt.unwrap_or_default(), kept_numbers.map_or(usize::MAX, NonZero::get)))
}
