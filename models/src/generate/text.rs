//! Turns a prompt into tokens, and a stream of tokens into text.

use std::mem;

use anyhow::{Error, Result};

use crate::checkpoint::Checkpoint;

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self> {
        // The file may hold the lengths of its last use, which would pad or cut the prompt.
        let tokenizer = checkpoint.tokenizer(|tokenizer| {
            tokenizer.with_padding(None).with_truncation(None).map(drop).map_err(Error::from_boxed)
        });
        tokenizer.map(Self)
    }

    /// The tokens of a text, with those that the model wants around it, such as one for its start.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.0.encode_fast(text, true).map_err(Error::from_boxed)?.get_ids().to_vec())
    }

    /// The tokens of a text that already has such marks, as one from a chat template does.
    pub fn encode_marked(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.0.encode_fast(text, false).map_err(Error::from_boxed)?.get_ids().to_vec())
    }

    /// The text of the tokens, without the special ones.
    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.0.decode(tokens, true).map_err(Error::from_boxed)
    }
}

/// Gives text as soon as its characters are whole.
///
/// The `DecodeStream` of `tokenizers` cannot give what it still holds at the end, and it fails
/// where a stray byte follows a character that was spelled in bytes.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The tokens of the last piece of text. A decoder may drop a space that has nothing before it.
    given: Vec<u32>,
    held: Vec<u32>,
}

impl<'a> TextStream<'a> {
    /// A stream that continues the text of the tokens `before`.
    pub fn new(tokenizer: &'a Tokenizer, before: &[u32]) -> Self {
        Self { tokenizer, given: before.to_vec(), held: Vec::new() }
    }

    /// The text that this token completes, which may be none.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.held.push(token);
        let text = self.held_text()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.given = mem::take(&mut self.held);
        Ok(text)
    }

    /// The rest of the text, with U+FFFD for a character that was cut.
    pub fn finish(self) -> Result<String> {
        self.held_text()
    }

    fn held_text(&self) -> Result<String> {
        let both = self.tokenizer.decode(&[&self.given[..], &self.held].concat())?;
        match both.strip_prefix(&self.tokenizer.decode(&self.given)?) {
            Some(new) => Ok(new.to_owned()),
            None => self.tokenizer.decode(&self.held),
        }
    }
}
