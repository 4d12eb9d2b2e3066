//! Turns a sentence into the tokens that transformers' tokenizer gives.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail, ensure};
use serde_json::Value;
use tokenizers::normalizers::{BertNormalizer, Lowercase, Sequence};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::{ModelWrapper, PostProcessor, TruncationDirection};

use super::pipeline::TextSettings;
use crate::checkpoint::Checkpoint;
use crate::minilm::Config;
use crate::settings::Settings;

const BERT_TOKENS: [(&str, &str); 5] = [
    ("cls_token", "[CLS]"),
    ("mask_token", "[MASK]"),
    ("pad_token", "[PAD]"),
    ("sep_token", "[SEP]"),
    ("unk_token", "[UNK]"),
];

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    prompt: String,
    cut_side: TruncationDirection,
    /// The most tokens of a sentence, with the prompt and those that mark its ends.
    pub limit: usize,
}

pub struct Tokens {
    pub ids: Vec<u32>,
    /// The number of tokens that did not fit.
    pub dropped: usize,
}

/// What `tokenizer_config.json` overrides in `tokenizer.json`.
struct Overrides {
    /// The class `BertTokenizer` takes only the vocabulary from the file, and has this normalizer.
    bert: Option<BertNormalizer>,
    cut_side: Option<TruncationDirection>,
    limit: Option<usize>,
    /// Each setting that names tokens which are never split, with those tokens.
    named_tokens: Vec<(&'static str, Vec<String>)>,
}

impl Tokenizer {
    pub fn load(checkpoint: &Checkpoint, config: &Config, text: TextSettings) -> Result<Self> {
        let overrides = checkpoint.optional_settings("tokenizer_config.json", |settings| {
            Overrides::read(settings, config)
        })?;
        let mut inner = checkpoint.tokenizer(|tokenizer| overrides.apply(tokenizer))?;
        checkpoint.optional_settings("special_tokens_map.json", |mut settings| {
            let named_tokens = named_tokens(&mut settings, overrides.bert.is_some())?;
            named_tokens.iter().try_for_each(|(name, tokens)| check_added(&inner, name, tokens))
        })?;
        checkpoint.optional_settings("added_tokens.json", |settings| {
            let ids: BTreeMap<String, u32> = settings.into_struct()?;
            check_added(&inner, "added_tokens.json", &Vec::from_iter(ids.into_keys()))
        })?;

        if text.lowercases {
            let steps = [Lowercase.into()].into_iter().chain(inner.get_normalizer().cloned());
            let normalizer = Sequence::new(steps.collect());
            inner.with_normalizer(Some(normalizer)).map_err(Error::from_boxed)?;
        }
        let saved_side = inner.get_truncation().map(|truncation| truncation.direction);
        let cut_side = overrides.cut_side.or(saved_side).unwrap_or_default();
        // The lengths in `tokenizer.json` are those of its last use, and transformers sets them anew.
        inner.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;

        let positions = config.max_position_embeddings;
        let limit = text.max_seq_length.or(overrides.limit.map(|limit| limit.min(positions)));
        let tokenizer =
            Self { inner, prompt: text.prompt, cut_side, limit: limit.unwrap_or(positions) };
        ensure!(
            (tokenizer.marks() + 1..=positions).contains(&tokenizer.limit),
            "the model's max_seq_length or model_max_length is {}, but it takes {} to {positions} tokens",
            tokenizer.limit,
            tokenizer.marks() + 1
        );
        Ok(tokenizer)
    }

    pub fn encode(&self, sentence: &str) -> Result<Tokens> {
        let text = format!("{}{sentence}", self.prompt);
        let mut encoding = self.inner.encode_fast(text, false).map_err(Error::from_boxed)?;
        let room = self.limit - self.marks();
        let dropped = encoding.len().saturating_sub(room);
        encoding.truncate(room, 0, self.cut_side);
        encoding.take_overflowing();
        let encoding = self.inner.post_process(encoding, None, true).map_err(Error::from_boxed)?;
        ensure!(
            encoding.get_type_ids().iter().all(|&id| id == 0),
            "the post_processor of tokenizer.json gives a type_id other than 0"
        );
        Ok(Tokens { ids: encoding.get_ids().to_vec(), dropped })
    }

    /// The tokens that every sentence begins with because of the prompt, with the opening mark.
    pub fn prompt_len(&self) -> Result<usize> {
        if self.prompt.is_empty() {
            return Ok(0);
        }
        let (ids, added) = (self.encode("")?.ids, self.inner.get_added_tokens_decoder());
        let is_closed = ids.last().and_then(|id| added.get(id)).is_some_and(|token| token.special);
        Ok(ids.len() - usize::from(is_closed))
    }

