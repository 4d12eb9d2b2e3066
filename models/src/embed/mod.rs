//! The command `embed`, which runs sentences in chunks of like length and prints them in their order.

pub mod pipeline;
pub mod pooling;
pub mod source;
mod tokens;

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::iter::zip;

use anyhow::{Context, Result};

use self::pipeline::Pipeline;
use self::source::Source;
use self::tokens::Tokenizer;
use crate::checkpoint::Checkpoint;
use crate::minilm::{Config, MiniLm};
use crate::precision::Precision;
use crate::progress;

/// The tokens of a chunk, with its padding. They decide how much memory the encoder takes.
const CHUNK_TOKENS: usize = 1024;

/// Further sentences that were cut are only counted, so that their notes do not fill the screen.
const NAMED_CUTS: usize = 10;

pub fn run(checkpoint: &Checkpoint, precision: Precision, sources: &[Source]) -> Result<()> {
    let config = Config::read(checkpoint)?;
    let Pipeline { text, pooling } = Pipeline::read(checkpoint, config.hidden_size)?;
    let tokenizer = Tokenizer::load(checkpoint, &config, text)?;
    let model = MiniLm::load(&config, &checkpoint.weights()?, precision)?;
    let lengths = padded_lengths(sources, &tokenizer)?;
    let (prompt_len, size) = (tokenizer.prompt_len()?, pooling.vector_len());
    let mut vectors = vec![0.0; lengths.len() * size];

    // The bar counts tokens, since the long sentences come first and take most of the time.
    let bar = progress::bar(lengths.iter().copied().map(u64::from).sum(), "{percent}%");
    let mut queue = longest_first(sources, &lengths).peekable();
    while let Some(&(longest, _)) = queue.peek() {
        let len = lengths[longest] as usize;
        let chunk = Vec::from_iter(queue.by_ref().take((CHUNK_TOKENS / len).max(1)));
        // The tokens are made a second time, because keeping them all would take memory.
        let ids = chunk.iter().map(|(_, sentence)| Ok(tokenizer.encode(sentence)?.ids));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        let pooled = model.encode(&ids, len, |states| pooling.apply(states, prompt_len))?;
        for ((row, _), vector) in zip(chunk, pooled) {
            vectors[row * size..][..size].copy_from_slice(&vector);
            bar.inc(lengths[row].into());
        }
    }
    bar.finish_and_clear();

    let mut out = BufWriter::new(io::stdout().lock());
    for vector in vectors.chunks(size) {
        writeln!(out, "{}", Vec::from_iter(vector.iter().map(f32::to_string)).join(" "))?;
    }
    Ok(out.flush()?)
}

/// Each sentence after its row in the output. Sorting by a pass over the text for each of the few
/// lengths needs no list of the sentences.
fn longest_first<'a>(
    sources: &'a [Source],
    lengths: &'a [u32],
) -> impl Iterator<Item = (usize, &'a str)> {
    let mut distinct = BTreeSet::<u32>::new();
    distinct.extend(lengths);
    distinct.into_iter().rev().flat_map(move |len| {
        let sentences = sources.iter().flat_map(Source::sentences).map(|(_, sentence)| sentence);
        sentences.enumerate().filter(move |&(row, _)| lengths[row] == len)
    })
}

/// The tokens that each sentence runs with. Notes say which sentences are cut.
fn padded_lengths(sources: &[Source], tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let (mut lengths, mut cuts, limit) = (Vec::new(), 0, tokenizer.limit);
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
            lengths.push(padded_len(tokens.ids.len()).min(limit).try_into()?);
        }
    }
    if cuts > NAMED_CUTS {
        eprintln!("note: in all, {cuts} of {} sentences were cut to {limit} tokens", lengths.len());
    }
    Ok(lengths)
}

/// Rounds up to a multiple of 4, and to at most four lengths in each doubling. The library keeps plans
/// for every shape that it has run, so chunks of any length would take more memory for more sentences.
fn padded_len(tokens: usize) -> usize {
    tokens.max(1).next_multiple_of((tokens.next_power_of_two() / 8).max(4))
}
