//! The command `embed`, which runs sentences in chunks of like length and prints them in their order.

pub mod pipeline;
pub mod pooling;
pub mod source;
mod tokens;

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};
use std::iter::zip;

use anyhow::{Context, Result};

use self::pipeline::Pipeline;
use self::source::Source;
use self::tokens::Tokenizer;
use crate::checkpoint::Checkpoint;
use crate::minilm::{Config, MiniLm};
use crate::progress;

/// The tokens of a chunk, with its padding. They decide how much memory the encoder takes.
const CHUNK_TOKENS: usize = 1024;

/// Further sentences that were cut are only counted, so that their notes do not fill the screen.
const NAMED_CUTS: usize = 10;

/// Its tokens are not kept but made again for its chunk, so that memory does not grow with them.
struct Sentence<'a> {
    text: &'a str,
    tokens: u32,
    /// Its place in the output.
    row: u32,
}

pub fn run(checkpoint: &Checkpoint, sources: &[Source]) -> Result<()> {
    let config = Config::read(checkpoint)?;
    let Pipeline { text, pooling } = Pipeline::read(checkpoint, config.hidden_size)?;
    let tokenizer = Tokenizer::load(checkpoint, &config, text)?;
    let model = MiniLm::load(&config, &checkpoint.weights()?)?;
    let mut sentences = measure(sources, &tokenizer)?;
    sentences.sort_unstable_by_key(|sentence| (Reverse(sentence.tokens), sentence.row));

    let (prompt_len, size) = (tokenizer.prompt_len()?, pooling.vector_len());
    let mut vectors = vec![0.0; sentences.len() * size];
    // The bar counts tokens, since the long sentences come first and take most of the time.
    let tokens_in = |all: &[Sentence]| all.iter().map(|sentence| u64::from(sentence.tokens)).sum();
    let bar = progress::bar(tokens_in(&sentences), "{pos}/{len} tokens");
    let mut rest = &sentences[..];
    while let Some(longest) = rest.first() {
        let len = padded_len(longest.tokens as usize).min(tokenizer.limit);
        let chunk;
        (chunk, rest) = rest.split_at((CHUNK_TOKENS / len).clamp(1, rest.len()));
        let ids = chunk.iter().map(|sentence| Ok(tokenizer.encode(sentence.text)?.ids));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        let pooled = model.encode(&ids, len, |states| pooling.apply(states, prompt_len))?;
        for (sentence, vector) in zip(chunk, pooled) {
            vectors[sentence.row as usize * size..][..size].copy_from_slice(&vector);
        }
        bar.inc(tokens_in(chunk));
    }
    bar.finish_and_clear();

    let mut out = BufWriter::new(io::stdout().lock());
    for vector in vectors.chunks(size) {
        writeln!(out, "{}", Vec::from_iter(vector.iter().map(f32::to_string)).join(" "))?;
    }
    Ok(out.flush()?)
}

/// Counts each sentence's tokens, and says which sentences are cut.
fn measure<'a>(sources: &'a [Source], tokenizer: &Tokenizer) -> Result<Vec<Sentence<'a>>> {
    let (mut sentences, mut cuts, limit) = (Vec::new(), 0, tokenizer.limit);
    for source in sources {
        for (number, text) in source.sentences() {
            let place = || source.place(number);
            let tokens =
                tokenizer.encode(text).with_context(|| format!("cannot split {}", place()))?;
            if tokens.dropped > 0 {
                cuts += 1;
                if cuts <= NAMED_CUTS {
                    let whole = limit + tokens.dropped;
                    eprintln!("note: {} was cut from {whole} tokens to {limit}", place());
                }
            }
            let row = sentences.len().try_into().context("there are too many sentences")?;
            sentences.push(Sentence { text, tokens: tokens.ids.len() as u32, row });
        }
    }
    if cuts > NAMED_CUTS {
        eprintln!(
            "note: in all, {cuts} of {} sentences were cut to {limit} tokens",
            sentences.len()
        );
    }
    Ok(sentences)
}

/// Rounds up to one of four lengths in each doubling. The library keeps plans for every shape that
/// it has run, so chunks of any length would take more memory the more sentences there are.
fn padded_len(tokens: usize) -> usize {
    tokens.max(1).next_multiple_of((tokens.next_power_of_two() / 8).max(1))
}