    /// The number of tokens that mark the ends of a sentence.
    fn marks(&self) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(false))
    }
}

impl Overrides {
    /// Other settings than these are left alone, since transformers ignores those it does not know.
    fn read(mut settings: Settings, config: &Config) -> Result<Self> {
        // A server's JSON message would otherwise pass for a file with no settings.
        settings.require_off(&["error"])?;
        settings.require("padding_side", "right")?;
        settings.require_off(&[
            "add_bos_token",
            "add_eos_token",
            "add_prefix_space",
            "auto_map",
            "chat_template",
            "split_special_tokens",
        ])?;
        let class = settings.take_or("tokenizer_class", None)?.or(config.tokenizer_class.clone());
        let bert = match class.as_deref() {
            None | Some("BertTokenizer" | "BertTokenizerFast") => {
                let splits_chinese = settings.take_or("tokenize_chinese_chars", true)?;
                let strips_accents = settings.take_or("strip_accents", None)?;
                let lowercases = settings.take_or("do_lower_case", true)?;
                Some(BertNormalizer::new(true, splits_chinese, strips_accents, lowercases))
            }
            Some("PreTrainedTokenizerFast" | "TokenizersBackend") => None,
            Some(other) => bail!("the tokenizer_class is {other}, which is not supported"),
        };
        let cut_side = match settings.take::<String>("truncation_side")?.as_deref() {
            None => None,
            Some("left") => Some(TruncationDirection::Left),
            Some("right") => Some(TruncationDirection::Right),
            Some(other) => bail!("its truncation_side is {other}, not left or right"),
        };
        // A tokenizer without a limit saves 1e30, which is too large for an integer.
        let old_limit = settings.take_or("max_len", None)?;
        let limit: Option<f64> = settings.take_or("model_max_length", old_limit)?;
        let named_tokens = named_tokens(&mut settings, bert.is_some())?;
        Ok(Self { bert, cut_side, limit: limit.map(|limit| limit as usize), named_tokens })
    }

    fn apply(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        for (name, tokens) in &self.named_tokens {
            check_added(tokenizer, name, tokens)?;
        }
        let Some(normalizer) = self.bert else { return Ok(()) };
        ensure!(
            matches!(tokenizer.get_model(), ModelWrapper::WordPiece(_)),
            "its model is not WordPiece, which the tokenizer_class BertTokenizer needs"
        );
        let mark = |token: &str| {
            let id = tokenizer.token_to_id(token).with_context(|| format!("it has no {token}"))?;
            anyhow::Ok((token.to_owned(), id))
        };
        let marks = BertProcessing::new(mark("[SEP]")?, mark("[CLS]")?);
        tokenizer.with_pre_tokenizer(Some(BertPreTokenizer)).with_post_processor(Some(marks));
        tokenizer.with_normalizer(Some(normalizer)).map_err(Error::from_boxed)?;
        Ok(())
    }
}

fn named_tokens(
    settings: &mut Settings,
    is_bert: bool,
) -> Result<Vec<(&'static str, Vec<String>)>> {
    let mut named = Vec::new();
    for (name, usual) in BERT_TOKENS {
        let tokens = token_texts(&settings.take_or(name, Value::Null)?);
        let is_usual = tokens.iter().all(|token| token == usual);
        ensure!(is_usual || !is_bert, "its {name} is {tokens:?}, and only {usual} is supported");
        named.push((name, tokens));
    }
    for name in [
        "added_tokens_decoder",
        "additional_special_tokens",
        "bos_token",
        "eos_token",
        "extra_special_tokens",
    ] {
        named.push((name, token_texts(&settings.take_or(name, Value::Null)?)));
    }
    Ok(named)
}

/// A token is saved as its text, or as an object whose `content` is. Lists and maps hold several.
fn token_texts(value: &Value) -> Vec<String> {
    match value.get("content").unwrap_or(value) {
        Value::String(text) => vec![text.clone()],
        Value::Array(tokens) => tokens.iter().flat_map(token_texts).collect(),
        Value::Object(tokens) => tokens.values().flat_map(token_texts).collect(),
        _ => Vec::new(),
    }
}

/// Transformers would add a token that `tokenizer.json` lacks, and so split a text in other places.
fn check_added(tokenizer: &tokenizers::Tokenizer, name: &str, tokens: &[String]) -> Result<()> {
    let added = tokenizer.get_added_vocabulary().get_vocab();
    match tokens.iter().find(|&token| !added.contains_key(token)) {
        Some(token) => bail!("{name} names {token}, which the added_tokens of tokenizer.json lack"),
        None => Ok(()),
    }
}
