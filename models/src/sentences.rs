//! Turns sentences into tokens.

use anyhow::{Context, Error, Result, ensure};
use tokenizers::Tokenizer;

use crate::checkpoint::{Checkpoint, read};

pub fn tokenize(
    checkpoint: &Checkpoint,
    sentences: &[String],
    limit: usize,
) -> Result<Vec<Vec<u32>>> {
    let path = checkpoint.path("tokenizer.json")?;
    // By way of a `Value`, since the tokenizer's own parser panics on some cut files.
    let mut tokenizer = serde_json::from_slice(&read(&path)?)
        .and_then(serde_json::from_value::<Tokenizer>)
        .with_context(|| format!("{} is cut short, or is not a tokenizer", path.display()))?;
    // MiniLM's file asks for both, and would drop all after 128 tokens in silence.
    tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
    let tokens = |(number, sentence): (usize, &String)| {
        let tokens = tokenizer.encode(sentence.as_str(), true).map_err(Error::from_boxed)?;
        let len = tokens.len();
        ensure!(
            len <= limit,
            "sentence {number} is too long: it has {len} tokens, and the model takes {limit}"
        );
        Ok(tokens.get_ids().to_vec())
    };
    (1..).zip(sentences).map(tokens).collect()
}
